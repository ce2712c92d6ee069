"""Keys derived from a secret, and the streams, masks, shuffles and generators that keys give."""

import hashlib
import math
import secrets
import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from fedvrl.arrays import Floats, Int64s

Words = NDArray[np.unsignedinteger[Any]]
"""Residues modulo 2^32 or 2^64, as the dtype says."""

_BLOCK = 16
_ZEROS = memoryview(bytes(1 << 17))
_MOST_SORTED, _FEISTEL_ROUNDS = 1 << 17, 16


def fresh_key() -> bytes:
    """32 bytes from the operating system."""
    return secrets.token_bytes(32)


def seeded_key(seed: int, owner: str) -> bytes:
    """A key that anyone with the seed can compute. For simulations, which must repeat."""
    return hashlib.sha256(f"fedvrl simulation/{seed}/{owner}".encode()).digest()


def derive_key(secret: bytes, purpose: str) -> bytes:
    """An independent 32-byte key for each ``purpose`` (HKDF-SHA256)."""
    return HKDF(hashes.SHA256(), 32, salt=None, info=f"fedvrl/{purpose}".encode()).derive(secret)


class Stream:
    """A key's AES-CTR stream, which can be read from any block on. Threads may share it."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(_BLOCK)))
        self._thread = threading.local()

    def read(self, block: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        out = np.empty(size + _BLOCK, np.uint8)
        if not hasattr(self._thread, "encryptor"):
            self._thread.encryptor = self._cipher.encryptor()
        encryptor = self._thread.encryptor
        encryptor.reset_nonce(block.to_bytes(_BLOCK, "big"))
        for start in range(0, size, len(_ZEROS)):
            encryptor.update_into(_ZEROS[: size - start], out.data[start:])
        return out[:size].view(dtype).reshape(shape)


def words(key: bytes, count: int) -> NDArray[np.uint64]:
    """The first ``count`` 64-bit words of the key's stream."""
    return Stream(key).read(0, (count,), np.dtype("<u8"))


def normal_matrix(key: bytes, size: int) -> Floats:
    """(size, size) standard normal draws that cannot be predicted without the key."""
    from scipy.special import ndtri

    uniform = ((words(key, size * size) >> np.uint64(12)) + 0.5) / 2**52
    return np.asarray(ndtri(uniform)).reshape(size, size)


def permutation(key: bytes, count: int) -> Int64s:
    """A shuffle of ``range(count)`` that cannot be predicted without the key."""
    draws = words(key, count)
    # Sorting with each index in its draw's low bits is several times as fast as argsort.
    low = np.uint64((1 << count.bit_length()) - 1)
    tagged = np.sort(draws & ~low | np.arange(count, dtype=np.uint64))
    if (tagged[1:] ^ tagged[:-1] <= low).any():  # the high bits leave a tie
        return np.argsort(draws)
    return np.asarray(tagged & low, dtype=np.int64)


def shuffled(key: bytes, count: int, places: Int64s) -> Int64s:
    """Where a secret shuffle of ``range(count)`` takes these places. Memory does not follow count.

    A short range is shuffled whole. A long one is enciphered by a Feistel network, whose round
    functions are tables of uniform words, again and again until it is in range (cycle walking:
    Black and Rogaway, 2002).
    """
    if count <= _MOST_SORTED:
        return permutation(key, count)[places]
    bits = (count - 1).bit_length()
    low, high = bits // 2, bits - bits // 2
    tables = Stream(key).read(0, (_FEISTEL_ROUNDS // 2, 2, 1 << high), np.dtype("<u4"))

    def enciphered(numbers: Int64s) -> Int64s:
        left, right = numbers >> low, numbers & (1 << low) - 1
        for of_right, of_left in tables:
            left += of_right.take(right)
            left &= (1 << high) - 1
            right += of_left.take(left)
            right &= (1 << low) - 1
        return left << low | right

    found = enciphered(places)
    outside = np.flatnonzero(found >= count)
    while len(outside):
        found[outside] = enciphered(found[outside])
        outside = outside[found[outside] >= count]
    return found


def generator(key: bytes) -> np.random.Generator:
    """A statistical generator, for choices that need to repeat but need not be secret."""
    return np.random.default_rng(int.from_bytes(key, "little"))


@dataclass(frozen=True)
class Mask:
    """A matrix of uniform words from a key, any rows of which can be had without the others.

    Row i is the next ``width`` words of the key's AES-CTR stream from block i b on, where b blocks
    hold a row. A key must mask one matrix, once.
    """

    key: bytes = field(repr=False)
    width: int
    word_bytes: int

    @property
    def dtype(self) -> np.dtype[np.unsignedinteger[Any]]:
        return np.dtype(f"<u{self.word_bytes}")

    def span(self, rows: slice) -> Words:
        """Consecutive rows."""
        shape = rows.stop - rows.start, self._padded_width
        return Stream(self.key).read(rows.start * self._blocks, shape, self.dtype)[:, : self.width]

    def take(self, rows: Int64s) -> Words:
        """Any rows. Counter mode is the block cipher applied to counters, here chosen ones."""
        counters = np.zeros((len(rows), self._blocks, 2), ">u8")
        counters[:, :, 1] = rows[:, None] * self._blocks + np.arange(self._blocks)
        out = np.empty(counters.nbytes + _BLOCK, np.uint8)
        encryptor = Cipher(algorithms.AES(self.key), modes.ECB()).encryptor()
        encryptor.update_into(counters.reshape(-1).view(np.uint8).data, out.data)
        padded = out[: counters.nbytes].view(self.dtype).reshape(len(rows), self._padded_width)
        return padded[:, : self.width]

    @property
    def _blocks(self) -> int:
        return -(-self.width * self.word_bytes // _BLOCK)

    @property
    def _padded_width(self) -> int:
        return self._blocks * _BLOCK // self.word_bytes
