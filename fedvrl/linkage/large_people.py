"""Which rows of a large file are one person's. The rows are sorted so that those come together.

Each row gets a *lot*: a keyed hash of its ``person``, or of its cleaned identifiers. The key is the
party's own, so the order of the lots is a secret shuffle of the people. Records that differ by a
typo are looked for only if a trial shows some, and then among those that agree in one column.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage import duplicates, patterns, spelling
from fedvrl.linkage.cleaning import Cleaned, clean
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.identifiers import CleanCells, Identifier, combinations
from fedvrl.linkage.key_parts import mixed
from fedvrl.linkage.kinds import LEAST_PEOPLE, Suspects, most_expected, most_rows
from fedvrl.linkage.people import (
    LIKELIER_TWO,
    find_people,
    has_namesakes,
    own_rules,
    shares_of_others,
)
from fedvrl.study.sections import Linkage
from fedvrl.tables.batches import Batch, from_arrow
from fedvrl.tables.party import PartyTable
from fedvrl.tables.sorting import rebatched, sorted_by
from fedvrl.workers import on_workers

LOT, ALONE = "lot", "alone"
"""Columns beside a table's own. A row that is ``ALONE`` is a person of its own."""

_BLOCKING_COLUMNS = 3
_MOSTLY = 0.8


class Marks(NamedTuple):
    """For each row: a hash of who it is, or 0 if nothing says; and whether it is in the trial.

    ``counted`` has a hash of a few of the different records, the same few in every batch.
    """

    hashes: Codes
    tried: Bools
    counted: Codes = np.zeros(0, np.uint64)


