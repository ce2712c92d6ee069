"""A differentially private partner's large table: its batches, and its people.

The ordinary loader draws its sample by all of a row's cells. Here it is shown the identifiers
alone, so no feature or label decides who is one person, who comes first or who is in a sample.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage.large_loading import load_batches
from fedvrl.names import find
from fedvrl.scratch import require_room
from fedvrl.study import Study
from fedvrl.tables import id_columns
from fedvrl.tables.batches import Batch, BatchedTable, Table, from_arrow, to_arrow
from fedvrl.tables.io.sheet import Sheet, sample_rows
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import PartyFile
from fedvrl.tables.scanning import Notes, Sampled

_PERSON = "person"
_CELL_BYTES, _TEXT_BYTES = 8, 16


def whole_or_per_cell(
    study: Study,
    scan: Callable[[], Iterator[Sheet]],
    open_file: Callable[[Sheet], PartyFile],
    labelled: bool,
) -> Sheet | BatchedTable:
    """Under differential privacy each batch is read by itself, and nothing is learnt from a sample.

    The rows stay unmerged, and in the file's order. Batches might differ on the type of a column
    that is neither declared nor aggregated. No private method reads one, so it is left blank.
    """
    first = next(sheets := scan())
    if (second := next(sheets, None)) is None:
        return first
    _require_room(study, open_file(first), sum(len(sheet.frame) for sheet in scan()))
    usable, notes, like = list[Bools](), Notes(), list[PartyTable]()

    def tables() -> Iterator["pa.Table"]:
        for sheet in chain([first, second], sheets):
            table = (file := open_file(sheet)).rows()
            features, shared = (_declared(study, table, f) for f in (table.features, table.shared))
            table = replace(table, features=features, shared=shared, people=np.arange(len(table)))
            table = file.with_labels(table) if labelled else table
            notes.add(sheet, table.notes)
            like[:] = like or [table.take(np.arange(0))]
            every = table if table.whole is None else table.whole
            usable.append(np.isin(every.people, table.people))
            yield _with_person(study, file, every)

    stored = [batch.keeping(usable.pop(0)) for batch in Batch.all_of(tables())]
    size = sample_rows(first.frame.shape[1])
    return BatchedTable(replace(like[0], notes=notes.said()), stored, size)


def _declared(study: Study, table: PartyTable, frame: pd.DataFrame) -> pd.DataFrame:
    asked = study.parties[table.name].aggregate
    unread = [name for name in map(str, frame) if not (study.column(name) or find(name, asked))]
    return frame.assign(**dict.fromkeys(unread, np.nan))


def _require_room(study: Study, file: PartyFile, rows: int) -> None:
    """For so many rows of this file. Their size is reckoned from the study, and from no cell."""
    roles = file.roles
    levels = [c and c.categories for c in map(study.column, [*roles.features, *roles.shared])]
    texts = [max((len(str(level)) for level in own or ()), default=0) for own in levels]
    texts += [_TEXT_BYTES] * (1 + len(roles.identifiers))
    size = sum(texts) + _CELL_BYTES * (len(texts) + bool(roles.label) + bool(roles.person))
    require_room(rows * size, f"The {rows:,} rows of {file.sheet.name}")


def _with_person(study: Study, file: PartyFile, table: PartyTable) -> "pa.Table":
    """All the rows that were read from one batch, with a hash of any ``person``."""
    rows = to_arrow(table)
    if not (header := file.roles.person):
        return rows
    sheet = replace(file.sheet, partial=True, notes=[])
    hashes = id_columns.people(sheet, header, study.missing(header))
    return rows.append_column(_PERSON, pa.array(hashes))


def unmerged(table: BatchedTable) -> PartyTable:
    """A table that is no larger than its sample, as it would have been read whole."""
    hashes = np.concatenate([_persons(batch) for batch in table.stored])
    own = np.where(hashes == 0, np.arange(len(hashes)), hashes)
    return replace(table.sample, people=pd.factorize(own)[0])


def private_people(study: Study, table: BatchedTable, key: bytes) -> Table:
    """One row for each person of a ``per_cell`` table, with no labels, in the key's order."""
    stored = dict(zip(table.starts, table.stored, strict=False))  # an empty batch gives way

    def sheets() -> Iterator[Sheet]:
        for first, batch in stored.items():
            if len(batch):
                frame = from_arrow(batch.read(["identifiers"]), table.like).identifiers
                frame = frame if frame.shape[1] else frame.assign(nobody="")
                sheet = Sheet(f"{table.name}'s table", study.party(table.name))
                share = (first + len(batch)) / len(table)
                frame.index += first
                yield replace(sheet, frame=frame, before=first, share_read=share)

    def read(sheet: Sheet) -> PartyTable:
        rows = from_arrow((batch := stored[sheet.before]).read(), table.like)
        return replace(rows, labels=None, people=_persons(batch))

    sampled = Sampled.of(sheets(), table.sample_size)
    frame = sampled.sheet.frame
    sample = replace(table.take(frame.index.to_numpy()), labels=None)
    # Zeros stand for the other columns, whose number sets the size of a batch and the room needed.
    zeros = np.broadcast_to(0.0, (len(frame), sample.columns.shape[1] + 1))
    frame = pd.concat([frame, pd.DataFrame(zeros, frame.index, copy=False)], axis=1)
    sampled = replace(sampled, sheet=replace(sampled.sheet, frame=frame))
    sampled.require_room()
    return load_batches(study, sampled, sample, sheets(), read, key).shuffled(key)


def _persons(batch: Batch) -> Int64s:
    """0 where ``person`` is blank, or is not named."""
    if _PERSON not in batch.fields:
        return np.zeros(len(batch), np.int64)
    return np.asarray(batch.read([_PERSON])[_PERSON].to_numpy())
