"""The coordinator keeps only those of a partner's encodings that may link to the lead's."""

from collections import Counter
from collections.abc import Callable
from typing import cast

import numpy as np

from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.linkage.encodings import Codes, EncodedRows
from fedvrl.linkage.links import FileFacts, Sifted, counted
from fedvrl.linkage.pieces import joined, runs, some_of

_AT_ONCE = 1 << 17
_TWO_BITS = np.array([1 << one | 1 << other for one in range(64) for other in range(64)], np.uint64)


class Sieve:
    """A blocked Bloom filter of the lead's ``words``. A partner's row has those ``of`` its codes.

    It passes every row that shares one, and about one other row in a hundred.
    """

    def __init__(self, words: Codes, of: Callable[[Codes], Codes]) -> None:
        self._of, bits = of, max(1, words.size.bit_length())
        self._shift, self._blocks = np.uint64(64 - bits), np.zeros(1 << bits, np.uint64)
        for some in runs(words, _AT_ONCE):
            np.bitwise_or.at(self._blocks, *self._bits(words[some].ravel()))

    def passes(self, codes: Codes) -> Bools:
        def of_run(some: slice) -> Bools:
            blocks, bits = self._bits(words := self._of(codes[some]))
            return np.asarray(
                ((self._blocks.take(blocks) & bits == bits) & (words > 0)).any(axis=1)
            )

        passed = on_all_cores(of_run, runs(codes, _AT_ONCE))
        return np.concatenate([np.zeros(0, np.bool_), *passed])

    def _bits(self, words: Codes) -> tuple[Int64s, Codes]:
        """A word is a hash already. Its start names a block, and its end four bits of that."""
        last = words.view(np.int64)
        bits = _TWO_BITS.take(last & 4095) | _TWO_BITS.take(last >> 12 & 4095)
        return (words >> self._shift).view(np.int64), bits


class Sifting:
    """Takes the pieces of a file that began with this ``head``, and counts them as they pass."""

    def __init__(self, sieve: Sieve, head: EncodedRows) -> None:
        self._sieve, self._head = sieve, head
        self._rows, self._kept = [np.zeros(0, np.int64)], list[EncodedRows]()
        self._facts, self._people = Counter[str](), Counter[int | None]()

    def add(self, piece: EncodedRows) -> None:
        rows = np.flatnonzero(self._sieve.passes(piece.codes))
        self._rows.append(self._facts["rows"] + rows)
        self._kept.append(some_of(piece, rows))
        usable, facts, _ = counted(piece)
        self._facts.update(cast(dict[str, int], facts))
        self._people[None] += len(usable)
        if piece.classes is not None:
            self._people.update({of: int(np.sum(piece.classes[usable] == of)) for of in (-1, 1)})

    def result(self) -> Sifted:
        facts = cast(FileFacts, dict(self._facts))
        file = joined(self._head, self._kept)
        return Sifted(file, np.concatenate(self._rows), facts, dict(self._people))
