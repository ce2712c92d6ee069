"""The circuits of ``linked-trees``: their back end, what they keep and open, and their cost."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fedvrl.crypto.randomness import seeded_key, words
from fedvrl.crypto.sharing.backend import Backend, Bits, IndicatorBackend, PackedBits
from fedvrl.crypto.sharing.bits import packed_input
from fedvrl.crypto.sharing.circuit import TABLE, Secret, concatenate
from fedvrl.crypto.sharing.functions import excesses, rescale, round_to
from fedvrl.crypto.sharing.program import Program
from fedvrl.crypto.sharing.steps import integers
from fedvrl.learning.joint import GRID
from fedvrl.learning.trees.boosting import SecretForest, boost, predict
from fedvrl.learning.trees.design import (
    SCORE_UNIT,
    TreeDesign,
    TreeLayout,
    coarse_features,
    cut_widths,
)
from fedvrl.learning.trees.reasons import REASONS, ReasonPlan, top_reasons
from fedvrl.machine import means, require_memory
from fedvrl.methods import BackEnd
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

GROWING_TREES, SCORING_TREES = "growing trees", "scoring with trees"
"""The names of the two circuits."""

SPLITS, LEAVES, STEPS = "splits", "leaves", "steps"
DAMAGED = "damaged"

MOST_LEAF = 4 * SCORE_UNIT
"""No trained leaf comes near this, and shares that do not belong together add up far beyond it."""

_ROWS_AT_ONCE = 1 << 15  # that are scored: each piece waits for the last, which bounds the memory
_NEAR_BITS = 10  # a leaf is looked up to within so many

_SECONDS_A_BYTE, _SECONDS_A_STEP, _SECONDS_A_CELL = 8e-9, 4e-4, 1.5e-5
_BYTES_A_CELL = 85  # of the parties' tables, with what is left of fitting on them
_BYTES_A_ROW = 250  # that is scored: its keys, its link and its scores
_SECONDS_AT_LEAST = 2  # of the lead's own trees


@lru_cache(maxsize=2)
def training_program(design: TreeDesign) -> Program:
    """``SPLITS`` and ``LEAVES`` stay in shares, and nothing is opened."""
    terms = design.first_cut + design.cuts
    backend = IndicatorBackend(
        design.word_bytes, terms, design.rows, design.mark, design.spare_bits
    )
    keep_forest(backend, design)
    return Program(backend)


def keep_forest(backend: Backend, design: TreeDesign) -> None:
    forest = boost(backend, design)
    backend.keep(SPLITS, forest.splits)
    backend.keep(LEAVES, forest.leaves)


@lru_cache(maxsize=64)  # a service scores batches of every small size
def scoring_program(
    layout: TreeLayout, rows: int, lead: str, reasons: ReasonPlan | None = None
) -> Program:
    """``open_scores`` for three roles. The table is of packed bits."""
    backend = IndicatorBackend(layout.word_bytes, 1 + layout.cuts, rows)
    table = PackedBits(packed_input(backend, TABLE, 1 + layout.cuts, rows), rows, 1)
    open_scores(backend, layout, table, lead, reasons=reasons)
    return Program(backend)


def open_scores(
    backend: Backend,
    layout: TreeLayout,
    cuts: Bits,
    lead: str,
    *,
    reasons: ReasonPlan | None = None,
) -> None:
    """The lead gets ``STEPS``, (outputs, rows): the trees' rounded sum, or zeros if unlinked.

    Just before the first of the ``cuts`` comes a bit that says whether a row is linked. If the
    shares do not add up to trees, the lead gets only that they are ``DAMAGED``. With ``reasons``
    it also gets ``REASONS``, a linked row's ``top_reasons``.
    """
    forest, linked = stored_forest(backend, layout), cuts.row(-1)
    shown = (linked * is_intact(backend, forest, layout, lead)).within(2, signed=False)
    backend.open(STEPS, tree_steps(backend, forest, layout, cuts) * shown, to=lead)
    if reasons:
        codes = top_reasons(backend, forest, layout, cuts, reasons)
        backend.open(REASONS, codes * shown, to=lead)


def is_intact(backend: Backend, forest: SecretForest, layout: TreeLayout, lead: str) -> Secret:
    """1 if the stored shares add up to trees. Else 0, and the lead is told they are ``DAMAGED``.

    A look-up takes from each split and leaf what a sound one could be. What is left is checked in
    sums, which one stray word always spoils, and several do but for a chance. That is four rounds.
    """
    splits, count = forest.splits.reshape(-1), layout.drawn.shape[2]
    splits -= splits.within(count, signed=False).apply(lambda split: split * (split < count))
    odd = words(seeded_key(0, "sums of splits"), len(splits)) | np.uint64(1)

    leaves, near = forest.leaves.integers.reshape(-1), integers(8) * 2**_NEAR_BITS
    leaves -= leaves.lookup(near + (abs(near) > MOST_LEAF) * 2 ** (_NEAR_BITS + 7), _NEAR_BITS)
    sums = leaves.reshape(math.gcd(len(leaves), 32), -1).sum(axis=0)

    found = concatenate([excesses((splits @ odd)[None], 0), excesses(sums, _NEAR_BITS + 5)])
    damaged = found[None].sum(axis=1).within(len(found) + 1, signed=False).apply(lambda n: n > 0)
    backend.open(DAMAGED, damaged, to=lead)
    return (1 - damaged).within(2, signed=False)


def tree_steps(backend: Backend, forest: SecretForest, layout: TreeLayout, cuts: Bits) -> Secret:
    """(outputs, rows): what the trees add to each row's score, rounded to the grid."""
    if (rows := cuts.values.shape[1]) <= _ROWS_AT_ONCE:
        return round_to(predict(backend, forest, layout.drawn, cuts), GRID)
    steps = [cuts.values]
    for first in range(0, rows, _ROWS_AT_ONCE):
        some = cuts.columns(slice(first, first + _ROWS_AT_ONCE), steps[-1])
        # Without a product of its own, each tree's part of the sum would be held for a later one.
        steps.append(tree_steps(backend, forest, layout, some) * backend.constant(1))
    return concatenate(steps[1:], axis=1)


