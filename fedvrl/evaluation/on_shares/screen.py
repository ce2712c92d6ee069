"""The rules of ``fedvrl.evaluation.leaks`` on shares. Only a yes or no for each probe is opened."""

from collections.abc import Callable, Sequence

import numpy as np

from fedvrl.crypto.sharing.circuit import Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import is_negative, rescale
from fedvrl.crypto.sharing.steps import Shape
from fedvrl.evaluation.leaks import LEAST_ROWS, MOST_SIDES, RANK_UNIT, RULES, ProbeKind, margins

_BITS = 56  # of a margin: two counts of up to 2^17 people, and the factors of the rules


def screen(
    probes: Secret,
    kinds: Sequence[ProbeKind],
    linked: Secret,
    sides: Secret,
    noise: Callable[[Shape], Secret],
) -> Secret:
    """1 for each of the ``probes``, (probes, rows), that meets its rule on the linked rows.

    ``sides`` is (2 * cuts, rows): each cut's one side, and then each cut's other. It marks one row
    of a person. Every count gets standard normal ``noise``, so that no one person decides. Ranks
    are judged on the first cut alone.
    """
    cuts, ranks = len(sides) // 2, np.array([[kind == "rank"] for kind in kinds])
    units = np.where(ranks, 1, RANK_UNIT)
    totals = concatenate([probes * units, linked[None] * RANK_UNIT]) @ sides.T
    counts = rescale(totals.read_as(RANK_UNIT) + noise(totals.shape), 1)
    hits, sizes = counts[:-1], counts[-1:]
    other_hits, other_sizes = (concatenate([x[:, cuts:], x[:, :cuts]], 1) for x in (hits, sizes))
    rules = np.array([RULES[kind] for kind in kinds]).T[:, :, None]
    unmet = is_negative(stack(margins(hits, sizes, other_hits, other_sizes, rules)), _BITS)
    too_few = is_negative(concatenate([sizes, other_sizes]) - LEAST_ROWS, 24).sum(axis=0)
    failures = unmet.sum(axis=0) + too_few + ranks * (np.arange(2 * cuts) % cuts > 0)
    passed = is_negative(failures - 1, 8).sum(axis=1)
    return is_negative(-passed, (2 * MOST_SIDES).bit_length() + 1)
