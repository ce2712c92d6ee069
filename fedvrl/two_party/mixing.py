"""The core of the two-party solve: show the key's holder S'AS and S'b, and never A or b.

One role, the mixer, has the rows of [A | b] encrypted under another's key, and draws a secret
matrix S. Packed plaintexts can be multiplied from the left only, so there are three steps.

1. The mixer forms S'[A | b], and masks every slot.
2. The holder decrypts, transposes, and encrypts again.
3. The mixer takes off the masks and multiplies by S' once more. It adds noise that drowns the low
   bits, which would show the holder an exact product of integer matrices.

The holder solves (S'AS) z = S'b. Then theta = Sz, exactly even for a rounded S.
"""

import secrets
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import BigIntArray, Floats, Int64s
from fedvrl.crypto.paillier.arithmetic import (
    Ciphertexts,
    add,
    add_hiding,
    ciphertexts_from_bytes,
    decrypt,
    signed,
    trivial,
)
from fedvrl.crypto.paillier.keypair import PrivateKey, PublicKey
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.join.paillier import encrypt_rows

MASK_HEADROOM = 41
"""Spare bits in each slot, for a mask that is 40 bits longer than the value."""


@dataclass(frozen=True)
class MixedSystem:
    """A system of ``size`` unknowns under ``key``, for an S in multiples of 1 / ``unit``.

    ``row_bound`` and ``column_bound`` bound a slot before and after the transposition, with the
    room for its mask. The noise on an entry of S'b is at most ``noise`` / ``unit``.
    """

    key: PublicKey
    size: int
    unit: int
    row_bound: int
    column_bound: int
    noise: int

    @property
    def across(self) -> Packing:
        """Of a row of [A | b]."""
        return Packing.of([self.row_bound] * (self.size + 1), self.key.bits)

    @property
    def down(self) -> Packing:
        """Of a column."""
        return Packing.of([self.column_bound] * self.size, self.key.bits)

    def rows(self, data: bytes) -> Ciphertexts:
        return ciphertexts_from_bytes(self.key, data, (self.size, self.across.plaintexts))

    def mix_rows(self, rows: Ciphertexts, mixer: Int64s) -> tuple[bytes, BigIntArray]:
        """Step 1: S'[A | b] under masks, and the masks."""
        masks = masks_for(self.across, self.size)
        mixed = weighted_sums(self.key, rows, mixer, "Mixing the rows")
        return add_afresh(self.key, mixed, self.across, masks), masks

    def transpose(self, key: PrivateKey, data: bytes) -> bytes:
        """Step 2."""
        masked = read(key, data, self.size, self.across)
        return encrypt_rows(key, masked.T, self.down, "Transposing masked moments").tobytes()

    def mix_columns(self, data: bytes, masks: BigIntArray, mixer: Int64s) -> bytes:
        """Step 3: S'AS above (S'b)'."""
        columns = ciphertexts_from_bytes(self.key, data, (self.size + 1, self.down.plaintexts))
        columns = add_known(self.key, columns, self.down, -masks.T)
        columns[:-1] = weighted_sums(self.key, columns[:-1], mixer, "Mixing the columns")
        limits = [self.noise * self.unit] * self.size + [self.noise]
        noise = [[uniform_noise(most) for _ in range(self.size)] for most in limits]
        return add_afresh(self.key, columns, self.down, np.array(noise, object))

    def open(self, key: PrivateKey, data: bytes) -> tuple[Floats, Floats]:
        """At the holder: S'AS, made symmetric again, and S'b."""
        mixed = read(key, data, self.size + 1, self.down).astype(np.float64) / self.unit
        matrix = mixed[:-1] / self.unit
        return (matrix + matrix.T) / 2, mixed[-1]


def uniform_noise(most: int) -> int:
    return secrets.randbelow(2 * most + 1) - most


def read(key: PrivateKey, data: bytes, rows: int, packing: Packing) -> BigIntArray:
    """Decrypt so many packed rows."""
    ciphertexts = ciphertexts_from_bytes(key.public, data, (rows, packing.plaintexts))
    return packing.unpack(signed(key.public, decrypt(key, ciphertexts)))


def masks_for(packing: Packing, rows: int) -> BigIntArray:
    """For each slot of each row, a uniform number 40 bits longer than the slot's value."""
    draws = [[secrets.randbits(slot.width - 2) for slot in packing.slots] for _ in range(rows)]
    return np.array(draws, object).reshape(rows, len(packing.slots))


def add_afresh(
    key: PublicKey, ciphertexts: Ciphertexts, packing: Packing, values: BigIntArray
) -> bytes:
    """Add ``values`` under full-length randomness, before the key's holder gets the result."""
    return add_hiding(key, ciphertexts, packing.pack(values).ravel()).tobytes()


def add_known(
    key: PublicKey, ciphertexts: Ciphertexts, packing: Packing, values: BigIntArray
) -> Ciphertexts:
    known = trivial(key, packing.pack(values).ravel().tolist())
    return add(key, ciphertexts, known.reshape(ciphertexts.shape))
