"""A partner's table as a sequence of batches. A ``PartyTable`` is the case of one batch.

A step that is given a ``Table`` fits what it needs on the ``sample``, and then applies that to each
of the ``batches``. Neither the sample nor the batches depend on the memory, or on how the rows were
divided among files.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.randomness import derive_key, permutation
from fedvrl.errors import InputError
from fedvrl.machine import means
from fedvrl.spool import Kept, Spool
from fedvrl.tables.parsing import cells
from fedvrl.tables.party import FIELDS, Field, PartyTable
from fedvrl.tables.sorting import rebatched, sorted_by

FRAMES: tuple[Field, ...] = ("features", "shared", "identifiers", "times")
_SAMPLES = 4
_COPIES = 2
"""A whole table takes about so many times the memory of its columns."""


def to_arrow(table: PartyTable) -> "pa.Table":
    """A column ``FIELD/N`` for each of the table's."""
    columns: dict[str, Any] = {"ids/": pa.array(table.ids, pa.large_string())}
    if table.truth is not None:
        columns["truth/"] = pa.array(table.truth, pa.large_string())
    if table.labels is not None:
        columns["labels/"] = table.labels
    if table.calendar:
        columns |= {"months/": table.months, "people/": table.people}
    for name in FRAMES:
        for at, (_, column) in enumerate(pd.DataFrame(getattr(table, name), copy=False).items()):
            numbers = cells.holds_numbers(column)
            own = column.to_numpy(np.float64) if numbers else pa.array(column, pa.large_string())
            columns[f"{name}/{at}"] = own
    return pa.table(columns)


def from_arrow(rows: "pa.Table", like: PartyTable, first: int = 0) -> PartyTable:
    """The fields that ``rows`` lack are left empty, and their people numbered from ``first``."""
    present, index = set(rows.column_names), pd.RangeIndex(len(rows))

    def frame(name: Field) -> pd.DataFrame:
        headers = getattr(like, name) if f"{name}/0" in present else ()
        own = {header: rows[f"{name}/{at}"] for at, header in enumerate(headers)}
        return pd.DataFrame({h: _column(cells) for h, cells in own.items()}, index, copy=False)

    def vector(name: Field) -> NDArray[Any] | None:
        return rows[f"{name}/"].to_numpy() if f"{name}/" in present else None

    ids, people = vector("ids"), vector("people")
    return replace(
        like,
        ids=np.broadcast_to(np.array("", object), len(rows)) if ids is None else ids,
        features=frame("features"),
        shared=frame("shared"),
        identifiers=frame("identifiers"),
        times={str(name): days.to_numpy() for name, days in frame("times").items()},
        labels=vector("labels"),
        truth=vector("truth"),
        held_out=np.zeros(len(rows), np.bool_),
        people=np.arange(first, first + len(rows)) if people is None else people,
        months=vector("months"),
    )


def _column(cells_: "pa.ChunkedArray") -> Any:
    return cells_.to_numpy() if pa.types.is_floating(cells_.type) else cells.series(cells_)


@dataclass(frozen=True)
class Batch:
    """Rows in a spool, with each field's columns apart. It may stand for only those ``kept``."""

    count: int
    fields: dict[str, Kept] = field(repr=False)
    kept: NDArray[np.uint8] | None = field(default=None, repr=False)

    @classmethod
    def all_of(cls, tables: Iterable["pa.Table"]) -> list[Self]:
        spool, batches = Spool(), []
        for table in tables:
            names: dict[str, list[str]] = {}
            for name in table.column_names:
                names.setdefault(name.partition("/")[0], []).append(name)
            fields = {of: spool.keep(_serialised(table.select(own))) for of, own in names.items()}
            batches.append(cls(len(table), fields))
        return batches

    def __len__(self) -> int:
        return self.count if self.kept is None else int(np.bitwise_count(self.kept).sum())

    @property
    def places(self) -> Int64s:
        """Of its rows among those in the spool."""
        if self.kept is None:
            return np.arange(self.count)
        return np.flatnonzero(np.unpackbits(self.kept, count=self.count))

    def read(self, fields: Collection[str] = (), rows: Int64s | None = None) -> "pa.Table":
        """By default all the fields, and all the rows."""
        if self.kept is not None:
            rows = self.places if rows is None else self.places[rows]
        columns = {"count": pa.nulls(self.count)}  # so that a table of no field has a length
        for name in self.fields.keys() & (fields or self.fields):
            own = pa.ipc.open_stream(pa.py_buffer(self.fields[name][:])).read_all()
            columns |= zip(own.column_names, own.columns, strict=True)
        table = pa.table(dict(sorted(columns.items())))
        return (table if rows is None else table.take(rows)).drop_columns("count")

    def keeping(self, mask: Bools) -> Self:
        kept = np.zeros(self.count, np.bool_)
        kept[self.places[mask]] = True
        return self if mask.all() else replace(self, kept=np.packbits(kept))


