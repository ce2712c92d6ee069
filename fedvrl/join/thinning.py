"""Secretly leaving links out, so that a party's coefficients do not name its unlinked people.

A party's normal equations make its unlinked rows add up to a vector that it can nearly work out.
Where those rows are few beside its terms, non-negative least squares finds them. Among several
people for each term it cannot, so others who are linked are left out of training to join them.
"""

import hashlib
from collections.abc import Mapping

import numpy as np

from fedvrl.arrays import Bools, Int64s
from fedvrl.linkage.identifiers import combinations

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
    person = combinations(list(rows.values())[1:])
    firsts = np.unique(person, return_index=True)[1]
    unlinked = {name: people[name] - len(firsts) for name in rows}
    short = [
        min(UNLINKED_A_TERM * terms[name], people[name] // 2) - count
        for name, count in unlinked.items()
        if count > 0
    ]
    if (leaving := max(short, default=0)) <= 0:
        return np.ones(len(person), np.bool_)
    places = np.column_stack([own[firsts] for own in rows.values()]).astype("<i8")
    draws = hashlib.shake_256(places.tobytes()).digest(8 * len(firsts))
    return ~np.isin(person, person[firsts[np.argsort(np.frombuffer(draws, "<u8"))[:leaving]]])
