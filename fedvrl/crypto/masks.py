"""Matrices of uniform words from a key, any rows of which can be had without the others.

Row i is the next ``width`` words of the key's AES-CTR stream from block i b on, where b blocks hold
a row. A key must mask one matrix, once.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedvrl.arrays import Int64s

Words = NDArray[np.unsignedinteger[Any]]
"""Residues modulo 2^32 or 2^64, as the dtype says."""

_BLOCK = 16


@dataclass(frozen=True)
class Mask:
    key: bytes = field(repr=False)
    width: int
    word_bytes: int

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger[Any]]:
        return np.dtype(f"<u{self.word_bytes}")

    def span(self, rows: slice) -> Words:
        """Consecutive rows."""
        first = (rows.start * self._blocks).to_bytes(_BLOCK, "big")
        zeros = np.zeros((rows.stop - rows.start, self._blocks * _BLOCK), np.uint8)
        return self._encrypt(modes.CTR(first), zeros)

    def take(self, rows: Int64s) -> Words:
        """Any rows. Counter mode is the block cipher applied to counters, here chosen ones."""
        counters = np.zeros((len(rows), self._blocks, 2), ">u8")
        counters[:, :, 1] = rows[:, None] * self._blocks + np.arange(self._blocks)
        return self._encrypt(modes.ECB(), counters)

    @property
    def _blocks(self) -> int:
        return -(-self.width * self.word_bytes // _BLOCK)

    def _encrypt(self, mode: modes.CTR | modes.ECB, blocks: NDArray[Any]) -> Words:
        out = np.empty(blocks.nbytes + _BLOCK, np.uint8)
        encryptor = Cipher(algorithms.AES(self.key), mode).encryptor()
        encryptor.update_into(blocks.reshape(-1).view(np.uint8).data, out.data)
        words = out[: blocks.nbytes].view(self.dtype)
        return words.reshape(len(blocks), self._blocks * _BLOCK // self.word_bytes)[:, : self.width]
