"""The apps that ``flwr run .`` starts: the evaluator, and a party on each node."""

import atexit
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from clients.app import party_app
from clients.party import Party
from fedvrl import progress
from fedvrl.errors import FedvrlError
from fedvrl.evaluation.results import REPORT_FILE, RESULTS_FILE
from fedvrl.files import make_folder
from fedvrl.methods import choose_engine
from fedvrl.offline import inside_ray_home
from fedvrl.results import Results
from fedvrl.study import Study
from simulations.data.demo import demo_study
from simulations.data.splitting import STUDY_FILE, save_study
from simulations.evaluation.evaluator import evaluate
from simulations.restart import restartable
from simulations.runtimes.nodes import SimulatedNodes, assigned_party, notes_folder
from strategies.training import Methods, method_names

_HOME = Path.home()

if Path(sys.argv[0]).stem == "flwr-simulation":
    # Flower's simulation process loads this module, and then starts Ray.
    _until_exit = ExitStack()
    _until_exit.enter_context(inside_ray_home())
    atexit.register(_until_exit.close)


class Apps(NamedTuple):
    server: ServerApp
    client: ClientApp


def comparison_apps(methods: Methods = None) -> Apps:
    """The apps that compare ``methods``: names, or strategy classes of your own.

    Call it at the top level of the module that defines those classes. The run config may have
    ``study``, ``engine``, ``out``, and other ``methods``.
    """
    given = methods if isinstance(methods, str | type | None) else tuple(methods)
    app, usual = ServerApp(), _known(given)

    @app.main()
    def evaluator(grid: Grid, context: Context) -> None:
        try:
            with progress.shown_by(progress.in_lines(print)):
                _compare(grid, context, usual)
        except FedvrlError as error:
            print(f"Error: {error}")

    def party(context: Context) -> Party:
        _known(given)  # a node's process must know the classes too
        return assigned_party(context)

    return Apps(app, party_app(party))


@cache
def _known(methods: Methods) -> tuple[str, ...]:
    """Once a process: Flower sends a node a new copy of its app with each message."""
    return method_names(methods)


apps = comparison_apps()


def _compare(grid: Grid, context: Context, usual: tuple[str, ...]) -> None:
    """Flower exits with 0 whatever happens here, so a failed run leaves no results or report."""
    study, methods, engine, out = (
        str(context.run_config.get(key, "")) for key in ("study", "methods", "engine", "out")
    )
    folder = make_folder(_path(out or "fedvrl-results"))
    for earlier in (folder / RESULTS_FILE, folder / REPORT_FILE):
        if earlier.exists():
            earlier.replace(earlier.with_stem(f"{earlier.stem}.previous"))
    chosen, engine = method_names(methods or usual), choose_engine(engine or "paillier").name
    results = evaluate_on_grid(
        grid, context.run_id, _path(study) if study else None, chosen, engine
    )
    results.save(folder)
    print(f"{results}\nWrote {folder / REPORT_FILE} and {folder / RESULTS_FILE}.")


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
        # A circuit between two must stay in one process, and Ray's do not.
        on_ray = None if study.coordinator else nodes
        with restartable(study, None) as (tables, _):
            results = evaluate(study, tables, methods, engine, keep_scores, value, on_ray)
    return results.model_copy(update={"synthetic": study_file is None})


def _path(text: str) -> Path:
    return (_HOME / text[2:] if text.startswith("~/") else Path(text)).absolute()