def _serialised(table: "pa.Table") -> NDArray[np.uint8]:
    """Written twice, first only for its size, which spares a growing buffer and a copy."""

    def write(sink: "pa.NativeFile") -> int:
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return int(sink.tell())

    table = table.combine_chunks()
    stream = np.empty(write(pa.MockOutputStream()), np.uint8)
    write(pa.FixedSizeBufferWriter(pa.py_buffer(stream)))
    return stream


@dataclass(frozen=True, eq=False)
class BatchedTable:
    """One row a person, in an order that follows from a secret of the party's.

    So its first rows are a random sample, and a ``shuffle`` need only move whole batches, and the
    rows within each. ``like`` has no rows, and all else that a ``PartyTable`` has. A ``per_cell``
    table alone is unmerged and in the file's order: nothing may be fitted on its sample. One with
    a calendar has each person's snapshots together.
    """

    like: PartyTable
    stored: Sequence[Batch] = field(repr=False)
    sample_size: int
    shuffle: bytes = field(default=b"", repr=False)
    unmixed: "BatchedTable | None" = field(default=None, repr=False)
    mixed_by: bytes = field(default=b"", repr=False)

    @property
    def name(self) -> str:
        return self.like.name

    @property
    def notes(self) -> tuple[str, ...]:
        return self.like.notes

    @cached_property
    def _turns(self) -> list[int]:
        """The places in ``stored`` of the batches, as they come."""
        count = len(self.stored)
        if not self.shuffle:
            return [*range(count)]
        return [*map(int, permutation(derive_key(self.shuffle, "batches"), count))]

    @cached_property
    def starts(self) -> list[int]:
        """The first row of each batch as they come, and then the number of rows."""
        return [0, *np.cumsum([len(self.stored[at]) for at in self._turns]).tolist()]

    def __len__(self) -> int:
        return self.starts[-1]

    @cached_property
    def sample(self) -> PartyTable:
        """The same people, however it is shuffled."""
        table = self.unmixed or replace(self, shuffle=b"")
        return table.take(np.arange(min(len(self), self.sample_size)))

    @cached_property
    def larger_sample(self) -> PartyTable:
        """For a step that adds up all the rows that it is given, and needs them at once."""
        return replace(self, sample_size=_SAMPLES * self.sample_size).sample

    def batches(self, *fields: Field) -> Iterator[PartyTable]:
        """With only these ``fields``, if any are named: a step should not pay for the others."""
        for at, start in zip(self._turns, self.starts, strict=False):
            if len(batch := self.stored[at]):
                yield from_arrow(batch.read(fields or FIELDS, self._order(at)), self.like, start)

    def take(self, rows: Int64s) -> PartyTable:
        """The table of these positions, in their order. It must fit in memory."""
        order, parts = np.argsort(rows, kind="stable"), []
        for at, own in self._by_batch(rows[order]):
            parts.append(self.stored[at].read(FIELDS, self._unshuffled(at, own)))
        taken = pa.concat_tables(parts or [self.stored[0].read(FIELDS, rows)])
        table = from_arrow(taken.take(np.argsort(order)), self.like)
        return table if table.calendar else replace(table, people=rows)

    def keeping(self, mask: Bools) -> Self:
        """The rows that are marked. It must not have been shuffled."""
        assert not self.shuffle
        masks = np.split(mask, self.starts[1:-1])
        return replace(self, stored=[*map(Batch.keeping, self.stored, masks)])

    def unfiltered(self) -> Self:
        """With the rows that were not kept, such as those of a ``per_cell`` table with no label."""
        return replace(self, stored=[replace(batch, kept=None) for batch in self.stored])

    def shuffled(self, key: bytes) -> Self:
        assert not self.shuffle
        return replace(self, shuffle=key)

    def before_shuffle(self, key: bytes, rows: Int64s) -> Int64s:
        """Where these rows of ``shuffled(key)`` are in this table."""
        shuffled, order, places = self.shuffled(key), np.argsort(rows), np.empty_like(rows)
        parts = shuffled._by_batch(rows[order])
        found = [self.starts[at] + shuffled._unshuffled(at, own) for at, own in parts]
        places[order] = np.concatenate([rows[:0], *found])
        return places

    def orders(self) -> Iterator[tuple[int, Int64s]]:
        """Each batch's place in ``stored`` as they come, and the order of its rows."""
        return ((at, self._unshuffled(at, np.arange(len(self.stored[at])))) for at in self._turns)

    def in_memory(self) -> PartyTable:
        """For a step that needs all the rows at once."""
        return self._whole

    def require_memory(self) -> None:
        """Refuse a table that cannot be ``in_memory``."""
        size = _COPIES * sum(len(own) for batch in self.stored for own in batch.fields.values())
        if size > (room := means()).for_one_step:
            needed = size * room.memory // room.for_one_step
            raise InputError(
                f"This step needs all of {self.name}'s {len(self):,} rows in memory at once. Give "
                f"--memory {needed // 10**9 + 1}GB or more, or export fewer rows or columns."
            )

    @cached_property
    def _whole(self) -> PartyTable:
        self.require_memory()
        rows = [self.stored[at].read(FIELDS, self._order(at)) for at in self._turns]
        return from_arrow(pa.concat_tables(rows), self.like)

    def _order(self, at: int) -> Int64s | None:
        if not self.shuffle:
            return None
        return permutation(derive_key(self.shuffle, f"batch {at}"), len(self.stored[at]))

    def _unshuffled(self, at: int, rows: Int64s) -> Int64s:
        return rows if (order := self._order(at)) is None else order[rows]

    def _by_batch(self, ascending: Int64s) -> Iterator[tuple[int, Int64s]]:
        """Each batch's place in ``stored``, and the rows' places in that batch."""
        parts = np.split(ascending, np.searchsorted(ascending, self.starts[1:-1]))
        each = zip(self._turns, self.starts, parts, strict=False)
        return ((at, own - start) for at, start, own in each if len(own))


