"""Paillier arithmetic on arrays of ciphertexts, on all cores.

A ciphertext of m is (1 + mn) base^a mod n^2, with a fresh exponent a half as long as n. Plain
``phe`` decrypts it. Arrays of ciphertexts have shape (..., limbs): index them as any NumPy array.
Plaintexts are Python integers, signed, within +-n/2.

Everything here that adds randomness uses the key's one base, except :func:`add_hiding`.
Randomness of another kind would show in the Jacobi symbol, and so mark the ciphertexts that had it.
"""

import secrets
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import gmpy2
import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Limbs
from fedvrl.crypto.cores import in_batches, on_all_cores, spans
from fedvrl.crypto.paillier.keypair import PrivateKey, PublicKey
from fedvrl.crypto.paillier.modular import from_limbs, limb_count, multiply_into, ones, to_limbs
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.crypto.paillier.powers import Comb, FixedBase
from fedvrl.errors import MalformedMessage

Ciphertexts = Limbs

_BATCH = 256  # ciphertexts in one task


class Encryptor:
    """Encrypts under one key, from a table sized for about ``uses`` ciphertexts.

    Given the private key it works modulo p^2 and q^2, which is faster and gives the same
    distribution. The table is built once, here: keep the object for as long as you encrypt.
    """

    def __init__(self, key: PublicKey | PrivateKey, uses: int) -> None:
        self.key = key.public if isinstance(key, PrivateKey) else key
        self._roots = [key.p, key.q] if isinstance(key, PrivateKey) else [key.n]
        self._comb = Comb.cheapest(self.key.bits // 2, uses)
        self._tables = [FixedBase(self.key.base, root, self._comb) for root in self._roots]

    def zeros(self, count: int) -> Ciphertexts:
        """Fresh encryptions of zero, shape (count, limbs). Runs on one core."""
        digits = self._comb.random_digits(count)
        parts = [table.powers(digits) for table in self._tables]
        if len(parts) == 1:
            return parts[0]
        p2, q2 = (gmpy2.mpz(root) ** 2 for root in self._roots)
        inverse = gmpy2.invert(p2, q2)
        with gmpy2.context(allow_release_gil=False):  # too brief to be worth handing it over
            pairs = zip(*map(from_limbs, parts), strict=True)
            return to_limbs((a + (b - a) * inverse % q2 * p2 for a, b in pairs), self.key.square)

    def encrypt(self, plaintexts: Sequence[int]) -> Ciphertexts:
        """Fresh ciphertexts, of shape (count, limbs)."""
        return self.rerandomise(trivial(self.key, plaintexts))

    def encrypt_rows(
        self, rows: NDArray[Any], packing: Packing, doing: str = "Encrypting"
    ) -> Ciphertexts:
        """Pack and encrypt (rows, slots) integers, to shape (rows, plaintexts, limbs)."""
        result = np.empty((len(rows), packing.plaintexts, limb_count(self.key.square)), np.uint64)

        def work(span: slice) -> None:
            bare = trivial(self.key, packing.pack(rows[span]).ravel().tolist())
            result[span] = self._refresh(bare).reshape(result[span].shape)

        in_batches(work, len(rows), -(-_BATCH // packing.plaintexts), doing)
        return result

    def rerandomise(self, ciphertexts: Ciphertexts, doing: str = "Encrypting") -> Ciphertexts:
        """The same plaintexts in the same shape, unlinkable to the ciphertexts given."""
        flat = _flat(ciphertexts)
        result = np.empty(flat.shape, np.uint64)

        def work(span: slice) -> None:
            result[span] = self._refresh(flat[span])

        in_batches(work, len(flat), _BATCH, doing)
        return result.reshape(ciphertexts.shape)

    def _refresh(self, ciphertexts: Ciphertexts) -> Ciphertexts:
        return add(self.key, self.zeros(len(ciphertexts)), ciphertexts)


def trivial(key: PublicKey, plaintexts: Sequence[int]) -> Ciphertexts:
    """1 + mn, with no randomness: it hides nothing, and serves to add a known value."""
    return to_limbs((1 + int(m) % key.n * key.n for m in plaintexts), key.square)


def add(key: PublicKey, left: Ciphertexts, right: Ciphertexts) -> Ciphertexts:
    """Encryptions of the sums, element by element."""
    if left.shape != right.shape:
        raise ValueError("the two arrays of ciphertexts differ in shape")
    result = _flat(left).copy()
    each = np.arange(len(result))
    multiply_into(result, each, _flat(right), each, key.square)
    return result.reshape(left.shape)


def total(key: PublicKey, ciphertexts: Ciphertexts) -> Ciphertexts:
    """Encryptions of the sum over the first axis. They carry no fresh randomness."""
    flat, width = _flat(ciphertexts), prod(ciphertexts.shape[1:-1])
    result = ones(width, key.square)
    each = np.arange(len(flat))
    multiply_into(result, each % width, flat, each, key.square)
    return result.reshape(ciphertexts.shape[1:])


def decrypt(key: PrivateKey, ciphertexts: Ciphertexts) -> list[int]:
    """The plaintexts as residues in [0, n), flat in row order. See :func:`signed`."""
    return list(on_all_cores(key.phe.raw_decrypt, from_limbs(ciphertexts)))


def signed(key: PublicKey, residues: Sequence[int]) -> list[int]:
    """Each residue's representative within +-n/2."""
    half = key.n // 2
    return [(value + half) % key.n - half for value in residues]


def add_hiding(key: PublicKey, ciphertexts: Ciphertexts, values: Iterable[int]) -> Ciphertexts:
    """Add a value to each plaintext by a full ``raw_encrypt``, for the key's holder to decrypt.

    The holder can recover a ciphertext's randomness. With a short exponent it could test guesses
    of which of its own ciphertexts had been summed, and with which weights.
    """
    fresh = on_all_cores(key.phe.raw_encrypt, (int(value) % key.n for value in values))
    return add(key, ciphertexts, to_limbs(fresh, key.square).reshape(ciphertexts.shape))


def mask(key: PublicKey, ciphertexts: Ciphertexts) -> tuple[Ciphertexts, list[int]]:
    """Add a uniform mask modulo n to each plaintext, for the key's holder to decrypt blindly."""
    masks = [secrets.randbelow(key.n) for _ in range(len(_flat(ciphertexts)))]
    return add_hiding(key, ciphertexts, masks), masks


def unmask(key: PublicKey, residues: Sequence[int], masks: Sequence[int]) -> list[int]:
    """The signed plaintexts that :func:`mask` hid, from the holder's decryptions."""
    return signed(key, [value - m for value, m in zip(residues, masks, strict=True)])


def ciphertexts_from_bytes(key: PublicKey, data: bytes, shape: tuple[int, ...]) -> Ciphertexts:
    """Another role's ciphertexts, as a read-only array of shape (*shape, limbs).

    The receiver supplies the shape. Anything but that many units modulo n^2 is refused.
    """
    flat = _read(data, prod(shape), key.square, "ciphertexts")
    parts = on_all_cores(lambda span: total(key, flat[span]), spans(len(flat), 16 * _BATCH))
    if any(gmpy2.gcd(from_limbs(part)[0], key.n) != 1 for part in parts):
        raise MalformedMessage("A value sent as a ciphertext is not one under the agreed key.")
    return flat.reshape(*shape, flat.shape[1])


def residues_to_bytes(key: PublicKey, residues: Sequence[int]) -> bytes:
    return to_limbs(residues, key.n).tobytes()


def residues_from_bytes(key: PublicKey, data: bytes, count: int) -> list[int]:
    """A holder's decryptions. Anything but ``count`` residues modulo n is refused."""
    return from_limbs(_read(data, count, key.n, "decryptions"))


def _flat(ciphertexts: Ciphertexts) -> Ciphertexts:
    return ciphertexts.reshape(-1, ciphertexts.shape[-1])


def _read(data: bytes, count: int, modulus: int, what: str) -> Limbs:
    width = limb_count(modulus)
    if len(data) != 8 * width * count:
        raise MalformedMessage(
            f"Expected {count} {what} in {8 * width * count} bytes, but got {len(data)} bytes."
        )
    values = np.frombuffer(data, "<u8").reshape(count, width)
    doubtful = values[values[:, -1] >= modulus >> (64 * (width - 1))]
    if any(value >= modulus for value in from_limbs(doubtful)):
        raise MalformedMessage(f"One of the {what} is too large for the agreed key.")
    return values