def stored_forest(backend: Backend, layout: TreeLayout, prefix: str = "") -> SecretForest:
    """The trees that the helpers keep in shares.

    Shares of narrower words than the circuit's add up only in their low bits. A look-up reads no
    others, and the leaves' are moved to the top of the word and back.
    """
    splits, leaves = (
        backend.stored(prefix + n, shape) for n, shape in stored_shapes(layout).items()
    )
    if spare := 8 * (backend.dtype.itemsize - layout.word_bytes):
        leaves = rescale((leaves * 2**spare).read_as(2**spare), 1)
    return SecretForest(splits, leaves.read_as(SCORE_UNIT))


def stored_shapes(layout: TreeLayout) -> dict[str, tuple[int, ...]]:
    leaves = 2**layout.depth
    return {SPLITS: (layout.count, leaves - 1), LEAVES: (layout.count, layout.outputs, leaves)}


def likely_design(study: Study, training: Mapping[str, PartyTable], links: int) -> TreeDesign:
    widths = tuple(
        cut_widths(coarse_features(training[name], study), presence=len(study.names) > 2 and at > 0)
        for at, name in enumerate(study.names)
    )
    classes = len(training[study.lead].classes or ())
    return TreeDesign.of(study, max(1, links), widths, classes if classes > 2 else 1, False)


def require_room_to_grow(design: TreeDesign, lead_rows: int, back_end: BackEnd) -> None:
    """For a helper, or for all three roles if they share this process."""
    held, columns = training_program(design).held, sum(map(len, design.widths))
    of_all = (1 if back_end is BackEnd.PLAIN else 5) * held // 2
    require_memory(
        of_all + _BYTES_A_CELL * lead_rows * columns if means().all_roles else min(held, of_all),
        f"Growing trees on {design.rows:,} rows of {design.cuts:,} cuts",
        "lower max_rows under [trees], or ignore some columns",
    )


def require_room_to_score(rows: int, row_bytes: int) -> None:
    """The table of a batch is held whole, and twice over if the roles share this process."""
    size = rows * (_BYTES_A_ROW + row_bytes) * (1 + means().all_roles)
    require_memory(size, f"Scoring {rows:,} rows at once", "score them in several files")


def start_seconds(lead: PartyTable, design: TreeDesign) -> float:
    """Of CPU, for the lead's own trees."""
    return (_SECONDS_AT_LEAST + _SECONDS_A_CELL * float(lead.features.size)) * design.outputs


def growing_cost(design: TreeDesign) -> tuple[float, int]:
    """All roles' CPU seconds, within a factor of two or so, and bytes sent, after the join."""
    group = min(design.trees_at_once, design.count)  # each costs what the second does
    one, two = (training_program(replace(design, count=k * group)) for k in (1, 2))
    further = design.count / group - 1
    traffic = round(one.traffic + further * (two.traffic - one.traffic))
    steps = len(one.steps) + further * (len(two.steps) - len(one.steps))
    return _SECONDS_A_BYTE * traffic + _SECONDS_A_STEP * steps, traffic
