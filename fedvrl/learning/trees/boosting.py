"""``linked-trees``: gradient boosting on the hidden join, from the lead's out-of-fold scores.

Trees are pipelined. Their cuts are chosen on gradients that are three updates old, so that four
groups of trees grow at once. Each group's leaves are fitted to the current gradients.

With several classes, each is boosted against the rest: the classes take turns to choose a tree's
cuts, and every tree has a leaf for each.
"""

import math
from functools import lru_cache

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.sharing.circuit import TABLE, Circuit, Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import round_down, tabulate
from fedvrl.crypto.sharing.program import Program
from fedvrl.evaluation.metrics import probability
from fedvrl.learning.trees.design import GRID_BITS, SCORE_UNIT, START_BITS, TreeDesign, TreeLayout
from fedvrl.learning.trees.leaves import LeafSolver
from fedvrl.learning.trees.splits import Splitter

SPLITS, LEAVES, RESIDUAL, STEPS = "splits", "leaves", "residual", "steps"

LEAST_UNLINKED = 100
"""With fewer unlinked rows than this, they are not calibrated and nothing at all is opened."""

_STALE = 3
_LINK_BITS = 8
_SCORED_AT_ONCE = 500_000  # rows times trees


@lru_cache(maxsize=2)
def training_program(design: TreeDesign, lead: str) -> Program:
    """The helpers keep ``SPLITS`` and ``LEAVES``. The lead may get one ``RESIDUAL`` an output."""
    circuit, outputs = Circuit(design.word_bytes), design.outputs
    table = circuit.input(TABLE, (design.first_cut + design.cuts, design.rows))
    splitter = Splitter(circuit, design, table)
    solver = LeafSolver(circuit, design, repeats=table[2 * outputs, 0].refreshed())
    curves, shift = link_table(design)
    link = circuit.words(curves)
    start = table[: 2 * outputs].refreshed()
    scores, targets = start[:outputs] << START_BITS, start[outputs:] * design.row_unit
    gradients: list[Secret] = []
    splits, leaves = [], []
    for first in range(0, design.count, design.together):
        fitted = scores.lookup(link, shift)
        slopes = concatenate([targets - fitted[0], fitted[1:].reshape(-1, design.rows)])
        slopes = slopes * table[design.first_cut - 1] if design.weighted else slopes
        gradients.append(slopes[:outputs])
        stale = gradients[max(0, len(gradients) - 1 - _STALE)]
        trees = range(first, min(first + design.together, design.count))
        turns = [tree % outputs for tree in trees]
        chosen, grown = splitter.grow([stale[turn] for turn in turns], design.candidates[trees])
        sums = stack([rows.sums(slopes[: 2 * outputs]) for rows in grown])
        totals = None if design.classifies else slopes.sum(axis=1)
        spread = 0 if totals is None else solver.log_variance(totals[2], totals[1])
        values = solver.solve(sums[:, :outputs], sums[:, outputs:], turns, spread)
        for place, rows in enumerate(grown):
            scores = scores + rows.spread(values[place])
        splits.append(chosen)
        leaves.append(values)
    circuit.keep(SPLITS, concatenate(splits))
    circuit.keep(LEAVES, concatenate(leaves))
    if design.lead_rows - design.links >= LEAST_UNLINKED:
        bits = residual_bits(design)
        circuit.open(RESIDUAL, round_down(gradients[0].sum(1) + (1 << bits - 1), bits), to=lead)
    return Program(circuit)


@lru_cache(maxsize=2)
def scoring_program(layout: TreeLayout, links: int, lead: str) -> Program:
    """The lead gets ``STEPS``, (outputs, links): the trees' sum, rounded to the grid."""
    circuit, candidates = Circuit(layout.word_bytes), layout.drawn
    count, depth, drawn = candidates.shape
    table = circuit.input(TABLE, (layout.cuts, links))
    one_hot = np.eye(drawn, 1 << (drawn - 1).bit_length(), dtype=np.int64)
    splits = circuit.stored(SPLITS, (count, 2**depth - 1)).lookup(one_hot)
    leaves = circuit.stored(LEAVES, (count, layout.outputs, 2**depth))
    total = waited = circuit.constant(1 << GRID_BITS - 1)
    for tree in range(count):
        if tree % max(1, _SCORED_AT_ONCE // links) == 0:
            waited = total
        passes = [
            splits[:, tree, 2**level - 1 : 2 ** (level + 1) - 1].T.after(waited) @ table[cuts]
            for level, cuts in enumerate(candidates[tree])
        ]
        rows = concatenate([passes[0], 1 - passes[0]])
        for level in passes[1:]:
            rows = rows.divided(rows * level, axis=0)
        total = total + leaves[tree] @ rows
    circuit.open(STEPS, round_down(total, GRID_BITS), to=lead)
    return Program(circuit)


def link_table(design: TreeDesign) -> tuple[Int64s, int]:
    """At each score the fitted value, the Hessian and in regression the gradient's square; and
    the shift from a score to its entry.

    Scores wrap around past 41 log-odds, or 20 spreads. Boosting does not get there: the start is
    clipped far below, and gradients vanish or turn.
    """
    shift = 11 if design.classifies else 10
    score = tabulate(lambda x: x, _LINK_BITS) * 2**shift / SCORE_UNIT
    if design.classifies:
        fitted = probability(score)
        curves = [fitted, fitted * (1 - fitted)]
    else:
        fitted = np.clip(score / design.reach, -1, 1)
        curves = [fitted, np.ones(len(score)), fitted**2]
    return np.rint(np.array(curves) * design.row_unit).astype(np.int64), shift


def residual_bits(design: TreeDesign) -> int:
    """The linked rows' total residual is rounded to at least two rows' worth.

    With many unlinked rows it is rounded further: to a fraction of their sampling error.
    """
    rows = max(2.0, math.sqrt(design.lead_rows - design.links) / 8)
    return min(design.span, math.ceil(math.log2(rows * design.unit / math.sqrt(design.reach))))
