"""What a real party brings to a scoring: its rows or requests, and the place for the scores."""

import logging
from pathlib import Path

import pandas as pd

from clients.desk import Desk
from clients.hosting.exports import ExportFile
from clients.party import ScoringContext
from fedvrl.errors import InputError
from fedvrl.files import set_aside
from fedvrl.linkage.rows_to_score import Reader, open_for_scoring
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.io.reading import Source
from fedvrl.tables.io.sheet import counted
from fedvrl.tables.io.writing import write_csv
from fedvrl.tables.profile import TableProfile

log = logging.getLogger("fedvrl.party")

ONLY_THE_LEAD = "Only the lead asks for reasons, and with the rows to score in --data, or --api."


def lead_context(
    study: Study,
    out: Path,
    data: Source | None,
    reasons: int,
    accept_changes: bool,
    *,
    serves: bool,
) -> ScoringContext:
    def deliver(scores: pd.DataFrame) -> None:
        if earlier := set_aside(out / "scores.csv"):
            log.info("The earlier scores are now in %s.", earlier)
        write_csv(scores, out / "scores.csv", private=True)
        linked = f"{scores['linked'].sum():,} of {counted(len(scores), 'row')} linked"
        log.info("The scores are in %s, with %s.", out / "scores.csv", linked)

    if reasons and data is None and not serves:
        raise InputError(ONLY_THE_LEAD)
    rows = _reader(study, study.lead, data, accept_changes, now=data is not None)
    desk = Desk(study, out, accept_changes) if serves else None
    return ScoringContext(
        out.joinpath, rows, None if data is None else deliver, reasons, desk, watch_in=out
    )


def partner_context(
    study: Study, name: str, out: Path, data: Source | None, accept_changes: bool, file: ExportFile
) -> ScoringContext:
    def rows(profile: TableProfile | None, key: bytes = b"") -> Table:
        table = read(profile, key)
        file.mark_read()
        return table

    read = _reader(study, name, data, accept_changes, now=False)
    if data is not None and not file.was_read:  # to find its errors before anybody is kept waiting
        open_for_scoring(study, name, data)
    return ScoringContext(out.joinpath, keyed_rows=rows, source=file.digest, note_key=file.note_key)


def _reader(
    study: Study, name: str, data: Source | None, accept_changes: bool, *, now: bool
) -> Reader:
    def rows(profile: TableProfile | None, key: bytes = b"") -> Table:
        table = (opened or open_for_scoring(study, name, data, accept_changes))(profile, key)
        for note in table.notes:
            log.warning("%s", note)
        return table

    opened = open_for_scoring(study, name, data, accept_changes) if now else None
    return rows
