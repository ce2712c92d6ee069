"""Links in which some partners are absent. A link's pattern is the set of those that are present.

``rows[party][i]`` is that party's row in link i, with the lead first.
"""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage.identifiers import combinations

ABSENT = -1
"""In the place of a partner's row, where it does not know the person."""

_MOST_PATTERNS = 127


def presence(rows: Mapping[str, Int64s]) -> Bools:
    """(links, partners)."""
    return np.asarray(np.column_stack(list(rows.values())[1:]) != ABSENT)


def complete(rows: Mapping[str, Int64s]) -> dict[str, Int64s]:
    """The links that every partner is in."""
    kept = presence(rows).all(axis=1)
    return {name: own[kept] for name, own in rows.items()}


def without(rows: Mapping[str, Int64s], partners: Collection[str]) -> dict[str, Int64s]:
    """The links that remain if these partners know nobody."""
    left = {n: np.full_like(own, ABSENT) if n in partners else own for n, own in rows.items()}
    kept = presence(left).any(axis=1)
    return {name: own[kept] for name, own in left.items()}


def people_of(rows: Mapping[str, Int64s]) -> Int64s:
    """The person of each link, from 0 up. Links to the same partners' rows are one person's."""
    theirs = list(rows.values())[1:]
    return combinations(theirs) if presence(rows).all() else components(*theirs)


def components(*keys: Int64s) -> Int64s:
    """One number for all the rows that a chain of equal keys connects. A key of -1 is unknown."""
    count, rows, firsts = len(keys[0]), [], []
    for key in keys:
        _, first, place = np.unique(key, return_index=True, return_inverse=True)
        rows.append(np.flatnonzero(key >= 0))
        firsts.append(first[place][key >= 0])
    return groups(np.concatenate(rows), np.concatenate(firsts), count)


def groups(left: Int64s, right: Int64s, rows: int) -> Int64s:
    """A number for each row, the same for rows that these pairs connect."""
    if not len(left):
        return np.arange(rows)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(rows, rows))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int64)


def distinct_patterns(present: Bools) -> tuple[Bools, Int64s]:
    """The patterns that occur, and the number of each row's."""
    numbers = combinations(list(present.T.astype(np.int64)))
    return present[np.unique(numbers, return_index=True)[1]], numbers


def head_counts(numbers: Int64s, people: Int64s, patterns: int) -> Int64s:
    """The people of each pattern. One whose links have several counts in the first alone."""
    return np.bincount(numbers[np.unique(people, return_index=True)[1]], minlength=patterns)


def most_patterns(partners: int) -> int:
    """How many ``without_rare_patterns`` can leave."""
    return min((1 << partners) - 1, _MOST_PATTERNS)


def without_rare_patterns(
    rows: Mapping[str, Int64s], people: Int64s, least: int
) -> dict[str, Int64s]:
    """With ``least`` people or more in every pattern, since totals by pattern are opened.

    The people of a rarer one lose a partner, and so join another pattern or else leave the table.
    The partner is the one that has then lost the smallest share of its people.
    """
    patterns, numbers = distinct_patterns(presence(rows))
    sizes = head_counts(numbers, people, len(patterns))
    while len(np.unique(kept := _pooled(patterns, sizes, least), axis=0)) > _MOST_PATTERNS:
        least += 1 + least // 4
    lead, *partners = rows
    present = kept[numbers]
    left = {name: np.where(present[:, at], rows[name], ABSENT) for at, name in enumerate(partners)}
    return {name: own[present.any(axis=1)] for name, own in {lead: rows[lead], **left}.items()}


def _pooled(patterns: Bools, sizes: Int64s, least: int) -> Bools:
    """What each pattern becomes. Those with the most partners go first."""
    patterns, totals = patterns.copy(), np.maximum(sizes @ patterns, 1)
    lost = np.zeros(len(totals))
    for count in range(len(totals), 0, -1):
        level, people = np.flatnonzero(patterns.sum(axis=1) == count), Counter[bytes]()
        for at in level:
            people[patterns[at].tobytes()] += sizes[at]
        for at in level:
            if people[patterns[at].tobytes()] < least:
                partner = np.where(patterns[at], (lost + sizes[at]) / totals, np.inf).argmin()
                patterns[at, partner] = False
                lost[partner] += sizes[at]
    return patterns
