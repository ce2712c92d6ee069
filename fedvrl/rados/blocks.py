"""A party's blocks: a tree of ever finer groups of its rows, none of them small.

Parties pool different blocks, because their tables differ, and may not ask each other which.
So each describes every node of its tree by how the node differs from its parent. A node that
all parties have means the same to all of them, and one that some party lacks costs only its
own detail: its rows still count in its ancestors.

The levels of the tree come from the shared columns, by rules that the lead chooses. A rule holds a
column's name and at most some round cuts. It never lists a category.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.methods import Method, Need
from fedvrl.records import Record
from fedvrl.study import Study

ROOT = 0

_FEW_NUMBERS = 8  # a numeric column with no more values than this is taken value by value
_MANY_TEXTS = 64  # a text column with more is taken by ever longer prefixes
_BINS = (4, 8, 16, 32, 64)
_PREFIXES = (1, 2, 3, 4, None)


@dataclass(frozen=True)
class Split:
    """One level of the tree. Row i has the value ``values[codes[i]]``, spelt alike everywhere."""

    codes: Int64s
    values: tuple[str, ...]

    @classmethod
    def of(cls, codes: Integers) -> "Split":
        """A split by integers that mean the same at every party, such as labels or bins."""
        values, inverse = np.unique(codes, return_inverse=True)
        return cls(inverse.astype(np.int64), tuple(str(value) for value in values))


@dataclass(frozen=True)
class Blocks:
    """The nodes of a tree, each after its parent. Node 0 holds all rows and is its own parent.

    ``names`` digest the values on the way to a node. They are not keyed: keep them at home.
    ``pooled`` marks a node that gathers several small values. ``members`` is each row's leaf.
    """

    names: tuple[bytes, ...]
    parents: Int64s
    pooled: Bools
    members: Int64s

    def __len__(self) -> int:
        return len(self.names)

    @property
    def leaves(self) -> Int64s:
        return np.unique(self.members)

    def totals(self, at_leaves: Floats) -> Floats:
        """Add up the tree, from one value or row a node that is zero except at the leaves."""
        totals = at_leaves.copy()
        for node in range(len(self) - 1, ROOT, -1):
            totals[self.parents[node]] += totals[node]
        return totals

    def shares(self) -> Floats:
        """Each node's share of the rows."""
        counts = np.bincount(self.members, minlength=len(self)).astype(np.float64)
        return self.totals(counts) / len(self.members)

    def means(self, x: Floats | Integers) -> Floats:
        """(nodes, columns): the mean of ``x`` (rows, columns) in each node."""
        sums = np.ones((len(self), x.shape[1] + 1))
        sums[:, -1] = np.bincount(self.members, minlength=len(self))
        for column in range(x.shape[1]):
            sums[:, column] = np.bincount(self.members, x[:, column], len(self))
        sums = self.totals(sums)
        return sums[:, :-1] / sums[:, -1:]

    def rows(self, x: Floats | Integers) -> Floats:
        """(nodes, columns): sqrt(share) (mean - the parent's mean).

        R'R is the covariance between the leaves, so it never exceeds the covariance of ``x``.
        """
        means = self.means(x)
        rows: Floats = np.sqrt(self.shares())[:, None] * (means - means[self.parents])
        return rows


def grow(splits: Sequence[Split], rows: int, smallest: int | Sequence[int]) -> Blocks:
    """Split ``rows`` rows level by level, making no node with fewer than that level's ``smallest``.

    Within a node, the values that are too rare are pooled. The pool is named after the values
    that it excludes, so it matches another party's pool only if that means the same. A pool
    that is itself too small joins the commonest value: if it were dropped, the parent less its
    children would give it back.
    """
    names, parents, pooled = [b""], [ROOT], [False]
    members = np.zeros(rows, np.int64)
    growing = [(ROOT, b"", np.arange(rows))]
    floors = np.broadcast_to(smallest, len(splits)).tolist()
    for split, floor in zip(splits, floors, strict=True):
        grown = []
        for node, path, inside in growing:
            children = _children(split, inside, floor)
            for values, is_pool, part in children:
                name = hashlib.sha256(path + json.dumps([is_pool, values]).encode()).digest()
                child = node
                if len(children) > 1:
                    child = len(names)
                    names.append(name)
                    parents.append(node)
                    pooled.append(is_pool)
                    members[part] = child
                if len(part) >= 2 * floor:
                    grown.append((child, name, part))
        growing = grown
    return Blocks(tuple(names), np.array(parents, np.int64), np.array(pooled), members)


