"""A party's matrix, a row for each of its table's: an array, or a large partner's ``Blocks``."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.spool import Blocks
from fedvrl.tables.batches import Table
from fedvrl.tables.party import Field, PartyTable
from fedvrl.workers import in_threads

Tall = NDArray[Any] | Blocks


def tall_of(
    table: Table, work: Callable[[PartyTable], NDArray[Any]], doing: str, *fields: Field
) -> Tall:
    """What ``work`` makes of each batch, from its features and any other ``fields``."""

    def blocks() -> Iterator[NDArray[Any]]:
        for block in in_threads(work, table.batches("features", *fields)):
            advance(len(block))
            yield block

    with progress.step(doing, len(table)) as advance:
        return work(table) if isinstance(table, PartyTable) else Blocks(blocks())


def blocks_of(matrix: Tall) -> Iterable[NDArray[Any]]:
    return matrix if isinstance(matrix, Blocks) else [matrix]
