"""Blocks from real shared columns, and what stays true when parties pool different ones."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from fedvrl.rados.blocks import Rule, Split, apply_rule, choose_rules, grow
from fedvrl.rados.matching import (
    KeyedTree,
    count_blocks,
    finest_partition,
    keyed,
    lock,
    match,
    unlock,
)
from fedvrl.study import Study

KEY = bytes(32)


def study_of(**settings):
    parties = {"a": {"data": "a.csv", "labels": True}, "b": {"data": "b.csv"}}
    return Study(label="y", parties=parties, **settings)


def tree_of(*levels, key=KEY):
    return keyed(grow([Split.of(np.array(level)) for level in levels], len(levels[0]), 10), key)


def spelt(split):
    return [split.values[code] for code in split.codes]


@given(st.integers(0, 10_000), st.integers(1, 15))
def test_no_block_is_small_and_no_row_is_dropped(seed, smallest):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(smallest, 400))
    blocks = grow([Split.of(rng.zipf(1.7, rows)) for _ in range(3)], rows, smallest)
    counts = np.rint(blocks.shares() * rows)
    assert counts.min() >= smallest
    assert counts[0] == rows
    assert not set(blocks.leaves) & set(blocks.parents[1:])


@given(st.integers(0, 10_000))
def test_block_rows_give_the_covariance_of_the_leaf_means(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(300, 3))
    blocks = grow([Split.of(rng.zipf(2, 300)) for _ in range(3)], 300, 10)
    leaf_means = pd.DataFrame(x).groupby(blocks.members).transform("mean")
    rows = blocks.rows(x)
    np.testing.assert_allclose(rows.T @ rows, np.cov(leaf_means.T, bias=True), atol=1e-12)


def test_pools_match_only_if_they_mean_the_same():
    common, rare = [0] * 50, list(range(10, 25))
    trees = [tree_of(v)[1] for v in (common + rare, common + rare[2:], common + [1] * 20 + rare)]
    assert len(match(trees[:2])) == 3  # the root, value 0, and all the rest
    assert len(match(trees[::2])) == 2  # one rest includes value 1, and the other does not
    assert len(finest_partition(trees[:2])) == 2
    assert len(finest_partition(trees[::2])) == 1


def test_a_value_that_one_party_lacks_costs_only_its_own_block():
    (_, more), (_, fewer) = (
        tree_of(np.repeat(values, 40), np.tile([0, 1], 20 * len(values)))
        for values in ([0, 1, 2], [0, 1])
    )
    assert count_blocks(fewer, match([more, fewer])[:, 1]) == 4
    assert len(finest_partition([more, fewer])) == 4


def test_tokens_and_their_order_depend_on_the_key():
    values = np.repeat(np.arange(12), 10)
    (first, one), (second, other) = tree_of(values), tree_of(values, key=b"1" * 32)
    assert not set(map(bytes, one.tokens)) & set(map(bytes, other.tokens))
    assert first.names != second.names
    assert sorted(first.names) == sorted(second.names)


def test_a_rado_opens_only_with_every_partys_share_of_its_key():
    keys, rows = [b"a" * 32, b"b" * 32], np.arange(-4, 4).reshape(4, 2)
    made = [tree_of(np.repeat(values, 10)) for values in ([0, 1, 2], [0, 1, 3])]
    locked = [lock(rows, blocks.names, keys, j) for j, (blocks, _) in enumerate(made)]
    matched = match([tree for _, tree in made])
    np.testing.assert_array_equal(unlock(locked, matched)[1], rows[matched[:, 1]])
    [alone] = set(range(4)) - set(matched[:, 0])
    tries = unlock(locked, np.array([[alone, other] for other in range(4)]))[0]
    assert abs(tries).min() > 2**40


@pytest.mark.parametrize("parents", [[0, 1], [1, 0], [0, -1], [0]])
def test_a_malformed_tree_is_refused(parents):
    tokens = np.arange(32, dtype=np.uint8).reshape(2, 16)
    with pytest.raises(ValidationError):
        KeyedTree(tokens=tokens, parents=np.array(parents), pools=np.zeros(0, np.int64))


def test_a_value_equal_to_a_declared_cut_falls_in_the_lower_bin():
    shared = pd.DataFrame({"age": [30.0, 30.5, 45.0, 46.0, np.nan]})
    rules = choose_rules(shared, study_of(columns={"age": {"cuts": [30, 45]}}), refine=True)
    assert [spelt(apply_rule(shared, rule)) for rule in rules] == [["0", "1", "1", "2", "-1"]]


@pytest.mark.parametrize("rule", [{}, {"prefix": 2}, {"cuts": (1000.0,)}])
def test_numbers_and_their_text_fall_in_the_same_blocks(rule):
    numbers = pd.DataFrame({"code": [812.0, 4051.0, np.nan]})
    text = pd.DataFrame({"code": pd.array(["0812", "4051", None], "string")})
    rule = Rule(column="code", **rule)
    assert spelt(apply_rule(numbers, rule)) == spelt(apply_rule(text, rule))
    assert len(set(spelt(apply_rule(text, rule)))) == 3


def test_the_leads_cuts_are_quartiles_first_and_nobodys_own_value():
    shared = pd.DataFrame({"salary": np.random.default_rng(0).lognormal(10, 1, 2000)})
    rules = choose_rules(shared, study_of(), refine=True)
    assert np.bincount(apply_rule(shared, rules[0]).codes) == pytest.approx([500] * 4, abs=12)
    assert len(rules[-1].cuts) > 50
    assert not {cut for rule in rules for cut in rule.cuts} & set(shared["salary"])
    assert choose_rules(shared, study_of(), refine=False) == rules[:1]


def test_postcodes_too_rare_to_be_blocks_still_form_districts():
    rng = np.random.default_rng(0)
    codes = [f"{rng.choice(list('ENSW'))}{rng.integers(10_000):04}" for _ in range(3000)]
    shared = pd.DataFrame({"postcode": codes, "sex": rng.choice(["f", "m"], 3000)})
    rules = choose_rules(shared, study_of(), refine=True)
    assert rules[0].column == "sex"
    assert len(grow([apply_rule(shared, rule) for rule in rules], 3000, 10).leaves) >= 80
