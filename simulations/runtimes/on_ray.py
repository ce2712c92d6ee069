"""``--runtime ray``: the evaluator and the parties on Flower's simulation runtime.

It runs in a child process, which keeps Ray's settings, output and workers away from the caller.
"""

import importlib.util
import sys
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedvrl import progress
from fedvrl.deployment.processes import child
from fedvrl.errors import InputError, RunError
from fedvrl.evaluation.results import RESULTS_FILE
from fedvrl.results import Results
from fedvrl.study import Study
from simulations.app import client_app, evaluate_on_grid
from simulations.data.saving import STUDY_FILE, save_study
from simulations.runtimes.nodes import Failure
from simulations.runtimes.ray_home import INSTALL_RAY, inside_ray_home

_FAILURE_FILE = "failure.json"


def evaluate_on_ray(study: Study, methods: tuple[str, ...], engine: str) -> Results:
    if importlib.util.find_spec("ray") is None:
        raise InputError(f"The ray runtime is not installed. {INSTALL_RAY}, or use the local one.")
    with TemporaryDirectory(prefix="fedvrl-") as scratch:
        folder = Path(scratch).resolve()
        save_study(study, folder)
        with (
            progress.step("Comparing on Ray"),
            child(__name__, [str(folder), engine, *methods]) as (_, lines),
        ):
            last = deque(lines, maxlen=1)
        Failure.raise_if_left(folder / _FAILURE_FILE)
        if not (folder / RESULTS_FILE).exists():
            raise RunError(f"Ray stopped early. {' '.join(last)} The local runtime needs no Ray.")
        return Results.load(folder)


def _simulate(folder: Path, engine: str, methods: tuple[str, ...]) -> None:
    from flwr.simulation import run_simulation

    server_app = ServerApp()

    @server_app.main()
    def evaluator(grid: Grid, context: Context) -> None:
        try:
            results = evaluate_on_grid(grid, context, folder / STUDY_FILE, methods, engine)
            results.write(folder / RESULTS_FILE)
        except Exception as error:
            Failure.leave(error, folder / _FAILURE_FILE)

    run_simulation(
        server_app,
        client_app,
        len(Study.load(folder / STUDY_FILE).names),
        backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0.0}},
    )


if __name__ == "__main__":
    with inside_ray_home():
        _simulate(Path(sys.argv[1]), sys.argv[2], tuple(sys.argv[3:]))
