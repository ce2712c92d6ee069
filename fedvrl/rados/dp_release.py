"""What a party releases in ``dp-rados``, and the sensitivity of all of it together.

Each column of a row is embedded as a vector of length at most 1, however many levels it has.
A number is (x, 0) with x in [-1, 1] about the public midpoint. The K declared levels of a
category are the corners of a regular simplex, sqrt(K / (K - 1)) (e_k - 1/K), followed by 0.
A missing or undeclared value is (0, ..., 0, 1) in both. Centring the levels spends none of the
unit length on their common part, and being ready for blanks costs the other rows nothing.

Let a row have C columns with vectors u_c, N of them numeric. The release is
three sums over the rows, and one row adds to each a vector of bounded squared length:

    classes    (1, u), in the row's class                          1 + C
    blocks     (1, u), in the row's class and cell                 1 + C
    products   u_c u_d' for c < d, and 2 x^2 - 1 for each number   C (C - 1) / 2 + N

Each sum is multiplied by sqrt(its share of the budget / its bound). The shares add up to 1, so
adding or removing a row moves the whole release by at most 1.

The cells are combinations of the shared columns' bins, from public knowledge. Every cell is
released, empty or not, and a row's cell depends on that row alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.features.encoding import MAX_TERMS, Features
from fedvrl.features.terms import Term
from fedvrl.names import find
from fedvrl.privacy.gaussian import add_noise, least_scale
from fedvrl.privacy.guarantee import public_features, require_public_knowledge
from fedvrl.study import Column, Study
from fedvrl.tables.batches import Table
from fedvrl.tables.parsing.cells import levels as levels_of

MOST_LEVELS = 64
"""Beyond this many, levels that are declared next to each other share a corner."""

_CHUNK_CELLS = 1 << 21
T = TypeVar("T")

MOST_CELLS = 64
_CELLS_AT_UNIT_NOISE = 72
_EVEN_BINS = 8


@dataclass(frozen=True)
class Axes:
    """One column: its vector is ``matrix @ its terms``. A number has no ``levels``."""

    matrix: Floats  # (coordinates, terms)
    levels: int

    @classmethod
    def of(cls, terms: Sequence[Term]) -> Self:
        kinds = [term.kind for term in terms]
        if kinds == ["numeric", "indicator"]:
            return cls(np.diag([1 / terms[0].bound, 1.0]), 0)
        if len(kinds) < 2 or set(kinds) != {"level"}:
            raise ValueError("a column needs a value or levels, then a term for a missing value")
        declared = len(terms) - 1
        levels = min(declared, MOST_LEVELS)
        corner = np.append(np.arange(declared) * levels // declared, levels)
        return cls(_corners(levels)[:, corner], levels)

    def level_covariance(self, mean: Floats) -> Floats:
        """A category's covariance follows from its ``mean``, so it is never released."""
        corners = _corners(self.levels)
        declared = mean[:-1] - mean[:-1].mean()
        stretch = math.sqrt((self.levels - 1) / self.levels)
        shares = np.append(stretch * declared + (1 - mean[-1]) / self.levels, mean[-1])
        shares = np.maximum(shares, 0.0)
        shares /= shares.sum()
        covariance: Floats = corners @ (np.diag(shares) - np.outer(shares, shares)) @ corners.T
        return covariance


@dataclass(frozen=True)
class Embedding:
    """A party's columns side by side. It is built from public terms alone."""

    columns: tuple[Axes, ...]

    @classmethod
    def of(cls, terms: Sequence[Term]) -> Self:
        runs = groupby(terms, key=lambda term: term.column)
        return cls(tuple(Axes.of(list(run)) for _, run in runs))

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Each column's coordinates."""
        return _slices([len(axes.matrix) for axes in self.columns])

    @cached_property
    def owners(self) -> Int64s:
        """Each coordinate's column."""
        sizes = np.array([len(axes.matrix) for axes in self.columns], dtype=np.int64)
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def width(self) -> int:
        return len(self.owners)

    @property
    def numbers(self) -> Int64s:
        """The coordinate x of each numeric column."""
        pairs = zip(self.columns, self.spans, strict=True)
        return np.array([span.start for axes, span in pairs if not axes.levels], dtype=np.int64)

    @property
    def blanks(self) -> Int64s:
        """The coordinate of each column that is 1 for a missing or undeclared value."""
        return np.array([span.stop - 1 for span in self.spans], dtype=np.int64)

    @property
    def pairs(self) -> Bools:
        """(width, width): the pairs of coordinates from two different columns, each once."""
        return self.owners[:, None] < self.owners

    def embed(self, encoded: Integers) -> Floats:
        """(rows, width) from (rows, terms).

        A vector longer than 1 is shortened, so the guarantee does not rest on the encoder.
        """
        rows = np.empty((len(encoded), self.width))
        for axes, span, terms in zip(self.columns, self.spans, self._terms, strict=True):
            vectors = encoded[:, terms] @ axes.matrix.T
            rows[:, span] = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
        return rows

    def term_weights(self, weights: Floats) -> Floats:
        """The weights on the terms that score a row as ``weights`` score its embedding."""
        pairs = zip(self.columns, self.spans, strict=True)
        return np.concatenate([np.zeros(0), *(weights[span] @ axes.matrix for axes, span in pairs)])

    @property
    def _terms(self) -> tuple[slice, ...]:
        return _slices([axes.matrix.shape[1] for axes in self.columns])


