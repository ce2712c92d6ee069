"""The evaluation where the lead coordinates: the same circuit, after an oblivious left join.

The lead matches a list of its held-out people that its partner has shuffled, so it learns how many
are linked and not who. Nothing in that list may set a person apart: see ``distinct_queries``.
"""

from functools import lru_cache

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.crypto.oblivious.backend import TwoPartyBackend
from fedvrl.crypto.oblivious.machine import Schedule
from fedvrl.evaluation.leaks import RANK_UNIT
from fedvrl.evaluation.on_shares.circuit import WORD_BYTES, open_figures
from fedvrl.evaluation.on_shares.design import COLUMN, EvaluationDesign
from fedvrl.learning.parts import kind_named
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.links import Links

_NUMBER_BITS, _RANK_BITS = (int(most).bit_length() + 1 for most in (COLUMN.bound, RANK_UNIT))


@lru_cache(maxsize=2)
def evaluation_schedule(design: EvaluationDesign, names: tuple[str, ...]) -> Schedule:
    """The partner's first column is the join's own mark of a link, so it brings only the rest."""
    assert design.lists is not None
    widths = [
        1 if kind_named(model.kind).joins_bits else _NUMBER_BITS
        for replacing in (False, True)
        for model in design.models
        for _ in range(model.replacing(1) if replacing else model.widths[1])
    ]
    widths += [_RANK_BITS if kind == "rank" else 1 for own in design.probes for kind in own]
    join = design.lists.join((_NUMBER_BITS,) * design.terms[0], tuple(widths))
    backend = TwoPartyBackend(WORD_BYTES, sum(design.terms), design.rows, join=join.all_rows)
    open_figures(backend, design, names[0])
    return backend.schedule(names)


def distinct_queries(keys: Codes, people: Int64s) -> tuple[Codes, Int64s]:
    """The match keys of each distinct person, and each row's person, numbered as they come.

    A repeat would survive the partner's shuffle, and the lead knows whose keys repeat. So a person
    asks once, by their fullest row, and a key that several people have is left to the first.
    """
    fullest = pd.Series(np.count_nonzero(keys, axis=1)).groupby(people).transform("idxmax")
    _, alike = np.unique(keys[fullest.to_numpy()], axis=0, return_inverse=True)
    person = pd.factorize(alike.ravel())[0]
    asked = keys[fullest.to_numpy()[np.unique(person, return_index=True)[1]]]
    return asked * ~pd.Index(asked.ravel()).duplicated().reshape(asked.shape), person


def anonymous_pairs(links: Links, names: tuple[str, ...], people: int) -> Int64s:
    """For each place in the lead's list: the partner's, or -1. That goes to its best match."""
    ours, theirs = (links.rows[name][np.argsort(-links.scores, kind="stable")] for name in names)
    best, pairs = np.unique(theirs, return_index=True)[1], np.full(people, -1, np.int64)
    pairs[ours[best]] = theirs[best]
    return pairs
