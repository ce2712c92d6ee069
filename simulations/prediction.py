"""Score new rows across the parties, in this process."""

import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from clients.party import ScoringContext
from fedvrl import progress
from fedvrl.crypto.randomness import derive_key, seeded_key
from fedvrl.errors import InputError
from fedvrl.features.encoding import Features
from fedvrl.learning.model import Model
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.logs import each_once, log_notes
from fedvrl.methods import choose
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.digest import export_digest
from fedvrl.tables.io.reading import Source, bytes_of
from fedvrl.tables.party import PartyTable
from simulations.comparison import open_study
from simulations.federation import Federation
from strategies.index import IndexStore
from strategies.scoring import ScoringStrategy

INDEX_FOLDER = ".index"

_WORTH_KEEPING = 500_000  # bytes of the partners' files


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
    delivered: list[pd.DataFrame] = []

    def read(name: str, key: bytes = b"") -> Table:
        table = open_for_scoring(agreed, name, given.get(name), accept_changes)
        found = table(trained.parts[name].profile, key or seeded_key(agreed.seed, name))
        log_notes(found.notes)
        return found

    with progress.step("Reading the tables"):
        digests = _of_large_files(agreed, given, accept_changes)
        tables = {n: PartyTable.empty(n) if n in digests else read(n) for n in agreed.names}
    federation = scoring_federation(agreed, folder, tables, delivered.append, reasons=reasons)
    key = hashlib.sha256(" ".join(digests.values()).encode()).digest()
    for name, digest in digests.items():
        federation.parties[name].scoring = _indexed(folder, partial(read, name), digest, key)
    store = IndexStore(folder / INDEX_FOLDER, key) if digests else None
    strategy = ScoringStrategy(agreed, trained.method, store)
    # The lead encodes its rows for the joint model and for its own, and would warn twice.
    with progress.step("Scoring"), each_once(Features.__module__):
        outcome = federation.run(strategy)
    for warning in outcome.warnings:
        logging.getLogger("fedvrl.predict").warning("%s", warning)
    return delivered[0]


def _of_large_files(
    study: Study, given: Mapping[str, Source], accept_changes: bool
) -> dict[str, str]:
    """The digest of each partner's file, if they are worth an index that is kept.

    That index is encrypted under the digests, so it shows nothing to one who lacks the files.
    """
    sources = {name: given.get(name, study.party(name).data) for name in study.names[1:]}
    sizes = [*map(bytes_of, sources.values())]
    large = sources if all(sizes) and sum(sizes) >= _WORTH_KEEPING else {}
    return {name: export_digest(study, name, file, accept_changes) for name, file in large.items()}


def _indexed(
    folder: Path, read: Callable[[bytes], Table], digest: str, key: bytes
) -> ScoringContext:
    notes = derive_key(key, "notes")
    return ScoringContext(
        lambda _: folder,
        source=lambda: digest,
        note_key=lambda: notes,
        keyed_rows=lambda _, secret: read(secret),
    )


def scoring_federation(
    study: Study,
    folder: Path,
    tables: Mapping[str, Table],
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
    folder: Path, table: Table, deliver: Callable[[pd.DataFrame], None], reasons: int
) -> ScoringContext:
    return ScoringContext(lambda _: folder, lambda _: table, deliver, reasons)
