"""One task of a sweep: split the table under one condition, and compare some methods on it."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fedvrl.crypto.randomness import generator, seeded_key
from fedvrl.errors import FedvrlError, InputError
from fedvrl.evaluation.results import MethodResult
from fedvrl.lazy import source_hash
from fedvrl.names import find
from fedvrl.stored import Stored
from fedvrl.study import Study
from fedvrl.tables.io.reading import read_table
from fedvrl.tables.io.sheet import Sheet
from fedvrl.tables.outcomes import read_yes_no
from simulations.comparison import compare
from simulations.data.datasets import public_table
from simulations.data.noise import label_exchanges, nearby_ranks
from simulations.data.splitting import split
from simulations.sweeps.plan import Condition, Setup, SweepPlan

_NAMING = "0.1.0"
"""Hashed into every run's name since that release. Another value would orphan all stored runs."""


@cache
def this_code() -> str:
    return f"{version('fedvrl')}+{source_hash()}"


@dataclass(frozen=True)
class SweepRun:
    """One method under one condition. ``epsilon`` is None for a method that has no use for it."""

    condition: Condition
    method: str
    epsilon: float | None


class RunFigures(Stored):
    """What a run measured, or why it was ``skipped``. No time is kept: it would never repeat.

    ``made_by`` is :func:`this_code`. Format 1 lacks it, and only release 0.1.0 wrote that. Before
    format 3, a sweep that named no linker had ``clk``, and no run had its ``net_gain``: as
    deployed, over the ``rival``, which is the best of the lead's own models.
    """

    what: ClassVar[str] = "run of a sweep"

    format: int = 3
    net_gain: float | None = None
    net_gain_low: float | None = None
    net_gain_high: float | None = None
    auc: float | None = None
    error: float | None = None
    auc_deployed: float | None = None
    gain: float | None = None
    gain_low: float | None = None
    gain_high: float | None = None
    links: int | None = None
    linkage_precision: float | None = None
    linkage_recall: float | None = None
    linkage_f1: float | None = None
    rival: str = ""
    skipped: str = ""
    made_by: str = "0.1.0"


@dataclass(frozen=True)
class PreparedSweep:
    """A sweep with its table read: all that a worker needs.

    ``digest`` changes with the table and the settings, and goes into each run's name.
    """

    plan: SweepPlan
    setup: Setup
    """The plan's, with a public table's defaults filled in."""
    table: pd.DataFrame
    digest: str

    @classmethod
    def of(cls, plan: SweepPlan, data: Path | None) -> "PreparedSweep":
        table, setup = _open(plan.sweep, data)
        if setup.rows is not None and setup.rows < len(table):
            kept = generator(seeded_key(0, "sweep rows")).permutation(len(table))[: setup.rows]
            table = table.iloc[np.sort(kept)].reset_index(drop=True)
        settings = [_NAMING, setup.model_dump(exclude={"table"}), plan.study]
        content = json.dumps(settings, default=str) + table.to_csv(index=False)
        return cls(plan, setup, table, hashlib.sha256(content.encode()).hexdigest())

    def as_released(self) -> "PreparedSweep":
        """With the earlier default linker and basis, so that a release's sweep ends as it began."""
        linkage = {"method": "clk", **self.plan.study.get("linkage", {})}
        study = {"basis": "linear", **self.plan.study, "linkage": linkage}
        return replace(self, plan=self.plan.model_copy(update={"study": study}))

    def name_of(self, run: SweepRun) -> str:
        fields = asdict(run)
        if run.condition.shared_columns is None:  # the names of stored runs lack that axis
            del fields["condition"]["shared_columns"]
        return hashlib.sha256((self.digest + json.dumps(fields)).encode()).hexdigest()[:32]

    def study(self, condition: Condition) -> Study:
        """The table as parties' files, with noise on the partners' copies of what they share."""
        setup, changes = self.setup, dict(self.plan.study)
        study = split(
            self.table,
            setup.label,
            positive=setup.positive,
            task="binary",
            shared=setup.shared or (),
            ignore=setup.ignore,
            parties=condition.parties if setup.holds is None else setup.holds,
            overlap=condition.overlap,
            typos=condition.typos,
            labels=setup.labels,
            seed=condition.seed,
        )
        if isinstance(given := changes.get("columns"), dict):
            assumed = {
                name: known for name, known in study.columns.items() if not find(name, given)
            }
            changes["columns"] = assumed | given
        shared = changes["shared"] = study.shared[: condition.shared_columns]
        unshared = list(study.shared[len(shared) :])
        parties = {
            name: party.model_copy(
                update={"data": _noisy(study, name, condition).drop(columns=unshared)}
            )
            for name, party in study.parties.items()
            if name != study.lead
        }
        return study.replace(parties=study.parties | parties, **changes)


