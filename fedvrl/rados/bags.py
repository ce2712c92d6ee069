"""The bags of ``rados-trees``: the lead cuts the shared columns into cells, and each party sorts
its own rows into them.

The cells are the leaves of a k-d tree, so they are as small as ``min_group`` allows wherever the
shared columns tell people apart. No label plays a part in them.
"""

import hashlib
from collections.abc import Iterable
from typing import Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from fedvrl.arrays import Floats, Int64s
from fedvrl.learning.trees.forest import LEAF, Tree, add_leaves
from fedvrl.rados.blocks import Rule, apply_rule, round_cuts
from fedvrl.records import FloatVector, Record

MOST_BAGS = 600

_FINEST = 512  # the bins of a number, and the levels of a text
_COVERED = 0.9  # of the rows, by levels that are not too rare; else a text is taken by a prefix
_BLUR = 1.5  # the deviation of the noise on a bag's size


class Axis(Record):
    """A shared column as whole numbers: a number's bin, or a text's place among ``levels``.

    A level is the digest of a value that many of the lead's people have. Any other value is -1.
    """

    rule: Rule
    levels: tuple[str, ...] = ()

    @classmethod
    def fit(cls, shared: pd.DataFrame, name: str, least: int) -> Self:
        if pd.api.types.is_numeric_dtype(shared[name]):
            values = np.sort(shared[name].dropna().to_numpy(np.float64))
            bins = min(_FINEST, len(values) // least)
            return cls(rule=Rule(column=name, cuts=round_cuts(values, bins, least)))
        for prefix in None, 5, 4, 3, 2, 1:
            split = apply_rule(shared, rule := Rule(column=name, prefix=prefix))
            counts = np.bincount(split.codes)
            common = np.sort(np.argsort(-counts, kind="stable")[:_FINEST])
            common = common[counts[common] >= least]
            if counts[common].sum() >= _COVERED * len(shared):
                break
        return cls(rule=rule, levels=_digests(split.values[at] for at in common))

    def places(self, shared: pd.DataFrame) -> Floats:
        split = apply_rule(shared, self.rule)
        if self.rule.cuts is not None:
            return np.array(split.values, np.float64)[split.codes]
        known = pd.Index(self.levels).get_indexer(pd.Index(_digests(split.values)))
        return known[split.codes].astype(np.float64)


class BagTree(Record):
    """A leaf's value is its bag's number. ``sizes`` are the lead's people in each, with noise."""

    axes: tuple[Axis, ...]
    tree: Tree
    sizes: FloatVector

    @model_validator(mode="after")
    def _fits(self) -> Self:
        nodes = zip(self.tree.inputs, self.tree.values, strict=True)
        leaves = [value for split, value in nodes if split == LEAF]
        if leaves != list(range(len(self.sizes))) or len(leaves) > MOST_BAGS:
            raise ValueError("needs a leaf and a size for each bag")
        if max(self.tree.inputs) >= len(self.axes) or self.sizes.min() < 1:
            raise ValueError("needs cuts on its own axes, and people in each bag")
        return self

    @classmethod
    def grow(cls, shared: pd.DataFrame, least: int, most: int, rng: np.random.Generator) -> Self:
        """At most ``most`` bags of ``least`` rows or more, from one row for each person."""
        axes = tuple(Axis.fit(shared, str(name), least) for name in shared.columns)
        places = _places(axes, shared)
        tree, sizes = _halved(places, max(least, -(-len(shared) // most)))
        blurred = np.rint(sizes + rng.normal(0, _BLUR, len(sizes))).clip(1)
        return cls(axes=axes, tree=tree, sizes=blurred)

    def __len__(self) -> int:
        return len(self.sizes)

    def members(self, shared: pd.DataFrame) -> Int64s:
        """Each row's bag."""
        found = np.zeros((len(shared), 1))
        add_leaves([self.tree], _places(self.axes, shared), found)
        return found[:, 0].astype(np.int64)

    def counts(self, members: Int64s) -> Floats:
        return np.bincount(members, minlength=len(self)).astype(np.float64)

    def sums(self, members: Int64s, values: Floats) -> Floats:
        """(bags, columns), from ``values`` of shape (rows, columns)."""
        return np.column_stack([np.bincount(members, column, len(self)) for column in values.T])

    def overlap(self, members: Int64s) -> float:
        """At a partner: the people in common, over the geometric mean of the two tables' sizes.

        The same people fill the bags alike. With R times the lead's people, of whom a share c are
        here too, a bag's count varies about R times the lead's by R + R^2 - 2 R c for each person.
        Tables that differ in other ways seem to overlap less, which only makes the weights warier.
        """
        ratio = len(members) / self.sizes.sum()
        excess = (self.counts(members) - ratio * self.sizes) ** 2 - (ratio * _BLUR) ** 2
        variance = (excess / self.sizes).sum() / max(len(self) - 1, 1)
        return float(np.clip((ratio + ratio**2 - variance) / (2 * ratio**1.5), 0, 1))

    def are_filled(self, members: Int64s) -> bool:
        """Whether most of the lead's people are in bags that hold their share of these rows."""
        expected = self.sizes * len(members) / self.sizes.sum()
        few = self.counts(members) < expected / 4 - np.sqrt(expected) / 4
        return bool(self.sizes[few].sum() < self.sizes.sum() / 3)


def _digests(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(hashlib.sha256(value.encode()).hexdigest()[:16] for value in values)


def _places(axes: tuple[Axis, ...], shared: pd.DataFrame) -> Floats:
    columns = [axis.places(shared) for axis in axes]
    return np.column_stack(columns) if columns else np.zeros((len(shared), 0))


def _halved(places: Floats, least: int) -> tuple[Tree, Floats]:
    """Halve each cell along the axis on which its rows' ranks vary most. Also the leaves' sizes."""
    ranks = pd.DataFrame(places).rank().to_numpy()
    nodes: list[list[float]] = []  # the input, the threshold, the right child and the value
    sizes: list[int] = []
    waiting = [(np.arange(len(places)), -1)]
    while waiting:
        rows, parent = waiting.pop()
        if parent >= 0:
            nodes[parent][2] = len(nodes)
        for axis in np.argsort(-ranks[rows].var(axis=0)) if len(rows) >= 2 * least else ():
            ordered = np.sort(column := places[rows, axis])
            edges = least + np.flatnonzero(np.diff(ordered[least - 1 : len(rows) - least + 1]))
            if len(edges):
                edge = edges[np.abs(edges - len(rows) / 2).argmin()]
                cut = ordered[edge - 1] / 2 + ordered[edge] / 2
                waiting += [(rows[column > cut], len(nodes)), (rows[column <= cut], -1)]
                nodes.append([axis, cut, 0, 0])
                break
        else:
            nodes.append([LEAF, 0, 0, len(sizes)])
            sizes.append(len(rows))
    inputs, thresholds, right, values = np.array(nodes, np.float64).T
    tree = Tree(
        output=0,
        inputs=inputs.astype(int).tolist(),
        thresholds=thresholds.tolist(),
        right=right.astype(int).tolist(),
        values=values.tolist(),
    )
    return tree, np.array(sizes, np.float64)
