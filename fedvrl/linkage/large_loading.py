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
from fedvrl.tables.months import Calendar, month_of
from fedvrl.tables.party import PartyTable, aggregated, merged_note
from fedvrl.tables.profile import TableProfile
from fedvrl.tables.scanning import Notes, Sampled
from fedvrl.tables.snapshots import snapshots, snapshots_note
from fedvrl.tables.sorting import rebatched, sorted_by
from fedvrl.workers import in_threads, on_workers

Read = Callable[[Sheet], PartyTable]

_BYTES_FOR_KEYS = 800
_PEOPLE = "people/"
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
    people = pd.factorize(sample.people)[0] if person else None
    judge = Recogniser.of(sample.identifiers, study.linkage, sampled.rows, people)
    recogniser = None if person else judge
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
    judge = recogniser or judge
    if judge and (crowds := Crowds.of(stored, like, judge, size, named=bool(person))):
        blanked = (crowds.blanked(batch.read(), like) for batch in stored)
        scan = _Scan(study, like, scan.key, recogniser, scan.notes)
        stored = Batch.all_of(blanked) if person else again(scan.lotted(blanked))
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
        spec = self.study.parties[table.name]
        for name in [spec.time] if spec.time else spec.until or ():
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
    batches: Iterable[pa.Table] = (batch.read() for batch in rows.stored)
    calendar = None
    if like.months is not None:
        count, calendar = trained.counted if trained else repeats, _calendar(rows, spec.window)
        batches = rebatched(batches, max(1, size // _swelling(rows, calendar)), by=LOT)
    elif not (repeats or count or spec.aggregate):
        return rows
    merge = partial(
        _merged, study, like, keys, count, trained.totalled if trained else None, calendar
    )
    first, people = list[PartyTable](), 0

    def tables(advance: progress.Advance) -> Iterator["pa.Table"]:
        nonlocal people
        for table, outline, (read, found) in on_workers(merge, batches):
            first[:] = first or [outline]
            yield _with(table, {_PEOPLE: table[_PEOPLE].to_numpy() + people}) if calendar else table
            people += found
            advance(read)

    with progress.step(f"Merging the rows of {rows.name}'s people", len(rows)) as advance:
        stored = Batch.all_of(rebatched(tables(advance), size, by=_PEOPLE * bool(calendar)))
    notes = [merged_note(study, rows.name, len(rows), people)] * repeats
    if calendar:
        notes = [snapshots_note(rows.name, len(rows), people, sum(map(len, stored)), calendar)]
    return replace(rows, like=replace(first[0], notes=(*like.notes, *notes)), stored=stored)


def _calendar(rows: BatchedTable, window: int | None) -> Calendar:
    filled = [np.unique(month_of(batch.read([_TIME])[_TIME].to_numpy())) for batch in rows.stored]
    return Calendar(filled=tuple(np.unique(np.concatenate(filled)).tolist()), window=window)


def _swelling(rows: BatchedTable, calendar: Calendar) -> int:
    """About how many snapshots a row gives at most."""
    lots, months = rows.stored[0].read([LOT])[LOT].to_numpy(), len(calendar.snapshots)
    return max(1, min(calendar.window or months, months * len(np.unique(lots)) // len(lots)))


def _people(rows: "pa.Table", like: PartyTable, keys: list[str]) -> Int64s:
    return large_people.people_of(rows, from_arrow(rows, like).identifiers, keys)


def _merged(
    study: Study,
    like: PartyTable,
    keys: list[str],
    count: bool,
    totalled: Totalled | None,
    calendar: Calendar | None,
    rows: "pa.Table",
) -> tuple["pa.Table", PartyTable, tuple[int, int]]:
    """A batch's ``merged_rows``, the same with no rows, and its numbers of rows and of people."""
    table = from_arrow(rows, like)
    people = large_people.people_of(rows, table.identifiers, keys)
    if like.per_cell or calendar:
        order = np.lexsort([rows[name] for name in (_ROW, _TIME) if name in rows.column_names])
        table = replace(table, months=month_of(rows[_TIME].to_numpy())) if calendar else table
        table, people = table.take(order), people[order]
    merged = replace(merged_rows(study, table, people, count, totalled, calendar), times={})
    merged = merged.take(np.argsort(merged.people, kind="stable")) if calendar else merged
    return to_arrow(merged), merged.take(np.arange(0)), (len(rows), int(people.max()) + 1)


def merged_rows(
    study: Study,
    table: PartyTable,
    people: Int64s,
    count: bool | None,
    totalled: Totalled | None,
    calendar: Calendar | None = None,
) -> PartyTable:
    """A partner's rows ``aggregated``, or as ``snapshots``, with each person's best identifiers."""
    if table.months is not None:
        merged = snapshots(study, table, people, count, calendar)
    elif len(merged := aggregated(study, table, people, count, totalled)) == len(table):
        return merged
    identifiers = one_row_each(table.identifiers, people, study.linkage)
    if merged.calendar:
        identifiers = identifiers.take(merged.people).reset_index(drop=True)
    return replace(merged, identifiers=identifiers)