Table = PartyTable | BatchedTable


def mixed(table: Table, key: bytes) -> Table:
    """In the order ``permutation(key)``, for which a large table is sorted again.

    ``shuffled`` leaves the same people together in every run. A lead that matches the rows itself
    would see its number of links in each of those groups, and could compare them between runs.
    """
    if isinstance(table, PartyTable) or table.like.per_cell:
        return table.shuffled(key)
    with progress.step(f"Shuffling {table.name}'s rows"):
        stored = Batch.all_of(permuted(table, (batch.read(FIELDS) for batch in table.stored), key))
    return replace(table, stored=stored, unmixed=table, mixed_by=key)


def permuted(table: BatchedTable, rows: Iterable["pa.Table"], key: bytes) -> Iterator["pa.Table"]:
    """The ``rows`` that go with each of the table's batches, as those of ``mixed(table, key)``."""
    places = np.split(np.argsort(permutation(key, len(table))), table.starts[1:-1])
    each = zip(rows, places, strict=True)
    placed = (own.append_column("place", pa.array(at)) for own, at in each)
    batches = rebatched(sorted_by(["place"], placed), table.stored[0].count)
    return (own.drop_columns("place") for own in batches)


def column_of(table: Table, name: Literal["months", "people"]) -> Int64s:
    """Of all the rows."""
    return np.concatenate([getattr(batch, name) for batch in table.batches(name)])


def not_held_out(table: Table) -> Table:
    """Only the lead holds rows out, and its table is one batch."""
    if isinstance(table, PartyTable) and table.held_out.any():
        return table.take(~table.held_out)
    return table