def _children(split: Split, inside: Int64s, smallest: int) -> list[tuple[list[str], bool, Int64s]]:
    """For each child: the values that name it, whether it is the pool, and its rows."""
    codes, inverse, counts = np.unique(split.codes[inside], return_inverse=True, return_counts=True)
    parts = np.split(inside[np.argsort(inverse, kind="stable")], np.cumsum(counts)[:-1])
    kept = {split.values[codes[i]]: parts[i] for i in np.flatnonzero(counts >= smallest)}
    rare = inside[counts[inverse] < smallest]
    values = sorted(kept)
    has_pool = len(rare) >= smallest or not kept
    if len(rare) and not has_pool:
        commonest = max(values, key=lambda value: len(kept[value]))
        kept[commonest] = np.concatenate([kept[commonest], rare])
    children = [([value], False, kept[value]) for value in values]
    return [*children, (values, True, rare)] if has_pool else children


def blur_strays(blocks: Blocks, terms: Floats, smallest: int) -> Floats:
    """One shared column's ``terms``, set to the leaf's mean in leaves that hold rare strays.

    A stray is a row whose value differs from its leaf's, because its own block was pooled. The
    covariance of a term with the other columns, less the part between the blocks, is a sum over
    its strays. With a single stray, that is the row which pooling was meant to hide.
    """
    usual = pd.DataFrame(terms).groupby(blocks.members).transform("median").to_numpy()
    strays, blurred = terms != usual, np.zeros(len(terms), bool)
    while True:
        left = strays & ~blurred[:, None]
        exposed = left[:, left.sum(axis=0) < smallest].any(axis=1)
        if not exposed.any():
            return np.where(blurred[:, None], blocks.means(terms)[blocks.members], terms)
        blurred |= np.isin(blocks.members, blocks.members[exposed])


def block_rows(shares: Floats, means: Floats) -> Floats:
    """The rows sqrt(p_g) (m_g - mean) of flat blocks that all parties list alike.

    ``shares`` is (blocks,) and sums to 1; ``means`` is (blocks, columns).
    """
    rows: Floats = np.sqrt(shares)[:, None] * (means - shares @ means)
    return rows


def spread_of(variances: Floats) -> Floats:
    """Standard deviations to divide by: 1 for a constant column."""
    return np.sqrt(np.where(variances > 1e-18, variances, 1.0))


class Rule(Record):
    """One level of the block tree: a shared column's bins, its prefixes, or else its values."""

    column: str
    cuts: tuple[float, ...] | None = None
    prefix: int | None = Field(None, ge=1)


def choose_rules(shared: pd.DataFrame, study: Study, *, refine: bool) -> tuple[Rule, ...]:
    """One coarse rule a column, fewest values first; then, with ``refine``, finer ones in turn.

    Blocks stop splitting when they grow small, so the order decides which detail is given up.
    """
    ladders = [_ladder(str(name), shared[name], study) for name in shared.columns]
    ladders.sort(key=lambda ladder: len(apply_rule(shared, ladder[0]).values))
    depth = max(map(len, ladders), default=0) if refine else 1
    return tuple(ladder[step] for step in range(depth) for ladder in ladders if step < len(ladder))


def apply_rule(shared: pd.DataFrame, rule: Rule) -> Split:
    """A value equal to a cut falls in the lower bin. Missing is a value of its own.

    The result is the same whether a party's file made the column numeric or text.
    """
    column = shared[rule.column]
    if rule.cuts is not None:
        numbers = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        return Split.of(np.where(np.isnan(numbers), -1, np.searchsorted(rule.cuts, numbers)))
    codes, distinct = pd.factorize(column)
    spelt = np.array([*(_spelling(value)[: rule.prefix] for value in distinct), ""], object)
    used, codes = np.unique(codes, return_inverse=True)
    values, merged = np.unique(spelt[used], return_inverse=True)
    return Split(merged[codes].astype(np.int64), tuple(values))