def _corners(levels: int) -> Floats:
    """(levels + 1, levels + 1): the simplex, and last the missing value, as columns."""
    corners = np.eye(levels + 1)
    corners[:-1, :-1] -= 1 / levels
    corners[:-1, :-1] *= math.sqrt(levels / max(levels - 1, 1))
    return corners


def _slices(sizes: Sequence[int]) -> tuple[slice, ...]:
    ends = np.cumsum(sizes).tolist()
    return tuple(slice(end - size, end) for size, end in zip(sizes, ends, strict=True))


class ReleaseParts(NamedTuple, Generic[T]):
    """One value for each of the three sums."""

    classes: T
    blocks: T
    products: T


@dataclass(frozen=True)
class ReleaseLayout:
    """The shape of one party's release. Nothing in it depends on any row.

    ``classes`` is 2 at a party with labels and 1 elsewhere. ``cells`` counts the combinations of
    the shared columns' bins; with only one, the blocks would repeat the classes and are left out.
    """

    embedding: Embedding
    classes: int
    cells: int

    @property
    def sizes(self) -> ReleaseParts[int]:
        embedding, row = self.embedding, self.classes * (1 + self.embedding.width)
        products = int(embedding.pairs.sum()) + len(embedding.numbers)
        return ReleaseParts(row, row * self.cells if self.cells > 1 else 0, products)

    @property
    def size(self) -> int:
        return sum(self.sizes)

    @property
    def bounds(self) -> ReleaseParts[int]:
        """The largest squared length of what one row adds to each sum."""
        columns = len(self.embedding.columns)
        products = columns * (columns - 1) // 2 + len(self.embedding.numbers)
        return ReleaseParts(1 + columns, 1 + columns if self.cells > 1 else 0, products)

    @property
    def shares(self) -> ReleaseParts[float]:
        """Of the squared sensitivity. Without labels, all that a party adds is in its blocks."""
        wanted = (0.45, 0.2, 0.35) if self.classes == 2 else (0.1, 0.65, 0.25)
        shares = np.where(self.bounds, wanted, 0.0)
        return ReleaseParts(*(shares / shares.sum()).tolist())

    @property
    def weights(self) -> ReleaseParts[float]:
        """What each sum is multiplied by. Its noise is the mechanism's divided by this."""
        pairs = zip(self.shares, self.bounds, strict=True)
        return ReleaseParts(*(math.sqrt(share / bound) if bound else 0.0 for share, bound in pairs))

    def sums(self, release: Floats) -> ReleaseParts[Floats]:
        """Undo the weights, and give the sums their shapes.

        They are (classes, 1 + width), (classes, cells or 0, 1 + width), and the products flat.
        """
        values = release / np.repeat(self.weights, self.sizes)
        classes, blocks, products = np.split(values, np.cumsum(self.sizes)[:-1])
        row = 1 + self.embedding.width
        return ReleaseParts(
            classes.reshape(-1, row), blocks.reshape(self.classes, -1, row), products
        )


def statistics(
    layout: ReleaseLayout, encoded: Integers, cells: Int64s, labels: Integers | None
) -> Floats:
    """The release before noise, of sensitivity 1. It must never leave the party.

    ``encoded`` is (rows, terms), ``cells`` is each row's cell, and ``labels`` are +-1.
    """
    embedding = layout.embedding
    positive = np.zeros(len(cells), np.int64) if labels is None else (labels > 0).astype(np.int64)
    blocks = np.zeros((layout.classes, layout.cells, 1 + embedding.width))
    u = embedding.embed(encoded)
    np.add.at(blocks, (positive, cells), np.column_stack([np.ones(len(u)), u]))
    gram = u.T @ u
    squares = 2 * np.diag(gram)[embedding.numbers] - len(encoded)
    sums = [blocks.sum(axis=1).ravel(), blocks.ravel()[: layout.sizes.blocks]]
    exact = np.concatenate([*sums, gram[embedding.pairs], squares])
    weighted: Floats = exact * np.repeat(layout.weights, layout.sizes)
    return weighted


