"""Score new rows across the parties, in this process."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from clients.party import ScoringContext
from fedvrl import progress
from fedvrl.errors import InputError
from fedvrl.features.encoding import Features
from fedvrl.learning.model import Model
from fedvrl.linkage.loading import open_for_scoring
from fedvrl.methods import choose
from fedvrl.study import Study
from fedvrl.tables.io.reading import Source
from fedvrl.tables.party import PartyTable
from simulations.comparison import open_study
from simulations.federation import Federation, log_notes
from strategies.scoring import ScoringStrategy


def predict(
    study: Study | str | os.PathLike[str],
    model: str | os.PathLike[str],
    data: Mapping[str, Source] | None = None,
    *,
    reasons: int = 0,
    accept_changes: bool = False,
) -> pd.DataFrame:
    """Score each of the lead's rows by the scoring protocol, with the parts in folder ``model``.

    ``data`` gives a party a file or DataFrame in place of the study's. No label is needed. The
    columns are ``id``, ``score`` (log-odds), ``probability``, ``linked``, ``match`` (the link's
    strength), ``model`` (its version's id) and ``outside`` (columns far outside training). An
    unlinked row gets the lead's own model. A number or a class is in ``prediction``.
    ``reasons`` adds ``reason_1`` and so on: the lead's column or the partner that raised it most.
    Data that has clearly changed since training raises ``ChangedData``, unless ``accept_changes``.
    """
    if not isinstance(model, str | os.PathLike):
        raise InputError("Scoring needs the model's keys too. Give the folder of train(..., out=).")
    if not isinstance(data, Mapping | None):
        raise InputError('Say whose rows these are, as in data={"bank": rows}.')
    agreed, folder = open_study(study), Path(model)
    given = {choose(name, agreed.names, "party"): rows for name, rows in (data or {}).items()}
    trained = Model.load(folder)
    for part in trained.parts.values():
        part.check_fits(agreed)
    strategy = ScoringStrategy(agreed, trained.method)
    with progress.step("Reading the tables"):
        tables = {
            name: open_for_scoring(agreed, name, given.get(name), accept_changes)(part.profile)
            for name, part in trained.parts.items()
        }
    log_notes(tables.values())
    delivered: list[pd.DataFrame] = []
    federation = scoring_federation(agreed, folder, tables, delivered.append, reasons=reasons)
    with progress.step("Scoring"), _each_warning_once():
        outcome = federation.run(strategy)
    for warning in outcome.warnings:
        logging.getLogger("fedvrl.predict").warning("%s", warning)
    return delivered[0]


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """The lead encodes its rows for the joint model and for its own, and would warn twice."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = len(seen)
        seen.add(record.getMessage())
        return len(seen) > known

    logger = logging.getLogger(Features.__module__)
    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


def scoring_federation(
    study: Study,
    folder: Path,
    tables: Mapping[str, PartyTable],
    deliver: Callable[[pd.DataFrame], None],
    *,
    record: bool = False,
    reasons: int = 0,
) -> Federation:
    """Parties that bring ``tables`` to a scoring, and have their model parts in ``folder``."""
    federation = Federation(study, folder, tables, record=record)
    for party in federation.parties.values():
        party.scoring = _context(folder, party.table, deliver, reasons)
    return federation


def _context(
    folder: Path, table: PartyTable, deliver: Callable[[pd.DataFrame], None], reasons: int
) -> ScoringContext:
    return ScoringContext(lambda _: folder, lambda _: table, deliver, reasons)
