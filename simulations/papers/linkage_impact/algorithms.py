"""The paper's linker, GreedyRL, and its learner, AdaBoost.

GreedyRL links two tables on their shared columns, the pair with the largest cosine first. Its
functions take two (rows, shared columns) arrays of one shape, and return for each row of the first
its partner in the second: a permutation. Ties fall at random, never by row order, which in a
simulation is the truth.

AdaBoost's weak hypotheses are single columns, with no intercept. On the edges e_i = y_i x_i, with
top_k = max_i |e_ik| and weights w_i ~ exp(-theta . e_i):

    r_k = sum_i w_i e_ik / top_k;   k = argmax |r_k|;   r = r_k clipped to +-0.8
    theta_k += ln((1 + r) / (1 - r)) / (2 top_k)
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.crypto.cores import compiled

Singles = NDArray[np.float32]

CLIP = 0.8
_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(11, -1, -1))
_LEAST_WEIGHT = np.float32(1e-25)  # subnormal numbers are a hundred times slower
_COSINE_BITS = 34
_ID_BITS = 28


def greedy_rl(a: Floats, b: Floats, rng: np.random.Generator) -> Int64s:
    """Link with no use of labels."""
    return greedy_rl_by_class(a, b, np.ones(len(a), np.int8), np.ones(len(b), np.int8), rng)


def greedy_rl_by_class(
    a: Floats, b: Floats, labels_a: Integers, labels_b: Integers, rng: np.random.Generator
) -> Int64s:
    """Link within each class (+-1), then link whatever is left over."""
    a, b = _directions(a), _directions(b)
    partner, free = np.full(len(a), -1), np.ones(len(b), dtype=bool)

    def link(rows_a: Int64s, rows_b: Int64s) -> None:
        if len(rows_a) and len(rows_b):
            left, right = _pairs(a[rows_a], b[rows_b], rng)
            partner[rows_a[left]] = rows_b[right]
            free[rows_b[right]] = False

    for label in (1, -1):
        link(np.flatnonzero(labels_a == label), np.flatnonzero(labels_b == label))
    link(np.flatnonzero(partner < 0), np.flatnonzero(free))
    return partner


def learned_labels(
    a: Floats,
    b: Floats,
    labels_a: Integers,
    partner: Int64s,
    neighbours: Sequence[int],
    rng: np.random.Generator,
) -> list[Integers]:
    """Labels for ``b``, for each k in ``neighbours``, from a first linkage made without them.

    Links at or above the median similarity copy their label. The other rows take the vote of
    the k nearest rows so labelled, in which the nearest breaks a tie.
    """
    cosine = np.round(np.sum(_directions(a) * _directions(b)[partner], axis=1), 9)
    trusted = rng.permutation(np.flatnonzero(cosine >= np.median(cosine)))
    known, copied = partner[trusted], labels_a[trusted]
    distinct, group = _distinct(b)
    reach = range(1, min(max(neighbours), len(known)) + 1)
    votes = copied[KDTree(b[known]).query(distinct, k=list(reach))[1]]
    results = []
    for k in neighbours:
        labels = np.sign(2 * votes[:, :k].sum(axis=1) + votes[:, 0])[group]
        labels[known] = copied
        results.append(labels)
    return results


def _directions(vectors: Floats) -> Floats:
    """Unit vectors, rounded so that parallel ones are equal. Zero stays zero."""
    length = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.round(vectors / np.where(length > 0, length, 1.0), 12)


def _distinct(vectors: Floats) -> tuple[Floats, Int64s]:
    """The distinct rows, and each row's place among them. Ten times faster than ``np.unique``."""
    order = np.lexsort(vectors.T)
    ordered = vectors[order]
    first = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    group = np.empty(len(vectors), dtype=np.int64)
    group[order] = np.cumsum(first) - 1
    return ordered[first], group


def _pairs(a: Floats, b: Floats, rng: np.random.Generator) -> tuple[Int64s, Int64s]:
    """The greedy matching of two sets of unit vectors of any sizes, as two arrays of rows."""
    distinct, group = _distinct(np.concatenate([a, b]))
    rank = rng.permutation(len(distinct))  # breaks ties between distinct vectors
    distinct, groups = distinct[np.argsort(rank)], np.split(rank[group], [len(a)])
    counts = np.stack([np.bincount(side, minlength=len(distinct)) for side in groups])
    matched = _match_groups(np.ascontiguousarray(distinct.T), counts.copy())
    # Deal out each group's rows at random among the links that the group got.
    ends = []
    for side, count, wanted in zip(groups, counts, matched, strict=True):
        shuffled = rng.permutation(len(side))
        members = shuffled[np.argsort(side[shuffled], kind="stable")]
        ends.append(members[_deal(wanted, np.cumsum(count) - count)])
    return ends[0], ends[1]


@compiled
def _deal(wanted: Int64s, next_place: Int64s) -> Int64s:
    places = np.empty_like(wanted)
    for link, group in enumerate(wanted):
        places[link] = next_place[group]
        next_place[group] += 1
    return places


