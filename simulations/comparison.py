"""Which way of learning together is worth it?"""

import os
from collections.abc import Iterable
from pathlib import Path

from fedvrl.errors import InputError
from fedvrl.files import make_folder, saving
from fedvrl.methods import choose, choose_engine, choose_methods
from fedvrl.results import Results
from fedvrl.study import Study
from simulations.data.demo import demo_study
from simulations.evaluation.evaluator import evaluate
from simulations.federation import Federation

RUNTIMES = ("local", "ray")


def compare(
    study: Study | str | os.PathLike[str] | None = None,
    methods: str | Iterable[str] | None = None,
    *,
    engine: str = "paillier",
    runtime: str = "local",
    out: str | os.PathLike[str] | None = None,
) -> Results:
    """Train each method in a simulation, and score them all on the same held-out rows.

    ``study`` is a ``Study`` or a study file; with none, a synthetic bank and insurer stand in.
    A method that cannot run is listed under ``skipped``. With ``out``, the results and the
    report are written to that folder.
    """
    chosen = tuple(method.name for method in choose_methods(methods))
    choose_engine(engine)
    choose(runtime, RUNTIMES, "runtime")
    agreed = open_study(study)
    if out is not None:
        make_folder(Path(out))
    if runtime == "ray":
        from simulations.runtimes.on_ray import evaluate_on_ray

        results = evaluate_on_ray(agreed, chosen, engine)
    else:
        results = evaluate(
            agreed,
            chosen,
            engine,
            lambda t, folder: Federation(agreed, folder, t.training),
            "local",
        )
    results = results.model_copy(update={"synthetic": study is None})
    if out is not None:
        with saving(results):
            results.save(out)
    return results


def open_study(study: Study | str | os.PathLike[str] | None) -> Study:
    if study is None:
        return demo_study()
    if not isinstance(study, Study | str | os.PathLike):
        raise InputError(
            f"Expected a Study or a study file's path, not a {type(study).__name__}. "
            "Build one with Study(...), or from a single table with simulations.split."
        )
    return study if isinstance(study, Study) else Study.load(study)
