"""A party's matrix, a row for each of its table's: an array, or a large partner's ``Tall``."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.tables.batches import Table
from fedvrl.tables.party import Field, PartyTable
from fedvrl.tall import Tall
from fedvrl.workers import in_threads

Matrix = NDArray[Any] | Tall


def matrix_of(
    table: Table, work: Callable[[PartyTable], NDArray[Any]], doing: str, *fields: Field
) -> Matrix:
    """What ``work`` makes of each batch, from its features and any other ``fields``."""

    def blocks() -> Iterator[NDArray[Any]]:
        for block in in_threads(work, table.batches("features", *fields)):
            advance(len(block))
            yield block

    with progress.step(doing, len(table)) as advance:
        return work(table) if isinstance(table, PartyTable) else Tall.of(blocks())


def blocks_of(matrix: Matrix, cells: int | None = None) -> Iterator[NDArray[Any]]:
    """In order, and cut to about so many ``cells`` if that is given."""
    for block in matrix if isinstance(matrix, Tall) else [matrix]:
        yield from np.array_split(block, 1 + block.size // cells) if cells else [block]


def mapped(matrix: Matrix, work: Callable[[NDArray[Any]], NDArray[Any]]) -> Matrix:
    """``work`` gets the blocks in order."""
    return Tall.of(map(work, matrix)) if isinstance(matrix, Tall) else work(matrix)


def extremes(blocks: Iterable[Integers]) -> tuple[Int64s, Int64s]:
    """Each column's least and greatest value. There must be a row."""
    ends = np.array([(b.min(axis=0), b.max(axis=0)) for b in blocks if len(b)], np.int64)
    return ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)


def mean_and_variance(blocks: Iterable[Integers]) -> tuple[Floats, Floats]:
    """Of each column, from exact sums."""
    rows, totals = 0, np.zeros((2, 1), object)
    for block in blocks:
        own = block.sum(axis=0, dtype=np.int64), np.einsum("ij,ij->j", block, block, dtype=np.int64)
        rows, totals = rows + len(block), totals + np.array(own).astype(object)
    (sums, squares), rows = totals, max(rows, 1)
    return (sums / rows).astype(float), ((rows * squares - sums**2) / rows**2).astype(float)