def affordable_cells(epsilon: float, delta: float) -> int:
    """Each cell gets the same noise however few rows it has, so a small budget wants few."""
    return min(max(int(_CELLS_AT_UNIT_NOISE / least_scale(epsilon, delta)), 1), MOST_CELLS)


@dataclass(frozen=True)
class BlockCells:
    """Into how many ``bins`` each shared column is cut. Columns left whole are not listed."""

    study: Study
    bins: dict[str, int]

    @classmethod
    def of(cls, study: Study) -> Self:
        """The shared columns take turns, in the study's order, to gain a bin."""
        limit = affordable_cells(study.privacy.epsilon, study.privacy.delta)
        bins = dict.fromkeys(study.shared, 1)
        for wanted in range(2, limit + 1):
            for name in bins:
                fits = math.prod((bins | {name: wanted}).values()) <= limit
                if fits and wanted <= _finest(declared(study, name)):
                    bins[name] = wanted
        return cls(study, {name: count for name, count in bins.items() if count > 1})

    def __len__(self) -> int:
        return math.prod(self.bins.values())

    def locate(self, shared: pd.DataFrame) -> Int64s:
        """Each row's cell. A missing or undeclared value falls in its column's last bin."""
        cells = np.zeros(len(shared), np.int64)
        for name, count in self.bins.items():
            column = declared(self.study, name)
            if column.numeric:
                values = shared[name].to_numpy(np.float64, na_value=np.nan)
                cells = cells * count + np.searchsorted(_cuts(column, count), values)
            else:
                levels = levels_of(column.categories or ())
                bins = {level: at * count // len(levels) for at, level in enumerate(levels)}
                found = shared[name].map(bins).fillna(count - 1)
                cells = cells * count + found.to_numpy(np.int64)
        return cells


def declared(study: Study, name: str) -> Column:
    """What ``[columns]`` says of a column that is known to be there."""
    column = study.column(name)
    if column is None:
        raise ValueError("every column must be declared before a release is designed")
    return column


def _finest(column: Column) -> int:
    if column.categories is not None:
        return len(column.categories)
    return _EVEN_BINS if column.cuts is None else len(column.cuts) + 1


def _cuts(column: Column, bins: int) -> Floats:
    """Evenly spaced among the declared cuts, or else between the bounds."""
    if column.cuts is not None:
        return np.array(column.cuts)[np.arange(1, bins) * _finest(column) // bins - 1]
    assert column.bounds is not None
    return np.linspace(*column.bounds, bins + 1)[1:-1]


@dataclass(frozen=True)
class Design:
    """A party's release as the study and its column names fix it, before any row is read.

    The party and the coordinator each work it out for themselves, and get the same.
    """

    study: Study
    features: Features
    cells: BlockCells
    layout: ReleaseLayout

    @classmethod
    def of(cls, study: Study, party: str, columns: Sequence[str]) -> Self:
        require_public_knowledge(study, {party: columns})
        features, cells = public_features(study, columns, MAX_TERMS), BlockCells.of(study)
        classes = 2 if study.parties[party].labels else 1
        layout = ReleaseLayout(Embedding.of(features.terms), classes, len(cells))
        return cls(study, features, cells, layout)

    @property
    def columns(self) -> Int64s:
        """A number for each coordinate's column: -1 if that column defines the cells."""
        owners = self.layout.embedding.owners
        defining = [find(name, self.cells.bins) is not None for name in self.features.columns]
        return np.where(np.array(defining, dtype=np.bool_)[owners], -1, owners)

    def exact(self, table: Table) -> Floats:
        """The sum over the rows, before noise. It must never leave the party."""
        total = np.zeros(self.layout.size)
        chunk = 1 + _CHUNK_CELLS // (1 + len(self.features.terms))
        for batch in table.batches("features", "shared", "labels"):
            for start in range(0, len(batch), chunk):
                rows = batch.take(np.arange(start, min(start + chunk, len(batch))))
                encoded, cells = self.features.encode(rows.features), self.cells.locate(rows.shared)
                total += statistics(self.layout, encoded, cells, rows.labels)
        return total

    def release(self, table: Table, seed: int | None = None) -> Floats:
        """(epsilon, delta)-differentially private for ``table``, unless there is a ``seed``."""
        privacy = self.study.privacy
        return add_noise(self.exact(table), privacy.epsilon, privacy.delta, seed)
