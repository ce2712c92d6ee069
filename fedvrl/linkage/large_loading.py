"""Loading a partner's table of several batches: type it, sort it, and merge its people."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import InputError
from fedvrl.linkage import large_people, tokens
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.large_people import ALONE, LOT, Crowds, Marks, Recogniser
from fedvrl.linkage.people import one_row_each
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.tables.batches import Batch, BatchedTable, Table, from_arrow, to_arrow
from fedvrl.tables.choosing import row_hashes
from fedvrl.tables.history import Totalled
from fedvrl.tables.io.sheet import Sheet, batch_rows, sample_rows
from fedvrl.tables.party import PartyTable, aggregated, merged_note
from fedvrl.tables.profile import TableProfile
from fedvrl.tables.scanning import Notes, Sampled
from fedvrl.tables.sorting import rebatched, sorted_by
from fedvrl.workers import in_threads, on_workers

Read = Callable[[Sheet], PartyTable]

_BYTES_FOR_KEYS = 800
_ROW, _TIME, _WHO = "row", "time", "who"
"""A person's rows keep the order of ``until``, and then the file's, for the statistic ``last``.
That may follow a feature, so a ``per_cell`` table's go by their identifiers until merged."""

_CROWDED = (
    "an identifier that far too many rows have is taken for a placeholder, and left blank. If that "
    "is one real person, name the column that says so as person."
)


def load_batches(
    study: Study,
    sampled: Sampled,
    sample: PartyTable,
    sheets: Iterable[Sheet],
    read: Read,
    key: bytes,
    trained: TableProfile | None = None,
) -> Table:
    """``sample`` has the rows that were ``sampled``, and ``read`` types a sheet as those were.

    ``key`` is a secret of the party's, which puts its people in order.
    """
    name, width = sample.name, sampled.sheet.frame.shape[1]
    like, size, person = sample.take(np.arange(0)), batch_rows(width), study.parties[name].person
    recogniser = None if person else Recogniser.of(sample.identifiers, study.linkage, sampled.rows)
    if recogniser and study.linkage.method == "keys" and not recogniser.identifiers[0].whole:
        sampled.require_room(for_keys=_BYTES_FOR_KEYS)
    scan = _Scan(study, like, derive_key(key, "lots"), recogniser)
    scan.notes.add(sampled.sheet, sample.notes)
    with progress.step(f"Reading and sorting {name}'s rows", 2 * sampled.rows) as advance:
        stored = _sorted(scan.rows(sheets, read, advance), size, advance)
    if not stored:
        raise InputError(f"No row of {name}'s file is left to use. Check until in its section.")

    def again(tables: Iterator["pa.Table"]) -> list[Batch]:
        with progress.step(f"Sorting {name}'s rows again", sum(map(len, stored))) as advance:
            return _sorted(tables, size, advance)

    if recogniser and (recounted := recogniser.recounted(scan.counted(), sample.identifiers)):
        scan = _Scan(study, like, scan.key, recogniser := recounted, scan.notes)
        stored = again(scan.lotted(batch.read() for batch in stored))
    if recogniser and (crowds := Crowds.of(stored, like, recogniser, size)):
        scan = _Scan(study, like, scan.key, recogniser, scan.notes)
        stored = again(scan.lotted(crowds.blanked(batch.read(), like) for batch in stored))
        scan.notes.add(sampled.sheet, [f"{name}: {_CROWDED}"])
    keys = recogniser.keys if recogniser else []
    if recogniser and large_people.has_duplicates(*scan.trial(), study.linkage):
        merged, keys = large_people.merged_lots(stored, like, recogniser, size), []
        stored = again(_relotted(batch.read(), merged) for batch in stored)
    like = replace(like, notes=scan.notes.said(), merged=True)
    table = _one_row_each(
        study, BatchedTable(like, stored, sample_rows(width)), keys, size, trained
    )
    return table if len(table) > table.sample_size else table.sample


