"""Solve A theta = b between two sides, of which neither sees A, b or the other's coefficients.

The partner holds [A | b] encrypted under the lead's key, and draws a Gaussian matrix S. The lead
gets S'AS and S'b, and solves for z. The partner forms theta = Sz under encryption, and masks its
own part. A rotation in place of S would show the eigenvalues of A exactly, and their sum is a sum
over the linked rows. S'AS is one draw from a Wishart law, so it shows them only roughly.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.arithmetic import Ciphertexts
from fedvrl.crypto.paillier.keypair import PrivateKey, PublicKey
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.crypto.randomness import derive_key, normal_matrix
from fedvrl.join.blind import BigIntArray, add_afresh, add_known, masks_for, read
from fedvrl.join.layout import BLIND_HEADROOM
from fedvrl.join.paillier import encrypt_rows
from fedvrl.learning.tasks import BINARY, task_named
from fedvrl.study import Study
from fedvrl.two_party.moments import Sizes, packed, raised, symmetric

MIXING_UNIT = 1 << 52

_SOLUTION_UNIT = 1 << 40
_THETA_UNIT = MIXING_UNIT * _SOLUTION_UNIT
_SYSTEM_BITS, _THETA_BITS = 44, 24
"""What is left above the noise. It drowns the low bits, which would hold exact products."""

_LEAST_STRETCH = 0.2


def calibrates(study: Study) -> bool:
    """Whether the score must be turned into log-odds, for which the lead is shown more."""
    return task_named(study.task) is BINARY


def mixing(key: bytes, size: int) -> Int64s:
    """S, in multiples of 1 / MIXING_UNIT. One that is nearly singular is drawn again."""
    while True:
        drawn = normal_matrix(key, size)
        if np.linalg.svd(drawn, compute_uv=False)[-1] > _LEAST_STRETCH / size**0.5:
            return np.asarray(np.rint(drawn * MIXING_UNIT), np.int64)
        key = derive_key(key, "again")


@dataclass(frozen=True)
class MixedSystem:
    """Each side's steps. Packing allows products from the left only, so the lead transposes."""

    sizes: Sizes
    key: PublicKey

    @property
    def across(self) -> Packing:
        """A row of S'[A | b], with room for a mask."""
        return Packing.of([self._bound(1) << BLIND_HEADROOM] * (self._size + 1), self.key.bits)

    @property
    def down(self) -> Packing:
        """A row of S'AS."""
        bound = max(self._bound(2), self._bound(1) << BLIND_HEADROOM)
        return Packing.of([bound] * self._size, self.key.bits)

    def rows(self, data: bytes) -> Ciphertexts:
        return paillier.ciphertexts_from_bytes(self.key, data, (self._size, self.across.plaintexts))

    def columns(self, data: bytes) -> Ciphertexts:
        shape = self._size + 1, self.down.plaintexts
        return paillier.ciphertexts_from_bytes(self.key, data, shape)

    def with_partner_block(self, rows: Ciphertexts, upper: Ciphertexts) -> Ciphertexts:
        """At the partner: add its own block, which is the last of A, from its upper triangle."""
        terms = self.sizes.partner.terms
        no_target = paillier.trivial(self.key, [0] * terms)[:, None]
        block = np.concatenate([symmetric(upper, terms), no_target], axis=1)
        last = paillier.add(self.key, rows[-terms:], packed(self.key, block, self.across))
        return np.concatenate([rows[:-terms], last])

    def mix_rows(self, rows: Ciphertexts, mixer: Int64s) -> tuple[bytes, BigIntArray]:
        """At the partner: S'[A | b] under masks, and the masks."""
        masks = masks_for(self.across, self._size)
        mixed = weighted_sums(self.key, rows, mixer, "Mixing the rows")
        return add_afresh(self.key, mixed, self.across, masks), masks

    def transpose(self, key: PrivateKey, data: bytes) -> bytes:
        """At the lead."""
        masked = read(key, self.rows(data), self.across)
        return encrypt_rows(key, masked.T, self.down, "Transposing masked moments").tobytes()

    def mix_columns(self, data: bytes, masks: BigIntArray, mixer: Int64s) -> bytes:
        """At the partner: S'AS above (S'b)'."""
        columns = add_known(self.key, self.columns(data), self.down, -masks.T)
        columns[:-1] = weighted_sums(self.key, columns[:-1], mixer, "Mixing the columns")
        unit = self.sizes.bound * MIXING_UNIT >> _SYSTEM_BITS
        units = [unit * MIXING_UNIT] * self._size + [unit]
        noise = np.array([[_noise(most) for _ in range(self._size)] for most in units], object)
        return add_afresh(self.key, columns, self.down, noise)

    def solve(self, key: PrivateKey, data: bytes) -> tuple[bytes, float]:
        """At the lead: z, encrypted; and z . S'b, which is theta . b."""
        mixed = read(key, self.columns(data), self.down).astype(np.float64) / MIXING_UNIT
        matrix, target = mixed[:-1] / MIXING_UNIT, mixed[-1]
        solution = np.linalg.solve((matrix + matrix.T) / 2, target)
        whole = [round(value * _SOLUTION_UNIT) for value in solution.tolist()]
        encrypted = paillier.Encryptor(key, len(whole)).encrypt(whole)
        return encrypted.tobytes(), float(solution @ target)

    def unmix(self, data: bytes, mixer: Int64s, *, squares: bool) -> tuple[bytes, list[int]]:
        """At the partner: theta with its own part masked, and those masks.

        For ``squares`` it adds what turns the sums of squares of the masked part into the true
        ones: those of its numbers' coefficients, and of its 0/1 terms'.
        """
        key, split = self.key, self.sizes.constant + 1
        solution = paillier.ciphertexts_from_bytes(key, data, (self._size,))
        noise = [_noise(_THETA_UNIT >> _THETA_BITS) for _ in range(self._size)]
        theta = weighted_sums(key, solution, mixer.T, "Unmixing the solution")
        theta = paillier.add(key, theta, paillier.trivial(key, noise))
        own, masks = paillier.mask(key, theta[split:])
        parts = [paillier.add_hiding(key, theta[:split], [0] * split), own]
        if squares:
            doubled = raised(key, theta[split:], [2 * mask for mask in masks])
            kinds = _kinds(self.sizes)
            known = np.array([mask**2 for mask in masks], object) @ kinds.astype(object)
            blurred = [total + _noise(_THETA_UNIT**2 >> _THETA_BITS) for total in known]
            parts.append(paillier.add_hiding(key, weighted_sums(key, doubled, kinds), blurred))
        return np.concatenate(parts).tobytes(), masks

    @property
    def _size(self) -> int:
        return self.sizes.unknowns

    def _bound(self, products: int) -> int:
        """A ridge adds at most 15 times a moment, and no entry of S reaches 9."""
        return int(16 * self.sizes.bound * (9 * MIXING_UNIT * self._size) ** products)


