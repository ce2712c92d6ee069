"""A differentially private partner's large table: its room on disk, and its people.

The ordinary loader draws its sample by all of a row's cells. Here it is shown the identifiers
alone, so no feature or label decides who is one person, who comes first or who is in a sample.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fedvrl.arrays import Int64s
from fedvrl.linkage.large_loading import load_batches
from fedvrl.scratch import require_room
from fedvrl.study import Study
from fedvrl.tables import id_columns
from fedvrl.tables.batches import Batch, BatchedTable, Table, from_arrow, to_arrow
from fedvrl.tables.io.sheet import Sheet
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import PartyFile
from fedvrl.tables.scanning import Sampled

_PERSON = "person"
_CELL_BYTES, _TEXT_BYTES = 8, 16


def require_room_for(study: Study, file: PartyFile, rows: int) -> None:
    """For so many rows of this file. Their size is reckoned from the study, and from no cell."""
    roles = file.roles
    levels = [c and c.categories for c in map(study.column, [*roles.features, *roles.shared])]
    texts = [max((len(str(level)) for level in own or ()), default=0) for own in levels]
    texts += [_TEXT_BYTES] * (1 + len(roles.identifiers))
    size = sum(texts) + _CELL_BYTES * (len(texts) + bool(roles.label) + bool(roles.person))
    require_room(rows * size, f"The {rows:,} rows of {file.sheet.name}")


def with_person(study: Study, file: PartyFile, table: PartyTable) -> "pa.Table":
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
