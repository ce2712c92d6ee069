"""A large partner's match keys, chosen once for a table and the agreed settings.

They are kept under no encoding key and in the table's own order, so each run has a new key and a
new shuffle.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from fedvrl import progress
from fedvrl.linkage import row_keys
from fedvrl.linkage.encodings import Codes, Decoys
from fedvrl.linkage.identifiers import FORMAT, LinkSettings
from fedvrl.linkage.match_keys import KeyLinker
from fedvrl.linkage.sending import Chosen, fitted_linker, hashed_batches, prepare
from fedvrl.serving.checkpoint import Arrays, Checkpoint
from fedvrl.spool import Spool
from fedvrl.tables.batches import BatchedTable, Table
from fedvrl.tall import Rows, Tall

_KEYS = "keys"


class _Keys(Arrays):
    """Flat arrays ``BATCH/words`` and ``BATCH/blank``; each batch's thin rows and placeholders."""

    counts: tuple[tuple[int, int], ...]
    strangers: Decoys


class _NextWords:
    """The next of the ``batches``, flat. It is read once and in order, and so needs no spool."""

    dtype = np.dtype(np.uint64)

    def __init__(self, batches: Iterator[Codes], size: int) -> None:
        self._batches, self._words, self.shape = batches, np.zeros(0, self.dtype), (size,)

    def __getitem__(self, some: slice) -> Codes:
        words = self._words if some.start else next(self._batches).reshape(self.shape)
        self._words = words if some.stop < len(words) else np.zeros(0, self.dtype)
        return words[some]


@dataclass(frozen=True)
class KeptKeys:
    """Of the ``table`` in the ``checkpoint``."""

    table: BatchedTable
    checkpoint: Checkpoint

    def of(self, rows: Table, settings: LinkSettings) -> Iterator[Chosen] | None:
        """For each batch, if ``rows`` are the table shuffled and their match keys can be kept."""
        table, linker = self.table, fitted_linker(settings)
        if not (isinstance(rows, BatchedTable) and rows.like is table.like and rows.shuffle):
            return None
        by_keys = type(linker) is KeyLinker and settings.identifiers and settings.format == FORMAT
        if not by_keys or len(rows) != len(table):
            return None
        made_by = hashlib.sha256(settings.model_dump_json().encode()).hexdigest()
        keys = self.checkpoint.read(_KEYS, _Keys, made_by)
        make, size = partial(self._chosen, settings, linker.words), 8 * linker.words * len(table)
        if keys is None and self.checkpoint.write(_KEYS, make, size, len(table), made_by):
            keys = self.checkpoint.read(_KEYS, _Keys, made_by, new=True)
        return None if keys is None else self._shuffled(keys, rows)

    def _chosen(self, settings: LinkSettings, width: int) -> _Keys:
        table, spool, arrays = self.table, Spool(), dict[str, Rows]()
        sample, counts = prepare(table.sample, settings), list[tuple[int, int]]()

        def batches(advance: progress.Advance) -> Iterator[row_keys.Hashed]:
            for made, own in hashed_batches(table, settings, b"", sample.suspects):
                arrays[f"{len(counts)}/blank"] = Tall(spool.keep(own.blank[:]))
                counts.append((own.thin, own.placeholders))
                advance(len(own.blank))
                yield made

        with progress.step(f"Making {table.name}'s match keys", len(table)) as advance:
            found = row_keys.of_batches(batches(advance), sample.columns, settings.identifiers)
        for at, batch in enumerate(table.stored):
            arrays[f"{at}/words"] = Tall(_NextWords(found[0], len(batch) * width))
        return _Keys(arrays=arrays, counts=tuple(counts), strangers=found[1])

    def _shuffled(self, keys: _Keys, rows: BatchedTable) -> Iterator[Chosen]:
        starts = self.table.starts
        for first, last in pairwise(rows.starts):
            places = self.table.before_shuffle(rows.shuffle, np.arange(first, last))
            at = bisect_right(starts, places[0]) - 1
            words, blank = (
                keys.arrays[f"{at}/{name}"][:].reshape(len(places), *shape)[places - starts[at]]
                for name, shape in (("words", [-1]), ("blank", []))
            )
            yield Chosen(words, blank, *keys.counts[at], keys.strangers)
