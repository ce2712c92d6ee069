"""A blocked Bloom filter of words that are hashes already. It never leaves its process."""

import numpy as np

from fedvrl.arrays import Bools
from fedvrl.crypto.cores import compiled
from fedvrl.linkage.encodings import Codes


class WordFilter:
    """With a block for each word, about one stranger in ten thousand passes. Zeros never do."""

    def __init__(self, blocks: int) -> None:
        self._blocks = np.zeros(1 + blocks, np.uint64)

    def add(self, words: Codes) -> Bools:
        """Which of them seemed to be there already."""
        return self._visit(words, adds=True)

    def holds(self, words: Codes) -> Bools:
        return self._visit(words, adds=False)

    def _visit(self, words: Codes, *, adds: bool) -> Bools:
        found = np.empty(words.size, np.bool_)
        compiled(_visit)(self._blocks, np.require(words.ravel(), requirements="W"), found, adds)
        return found.reshape(words.shape)


def _visit(blocks: Codes, words: Codes, found: Bools, adds: bool) -> None:
    """A word names a block, and its end four bits of that. No branch waits for the memory."""
    one, last, half, count = np.uint64(1), np.uint64(63), np.uint64(32), np.uint64(len(blocks))
    for at in range(len(words)):
        word, bits = words[at], np.uint64(0)
        block = (word * np.uint64(0x9E3779B97F4A7C15) >> half) * count >> half
        for shift in range(0, 24, 6):
            bits |= one << (word >> np.uint64(shift) & last)
        held = blocks[block]
        found[at] = (held & bits == bits) & (word > 0)
        if adds:
            blocks[block] = held | bits