@dataclass(frozen=True)
class Coefficients:
    """What the lead decrypts: its own, then the constant's; the partner's masked; any squares."""

    own: Floats
    masked: list[int]
    squares: Floats

    @classmethod
    def read(cls, sizes: Sizes, key: PrivateKey, data: bytes, *, squares: bool) -> Self:
        public, split, size = key.public, sizes.constant + 1, sizes.unknowns
        sent = paillier.ciphertexts_from_bytes(public, data, (size + 2 * squares,))
        opened = paillier.decrypt(key, sent)
        masked = opened[split:size]
        totals = np.array([value**2 for value in masked], object) @ _kinds(sizes).astype(object)
        exact = paillier.unmask(public, totals.tolist()[: 2 * squares], opened[size:])
        own = _floats(paillier.signed(public, opened[:split]), _THETA_UNIT)
        return cls(own, masked, _floats(exact, _THETA_UNIT**2).clip(0))


def unmasked(key: PublicKey, masked: Sequence[int], masks: Sequence[int]) -> Floats:
    """At the partner: its own coefficients."""
    return _floats(paillier.unmask(key, masked, masks), _THETA_UNIT)


def _kinds(sizes: Sizes) -> Int64s:
    return np.eye(2, dtype=np.int64)[np.array(sizes.partner.binary, np.int64)]


def _noise(most: int) -> int:
    return secrets.randbelow(2 * most + 1) - most


def _floats(values: Sequence[int], unit: int) -> Floats:
    return np.array([value / unit for value in values], np.float64)