@dataclass
class _Scan:
    """Gives each row of the file its lot, and gathers the notes and the trial on the way."""

    study: Study
    like: PartyTable
    key: bytes = field(repr=False)
    recogniser: Recogniser | None
    notes: Notes = field(default_factory=Notes)
    _tried: list[tuple[pd.DataFrame, Codes]] = field(default_factory=list, repr=False)
    _counted: list[Codes] = field(default_factory=list, repr=False)
    _done: int = 0

    def rows(
        self, sheets: Iterable[Sheet], read: Read, advance: progress.Advance
    ) -> Iterator["pa.Table"]:
        def typed(sheet: Sheet) -> tuple[Sheet, PartyTable]:
            first, last = sheet.frame.index[[0, -1]]
            sheet = replace(sheet, name=f"{sheet.name}, rows {first:,} to {last:,}", partial=True)
            return sheet, read(sheet)

        def numbered() -> Iterator[tuple["pa.Table", PartyTable]]:
            done = 0
            for sheet, table in in_threads(typed, sheets):
                self.notes.add(sheet, table.notes)
                advance(len(sheet.frame))
                yield self._in_order(table, done), table
                done += len(table)

        return self._lotted(numbered())

    def lotted(self, batches: Iterable["pa.Table"]) -> Iterator["pa.Table"]:
        """Rows that another scan gave their lots."""
        return self._lotted((rows, from_arrow(rows, self.like)) for rows in batches)

    def _lotted(self, batches: Iterable[tuple["pa.Table", PartyTable]]) -> Iterator["pa.Table"]:
        waiting = deque[tuple["pa.Table", PartyTable]]()

        def passing() -> Iterator[PartyTable]:
            for both in batches:
                waiting.append(both)
                yield both[1]

        for hashes, tried, counted in self._marks(passing()):
            rows, table = waiting.popleft()
            self._tried.append((table.identifiers[tried], hashes[tried]))
            self._counted.append(counted)
            lots = tokens.keyed(self._own_hashes(table, hashes), self.key)
            yield _with(rows, {LOT: lots, ALONE: hashes == 0})

    def counted(self) -> Codes:
        return np.concatenate(self._counted)

    def trial(self) -> tuple[pd.DataFrame, Codes]:
        frames, hashes = zip(*self._tried, strict=True)
        order = np.argsort(row_hashes(frame := pd.concat(frames, ignore_index=True)))
        return frame.take(order), np.concatenate(hashes)[order]

    def _marks(self, tables: Iterable[PartyTable]) -> Iterator[Marks]:
        if self.recogniser:
            return on_workers(self.recogniser.marks, (table.identifiers for table in tables))
        named = bool(self.study.parties[self.like.name].person)
        return (Marks(t.people.view(np.uint64) * named, np.zeros(len(t), bool)) for t in tables)

    def _in_order(self, table: PartyTable, first: int) -> "pa.Table":
        times = {n: table.times.get(n, np.full(len(table), np.nan)) for n in self.like.times}
        columns: dict[str, NDArray[Any]] = {_ROW: np.arange(first, first + len(table))}
        for name in self.study.parties[table.name].until or ():
            if spelled := find(name, table.times):
                columns[_TIME] = table.times[spelled]
        if table.per_cell:
            columns[_WHO] = row_hashes(table.identifiers)
        return _with(to_arrow(replace(table, times=times)), columns)

    def _own_hashes(self, table: PartyTable, hashes: Codes) -> Codes:
        """A row of nobody in particular goes by all its cells, and equal ones by their ids."""
        first, self._done = self._done, self._done + len(table)
        if not (alone := hashes == 0).any():
            return hashes
        if table.per_cell:  # no feature may decide its place
            return np.where(alone, np.arange(first, first + len(table), dtype=np.uint64), hashes)
        rows, hashes = table.take(alone), hashes.copy()
        own = row_hashes(rows.columns) + row_hashes(rows.identifiers)
        again: Bools = pd.Index(own).duplicated(keep=False)
        own[again] += pd.util.hash_array(rows.ids[again], categorize=False)
        hashes[alone] = own
        return hashes


def _with(rows: "pa.Table", columns: dict[str, NDArray[Any]]) -> "pa.Table":
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def _sorted(tables: Iterator["pa.Table"], size: int, advance: progress.Advance) -> list[Batch]:
    def counted() -> Iterator["pa.Table"]:
        for table in rebatched(sorted_by([LOT, _WHO, _TIME, _ROW], tables), size, by=LOT):
            advance(len(table))
            yield table

    return Batch.all_of(counted())


def _relotted(rows: "pa.Table", merged: "pd.Series[int]") -> "pa.Table":
    lots = rows[LOT].to_numpy()
    at = merged.index.get_indexer(pd.Index(lots))
    lots = np.where(at < 0, lots, np.append(merged.to_numpy(), lots[:1])[at])
    return _with(rows, {LOT: lots})


def _one_row_each(
    study: Study, rows: BatchedTable, keys: list[str], size: int, trained: TableProfile | None
) -> BatchedTable:
    """From sorted rows. Most files have one row a person already."""
    like, spec = rows.like, study.parties[rows.name]
    doubtful = [b for b in rows.stored if large_people.has_repeats(b.read([LOT, ALONE]))]
    repeats = any(_people(batch.read(), like, keys).max() < len(batch) - 1 for batch in doubtful)
    count = trained.counted if trained else repeats and bool(study.label)
    count = bool(find(PERSON_ROWS, study.columns)) if like.per_cell else count
    if not (repeats or count or spec.aggregate):
        return rows
    merge = partial(_merged, study, like, keys, count, trained.totalled if trained else None)
    first: list[PartyTable] = []

    def tables(advance: progress.Advance) -> Iterator["pa.Table"]:
        done = on_workers(merge, (batch.read() for batch in rows.stored))
        for batch, (table, outline) in zip(rows.stored, done, strict=True):
            first[:] = first or [outline]
            advance(len(batch))
            yield table

    with progress.step(f"Merging the rows of {rows.name}'s people", len(rows)) as advance:
        stored = Batch.all_of(rebatched(tables(advance), size))
    note = [merged_note(study, rows.name, len(rows), sum(map(len, stored)))] * repeats
    return replace(rows, like=replace(first[0], notes=(*like.notes, *note)), stored=stored)


def _people(rows: "pa.Table", like: PartyTable, keys: list[str]) -> Int64s:
    return large_people.people_of(rows, from_arrow(rows, like).identifiers, keys)


def _merged(
    study: Study,
    like: PartyTable,
    keys: list[str],
    count: bool,
    totalled: Totalled | None,
    rows: "pa.Table",
) -> tuple["pa.Table", PartyTable]:
    """A batch with one row a person, and the same with no rows."""
    table = from_arrow(rows, like)
    people = large_people.people_of(rows, table.identifiers, keys)
    if like.per_cell:
        order = np.lexsort([rows[name] for name in (_ROW, _TIME) if name in rows.column_names])
        table, people = table.take(order), people[order]
    merged = replace(aggregated(study, table, people, count, totalled), times={})
    merged = replace(merged, identifiers=one_row_each(table.identifiers, people, study.linkage))
    return to_arrow(merged), merged.take(np.arange(0))
