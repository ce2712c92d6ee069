"""Which way of learning together is worth it?"""

import os
from pathlib import Path

import pandas as pd

from fedvrl.errors import InputError
from fedvrl.evaluation.results import SCORES_FILE
from fedvrl.files import make_folder, saving
from fedvrl.methods import BUILT_IN, choose, choose_engine, values_columns
from fedvrl.results import Results
from fedvrl.study import Study
from fedvrl.tables.io.writing import write_csv
from simulations.data.demo import demo_study
from simulations.evaluation.evaluator import evaluate
from simulations.restart import restartable
from strategies.training import Methods, method_names

RUNTIMES = ("local", "ray")


def compare(
    study: Study | str | os.PathLike[str] | None = None,
    methods: Methods = None,
    *,
    engine: str = "paillier",
    runtime: str = "local",
    out: str | os.PathLike[str] | None = None,
    value: str = "parties",
) -> Results:
    """Train each method in a simulation, and score them all on the same held-out rows.

    ``study`` is a ``Study`` or a study file; with none, a synthetic bank and insurer stand in.
    ``methods`` are names, or strategy classes of your own. One that cannot run is listed under
    ``skipped``. With ``out``, the results, the report and the held-out scores are written to that
    folder. Each partner is valued; with ``value="columns"``, each of its columns is too.
    """
    chosen = method_names(methods)
    choose_engine(engine)
    values_columns(value)
    choose(runtime, RUNTIMES, "runtime")
    if runtime == "ray" and not BUILT_IN.issuperset(chosen):
        raise InputError('A strategy class runs in this process only. Use runtime="local".')
    agreed = open_study(study)
    if out is not None:
        make_folder(Path(out))
    scores: list[pd.DataFrame] = []
    if runtime == "ray":
        from simulations.runtimes.on_ray import evaluate_on_ray

        results = evaluate_on_ray(agreed, chosen, engine, scores.append, value)
    else:
        folder, keep = (None, None) if out is None else (Path(out), scores.append)
        with restartable(agreed, folder) as (tables, _):
            results = evaluate(agreed, tables, chosen, engine, keep, value)
    results = results.model_copy(update={"synthetic": study is None})
    if out is not None:
        with saving(results):
            results.save(out)
            write_csv(scores[0], Path(out) / SCORES_FILE, private=True)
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
