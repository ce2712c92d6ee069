"""Run a sweep, or what is left of one."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import closing
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from fedvrl import progress
from fedvrl.cluster import joined
from fedvrl.crypto.cores import core_count
from fedvrl.errors import InputError, RunError
from fedvrl.files import make_folder, saving, set_aside
from fedvrl.methods import Need, method_named, names
from fedvrl.tables.io.writing import write_csv
from fedvrl.workers import end_with
from simulations.sweeps.figures import draw
from simulations.sweeps.plan import AXES, Condition, SweepPlan
from simulations.sweeps.runs import PreparedSweep, RunFigures, SweepRun, measure, this_code
from simulations.sweeps.summary import best_methods, summarise

log = logging.getLogger("fedvrl.sweep")

Task = list[SweepRun]
Measured = Generator[dict[SweepRun, RunFigures]]
"""The figures of each task, as it finishes."""

_RESUME = "Finished runs are kept: give the same command again to go on."


def sweep(
    plan: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    ray: str | None = None,
) -> pd.DataFrame:
    """Run the sweep file's grid, write its tables and plots to ``out``, and return the tidy table.

    ``plan`` may also be a dict of that file's sections, with a DataFrame as its table if you like.
    Each finished run is kept under ``out/runs``, named by its table and settings. So an interrupted
    or extended sweep does only what is missing. Runs of other code are kept too, with a warning.
    ``ray`` is the address of a running cluster; without it, ``workers`` processes are used.
    """
    if ray is not None and workers is not None:
        raise InputError("A Ray cluster decides its own workers. Give --ray or --workers.")
    prepared = PreparedSweep.of(SweepPlan.load(plan), Path(data) if data else None)
    grid = prepared.plan.grid
    kept = Path(out) / "runs"
    cells = {
        (condition, epsilon, method): _run(prepared, condition, epsilon, method)
        for condition, epsilon, method in product(grid.conditions(), grid.epsilon, grid.methods)
    }
    paths = {run: kept / f"{prepared.name_of(run)}.json" for run in cells.values()}
    scores = _finished(paths)
    if any(score.format < 3 for score in scores.values()):
        prepared = prepared.as_released()
    _check(prepared)
    make_folder(kept)

    if tasks := _tasks([run for run in paths if run not in scores]):
        done = (
            _on_this_machine(prepared, tasks, workers or core_count())
            if ray is None
            else _on_ray(prepared, tasks, ray)
        )
        title = f"Running {len(paths) - len(scores):,} of {len(paths):,} runs"
        with progress.step(title, len(paths) - len(scores)) as advance, closing(done):
            for measured in done:
                for run, score in measured.items():
                    if not score.skipped:  # its cause may pass, as a full disk does
                        score.write(paths[run])
                scores |= measured
                advance(len(measured))

    _report_skipped({run: scores[run] for run in paths})
    table = _tidy(cells, scores, len(prepared.setup.shared or ()))
    summary = summarise(table)
    with saving(table):
        write_csv(table, Path(out) / "results.csv")
        write_csv(summary, Path(out) / "summary.csv")
        write_csv(best_methods(table), Path(out) / "best.csv")
        draw(table, summary, Path(out))
    return table


def _on_this_machine(prepared: PreparedSweep, tasks: Sequence[Task], workers: int) -> Measured:
    """Worker processes end with this one, even if it is killed."""
    if min(workers, len(tasks)) <= 1:
        yield from (measure(prepared, task) for task in tasks)
        return
    from joblib.externals.loky import ProcessPoolExecutor  # needs no main guard in a script

    pool = ProcessPoolExecutor(
        min(workers, len(tasks)), initializer=end_with, initargs=(os.getpid(),)
    )
    try:
        for future in as_completed([pool.submit(measure, prepared, task) for task in tasks]):
            yield future.result()
    except BrokenExecutor as error:
        raise RunError(
            f"A worker was killed, perhaps for want of memory: try fewer --workers. {_RESUME}"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _on_ray(prepared: PreparedSweep, tasks: Sequence[Task], address: str) -> Measured:
    """Join the cluster at ``address``, and leave it running. The table is sent to it once."""
    with joined(address) as cluster, cluster.explaining_failures(_RESUME):
        import ray

        remote, stored = ray.remote(num_cpus=1)(measure), ray.put(prepared)
        waiting = [remote.remote(stored, task) for task in tasks]
        while waiting:
            done, waiting = ray.wait(waiting)
            yield ray.get(done[0])


def _check(prepared: PreparedSweep) -> None:
    """Build one study, so that a bad column or setting is reported once and not in every run."""
    grid = prepared.plan.grid
    study = prepared.study(replace(next(grid.conditions()), parties=max(grid.parties)))
    if any(grid.shared_noise) and not study.shared:
        raise InputError("shared_noise needs shared columns. List them as shared under [sweep].")
    listed = len(prepared.setup.shared or ())
    if (most := max(count or 0 for count in grid.shared_columns)) > listed:
        raise InputError(
            f"shared_columns goes up to {most}, and shared under [sweep] has {listed}. List more."
        )


def _finished(paths: Mapping[SweepRun, Path]) -> dict[SweepRun, RunFigures]:
    """Read the stored runs, and warn of those that are unreadable or were made by other code."""
    scores, faults = {}, []
    for run, path in paths.items():
        try:
            scores[run] = RunFigures.read(path)
        except InputError as error:
            if set_aside(path):
                faults.append(str(error))
    if faults:
        log.warning(
            "Unreadable runs are set aside, and made again: %d. The first reason: %s",
            len(faults),
            faults[0],
        )
    if others := [score.made_by for score in scores.values() if score.made_by != this_code()]:
        log.warning(
            "%d of the %d runs were made by other code (fedvrl %s; this is %s), which may give "
            "other figures. They are kept, and made_by in results.csv marks them. To make them all "
            "with this code, give another --out.",
            len(others),
            len(paths),
            ", ".join(sorted(set(others))),
            this_code(),
        )
    return scores


def _run(prepared: PreparedSweep, condition: Condition, epsilon: float, name: str) -> SweepRun:
    method = method_named(name)
    noisy = method.private or (Need.BAGS in method.needs and prepared.setup.labels == "lead")
    return SweepRun(condition, name, epsilon if noisy else None)


def _tasks(runs: Sequence[SweepRun]) -> list[Task]:
    """Runs that can share one split of the table go together."""
    tasks = defaultdict(list)
    for run in runs:
        tasks[run.condition, run.epsilon].append(run)
    return list(tasks.values())


def _report_skipped(scores: Mapping[SweepRun, RunFigures]) -> None:
    skipped = {run: score.skipped for run, score in scores.items() if score.skipped}
    if len(skipped) == len(scores):
        raise InputError(f"No run of the sweep could be made. {next(iter(skipped.values()))}")
    for method, count in Counter(run.method for run in skipped).items():
        reason = next(reason for run, reason in skipped.items() if run.method == method)
        log.warning("%s was skipped in %d of its runs. The first reason: %s", method, count, reason)


def _tidy(
    cells: Mapping[tuple[Condition, float, str], SweepRun],
    scores: Mapping[SweepRun, RunFigures],
    shared: int,
) -> pd.DataFrame:
    table = pd.DataFrame(
        {**asdict(condition), "epsilon": epsilon, "method": method}
        | scores[run].model_dump(exclude={"format"})
        for (condition, epsilon, method), run in cells.items()
    )
    table["shared_columns"] = table["shared_columns"].astype("Int64").fillna(shared).astype(int)
    texts = ["rival", "skipped", "made_by"]
    figures = [name for name in RunFigures.model_fields if name not in ("format", *texts)]
    types = dict.fromkeys(figures, "float64") | {"links": "Int64"}
    return _with_net_gains(table[[*AXES, "seed", "method", *figures, *texts]].astype(types))


def _with_net_gains(table: pd.DataFrame) -> pd.DataFrame:
    """A run of an earlier release is set against the best own model that its sweep measured."""
    alone = table["method"].isin(names(lambda method: method.alone))
    own = table["auc_deployed"].where(alone)
    best = own.groupby([table[key] for key in (*AXES, "seed")]).transform("max")
    best = best.fillna(table["auc"] - table["gain"])  # local's, on the rows that all parties have
    return table.fillna({"net_gain": (table["auc_deployed"] - best).round(6)})
