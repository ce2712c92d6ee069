"""The apps that ``flwr run .`` starts: the evaluator, and a party on each node."""

import atexit
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pandas as pd
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from clients.app import party_app
from fedvrl.errors import FedvrlError
from fedvrl.evaluation.results import REPORT_FILE, RESULTS_FILE
from fedvrl.files import make_folder
from fedvrl.methods import choose_engine, choose_methods
from fedvrl.offline import inside_ray_home
from fedvrl.results import Results
from fedvrl.study import Study
from simulations.data.demo import demo_study
from simulations.data.splitting import STUDY_FILE, save_study
from simulations.evaluation.evaluator import evaluate
from simulations.federation import Federation
from simulations.runtimes.nodes import SimulatedNodes, assigned_party, notes_folder

_HOME = Path.home()

if Path(sys.argv[0]).stem == "flwr-simulation":
    # Flower's simulation process loads this module, and then starts Ray.
    _until_exit = ExitStack()
    _until_exit.enter_context(inside_ray_home())
    atexit.register(_until_exit.close)

server_app = ServerApp()
client_app = party_app(assigned_party)


@server_app.main()
def evaluator(grid: Grid, context: Context) -> None:
    """Flower exits with 0 whatever happens here, so a failed run leaves no results or report."""
    study, methods, engine, out = (
        str(context.run_config.get(key, "")) for key in ("study", "methods", "engine", "out")
    )
    try:
        folder = make_folder(_path(out or "fedvrl-results"))
        for earlier in (folder / RESULTS_FILE, folder / REPORT_FILE):
            if earlier.exists():
                earlier.replace(earlier.with_stem(f"{earlier.stem}.previous"))
        chosen = tuple(method.name for method in choose_methods(methods or None))
        engine = choose_engine(engine or "paillier").name
        results = evaluate_on_grid(
            grid, context.run_id, _path(study) if study else None, chosen, engine
        )
        results.save(folder)
    except FedvrlError as error:
        print(f"Error: {error}")
    else:
        print(f"{results}\nWrote {folder / RESULTS_FILE}.")


def evaluate_on_grid(
    grid: Grid,
    run_id: int,
    study_file: Path | None,
    methods: tuple[str, ...],
    engine: str,
    keep_scores: Callable[[pd.DataFrame], object] | None = None,
    value: str = "parties",
) -> Results:
    with notes_folder(run_id) as notes:
        study = Study.load(study_file) if study_file else save_study(demo_study(), notes)
        nodes = partial(SimulatedNodes, grid, notes, study_file or notes / STUDY_FILE)
        if study.coordinator:  # a circuit between two must stay in one process, and Ray's do not
            results = evaluate(
                study,
                methods,
                engine,
                lambda t, to: Federation(study, to, t.training),
                "local",
                keep_scores,
                value,
            )
        else:
            results = evaluate(study, methods, engine, nodes, "ray", keep_scores, value)
    return results.model_copy(update={"synthetic": study_file is None})


def _path(text: str) -> Path:
    return (_HOME / text[2:] if text.startswith("~/") else Path(text)).absolute()
