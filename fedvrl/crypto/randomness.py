"""Keys derived from a secret, and the streams, shuffles and generators that keys give."""

import hashlib
import secrets

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from fedvrl.arrays import Floats, Int64s


def fresh_key() -> bytes:
    """32 bytes from the operating system."""
    return secrets.token_bytes(32)


def seeded_key(seed: int, owner: str) -> bytes:
    """A key that anyone with the seed can compute. For simulations, which must repeat."""
    return hashlib.sha256(f"fedvrl simulation/{seed}/{owner}".encode()).digest()


def derive_key(secret: bytes, purpose: str) -> bytes:
    """An independent 32-byte key for each ``purpose`` (HKDF-SHA256)."""
    return HKDF(hashes.SHA256(), 32, salt=None, info=f"fedvrl/{purpose}".encode()).derive(secret)


def words(key: bytes, count: int) -> NDArray[np.uint64]:
    """The first ``count`` 64-bit words of the key's AES-CTR stream."""
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(stream.update(bytes(8 * count)), dtype="<u8")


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


def generator(key: bytes) -> np.random.Generator:
    """A statistical generator, for choices that need to repeat but need not be secret."""
    return np.random.default_rng(int.from_bytes(key, "little"))
