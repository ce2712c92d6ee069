"""Scoring with stored trees on shares, on every back end, against the same trees in the clear."""

import numpy as np
import pytest

from fedvrl.crypto.oblivious.backend import TwoPartyBackend
from fedvrl.crypto.sharing.backend import Bits
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.crypto.sharing.kernels import pack
from fedvrl.crypto.sharing.twin import run_in_clear
from fedvrl.learning.trees import boosting, programs
from fedvrl.learning.trees.design import TreeLayout, packed
from fedvrl.learning.trees.model import tree_sums
from fedvrl.learning.trees.programs import (
    DAMAGED,
    LEAVES,
    MOST_LEAF,
    SPLITS,
    STEPS,
    open_scores,
    scoring_program,
    stored_shapes,
)
from tests.oblivious import both
from tests.sharing.three_roles import run_on_shares

CUTS = 30


def random_trees(rows, count=7, depth=4, outputs=1, word_bytes=4, candidates=18):
    rng = np.random.default_rng(rows)
    drawn = packed(rng.integers(0, CUTS, (count, depth, candidates)).astype("<u4"))
    layout = TreeLayout(
        count=count,
        depth=depth,
        outputs=outputs,
        cuts=CUTS,
        word_bytes=word_bytes,
        candidates=drawn,
    )
    shapes = stored_shapes(layout)
    leaves = rng.integers(-MOST_LEAF, MOST_LEAF, shapes[LEAVES])
    leaves.flat[:2] = -MOST_LEAF, MOST_LEAF
    splits, table = (
        rng.integers(0, candidates, shapes[SPLITS]),
        rng.integers(0, 2, (1 + CUTS, rows)),
    )
    table[0] = np.arange(rows) != 2  # whether it is linked
    return layout, {SPLITS: splits, LEAVES: leaves, TABLE: table}


def with_packed_table(plain, program):
    return plain | {TABLE: pack(plain[TABLE], program.dtype)}


def between_two(layout, rows):
    backend = TwoPartyBackend(layout.word_bytes, 1 + CUTS, rows)
    open_scores(backend, layout, Bits(backend.table, 1), "lead")
    return backend


@pytest.mark.parametrize(
    ("rows", "depth", "outputs", "word_bytes"),
    [(1, 4, 1, 4), (70, 6, 3, 8), (9, 1, 1, 4), (300, 3, 1, 4)],
)
def test_every_back_end_gives_the_plain_sums(rows, depth, outputs, word_bytes, monkeypatch):
    monkeypatch.setattr(boosting, "_SIDE_BY_SIDE", 210)  # so that 70 rows take three groups
    monkeypatch.setattr(programs, "_ROWS_AT_ONCE", 128)
    layout, plain = random_trees(rows, 7, depth, outputs, word_bytes)
    sums = tree_sums(layout.drawn, plain[SPLITS], plain[LEAVES], plain[TABLE][1:].T).T
    program = scoring_program(layout, rows, "lead")
    for found in (
        run_in_clear(program, with_packed_table(plain, program)),
        run_on_shares(program, with_packed_table(plain, program), bytes(32))[0],
        both.run(between_two(layout, rows), both.shared(plain, word_bytes)),
    ):
        np.testing.assert_array_equal(found[STEPS], (sums + 32) // 64 * 64 * plain[TABLE][0])
        assert not found[DAMAGED].any()


@pytest.mark.parametrize("rows", [1, 64])
def test_a_small_batch_takes_few_steps_and_rounds_however_many_trees(rows):
    layout, _ = random_trees(rows, count=160)
    program = scoring_program(layout, rows, "lead")
    schedule = between_two(layout, rows).schedule(("lead", "partner"))
    assert len(program.steps) < 100 and len(schedule.steps) < 150
    assert sum(map(bool, map(program.bytes_up, range(len(program.rounds))))) == 8
    assert schedule.flights == 24


@pytest.mark.parametrize("word_bytes", [4, 8])
def test_one_stray_word_is_noticed_and_then_no_score_is_opened(word_bytes):
    layout, plain = random_trees(3, word_bytes=word_bytes)
    program, powers = scoring_program(layout, 3, "lead"), range(8 * word_bytes)
    strays = [(SPLITS, word) for word in (-1, 18, 31, *(-(2**bit) for bit in powers))]
    strays += [(LEAVES, 5 - 2**bit) for bit in powers[15:]] + [(LEAVES, MOST_LEAF + 1024)]
    for place, (name, word) in enumerate(strays):
        damaged = plain[name].copy()
        damaged.flat[place % damaged.size] = word
        found = run_in_clear(program, with_packed_table(plain, program) | {name: damaged})
        assert found[DAMAGED].all() and not found[STEPS].any(), (name, word)
