"""Which rows of one file are one person's. It runs at the party, on identifiers alone.

Rows are merged only where that is sure: a partner's merged rows mix their features, and the lead's
get one link.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.linkage import duplicates, patterns, schema, spelling
from fedvrl.linkage.cleaning import Cleaned, clean
from fedvrl.linkage.identifiers import CleanCells, Identifier, combinations
from fedvrl.study.sections import Linkage

_ROUNDS = 3
_WORTH_A_ROUND = 0.005
"""The share of a file that a round must merge for another to follow."""

LIKELIER_TWO = 0.5
_NAMED, _MOST_KEPT = 3, 20


def find_people(identifiers: pd.DataFrame, linkage: Linkage) -> Int64s:
    """A number from 0 up for each row, the same for one person's. Row order plays no part.

    A row with too little to tell it from strangers is a person of its own.
    """
    cleaned = _clean_alone(identifiers, linkage, None)
    if cleaned is None:
        return np.arange(len(identifiers))
    forgiving = not linkage.exact and not cleaned.identifiers[0].whole
    people = combinations([cells.index for cells in cleaned.columns])
    apart = ~cleaned.identifiable
    if has_namesakes(cleaned.identifiers, linkage):
        apart |= _equal_by_chance(cleaned.columns, people)
    people = combinations([people, np.where(apart, np.arange(len(apart)) + 1, 0)])
    if len(cleaned.columns) == 1:
        return people
    if not forgiving:
        return _joined_by_keys(cleaned.by_person(people))[people]
    found = 0
    for _ in range(_ROUNDS):
        merged = duplicates.sure_duplicates(cleaned.by_person(people), found)
        people, fewer = merged[people], int(len(merged) - merged.max() - 1)
        found += fewer
        if fewer <= _WORTH_A_ROUND * len(merged):
            break
    return people


def has_namesakes(identifiers: Sequence[Identifier], linkage: Linkage) -> bool:
    """Whether two rows with the same identifiers may be two people."""
    forgiving = not linkage.exact and not identifiers[0].whole
    return forgiving and any(identifier.kind == "name" for identifier in identifiers)


def one_row_each(identifiers: pd.DataFrame, people: Int64s, linkage: Linkage) -> pd.DataFrame:
    """Row ``p`` has person ``p``'s commonest real value of each column, as the file spells it."""
    first = np.unique(people, return_index=True)[1]
    later = np.flatnonzero(first[people] != np.arange(len(people)))
    again, before = (identifiers.take(rows) for rows in (later, first[people[later]]))
    if again.equals(before.set_axis(again.index)):
        return identifiers.take(first).reset_index(drop=True)
    order = np.argsort(pd.util.hash_pandas_object(identifiers, index=False).to_numpy())
    identifiers, people = identifiers.take(order), people[order]
    first = np.unique(people, return_index=True)[1]
    chosen = dict.fromkeys(identifiers.columns, first)
    if cleaned := _clean_alone(identifiers, linkage, people):
        for identifier, rows in zip(cleaned.identifiers, cleaned.sources(people), strict=True):
            chosen[identifier.column] = np.where(rows < 0, first, rows)
    return pd.DataFrame({name: identifiers[name].array.take(rows) for name, rows in chosen.items()})


def identifier_notes(
    identifiers: pd.DataFrame, linkage: Linkage, people: Int64s | None = None
) -> list[str]:
    """What the linkage will leave out of this file. They quote cells, so they stay at the party."""
    cleaned = _clean_alone(identifiers, linkage, people)
    if cleaned is None:
        return []
    notes = []
    for identifier, marked in zip(cleaned.identifiers, cleaned.placeholders, strict=True):
        name, column = identifier.column, identifiers[identifier.column]
        if marked.any():
            values = ", ".join(f'"{v[:40]}"' for v in column[marked].value_counts().index[:_NAMED])
            notes.append(
                f'"{name}" has a placeholder in {marked.sum():,} of its rows ({values}), which the '
                "linkage takes for a blank. If that is one real person, name the column that says "
                "so as person."
            )
        if identifier.kind in ("code", "phone"):
            cells = CleanCells.of(column)
            if lost := cells.counts[spelling.restored(cells.values)[1]].sum():
                notes.append(schema.lost_digits(f'"{name}"', f"{lost:,} of its numbers"))
    if thin := int(np.sum(~cleaned.identifiable & ~cleaned.blank)):
        notes.append(
            f"{thin:,} of its rows have too little in their identifiers to tell them from "
            "strangers, and will not be linked."
        )
    return notes