def _spelling(value: object) -> str:
    text = " ".join(str(value).casefold().split())
    try:
        return f"{float(text) + 0.0:.15g}"
    except ValueError:
        return text


def _ladder(name: str, column: pd.Series, study: Study) -> list[Rule]:
    declared, distinct = study.column(name), column.nunique()
    if declared is not None and declared.cuts is not None:
        return [Rule(column=name, cuts=declared.cuts)]
    if not pd.api.types.is_numeric_dtype(column):
        prefixes = _PREFIXES if distinct > _MANY_TEXTS else (None,)
        return [Rule(column=name, prefix=prefix) for prefix in prefixes]
    if distinct <= _FEW_NUMBERS:
        return [Rule(column=name)]
    values, group = np.sort(column.dropna().to_numpy(np.float64)), study.privacy.min_group
    bins = [n for n in _BINS if n * group <= len(values)] or [2]
    ladder = dict.fromkeys(round_cuts(values, n, group) for n in bins)
    return [Rule(column=name, cuts=cuts) for cuts in ladder]


def round_cuts(values: Floats, bins: int, group: int) -> tuple[float, ...]:
    """Quantiles of sorted ``values``, each rounded within its ``group`` nearest rows.

    The other parties get the cuts, and an exact quantile would be one person's value.
    """
    ranks = np.arange(1, bins) * len(values) // bins
    low = values[np.maximum(ranks - (group + 1) // 2, 0)]
    high = values[np.minimum(ranks + group // 2, len(values) - 1)]
    return tuple(sorted(set(map(_roundest, low.tolist(), high.tolist()))))


def _roundest(low: float, high: float) -> float:
    if low < high:
        first = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
        for digits in range(first, first + 18):
            if low <= (cut := round(low / 2 + high / 2, digits)) <= high:
                return cut + 0.0
    return low


# What a study's labels and ``proportions`` mean for a linkage-free run. Every role derives it.


SCALE = 1 << 28
"""Block rows are within +-1, and are joined as multiples of 1 / SCALE."""
MEAN_RANGE = 64
"""A block's mean, in standard deviations, is divided by this to lie within +-1."""
WEIGHT_RANGE = 1024
"""Likewise for the lead's Laplacian Mean Map weights."""


@dataclass(frozen=True)
class Setting:
    """``estimator`` is the study's ``proportions`` with "auto" resolved; "none" if not needed."""

    published: bool
    unlabelled: tuple[str, ...]
    estimator: str

    @classmethod
    def of(cls, study: Study, method: Method) -> Self:
        unlabelled = tuple(name for name in study.names if not study.parties[name].labels)
        estimator: str = study.proportions if unlabelled else "none"
        published = Need.RADOS in method.needs
        if estimator == "auto":
            estimator = "laplacian" if published else "guarded"  # the plan refuses the first
        return cls(published, unlabelled, estimator)

    @property
    def labels_rows(self) -> bool:
        """Whether the parties without labels get a mean operator and label their own rows."""
        if self.published:
            return self.estimator not in ("none", "off")
        return self.estimator == "alternating"

    @property
    def by_class(self) -> bool:
        """Whether blocks split by label first. If not, they are bags."""
        return self.published or self.estimator in ("none", "alternating")

    @property
    def refined(self) -> bool:
        """Whether blocks go beyond the four bins a column of the published methods."""
        return not self.published and self.estimator in ("none", "off", "guarded")

    @property
    def joins_weights(self) -> bool:
        """Whether the lead's block rows end with a column of Laplacian Mean Map weights."""
        return not self.by_class and self.estimator == "laplacian"


def has_both_classes(labels: Integers, least: int) -> bool:
    """Whether each class of a yes/no label has enough rows for a block."""
    return bool(min(np.sum(labels > 0), np.sum(labels < 0)) >= least)
