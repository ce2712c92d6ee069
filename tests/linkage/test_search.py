import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedvrl.linkage import search
from fedvrl.linkage.encodings import BITS, WORDS, byte_order


def filters(rng, count, density):
    bits = rng.random((count, BITS)) < density
    packed = np.packbits(bits, axis=1).view(np.uint64)
    return packed[rng.integers(0, count, count)] if count else packed  # some repeat


def plain_dice(left, right):
    a, b = (int.from_bytes(words.tobytes()) for words in (left, right))
    return np.float32(2 * (a & b).bit_count()) / np.float32(max(1, a.bit_count() + b.bit_count()))


def plain_nearest(query, targets, skip=None):
    scored = [(-plain_dice(query, t), j) for j, t in enumerate(targets) if j != skip]
    best = [(j, -dice) for dice, j in sorted(scored) if dice < 0]
    return (best + [(-1, 0)] * search.NEIGHBOURS)[: search.NEIGHBOURS]


@given(
    seed=st.integers(0, 2**32),
    queries=st.integers(0, 12),
    targets=st.sampled_from([0, 1, 5, 127, 128, 129, 300]),
    density=st.sampled_from([0, 0.002, 0.3, 0.9, 1]),
)
def test_the_kernel_agrees_with_its_plain_twin(seed, queries, targets, density):
    rng = np.random.default_rng(seed)
    left, right = filters(rng, queries, density), filters(rng, targets, density)
    found, within = search.nearest(left, right), search.nearest(left)
    for i, query in enumerate(left):
        assert list(zip(found.index[i], found.dice[i], strict=True)) == plain_nearest(query, right)
        assert list(zip(within.index[i], within.dice[i], strict=True)) == plain_nearest(
            query, left, i
        )


def test_no_row_is_its_own_neighbour_in_any_chunk():
    pool = filters(np.random.default_rng(0), 1200, 0.3)
    found = search.nearest(pool)
    assert (found.index != np.arange(1200)[:, None]).all()
    assert found.index[1100].tolist() == [j for j, _ in plain_nearest(pool[1100], pool, 1100)]


@given(seed=st.integers(0, 2**32), rows=st.integers(1, 16), share=st.floats(0, 1))
def test_blocking_is_exact_where_one_window_holds_everything(seed, rows, share):
    pool, split = filters(np.random.default_rng(seed), rows, 0.3), int(rows * share)
    blocked = search.pooled(pool, split, blocked=True, passes=3)
    assert np.array_equal(blocked.dice, search.pooled(pool, split, blocked=False).dice)


def test_blocking_finds_near_copies_across_chunks():
    rng = np.random.default_rng(0)
    first = np.packbits(rng.random((3000, BITS)) < 0.3, axis=1).view(np.uint64)
    noise = np.packbits(rng.random((3000, BITS)) < 0.08, axis=1).view(np.uint64)
    found = search.pooled(np.vstack([first, first ^ noise]), 3000, blocked=True, passes=32)
    assert np.array_equal(found.index[:3000, 1, 0], np.arange(3000, 6000))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(10, 19)), max_size=40))
def test_greedy_matching_takes_each_free_pair_in_order(pairs):
    taken, expected = set(), []
    for pair in pairs:
        expected.append(taken.isdisjoint(pair))
        taken.update(pair if expected[-1] else ())
    left, right = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
    assert search.greedy(left, right, 20).tolist() == expected


@given(seed=st.integers(0, 2**32), rows=st.integers(0, 40))
def test_byte_order_sorts_by_words_and_then_by_rank(seed, rows):
    rng = np.random.default_rng(seed)
    codes = np.zeros((rows, WORDS), np.uint64)
    codes[:, [0, -1]] = rng.choice(np.array([0, 1, 256, 2**63], np.uint64), (rows, 2))
    ranks = rng.permutation(rows)
    expected = sorted(range(rows), key=lambda i: (codes[i].tolist(), ranks[i]))
    assert byte_order(codes, ranks).tolist() == expected


def test_a_blocked_look_up_is_exact_where_one_window_holds_everything(monkeypatch):
    monkeypatch.setattr(search, "MAX_COMPARISONS", 0)
    rng = np.random.default_rng(0)
    for count in 1, 7, 16:
        queries, targets = filters(rng, 20, 0.3), filters(rng, count, 0.3)
        found = search.look_up(queries, targets)
        assert np.array_equal(found.dice, search.nearest(queries, targets).dice)


@pytest.mark.slow
def test_a_blocked_look_up_finds_near_copies_whatever_else_is_asked(monkeypatch):
    monkeypatch.setattr(search, "MAX_COMPARISONS", 0)
    rng = np.random.default_rng(0)
    targets = np.packbits(rng.random((5000, BITS)) < 0.3, axis=1).view(np.uint64)
    queries = targets ^ np.packbits(rng.random((5000, BITS)) < 0.08, axis=1).view(np.uint64)
    batch = search.look_up(queries, targets)
    assert np.array_equal(batch.index[:, 0], np.arange(5000))
    for rows in [4999], [7, 3, 3], []:
        assert np.array_equal(search.look_up(queries[rows], targets).index, batch.index[rows])
