"""Each column of a row as a vector of length at most 1, however many levels it has.

A number is (x, 0) with x in [-1, 1] about the public midpoint. The K declared levels of a
category are the corners of a regular simplex, sqrt(K / (K - 1)) (e_k - 1/K), followed by 0.
A missing or undeclared value is (0, ..., 0, 1) in both. Centring the levels spends none of the
unit length on their common part, and being ready for blanks costs the other rows nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.features.terms import Term

MOST_LEVELS = 64
"""Beyond this many, levels that are declared next to each other share a corner."""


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
