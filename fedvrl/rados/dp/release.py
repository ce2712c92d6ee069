"""What a party releases in ``dp-rados``, and the sensitivity of all of it together.

Let a row have C columns with vectors u_c (see ``embedding``), N of them numeric. The release is
three sums over the rows, and one row adds to each a vector of bounded squared length:

    classes    (1, u), in the row's class                          1 + C
    blocks     (1, u), in the row's class and cell                 1 + C
    products   u_c u_d' for c < d, and 2 x^2 - 1 for each number   C (C - 1) / 2 + N

Each sum is multiplied by sqrt(its share of the budget / its bound). The shares add up to 1, so
adding or removing a row moves the whole release by at most 1.
"""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.rados.dp.embedding import Embedding

_CHUNK_CELLS = 1 << 21

T = TypeVar("T")


@dataclass(frozen=True)
class ReleaseParts(Generic[T]):
    """One value for each of the three sums."""

    classes: T
    blocks: T
    products: T

    def listed(self) -> tuple[T, T, T]:
        return self.classes, self.blocks, self.products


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
        return sum(self.sizes.listed())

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
        shares = np.where(self.bounds.listed(), wanted, 0.0)
        return ReleaseParts(*(shares / shares.sum()).tolist())

    @property
    def weights(self) -> ReleaseParts[float]:
        """What each sum is multiplied by. Its noise is the mechanism's divided by this."""
        pairs = zip(self.shares.listed(), self.bounds.listed(), strict=True)
        return ReleaseParts(*(math.sqrt(share / bound) if bound else 0.0 for share, bound in pairs))

    def sums(self, release: Floats) -> ReleaseParts[Floats]:
        """Undo the weights, and give the sums their shapes.

        They are (classes, 1 + width), (classes, cells or 0, 1 + width), and the products flat.
        """
        values = release / np.repeat(self.weights.listed(), self.sizes.listed())
        classes, blocks, products = np.split(values, np.cumsum(self.sizes.listed())[:-1])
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
    gram = np.zeros((embedding.width, embedding.width))
    chunk = 1 + _CHUNK_CELLS // (1 + embedding.width)
    for start in range(0, len(encoded), chunk):
        rows = slice(start, start + chunk)
        u = embedding.embed(encoded[rows])
        np.add.at(blocks, (positive[rows], cells[rows]), np.column_stack([np.ones(len(u)), u]))
        gram += u.T @ u
    squares = 2 * np.diag(gram)[embedding.numbers] - len(encoded)
    sums = [blocks.sum(axis=1).ravel(), blocks.ravel()[: layout.sizes.blocks]]
    exact = np.concatenate([*sums, gram[embedding.pairs], squares])
    weighted: Floats = exact * np.repeat(layout.weights.listed(), layout.sizes.listed())
    return weighted
