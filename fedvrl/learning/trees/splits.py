"""Growing one tree on shares. No role learns a split, or which rows are in a node.

A node is a vector of 1 and 0 over the rows. The children of a level's m nodes are first the m
parts that pass their cuts, and then the m that do not.
"""

from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.sharing.circuit import Circuit, Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import first_largest, tabulate
from fedvrl.learning.trees.design import TreeDesign

_GAIN_BITS, _GAIN_STEPS = 9, 6  # two gains' logarithms differ by under 2^8, at 6 steps an octave
_COUNT_BITS = 10
_MEAN_STEPS, _MEAN_BITS = 64, 3
_NEGATIVE = 2048  # added to a logarithm, to carry its number's sign


@dataclass(frozen=True)
class LeafRows:
    """The rows of a tree's leaves, as those of its last m nodes and the part of each that passes.

    Writing out all 2m leaves would take as long as using them.
    """

    nodes: Secret
    passed: Secret

    def sums(self, values: Secret) -> Secret:
        """From (columns, rows) to (columns, leaves)."""
        return (values @ self.nodes.T).divided(values @ self.passed.T, axis=1)

    def spread(self, leaves: Secret) -> Secret:
        """From (columns, leaves) to (columns, rows)."""
        passing, failing = leaves[:, : len(self.nodes)], leaves[:, len(self.nodes) :]
        if len(leaves) > 1:  # each column of each product is sent
            return leaves @ self.nodes.divided(self.passed, axis=0)
        return (passing - failing) @ self.passed + failing @ self.nodes


class Splitter:
    """Chooses cuts by least squares on the gradient (Friedman, 2001), in seven rounds a level.

    A cut's gain is D^2 N / (L R), where L and R of the node's N rows fall on each side, and D is
    one side's sum of gradients less the node's mean. Gains are compared as logarithms, which are
    look-ups. An overflow here can only cost a better cut.
    """

    def __init__(self, circuit: Circuit, design: TreeDesign, table: Secret) -> None:
        self.table, self.first_cut = table, design.first_cut
        self.everyone = circuit.constant(np.ones(design.rows, np.int64))
        size = design.rows.bit_length()
        bits = min(max(size - 1, 10), 14)
        self.excess_shift = design.span + _MEAN_BITS - bits - (1 if design.classifies else 3)
        self.log_excess = circuit.words(tabulate(lambda d: 2 * _GAIN_STEPS * _log(d), bits))
        self.side_shift, few = max(0, size + 1 - _COUNT_BITS), max(10, design.rows / 1000)
        self.log_side = circuit.words(
            tabulate(
                lambda n: _GAIN_STEPS * _log(n * 2**self.side_shift + few),
                _COUNT_BITS,
                signed=False,
            )
        )
        self.sum_shift, self.count_shift = design.span - bits, max(0, size + 1 - bits)
        self.log_sum = circuit.words(
            tabulate(lambda g: _MEAN_STEPS * _log(g) + _NEGATIVE * (g < 0), bits + 1)
        )
        self.log_count = circuit.words(
            tabulate(lambda n: _MEAN_STEPS * _log(n), bits, signed=False)
        )
        scale = 2.0 ** (self.sum_shift - self.count_shift + _MEAN_BITS)
        most = design.unit << _MEAN_BITS + design.headroom
        self.mean = circuit.words(signed_powers(_NEGATIVE, _MEAN_STEPS, scale, most))

    def grow(self, gradients: list[Secret], candidates: Int64s) -> tuple[Secret, list[LeafRows]]:
        """Several trees side by side, from (trees, depth, candidates).

        The results are each inner node's place among its level's candidates, (trees, nodes); and
        each tree's leaves.
        """
        count, depth, drawn = candidates.shape
        trees = [stack([gradient, self.everyone])[:, None] for gradient in gradients]
        totals = concatenate([nodes.sum(axis=2) for nodes in trees], axis=1)[:, :, None]
        places = []
        for level in range(depth):  # each node has its rows' gradients, and its rows
            cuts = [self.table[self.first_cut + chosen] for chosen in candidates[:, level]]
            sums = [n.reshape(2 << level, -1) @ c.T for n, c in zip(trees, cuts, strict=True)]
            passing = concatenate([each.reshape(2, -1, drawn) for each in sums], axis=1)
            gains = self._gains(passing, totals.reshape(2, -1))
            best = first_largest(gains.T, _GAIN_BITS).T
            places.append((best @ np.arange(drawn)).reshape(count, -1))
            passed = passing.dot(best, axis=2).reshape(2, count, -1)
            totals, best = totals.divided(passed, axis=2), best.reshape(count, -1, drawn)
            routes = [(nodes, best[tree] @ cuts[tree]) for tree, nodes in enumerate(trees)]
            trees = [nodes.divided(nodes * passes, axis=1) for nodes, passes in routes]
        return concatenate(places, 1), [LeafRows(n[1], n[1] * passes) for n, passes in routes]

    def _gains(self, passing: Secret, totals: Secret) -> Secret:
        """(nodes, candidates), each up to a constant of its node."""
        log_sum = totals[0].lookup(self.log_sum, self.sum_shift)
        mean = (log_sum - totals[1].lookup(self.log_count, self.count_shift)).lookup(self.mean)
        excess = (passing[0] << _MEAN_BITS) - mean[:, None] * passing[1]
        sides = stack([passing[1], totals[1, :, None] - passing[1]])
        log_sides = sides.lookup(self.log_side, self.side_shift).sum(axis=0)
        return excess.lookup(self.log_excess, self.excess_shift) - log_sides


def signed_powers(negative: int, steps: int, scale: float, most: float) -> Int64s:
    """A table from a logarithm, within +-negative/2 and plus ``negative`` for a minus sign."""
    index = np.arange(2 * negative)
    flipped, log = np.divmod(index + negative // 2, negative)
    size = np.minimum(scale * 2 ** ((log - negative // 2) / steps), most)
    return np.asarray(np.rint(np.where(flipped % 2, -size, size)), np.int64)


def _log(values: Floats) -> Floats:
    """Zero counts as a quarter."""
    return np.asarray(np.log2(np.maximum(abs(values), 0.25)))