@compiled
def _match_groups(vectors: Floats, counts: Int64s) -> Int64s:
    """Match (dimensions, groups) vectors of which each side holds ``counts[side]`` copies.

    Returns the two groups of each link, as (2, links). Two groups that are each other's best
    are linked by the greedy order whatever else happens. Following best partners from any group
    ends at such a pair, so no list of all pairs is ever made, and memory stays linear.
    """
    dimensions, groups = vectors.shape
    links = np.empty((2, min(counts[0].sum(), counts[1].sum())), dtype=np.int64)
    made = 0
    for group in range(groups):  # nothing beats an equal vector, unless it is zero
        if np.any(vectors[:, group]):
            made = _link(links, made, counts, group, group)

    # Each side's groups that still have rows, packed at the front for a vectorised search.
    live, size = np.empty((2, dimensions, groups)), np.zeros(2, dtype=np.int64)
    ids, place = np.empty((2, groups), dtype=np.int64), np.empty((2, groups), dtype=np.int64)
    for side in range(2):
        for held in np.flatnonzero(counts[side]):
            ids[side, size[side]], place[side, held] = held, size[side]
            live[side, :, size[side]] = vectors[:, held]
            size[side] += 1

    chain, depth = np.empty(2 * groups + 1, dtype=np.int64), 0  # even places are of side 0
    scratch = np.empty(groups)
    while made < links.shape[1]:
        if depth == 0:
            chain[0], depth = ids[0, 0], 1
        last, other = chain[depth - 1], depth % 2
        best = _nearest(vectors[:, last], live[other], ids[other], scratch[: size[other]])
        if depth < 2 or best != chain[depth - 2]:
            chain[depth] = best
            depth += 1
            continue
        pair = (last, best) if other else (best, last)
        made = _link(links, made, counts, pair[0], pair[1])
        depth -= 2
        for side in range(2):
            if counts[side, pair[side]] == 0:
                size[side] -= 1
                hole, moved = place[side, pair[side]], ids[side, size[side]]
                ids[side, hole], place[side, moved] = moved, hole
                live[side, :, hole] = vectors[:, moved]
    return links


@compiled
def _link(links: Int64s, made: int, counts: Int64s, left: int, right: int) -> int:
    number: int = min(counts[0, left], counts[1, right])
    for link in range(made, made + number):
        links[0, link], links[1, link] = left, right
    counts[0, left] -= number
    counts[1, right] -= number
    return made + number


@compiled
def _nearest(vector: Floats, live: Floats, ids: Int64s, cosines: Floats) -> int:
    """The live group with the largest (cosine, id): a strict order, so that no chain loops."""
    cosines[:] = 1.0
    for dimension in range(len(vector)):
        value, column = vector[dimension], live[dimension]
        for place in range(len(cosines)):
            cosines[place] += value * column[place]
    best = 0
    for place in range(len(cosines)):
        key = (int(cosines[place] * 2.0 ** (_COSINE_BITS - 1) + 0.5) << _ID_BITS) | ids[place]
        best = max(best, key)
    return best & ((1 << _ID_BITS) - 1)


def adaboost(x: Floats, y: Integers, rounds: int = 1000) -> Floats:
    """The first iterate with the least training error. ``x`` is (rows, columns), ``y`` is +-1."""
    edges = (x * y[:, None]).T
    top = np.abs(edges).max(axis=1)
    top[top == 0] = 1.0
    scaled = np.ascontiguousarray(edges / top[:, None], dtype=np.float32)
    theta: Floats = _boost(scaled, rounds) / top
    return theta


def error_rate(theta: Floats, x: Floats, y: Integers) -> float:
    """The share of rows whose margin is not positive."""
    return float(np.mean(y * (x @ theta) <= 0))


@partial(compiled, fastmath=True)
def _boost(edges: Singles, rounds: int) -> Floats:
    """Boost on (columns, rows) edges within +-1, in single precision so that they stay in cache.

    A step is at most atanh(0.8) = 1.1, where twelve terms of the exponential's series are exact
    to single precision. Unlike a call of ``exp``, they vectorise.
    """
    columns, rows = edges.shape
    weights = np.full(rows, 1 / rows, dtype=np.float32)
    margins = np.zeros(rows, dtype=np.float32)
    theta, best = np.zeros(columns), np.zeros(columns)
    fewest, total = rows + 1, np.float32(1)
    for _ in range(rounds):
        chosen, largest = 0, np.float32(0)
        for column in range(columns):
            edge, correlation = edges[column], np.float32(0)
            for row in range(rows):
                correlation += weights[row] * edge[row]
            if abs(correlation) > abs(largest):
                chosen, largest = column, correlation
        step = np.float32(math.atanh(min(CLIP, max(-CLIP, float(largest / total)))))
        theta[chosen] += step
        edge, rescale = edges[chosen], np.float32(1) / total
        total, errors = np.float32(0), np.float32(0)
        for row in range(rows):
            gain, factor = step * edge[row], np.float32(0)
            for coefficient in _EXP_SERIES:
                factor = coefficient - factor * gain
            weight = weights[row] * rescale * factor + _LEAST_WEIGHT
            margin = margins[row] + gain
            weights[row], margins[row] = weight, margin
            total += weight
            errors += np.float32(margin <= 0)
        if errors < fewest:
            fewest = int(errors)
            best[:] = theta
    return best
