"""The coordinator keeps only those of a partner's encodings that may link to the lead's."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from fedvrl.arrays import Bools, Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.linkage.encodings import Codes

HEAD = 2
"""The first words of a row, which stand for it where the rest come in pieces."""

WORDS_A_PIECE = 1 << 24

_AT_ONCE = 1 << 17
_TWO_BITS = np.array([1 << one | 1 << other for one in range(64) for other in range(64)], np.uint64)


def pieces(rows: int, words: int, most: int | None = None) -> list[slice]:
    """Runs of rows with at most so many words in all, or by default as many as a message takes."""
    count = max(1, (most or WORDS_A_PIECE) // words)
    return [slice(start, min(start + count, rows)) for start in range(0, rows, count)]


class Sifted(NamedTuple):
    """Some ``rows`` of a file, in order, and their whole ``codes``."""

    rows: Int64s
    codes: Codes

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Sieve:
    """A blocked Bloom filter of the words that the lead's ``codes`` are ``filed_under``.

    It passes every row that shares one, and about one other row in a hundred.
    """

    def __init__(self, codes: Codes, filed_under: Callable[[Codes], Codes | None]) -> None:
        self._filed_under = filed_under
        bits = max(1, self._words(codes).size.bit_length())
        self._shift, self._blocks = np.uint64(64 - bits), np.zeros(1 << bits, np.uint64)
        for some in pieces(len(codes), codes.shape[1], _AT_ONCE):
            np.bitwise_or.at(self._blocks, *self._bits(self._words(codes[some]).ravel()))

    def sift(self, codes: Codes, first: int = 0) -> Sifted:
        """From a piece of a file, which starts at its row ``first``."""

        def passes(some: slice) -> Bools:
            blocks, bits = self._bits(words := self._words(codes[some]))
            return np.asarray(
                ((self._blocks.take(blocks) & bits == bits) & (words > 0)).any(axis=1)
            )

        passed = on_all_cores(passes, pieces(len(codes), codes.shape[1], _AT_ONCE))
        rows = np.flatnonzero(np.concatenate([np.zeros(0, np.bool_), *passed]))
        return Sifted(first + rows, codes[rows])

    def _words(self, codes: Codes) -> Codes:
        words = self._filed_under(codes)
        assert words is not None
        return words

    def _bits(self, words: Codes) -> tuple[Int64s, Codes]:
        """A word is a hash already. Its start names a block, and its end four bits of that."""
        last = words.view(np.int64)
        bits = _TWO_BITS.take(last & 4095) | _TWO_BITS.take(last >> 12 & 4095)
        return (words >> self._shift).view(np.int64), bits
