"""The choice of match keys, beside the plain greedy one that tries every candidate."""

import numpy as np
import pytest

from fedvrl.linkage.key_plan import _best


def plain_greedy(survives, costs, count, guards, unguarded):
    chosen, survivors = [], np.zeros(survives.shape[1])
    while len(chosen) < count:
        kept = [
            own & guards[at] if at in guards and unguarded < 1 else own
            for at, own in enumerate(survives)
        ]
        gains = np.array([(1 + survivors) ** -2 @ own for own in kept]) - costs
        gains[chosen] = 0
        if gains[best := int(gains.argmax())] <= 0:
            break
        chosen.append(best)
        unguarded -= best in guards
        survivors += kept[best]
    return chosen


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [8, 200])
def test_trying_only_the_leading_candidates_chooses_the_same_keys(seed, count):
    rng = np.random.default_rng(seed)
    hoped = rng.random((120, 300)) < rng.random((120, 1))
    served, costs = rng.random(hoped.shape) < 0.9, rng.exponential(1, 120) * (rng.random(120) < 0.7)
    hoped[60:70], served[60:70], costs[60:70] = hoped[:10], served[:10], costs[:10]  # ties
    guards = {at: rng.random(300) < 0.6 for at in range(10, 60, 2)}
    expected, asked = plain_greedy(hoped & served, costs, count, guards, 2), []

    def tried(place):
        asked.append(place)
        return served[place], costs[place]

    assert _best(hoped, tried, count, guards, 2) == expected
    assert len(set(asked)) == len(asked) < (60 if count == 8 else 121)