@dataclass(frozen=True)
class Recogniser:
    """How a sample of a file of so many ``rows`` was cleaned, and how common its values were.

    ``varied`` has the places of the columns, the most varied first. The file has so many different
    ``records``: as many as rows, until they are counted. In its ``keys``, letter case, punctuation
    or leading zeros may tell two people apart.
    """

    linkage: Linkage
    rows: int
    records: int
    identifiers: Sequence[Identifier]
    suspects: Sequence[Suspects]
    varied: Sequence[int]
    shares: Sequence["pd.Series[float]"]
    keys: list[str]

    @classmethod
    def of(
        cls, sample: pd.DataFrame, linkage: Linkage, rows: int, people: Int64s | None
    ) -> Self | None:
        """None if there is nothing to tell people by. ``person`` may have given the ``people``."""
        if not (rules := own_rules(sample, linkage, people)):
            return None
        # All spellings of a key come together, and ``people_of`` then tells them apart.
        whole_file = {"size": round(np.log2(rows)), "kept": None}
        folded = [
            i.model_copy(update=whole_file | {"kind": i.kind if i.kept is None else "code"})
            for i in rules
        ]
        cleaned = clean(sample, folded, "", people)
        varied = np.argsort([-len(cells.values) for cells in cleaned.columns], kind="stable")
        shares = _shares(cleaned) if has_namesakes(folded, linkage) else []
        keys = [i.column for i in rules if i.kept is not None]
        return cls(linkage, rows, rows, folded, cleaned.suspects, varied.tolist(), shares, keys)

    def recounted(self, counted: Codes, sample: pd.DataFrame) -> Self | None:
        """By what all the marks have ``counted``; None if the ``sample`` is judged as before.

        Among few people with many rows each, less is needed to tell one from the others.
        """
        records = max(1, len(np.unique(counted))) * self._parts
        if records > _MOSTLY * self.rows:
            return None
        size = {"size": round(np.log2(records))}
        identifiers = [each.model_copy(update=size) for each in self.identifiers]
        own = replace(self, records=records, identifiers=identifiers)
        return None if (own.marks(sample).hashes == self.marks(sample).hashes).all() else own

    @property
    def _parts(self) -> int:
        return max(1, self.rows // duplicates.TRIAL_ROWS)

    def marks(self, frame: pd.DataFrame) -> Marks:
        if not len(frame):
            return Marks(np.zeros(0, np.uint64), np.zeros(0, np.bool_))
        cleaned = self._cleaned(frame)
        words = [_words(cells, at) for at, cells in enumerate(cleaned.columns)]
        known = cleaned.identifiable
        if self.shares:
            expected = np.full(len(frame), float(self.records))
            for cells, own, shares in zip(cleaned.columns, words, self.shares, strict=True):
                others = shares.reindex(own, fill_value=0).to_numpy()
                expected *= np.where(own > 0, others, 1)[cells.index]
            known &= expected <= LIKELIER_TWO
        rows = [own[cells.index] for own, cells in zip(words, cleaned.columns, strict=True)]
        most_varied, parts = rows[self.varied[0]], np.uint64(self._parts)
        tried = (most_varied % parts == 0) & (most_varied > 0) & (len(rows) > 1)
        hashes = mixed(np.sum(rows, axis=0))
        return Marks(hashes * known, tried & known, np.unique(hashes[hashes % parts == 0]))

    def blocks(self, places: Sequence[int], frame: pd.DataFrame) -> Codes:
        """A hash of each row's values in these columns. It is 0 if too few are filled."""
        if not len(frame):
            return np.zeros(0, np.uint64)
        columns = zip(places, self._cleaned(frame, places).columns, strict=True)
        words = np.array([_words(cells, at)[cells.index] for at, cells in columns])
        return np.asarray(words.sum(axis=0) * ((words > 0).sum(axis=0) >= min(2, len(words))))

    def _cleaned(self, frame: pd.DataFrame, places: Iterable[int] | None = None) -> Cleaned:
        places = range(len(self.identifiers)) if places is None else list(places)
        identifiers = [self.identifiers[at] for at in places]
        return clean(frame, identifiers, "", None, known=[self.suspects[at] for at in places])


def _words(cells: CleanCells, column: int) -> Codes:
    values = np.array(cells.values, object)
    hashes = pd.util.hash_array(values, hash_key=f"person {column:9}", categorize=False)
    return np.asarray(hashes * (values != ""))


def _shares(cleaned: Cleaned) -> list["pd.Series[float]"]:
    """For each column, by the hash of a value: the share of the other people who have it."""
    columns = cleaned.columns
    shares = shares_of_others(columns, combinations([cells.index for cells in columns]))
    return [pd.Series(own, _words(columns[at], at))[own > 0] for at, own in enumerate(shares)]


def people_of(rows: "pa.Table", frame: pd.DataFrame, keys: Iterable[str]) -> Int64s:
    """Of a sorted batch, as they come. ``keys`` that differ in a detail are two people's."""
    lots, alone = rows[LOT].to_numpy(), rows[ALONE].to_numpy()
    runs = np.cumsum(np.append(False, (lots[1:] != lots[:-1]) | alone[1:] | alone[:-1]))
    spelled = [
        (cells := CleanCells.of(frame[name])).respelled(spelling.with_details(cells.values)).index
        for name in keys
    ]
    return combinations([runs, *spelled])


@dataclass(frozen=True)
class Crowds:
    """The placeholders that only the whole file's counts show, by the rules of a small file.

    ``lots`` are records with more rows than any person has. ``values`` has, by the places of some
    columns such as a phone number's, the hashes of the values that far too many people have.
    """

    recogniser: Recogniser
    lots: Codes
    values: dict[tuple[int, ...], Codes]

    @classmethod
    def of(
        cls, stored: Sequence[Batch], like: PartyTable, by: Recogniser, size: int, *, named: bool
    ) -> Self:
        """If people are ``named`` by ``person``, a lot is one person however many rows it has."""
        every, values = tuple(range(len(by.identifiers))), {}
        rules: dict[tuple[int, ...], Callable[[Int64s], float]]
        rules = {(at,): most_expected for at in every if _is_one_persons(by.identifiers[at])}
        if named and by.linkage.method != "keys":  # equal records have no match key of their own
            rules.setdefault(every, most_rows)
        elif len(every) == 1:
            rules = {}
        for places, most in rules.items():
            rows = _identifiers(stored) if named else _records(stored)
            ordered = sorted_by(["block"], on_workers(partial(_held, by, places, like), rows))
            runs = (own["block"].to_numpy() for own in rebatched(ordered, size, by="block"))
            values[places] = _too_common(runs, most)
        lots = () if named else (_known_lots(batch.read([LOT, ALONE])) for batch in stored)
        return cls(by, _too_common(lots, most_rows), values)

    def __bool__(self) -> bool:
        return any(map(len, [self.lots, *self.values.values()]))

    def blanked(self, rows: "pa.Table", like: PartyTable) -> "pa.Table":
        frame, by = from_arrow(rows, like).identifiers, self.recogniser
        blank = np.tile(np.isin(rows[LOT].to_numpy(), self.lots), (len(by.identifiers), 1))
        for places, values in self.values.items():
            if len(values):
                blank[[*places]] |= np.isin(by.blocks(places, frame), values)
        for own, marked in zip(by.identifiers, blank, strict=True):
            name = f"identifiers/{frame.columns.get_loc(own.column)}"
            cells = pc.if_else(marked, "", rows[name])
            rows = rows.set_column(rows.column_names.index(name), name, cells)
        return rows


def _is_one_persons(own: Identifier) -> bool:
    return own.kind in ("phone", "email") or (own.kind == "code" and own.information > own.size)


def _held(by: Recogniser, places: Sequence[int], like: PartyTable, rows: "pa.Table") -> "pa.Table":
    """A ``block`` for each different value of each lot."""
    blocked = _blocked(by, places, like, rows)
    return blocked.group_by([LOT, "block"], use_threads=False).aggregate([]).select(["block"])


def _too_common(batches: Iterable[Codes], most: Callable[[Int64s], float]) -> Codes:
    """Of sorted hashes, in batches that part no run: those counted over ``most`` of their tally."""
    tally, repeated, counts = pd.Series([0]), [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
    for hashes in filter(len, batches):
        starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        own = np.diff(starts, append=len(hashes))
        tally = tally.add(pd.Series(np.bincount(own)), fill_value=0)
        repeated.append(hashes[starts[own >= LEAST_PEOPLE]])
        counts.append(own[own >= LEAST_PEOPLE])
    return np.concatenate(repeated)[np.concatenate(counts) > most(np.asarray(tally, np.int64))]


def _known_lots(rows: "pa.Table") -> Codes:
    return np.asarray(rows[LOT].to_numpy()[~rows[ALONE].to_numpy()])


def has_repeats(rows: "pa.Table") -> bool:
    lots = _known_lots(rows)
    return bool((lots[1:] == lots[:-1]).any())


def has_duplicates(trial: pd.DataFrame, marks: Codes, linkage: Linkage) -> bool:
    """Whether enough of the trial's different records are one person's to search them all."""
    records = trial.take(np.unique(marks, return_index=True)[1]).reset_index(drop=True)
    found = len(records) - len(np.unique(find_people(records, linkage))) if len(records) else 0
    return duplicates.are_worth_merging(found, len(records))


def merged_lots(
    stored: Sequence[Batch], like: PartyTable, recogniser: Recogniser, size: int
) -> "pd.Series[int]":
    """By lot, for the people who have several records: one new lot for the person.

    It is a hash of their least, which itself would bring such people to the front.
    """
    pairs, columns = [np.empty((2, 0), np.uint64)], recogniser.varied[:_BLOCKING_COLUMNS]
    total = len(columns) * sum(map(len, stored))
    with progress.step(f"Looking for {like.name}'s duplicates", total) as advance:
        for column in columns:
            records = on_workers(partial(_blocked, recogniser, [column], like), _records(stored))
            blocks = rebatched(sorted_by(["block", LOT], records), size, by="block")
            for rows, found in on_workers(partial(_pairs, recogniser.linkage, like), blocks):
                pairs.append(found)
                advance(rows)
    lots, places = np.unique(np.hstack(pairs), return_inverse=True)
    left, right = places.reshape(2, -1)
    groups = patterns.groups(left, right, len(lots))
    least = pd.Series(lots).groupby(groups).transform("min")
    return pd.Series(mixed(least.to_numpy(np.uint64, copy=True)), lots)


def _identifiers(stored: Iterable[Batch]) -> Iterator["pa.Table"]:
    return (batch.read(["identifiers", LOT, ALONE]) for batch in stored)


def _records(stored: Iterable[Batch]) -> Iterator["pa.Table"]:
    for rows in _identifiers(stored):
        lots = rows[LOT].to_numpy()
        yield rows.filter(np.append(True, lots[1:] != lots[:-1]) & ~rows[ALONE].to_numpy())


def _blocked(
    by: Recogniser, places: Sequence[int], like: PartyTable, rows: "pa.Table"
) -> "pa.Table":
    blocks = by.blocks(places, from_arrow(rows, like).identifiers)
    return rows.append_column("block", pa.array(blocks)).filter(blocks > 0)


def _pairs(linkage: Linkage, like: PartyTable, rows: "pa.Table") -> tuple[int, Codes]:
    people, lots = find_people(from_arrow(rows, like).identifiers, linkage), rows[LOT].to_numpy()
    firsts = lots[np.unique(people, return_index=True)[1]][people]
    return len(rows), np.array([lots, firsts])[:, lots != firsts]
