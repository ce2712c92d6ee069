"""A large partner's match keys, chosen once for a table and the agreed settings.

They are kept under no encoding key and in the table's own order, so each run has a new key and a
new shuffle.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fedvrl.linkage.encodings import Codes, Decoys
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.match_keys import KeyLinker
from fedvrl.linkage.sending import BatchCodes, Besides, batch_codes, fitted_linker, takes_batches
from fedvrl.serving.checkpoint import Arrays, Checkpoint
from fedvrl.spool import Kept
from fedvrl.tables.batches import BatchedTable, Table, permuted
from fedvrl.tall import Rows, Tall

_KEYS = "keys"


class _Keys(Arrays):
    """Flat arrays ``BATCH/words`` and ``BATCH/blank``; each batch's thin rows and placeholders."""

    counts: tuple[tuple[int, int], ...]
    strangers: Decoys


class _NextWords:
    """The next of the ``batches``, flat. It is read once and in order, and so needs no spool."""

    dtype = np.dtype(np.uint64)

    def __init__(self, batches: Iterator[Kept], size: int) -> None:
        self._batches, self._words, self.shape = batches, np.zeros(0, self.dtype), (size,)

    def __getitem__(self, some: slice) -> Codes:
        words = self._words if some.start else next(self._batches)[:].reshape(self.shape)
        self._words = words if some.stop < len(words) else np.zeros(0, self.dtype)
        return words[some]


@dataclass(frozen=True)
class KeptKeys:
    """Of the ``table`` in the ``checkpoint``."""

    table: BatchedTable
    checkpoint: Checkpoint

    def of(self, rows: Table, settings: LinkSettings) -> BatchCodes | None:
        """For each batch, if ``rows`` are the table in any order and its keys can be kept."""
        table, linker = self.table, fitted_linker(settings)
        if not (isinstance(rows, BatchedTable) and rows.like is table.like):
            return None
        by_keys = type(linker) is KeyLinker and takes_batches(settings)
        if not by_keys or table.like.calendar or len(rows) != len(table):
            return None
        made_by = hashlib.sha256(settings.model_dump_json().encode()).hexdigest()
        keys = self.checkpoint.read(_KEYS, _Keys, made_by)
        make, size = partial(self._chosen, settings, linker.words), 8 * linker.words * len(table)
        if keys is None and self.checkpoint.write(_KEYS, make, size, len(table), made_by):
            keys = self.checkpoint.read(_KEYS, _Keys, made_by, new=True)
        if keys is None:
            return None
        if rows.mixed_by:  # between two parties, where nothing is sent besides the keys
            return BatchCodes(self._mixed(keys, rows.mixed_by, linker.words), (), keys.strangers)
        return self._shuffled(keys, rows)

    def _chosen(self, settings: LinkSettings, width: int) -> _Keys:
        codes, besides, strangers = batch_codes(self.table, settings)
        words, arrays, counts = iter(codes), dict[str, Rows](), []
        for at, own in enumerate(besides):
            arrays[f"{at}/blank"] = Tall(own.blank)
            arrays[f"{at}/words"] = Tall(_NextWords(words, len(own.blank) * width))
            counts.append((own.thin, own.placeholders))
        return _Keys(arrays=arrays, counts=tuple(counts), strangers=strangers)

    def _mixed(self, keys: _Keys, key: bytes, width: int) -> Iterator[Codes]:
        names, batches = [*map(str, range(width))], range(len(self.table.stored))
        words = (keys.arrays[f"{at}/words"][:].reshape(-1, width) for at in batches)
        for rows in permuted(self.table, (pa.table([*own.T], names) for own in words), key):
            yield np.column_stack([column.to_numpy() for column in rows.columns])

    def _shuffled(self, keys: _Keys, rows: BatchedTable) -> BatchCodes:
        def each(name: str, *shape: int) -> Iterator[tuple[int, NDArray[Any]]]:
            for at, order in rows.orders():
                yield at, keys.arrays[f"{at}/{name}"][:].reshape(len(order), *shape)[order]

        besides = (Besides(blank, None, *keys.counts[at]) for at, blank in each("blank"))
        return BatchCodes((words for _, words in each("words", -1)), besides, keys.strangers)