def placeholders_in(
    identifiers: pd.DataFrame, linkage: Linkage, people: Int64s
) -> dict[str, tuple[str, ...]]:
    """Each column's commonest placeholders, which a lone row could not show to be such."""
    cleaned, found = _clean_alone(identifiers, linkage, people), {}
    for identifier, marked in (
        zip(cleaned.identifiers, cleaned.placeholders, strict=True) if cleaned else ()
    ):
        if marked.any():
            counts = _bare(identifiers[identifier.column][marked]).value_counts()
            found[identifier.column] = tuple(sorted(counts.index[:_MOST_KEPT]))
    return found


def without_placeholders(
    identifiers: pd.DataFrame, known: Mapping[str, Sequence[str]]
) -> pd.DataFrame:
    present = (name for name in known if name in identifiers)
    blanked = {n: identifiers[n].mask(_bare(identifiers[n]).isin(known[n]), "") for n in present}
    return identifiers.assign(**blanked)


def _bare(column: "pd.Series[str]") -> "pd.Series[str]":
    return column.str.lower().str.lstrip("0")


def own_rules(
    frame: pd.DataFrame, linkage: Linkage, people: Int64s | None
) -> tuple[Identifier, ...]:
    """Those that the file would agree on with itself, which refuse nothing."""
    profiles = [
        p.model_copy(update={"rounded": False}) for p in schema.describe(frame, linkage, people)
    ]
    return schema.agree(linkage, {"": profiles})[0]


def _clean_alone(frame: pd.DataFrame, linkage: Linkage, people: Int64s | None) -> Cleaned | None:
    identifiers = own_rules(frame, linkage, people)
    return clean(frame, identifiers, "", people) if identifiers else None


def shares_of_others(columns: Sequence[CleanCells], alike: Int64s) -> list[Floats]:
    """For each column and value: the share of the other different records that have it."""
    once = np.unique(alike, return_index=True)[1]
    return [(np.bincount(c.index[once], minlength=len(c.values)) - 1) / len(once) for c in columns]


def _equal_by_chance(columns: Sequence[CleanCells], alike: Int64s) -> Bools:
    """Rows whose values are all so common that strangers are likely to have them too."""
    expected = np.full(len(alike), float(np.count_nonzero(np.bincount(alike))))
    for cells, others in zip(columns, shares_of_others(columns, alike), strict=True):
        expected *= np.where(cells.filled, others[cells.index], 1)
    return expected > LIKELIER_TWO


def _joined_by_keys(records: Cleaned) -> Int64s:
    """Join records that one key would link, such as a phone number, if they differ in nothing."""
    pairs = list(zip(records.columns, records.identifiers, strict=True))
    places = {place for identifier in records.identifiers for place in identifier.lists}
    lists = [[cells for cells, i in pairs if place in i.lists] for place in places]
    if not lists:
        lists = [[cells] for cells, i in pairs if i.whole and i.information > i.size]
    count = len(records.identifiable)
    left, right = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for columns in lists:
        rows = np.flatnonzero(np.all([cells.filled for cells in columns], axis=0))
        keys = combinations([cells.index[rows] for cells in columns])
        left.append(rows)
        right.append(rows[np.unique(keys, return_index=True)[1]][keys])
    joined = patterns.groups(np.concatenate(left), np.concatenate(right), count)
    mixed = np.zeros(count, bool)
    for cells, rows in zip(records.columns, records.sources(joined), strict=True):
        mixed[joined[cells.filled & (cells.index != cells.index[rows[joined]])]] = True
    return combinations([joined, np.cumsum(mixed[joined]) * mixed[joined]])