def measure(prepared: PreparedSweep, runs: Sequence[SweepRun]) -> dict[SweepRun, RunFigures]:
    """Score runs that have one condition and one epsilon. One thread, so that sums repeat."""
    with threadpool_limits(1), _quiet():
        study = prepared.study(runs[0].condition)
        if runs[0].epsilon is not None:
            study = study.replace(privacy={"epsilon": runs[0].epsilon})
        scores = _scores(study, [run.method for run in runs], prepared.setup.engine)
    return {run: scores[run.method].model_copy(update={"made_by": this_code()}) for run in runs}


def _scores(study: Study, methods: Sequence[str], engine: str) -> dict[str, RunFigures]:
    """Compare the methods. One that a harsh condition stops is skipped, and the others go on."""
    try:
        results = compare(study, methods, engine=engine)
    except FedvrlError as error:
        if len(methods) == 1:
            return {methods[0]: RunFigures(skipped=str(error))}
        return {method: _scores(study, [method], engine)[method] for method in methods}
    skipped = {method: RunFigures(skipped=reason) for method, reason in results.skipped.items()}
    rival = results.verdict.baseline or ""
    return skipped | {method: _score(result, rival) for method, result in results.methods.items()}


def _score(result: MethodResult, rival: str) -> RunFigures:
    known = {name: x for name, x in result.row().items() if name in RunFigures.model_fields}
    figures = {name: round(x, 6) for name, x in known.items() if x is not None}
    return RunFigures(**figures, rival=rival)


def _open(setup: Setup, data: Path | None) -> tuple[pd.DataFrame, Setup]:
    if (given := isinstance(setup.table, pd.DataFrame)) or setup.table.is_absolute():
        if setup.label is None:
            raise InputError('Name the yes/no column to predict: add label = "..." under [sweep].')
        return setup.table.reset_index(drop=True) if given else read_table(setup.table), setup
    public = public_table(str(setup.table))
    label = setup.label or public.label
    table, ignore = public.open_for(
        label, setup.ignore, data, as_published=setup.positive is not None
    )
    usual = tuple(name for name in public.shared if not find(name, [label, *ignore]))
    shared = usual if setup.shared is None else setup.shared
    return table, setup.model_copy(
        update={"label": label, "ignore": tuple(ignore), "shared": shared}
    )


def _noisy(study: Study, party: str, condition: Condition) -> pd.DataFrame:
    """A partner's table with the condition's wrong links, shared noise and label noise."""
    frame: pd.DataFrame = study.parties[party].data.copy()
    if condition.wrong_links:  # rows pass their identifiers round, so that strangers match
        rng = generator(seeded_key(condition.seed, f"wrong links {party}"))
        mixed = rng.permutation(len(frame))[: round(condition.wrong_links * len(frame))]
        source = np.arange(len(frame))
        source[mixed] = np.roll(mixed, 1)
        for column in study.linkage.identifiers:
            frame[column] = frame[column].take(source).array
    rng = generator(seeded_key(condition.seed, f"shared noise {party}"))
    for column in study.shared if condition.shared_noise else ():
        ranks, values = pd.factorize(frame[column], sort=True)
        present = ranks >= 0
        moved = nearby_ranks(ranks[present], len(values), condition.shared_noise, rng)
        frame.loc[present, column] = values.take(moved).array
    if condition.label_noise:
        signs = read_yes_no(Sheet(party, frame=frame), study.label, study.positive).values
        rng = generator(seeded_key(condition.seed, f"label noise {party}"))
        source, known = np.arange(len(frame)), np.flatnonzero(signs)
        source[known] = known[label_exchanges(signs[known], condition.label_noise, rng)]
        frame[study.label] = frame[study.label].take(source).array
    return frame


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide warnings, since hundreds of runs would repeat the same ones."""
    logger = logging.getLogger("fedvrl")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
