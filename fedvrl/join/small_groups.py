"""Hiding small groups: categories with few linked members, and a party's few unlinked people.

The moments of a 0/1 column with one linked member hold that person's whole joined row. So before
any moment is formed, the coordinator learns some counts over the linked rows, and tells each party
which of its terms to merge or drop. This removes the common case. It is no guarantee.

Counts are of people: here ``links`` and the linked rows are one for each person.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.errors import InputError, MalformedMessage
from fedvrl.features.terms import CLASS, Groups, Term
from fedvrl.linkage.patterns import ABSENT, people_of
from fedvrl.tables.matrices import Matrix, blocks_of

LINKS_PER_COLUMN = 2
VALUES_PER_TERM = 8
"""At most this many of a numeric term's commonest values are counted."""

_NUMBERS = ("numeric", "amount")
_ONE_HOT = ("level", "label")
_MORE_LINKS = 'Check the identifiers and the overlap with "fedvrl link"'


@dataclass(frozen=True)
class Check:
    """Count the linked rows whose ``term`` equals ``value``. The value stays with the party."""

    term: int
    value: int


def needed_checks(
    matrix: Matrix, terms: Sequence[Term], links: int, min_group: int, *, label: bool = False
) -> tuple[Check, ...]:
    """The counts that the number of links does not settle, in the order of their terms.

    A value that at most ``links - min_group`` of the party's rows have leaves ``min_group`` linked
    rows that differ from it, whichever rows were linked. With ``label``, no count of the label is
    settled, since it is also counted among each partner's links.
    """
    checks, tallies = [], _tallies(matrix, terms)
    for index, term in enumerate(terms):
        most = 0 if label and not term.column else links - min_group
        if term.kind in _NUMBERS:
            counts = tallies[index]
            common = np.flatnonzero(counts > max(most, 0))
            common = common[np.argsort(~counts[common], kind="stable")[:VALUES_PER_TERM]]
            checks += [Check(index, int(value) - term.bound) for value in common]
        elif term.kind in ("level", "indicator", "label"):
            ones = int(tallies[index][0])
            if max(ones, len(matrix) - ones) > most:
                checks.append(Check(index, 1))
    unsettled = {check.term for check in checks}
    for levels in _level_columns(terms):  # a merge needs the count of every level
        if unsettled.intersection(levels):
            checks += [Check(index, 1) for index in levels if index not in unsettled]
    return tuple(sorted(checks, key=lambda check: check.term))


def _tallies(matrix: Matrix, terms: Sequence[Term]) -> list[NDArray[np.uint32]]:
    """For a number, the rows with each value from the least on. For another term, those with 1."""
    tallies = [np.zeros(1 + 2 * t.bound * (t.kind in _NUMBERS), np.uint32) for t in terms]
    for block in blocks_of(matrix):
        for tally, term, column in zip(tallies, terms, block.T, strict=True):
            if term.kind in _NUMBERS:
                counts = np.bincount(np.add(column, term.bound, dtype=np.intp))
                tally[: len(counts)] += counts.astype(np.uint32)
            else:
                tally += np.uint32(np.count_nonzero(column == 1))
    return tallies


def marks(matrix: Integers, checks: Sequence[Check]) -> Bools:
    """Shape (rows, checks): the rows that each check counts."""
    values = np.array([check.value for check in checks], matrix.dtype)
    marked: Bools = matrix.take([check.term for check in checks], axis=1) == values
    return marked


def marks_by_person(
    matrix: Integers, terms: Sequence[Term], checks: Sequence[Check], people: Int64s
) -> Bools:
    """:func:`marks`, with each person's rarest value of a column in all of that person's rows.

    The coordinator counts one row a person, and a value that few have is thus not missed.
    """
    marked, person = marks(matrix, checks), np.unique(people, return_inverse=True)[1]
    together = defaultdict(list)
    for at, check in enumerate(checks):
        term = terms[check.term]
        together[(term.kind, term.column) if term.kind in _ONE_HOT else check.term].append(at)
    for places in together.values():
        values = np.where(marked[:, places].any(axis=1), marked[:, places].argmax(axis=1) + 1, 0)
        order = np.lexsort((values, np.bincount(values)[values], person))
        rarest = order[np.unique(person[order], return_index=True)[1]]
        marked[:, places] = marked[:, places][rarest[person]]
    return marked


def members(
    marked: Iterable[Bools], terms: Sequence[Term], checks: Sequence[Check], min_group: int
) -> tuple[int, ...]:
    """For each check, how many of the party's people its group has, up to ``2 * min_group``.

    A term that is kept has ``min_group`` linked members. If the party had hardly more, it would
    learn that they are all linked. So a term is kept only if the party has twice as many.
    ``marked`` has one row of each person, in batches.
    """
    totals, people = np.zeros(len(checks), np.int64), 0
    for batch in marked:
        totals += np.count_nonzero(batch, axis=0)
        people += len(batch)
    counts = zip(checks, totals.tolist(), strict=True)
    return tuple(min(_group(terms[c.term], n, people), 2 * min_group) for c, n in counts)


