"""Reasons under ``linked-trees``: the circuit against a plain walk down each tree."""

import numpy as np
import pandas as pd
import pytest

from fedvrl.crypto.oblivious.backend import TwoPartyBackend
from fedvrl.crypto.sharing.backend import Bits
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.crypto.sharing.twin import run_in_clear
from fedvrl.learning.trees import reasons
from fedvrl.learning.trees.design import SCORE_UNIT
from fedvrl.learning.trees.model import tree_sums
from fedvrl.learning.trees.programs import LEAVES, SPLITS, open_scores, scoring_program
from fedvrl.learning.trees.reasons import (
    OWN_MOVES,
    REASONS,
    TYPICAL,
    TYPICAL_ROWS,
    Causes,
    ReasonPlan,
    typical_rows,
)
from fedvrl.tables.column_profile import ColumnProfile
from fedvrl.tables.profile import TableProfile
from tests.oblivious import both
from tests.sharing.three_roles import run_on_shares
from tests.trees.test_side_by_side import CUTS, random_trees, with_packed_table


def credited(drawn, splits, leaves, cuts, typical):
    """The plain reference: (rows, outputs, cuts), in units of a leaf over ``TYPICAL_ROWS``."""

    def cut_at(tree, level, node):
        return drawn[tree, level, splits[tree, 2**level - 1 + node]]

    def value(tree, level, node):
        nodes = np.full(len(typical), node)
        for below in range(level, drawn.shape[1]):
            passes = typical[np.arange(len(typical)), cut_at(tree, below, nodes)]
            nodes += (passes == 0) * 2**below
        return leaves[tree][:, nodes].sum(axis=1)

    moved = np.zeros((len(cuts), leaves.shape[1], cuts.shape[1]), np.int64)
    for tree, levels in enumerate(drawn):
        values = [
            np.array([value(tree, k, n) for n in range(2**k)]) for k in range(len(levels) + 1)
        ]
        rows, nodes = np.arange(len(cuts)), np.zeros(len(cuts), int)
        for level in range(len(levels)):
            cut = cut_at(tree, level, nodes)
            children = nodes + (cuts[rows, cut] == 0) * 2**level
            moved[rows, :, cut] += values[level + 1][children] - values[level][nodes]
            nodes = children
    return moved


@pytest.mark.parametrize(
    ("rows", "depth", "outputs", "word_bytes", "count"),
    [(1, 4, 1, 4, 3), (70, 3, 3, 8, 2), (9, 1, 1, 4, 10)],
)
def test_every_back_end_ranks_the_plain_contributions(
    rows, depth, outputs, word_bytes, count, monkeypatch
):
    monkeypatch.setattr(reasons, "_RANKED_TOGETHER", 6)  # so that the last group has one cause
    monkeypatch.setattr(reasons, "_CELLS_AT_ONCE", 250)  # and 70 rows take two turns
    (layout, plain), rng = (
        random_trees(rows, 9, depth, outputs, word_bytes),
        np.random.default_rng(0),
    )
    lead, partner = (
        Causes(widths=(5, 4, 3, 0), cuts=12),
        Causes(widths=(7, 1, 9), cuts=18, may_be_absent=True),
    )
    plan = ReasonPlan(count=count, parties=(lead, partner))
    plain[TYPICAL] = rng.integers(0, 2, (CUTS, TYPICAL_ROWS))
    plain[OWN_MOVES] = rng.integers(-300, 100, (7, outputs, rows))
    trees, cuts = (layout.drawn, plain[SPLITS], plain[LEAVES]), plain[TABLE][1:].T

    moved = credited(*trees, cuts, plain[TYPICAL].T)
    above_typical = TYPICAL_ROWS * tree_sums(*trees, cuts) - tree_sums(
        *trees, plain[TYPICAL].T
    ).sum(0)
    np.testing.assert_array_equal(moved.sum(axis=2), above_typical)
    by_cause = np.stack([own.sum(2) for own in np.split(moved, [5, 9, 12, 12, 19, 20, 29], 2)[:-1]])
    by_cause[4:] *= cuts[:, -1:]
    step = SCORE_UNIT * TYPICAL_ROWS // 100
    steps = (by_cause.swapaxes(1, 2) + step // 2) // step + plain[OWN_MOVES]
    order = np.argsort(-np.vstack([np.zeros((count, outputs, rows)), steps]), 0, kind="stable")
    due = (order[:count] - count + 1).clip(0) * plain[TABLE][0]
    assert due.any() and (rows == 1 or not due.all())

    program = scoring_program.__wrapped__(layout, rows, "lead", plan)
    backend = TwoPartyBackend(word_bytes, 1 + CUTS, rows)
    open_scores(backend, layout, Bits(backend.table, 1), "lead", reasons=plan)
    narrow = with_packed_table(plain, program)
    for found in (
        run_in_clear(program, narrow),
        run_on_shares(program, narrow, bytes(32))[0],
        both.run(backend, both.shared(plain, word_bytes)),
    ):
        np.testing.assert_array_equal(found[REASONS], due)
    assert not run_in_clear(program, narrow | {LEAVES: plain[LEAVES] + 2**20})[REASONS].any()


def test_typical_rows_have_the_training_shares_of_numbers_levels_and_blanks():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "even": rng.random(4000),
            "mostly zero": rng.choice([0, 1, np.nan], 4000, p=[0.5, 0.25, 0.25]),
            "level": pd.Series(
                rng.choice(["a", "b", None], 4000, p=[0.75, 0.125, 0.125]), dtype="str"
            ),
            "late": rng.choice([0, 1, 2], 4000, p=[0.75, 0.125, 0.125]),
            "blank": np.nan,
        }
    )
    profile = TableProfile(
        merged=False, features={n: ColumnProfile.of(c) for n, c in frame.items()}
    )
    rows = typical_rows(profile, [*frame, "unprofiled"])
    np.testing.assert_allclose(np.sort(rows.even), np.arange(0.5, 32) / 32, atol=0.03)
    assert rows["mostly zero"].value_counts().to_dict() == {0: 16, 1: 8}
    assert rows.late.value_counts().to_dict() == {0: 24, 1: 4, 2: 4}
    assert rows.level.value_counts().to_dict() == {"a": 24, "b": 4}
    assert rows[["blank", "unprofiled"]].isna().all(axis=None)
