"""Linking as of a date: from a link between people to the partner's snapshot for the lead's month.

With a third organisation the people are linked once, and a keyed code of the month then picks the
snapshot. Between two parties the month is part of every match key instead. Were the people linked
first there, the lead would get two counts, whose difference shows whether a customer with many
dates is linked.
"""

import hmac
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.errors import MalformedMessage
from fedvrl.linkage.encodings import Codes, Decoys, EncodedRows, Pairs
from fedvrl.linkage.identifiers import combinations
from fedvrl.tables.batches import BatchedTable, Table, column_of
from fedvrl.tables.months import NO_MONTH, Calendar
from fedvrl.tables.party import PartyTable

Same = TypeVar("Same", PartyTable, BatchedTable, Table)


def without_snapshots(table: Same) -> Same:
    """Of snapshots, which repeat a person's identifiers. Any other table is left alone."""
    if isinstance(table, PartyTable):
        return table.take(~pd.Index(table.people).duplicated()) if table.calendar else table
    if not table.like.calendar:
        return table
    plain = table.unmixed or replace(table, shuffle=b"")
    firsts = plain.keeping(np.diff(column_of(plain, "people"), prepend=-1) != 0)
    return firsts.shuffled(table.shuffle)


def whose_snapshots(table: Table) -> Int64s:
    """The row in ``without_snapshots`` of each one's person."""
    people = pd.Index(column_of(without_snapshots(table), "people"))
    return np.asarray(people.get_indexer(pd.Index(column_of(table, "people"))), np.int64)


def snapshot_months(rows: Table, calendars: Mapping[str, Calendar]) -> dict[str, Int64s]:
    """By partner: the month of each of its own snapshots, or of the one for each lead's row."""
    if (table := rows.sample).months is None:
        return {}
    if table.calendar:
        return {table.name: column_of(rows, "months")}
    return {name: calendar.snapshot_for(table.months) for name, calendar in calendars.items()}


def with_months(
    sent: EncodedRows, table: Table, calendars: Mapping[str, Calendar], key: bytes
) -> EncodedRows:
    """A party's encodings, with the codes of its months under a ``key`` of this run."""
    months = snapshot_months(table, calendars)
    codes = {name: _codes(own, key + name.encode()) for name, own in months.items()}
    whose = whose_snapshots(table) if table.sample.calendar else None
    return sent.model_copy(update={"months": codes, "snapshots": whose})


def at_their_dates(
    pairs: Pairs, lead: EncodedRows, whose: Int64s | None, months: Mapping[str, Int64s], name: str
) -> Pairs:
    """At the coordinator: with a snapshot in each person's place, and no pair that has none.

    ``whose`` and ``months`` are the partner's ``snapshots`` and their months.
    """
    if whose is None and name not in lead.months:
        return pairs
    if whose is None or name not in lead.months or name not in months:
        raise MalformedMessage(f"The encodings lack the months by which {name} is joined.")
    found = _places((whose, months[name]), (pairs.partner, lead.months[name][pairs.lead]))
    known = found >= 0
    return replace(pairs, lead=pairs.lead[known], partner=found[known], scores=pairs.scores[known])


def people_in(rows: Mapping[str, Int64s], snapshots: Mapping[str, Int64s]) -> dict[str, Int64s]:
    """Links, with the person in place of each snapshot. A blank row after the last is -1."""
    return {
        name: np.append(snapshots[name], -1)[own] if name in snapshots else own
        for name, own in rows.items()
    }


def rows_as_of(lead: PartyTable, ours: Int64s, partner: PartyTable, theirs: Int64s) -> Int64s:
    """In the clear: for pairs of rows of one person, the partner's row that may be used, or -1."""
    if partner.calendar is None or partner.months is None or lead.months is None:
        return theirs
    months = partner.calendar.snapshot_for(lead.months[ours])
    return _places((partner.people, partner.months), (partner.people[theirs], months))


# Between two parties, a person in one month stands where a person otherwise does.


def person_months(people: Int64s, months: Int64s | None) -> Int64s:
    """A number for each row, as they come, which is equal where the person and the month are."""
    return people if months is None else combinations([people, months - NO_MONTH])


def dated_keys(keys: Codes, months: Int64s | None) -> Codes:
    """Match keys that are equal only in the same month. An unusable one stays zero."""
    if months is None:
        return keys
    usable = (keys != 0) & (months != NO_MONTH)[:, None]
    return np.asarray((keys ^ _codes(months, b"match keys").view(np.uint64)[:, None]) * usable)


def strangers_of_a_month(strangers: Decoys, snapshots_a_person: float) -> Decoys:
    """Strangers share a dated key only if their months agree, too."""
    return tuple(
        each.model_copy(update={"pairs": tuple(n / snapshots_a_person for n in each.pairs)})
        for each in strangers
    )


def fewest_people(links: int, people: Int64s, units: Int64s) -> int:
    """That so many of the lead's ``person_months`` can be of, from each row's person and unit."""
    sizes = -np.sort(-np.bincount(people[~pd.Index(units).duplicated()]))
    return int(np.searchsorted(np.cumsum(sizes), links)) + (links > 0)


def _codes(months: Int64s, key: bytes) -> Int64s:
    places, distinct = pd.factorize(months)
    hashes = b"".join(hmac.digest(key, b"%d" % month, "sha256")[:8] for month in distinct)
    return np.frombuffer(hashes, "<i8")[places]


def _places(among: tuple[Int64s, Int64s], wanted: tuple[Int64s, Int64s]) -> Int64s:
    rows = np.flatnonzero(np.isin(among[0], wanted[0]))
    index = pd.MultiIndex.from_arrays([own[rows] for own in among])
    if not index.is_unique:
        raise MalformedMessage("A person has two snapshots for one month.")
    return np.append(rows, -1)[index.get_indexer(pd.MultiIndex.from_arrays(wanted))]
