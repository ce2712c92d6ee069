"""Gradient boosting on a hidden table, and scoring with its trees. Both run on any back end.

Trees are pipelined, to save rounds. Their cuts are chosen on gradients that are three updates old,
so that four groups of trees grow at once. Each group's leaves are fitted to the current gradients.

With several classes, each is boosted against the rest: the classes take turns to choose a tree's
cuts, and every tree has a leaf for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.sharing.backend import Backend, Bits, Histogram, Partition
from fedvrl.crypto.sharing.circuit import Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import rescale
from fedvrl.crypto.sharing.logarithms import Logarithmic
from fedvrl.learning.trees.design import TrainingTable, TreeDesign
from fedvrl.learning.trees.leaves import LeafSolver

_STALE = 3
_SIDE_BY_SIDE, _SCORED_AT_ONCE = 50_000, 400_000  # rows times trees: in a step, and in a round


@dataclass(frozen=True)
class SecretForest:
    """``splits`` is (trees, inner nodes): each node's place among its level's candidate cuts.

    ``leaves`` is (trees, outputs, leaves). Nodes are listed level by level, as ``Partition`` does.
    """

    splits: Secret
    leaves: Secret


def boost(backend: Backend, design: TreeDesign) -> SecretForest:
    """Grow the trees. A blank row is in no node, so its score stays at zero."""
    table, outputs = TrainingTable(backend.table, design), design.outputs
    solver = LeafSolver(backend, design, table.design_effect())
    scores, targets = table.scores_and_targets()
    of_blanks = table.blank_derivatives()
    gradients: list[list[Secret]] = []
    splits, leaves = [], []
    for first in range(0, design.count, design.trees_at_once):
        trees = range(first, min(first + design.trees_at_once, design.count))
        turns = [tree % outputs for tree in trees]

        derivatives = _derivatives(design, scores, targets) - of_blanks
        if design.weighted:
            derivatives = rescale(derivatives * table.weights(), design.unit)
        gradients.append([derivatives[k].within(design.most_weight) for k in range(outputs)])
        stale = gradients[max(0, len(gradients) - 1 - _STALE)]

        own_gradients, candidates = [stale[turn] for turn in turns], design.candidates[trees]
        chosen, partitions = grow(backend, design, own_gradients, table.cuts, candidates)
        sums = stack([rows.sums(derivatives[: 2 * outputs]) for rows in partitions])
        variance = design.loss.dispersion or solver.variance(derivatives.sum(axis=1))
        values = solver.solve(sums[:, :outputs], sums[:, outputs:], turns, variance)
        scores = scores + backend.spread(partitions, values)
        splits.append(chosen)
        leaves.append(values)
    return SecretForest(concatenate(splits), concatenate(leaves))


def grow(
    backend: Backend,
    design: TreeDesign,
    gradients: Sequence[Secret],
    cuts: Bits,
    candidates: Int64s,
) -> tuple[Secret, list[Partition]]:
    """Grow a tree on each vector of gradients, side by side: the splits, and the leaves' rows.

    ``candidates`` is (trees, depth, candidates): the ``cuts`` that each level chooses from.
    """
    nodes, splits = backend.frontier(gradients), []
    for level in range(design.depth):
        histogram = nodes.histogram([cuts[drawn] for drawn in candidates[:, level]])
        best = backend.argmax(_gains(backend, design, histogram))
        splits.append(best.nonzero().reshape(len(gradients), -1))
        nodes.divide(best)
    return concatenate(splits, axis=1), nodes.partitions()


def predict(backend: Backend, forest: SecretForest, candidates: Int64s, cuts: Bits) -> Secret:
    """(outputs, rows): the sum of the leaves that each row reaches, from its ``cuts``."""
    one_hot, rows = one_hot_splits(forest, candidates), cuts.values.shape[1]
    scores = earlier = backend.constant(0, forest.leaves.unit)
    together = max(1, _SIDE_BY_SIDE // rows)
    for group, first in enumerate(range(0, len(candidates), together)):
        if group % max(1, _SCORED_AT_ONCE // (together * rows)) == 0:
            earlier = scores  # the next trees wait for these, which bounds the memory
        trees = slice(first, first + together)
        choices = Bits(one_hot[trees].after(earlier))
        scores = scores + backend.leaf_sums(choices, candidates[trees], cuts, forest.leaves[trees])
    return scores


def one_hot_splits(forest: SecretForest, candidates: Int64s) -> Secret:
    """(trees, inner nodes, candidates)."""
    places = np.arange(candidates.shape[2])[:, None]
    one_hot = forest.splits.within(len(places), signed=False).apply(lambda split: split == places)
    return one_hot.transpose(1, 2, 0)


def _derivatives(design: TreeDesign, scores: Secret, targets: Secret) -> Secret:
    """The outputs' negative gradients, their Hessians, and any squared gradient."""
    loss = design.loss
    curves = scores.within(loss.most_score).apply(loss.curves, targets.unit, step=loss.step)
    return concatenate([targets - curves[0], curves[1:].reshape(-1, design.rows)])


def _gains(backend: Backend, design: TreeDesign, passing: Histogram) -> Logarithmic:
    """(nodes, candidates): the fall in the gradients' squared error, up to a factor of each node.

    That is D^2 / (L R) (Friedman, 2001), where L and R of the node's rows fall on each side, and D
    is one side's sum of gradients less the node's mean. An overflow can only cost a better cut.
    """
    means = backend.means(passing)
    excess = passing.sums.to(means.unit) - means[:, None] * passing.counts
    few = max(10, design.rows / 1000)  # added to each side, so that a tiny one does not win
    sides = backend.rough_log(passing.both_counts, plus=few).prod(axis=0)
    largest = design.rows / (4 if design.classifies else 16)
    return backend.rough_log(excess.within(largest), power=2) / sides