def _group(term: Term, count: int, among: int) -> int:
    """The size of the group that must not be small, where a check counted ``count`` rows."""
    if term.kind == "level":
        return count
    return among - count if term.kind in _NUMBERS else min(count, among - count)


def plan_groups(
    terms: Sequence[Term],
    checked: Sequence[int],
    counts: Sequence[int],
    links: int,
    min_group: int,
    own: Sequence[int],
) -> Groups:
    """What to merge or drop, from each check's linked rows and the party's ``own`` members."""
    count_of: dict[int, int] = {}
    own_of: dict[int, int] = {}
    if len(own) != len(checked):
        raise MalformedMessage("There is not one number of members for each count.")
    for index, count, size in zip(checked, counts, own, strict=True):
        if not (0 <= index < len(terms) and 0 <= count <= links):
            raise MalformedMessage("A count of linked rows is outside what the links allow.")
        count_of[index] = max(count, count_of.get(index, 0))
        own_of[index] = min(size, own_of.get(index, size))
    groups = {index: (index,) for index in range(len(terms))}
    for index, count in count_of.items():
        kind, fewest = terms[index].kind, _group(terms[index], count, links)
        fewest = min(fewest, own_of[index] // 2)
        if fewest < min_group and kind == "label":
            raise InputError(
                f"One class of the label has fewer than min_group = {min_group} of the linked "
                f"people, or fewer than twice that in the lead's file. {_MORE_LINKS}, or train "
                "with a linkage-free method such as rados.",
                code="small-group",
            )
        if fewest < min_group and kind == "amount":
            raise InputError(
                f"The label differs from its commonest value for fewer than min_group = "
                f"{min_group} of the linked people, or for fewer than twice that in the lead's "
                f"file. {_MORE_LINKS}.",
                code="small-group",
            )
        if fewest < min_group and kind in ("numeric", "indicator"):
            del groups[index]
    merged: list[tuple[int, ...]] = []
    for levels in _level_columns(terms):
        if count_of.keys().isdisjoint(levels):
            continue
        if not count_of.keys() >= set(levels):
            raise MalformedMessage("Only some of a column's levels were counted.")
        pools = _merge_levels({index: count_of[index] for index in levels}, own_of, min_group)
        if not pools and terms[levels[0]] == CLASS:
            raise InputError(
                "Fewer than two classes of the label have min_group linked people, even with the "
                f"small ones pooled. {_MORE_LINKS}.",
                code="small-group",
            )
        merged += pools
        for index in levels:
            del groups[index]
    return tuple(sorted([*groups.values(), *merged]))


def expected_groups(
    matrix: Integers, terms: Sequence[Term], people: Int64s, links: int, min_group: int
) -> Groups:
    """What ``plan_groups`` would decide if ``links`` typical people were linked.

    ``people`` has the person of each row of ``matrix``.
    """
    checks = needed_checks(matrix, terms, links, min_group)
    firsts = np.unique(people, return_index=True)[1]
    marked = marks_by_person(matrix, terms, checks, people)[firsts]
    counts = marked.sum(axis=0) * links // len(firsts)
    checked, own = [check.term for check in checks], members([marked], terms, checks, min_group)
    return plan_groups(terms, checked, counts.tolist(), links, min_group, own)


def _merge_levels(
    counts: dict[int, int], own: dict[int, int], min_group: int
) -> list[tuple[int, ...]]:
    """Pool the small levels, with the smallest other level if the pool is still small.

    Dropping them would not do: the constant less the other levels gives them back.
    """

    def small(*levels: int) -> bool:
        return min(sum(counts[i] for i in levels), sum(own[i] for i in levels) // 2) < min_group

    large = sorted((i for i in counts if not small(i)), key=counts.__getitem__)
    pool = [i for i in counts if small(i)]
    if pool and large and small(*pool):
        pool.append(large.pop(0))
    groups: list[tuple[int, ...]] = [(i,) for i in large]
    if pool:
        groups.append(tuple(sorted(pool)))
    return groups if len(groups) > 1 else []  # one group alone would repeat the constant


def check_groups(groups: Groups, terms: Sequence[Term], checked: Sequence[int]) -> None:
    """A party's test of the plan sent to it: only what :func:`plan_groups` could have made."""
    listed = [index for group in groups for index in group]
    kept = set(listed)
    changeable = {i for i in checked if terms[i].kind not in ("label", "amount")}
    columns = [set(levels) for levels in _level_columns(terms)]
    fixed = {(index,) for index in range(len(terms)) if index not in changeable}
    if not (
        all(groups)
        and len(kept) == len(listed)
        and kept <= set(range(len(terms)))
        and fixed <= set(groups)
        and all(any(set(g) <= levels for levels in columns) for g in groups if len(g) > 1)
        and all(levels <= kept or levels.isdisjoint(kept) for levels in columns)
    ):
        raise MalformedMessage("The plan merges or drops terms that no small group calls for.")


def require_links(links: int, columns: int, min_group: int, left_out: int = 0) -> None:
    """With about as many moments as cells, the moments would determine the joined rows.

    ``left_out`` more people were linked, and are kept from training to hide the few unlinked.
    """
    needed = max(1, 2 * min_group, LINKS_PER_COLUMN * columns)
    if links < needed:
        few_columns = needed > max(1, 2 * min_group)
        reason = f"its {columns} joined columns" if few_columns else f"min_group = {min_group}"
        thinned = ", once some are left out to hide a party's few unlinked people" * bool(left_out)
        raise InputError(
            f"There are too few links{thinned}: with {reason}, a linked run needs at least "
            f"{needed} people, or its moments could give rows away. {_MORE_LINKS}, "
            + ('use fewer columns ("ignore" in the study), ' if few_columns else "")
            + "or train with a linkage-free method such as rados.",
            code="too-few-links",
        )


def require_partner_links(partner: str, links: int, columns: int, min_group: int) -> None:
    """``require_links`` for one partner's own links and columns, where a link needs no other."""
    if links < (needed := max(1, 2 * min_group, LINKS_PER_COLUMN * columns)):
        raise InputError(
            f"There are too few links with {partner}: it needs at least {needed} people in "
            f"training, or the model could give their rows away. {_MORE_LINKS}.",
            code="too-few-links",
        )


def require_common_links(links: int, columns: int, min_group: int) -> None:
    """Open moments hold every two partners' totals over the people whom both know."""
    if links < (needed := max(1, 2 * min_group, LINKS_PER_COLUMN * columns)):
        raise InputError(
            f"There are too few links that every partner is in: with the moments opened, a run "
            f"needs at least {needed} such people, or they could give rows away. Remove "
            "blind_solve = false under [privacy], or leave a partner out of the study.",
            code="too-few-links",
        )


def require_partner_labels(
    partner: str, term: Term, counts: Sequence[int], links: int, min_group: int
) -> None:
    """A partner's coefficients would single out its few linked people with another label.

    ``counts`` are of the checks on a yes/no or numeric label's ``term``, among those people.
    """
    if _group(term, max(counts), links) < min_group:
        raise InputError(
            f"Fewer than min_group = {min_group} of the people linked with {partner} differ from "
            f"the others in their label, and the model could give them away. {_MORE_LINKS}, or use "
            "linked-trees.",
            code="small-group",
        )


def require_partner_classes(partner: str, counts: Int64s, most: Int64s, min_group: int) -> None:
    """Classes are pooled by their fewest at any partner, which must not cost more than it brings.

    ``counts`` are of its linked people in each class, and ``most`` the largest at any partner.
    """
    small = counts < min_group
    pools = np.count_nonzero(~small) + (counts[small].sum() >= min_group)
    if pools < 2 or most[small & (most >= min_group)].sum() > counts.sum():
        raise InputError(
            f"Too many classes have fewer than min_group = {min_group} of the people linked with "
            f"{partner}, and the model could give them away. {_MORE_LINKS}, or use linked-trees.",
            code="small-group",
        )


def _level_columns(terms: Sequence[Term]) -> list[list[int]]:
    columns = defaultdict(list)
    for index, term in enumerate(terms):
        if term.kind == "level":
            columns[term.column].append(index)
    return list(columns.values())


# Secretly leaving links out, so that a party's coefficients do not name its unlinked people.
#
# A party's normal equations make its unlinked rows add up to a vector that it can nearly work out.
# Where those rows are few beside its terms, non-negative least squares finds them. Among several
# people for each term it cannot, so others who are linked are left out of training to join them.
UNLINKED_A_TERM = 5


def links_to_keep(
    rows: Mapping[str, Int64s], people: Mapping[str, int], terms: Mapping[str, int]
) -> Bools:
    """Which links to train on, given each party's row in each link, its people and its terms.

    A party that has any unlinked people ends with ``UNLINKED_A_TERM`` for each term, or with half
    of its people unlinked if that is fewer. A person's links stay or go together.

    Who goes follows from the rows' places in every party's secret shuffle. So no party can work it
    out, and a simulation repeats it.
    """
    person = people_of(rows)
    firsts = np.unique(person, return_index=True)[1]
    places = np.column_stack([own[firsts] for own in rows.values()]).astype("<i8")
    present = {name: np.bincount(person, own != ABSENT) > 0 for name, own in rows.items()}
    unlinked = {name: people[name] - np.count_nonzero(present[name]) for name in rows}
    short = {
        name: min(UNLINKED_A_TERM * terms[name], people[name] // 2) - count
        for name, count in unlinked.items()
        if count > 0
    }
    if max(short.values(), default=0) <= 0:
        return np.ones(len(person), np.bool_)
    draws = hashlib.shake_256(places.tobytes()).digest(8 * len(firsts))
    order = np.argsort(np.frombuffer(draws, "<u8"))
    leaving = [order[present[name][order]][: max(count, 0)] for name, count in short.items()]
    return ~np.isin(person, person[firsts[np.concatenate(leaving)]])
