"""Solve A theta = b between two sides, of which neither sees A, b or the other's coefficients.

The partner holds [A | b] encrypted under the lead's key, and mixes it with a Gaussian matrix S, as
in ``mixing``. The lead solves for z. The partner forms theta = Sz under encryption, and
masks its own part. A rotation in place of S would show the eigenvalues of A exactly, and their sum
is a sum over the linked rows. S'AS is one draw from a Wishart law, so it shows them only roughly.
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
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.crypto.randomness import derive_key, normal_matrix
from fedvrl.learning.tasks import BINARY, task_named
from fedvrl.study import Study
from fedvrl.two_party.mixing import MASK_HEADROOM, MixedSystem, uniform_noise
from fedvrl.two_party.moments import Sizes, packed, raised, symmetric
from fedvrl.two_party.table import STANDARD_UNIT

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


def mixed_system(sizes: Sizes, key: PublicKey) -> MixedSystem:
    """A ridge adds at most 15 times a moment, and no entry of S reaches 9."""
    once, twice = (16 * sizes.bound * (9 * MIXING_UNIT * sizes.unknowns) ** n for n in (1, 2))
    masked, noise = once << MASK_HEADROOM, sizes.bound * MIXING_UNIT >> _SYSTEM_BITS
    return MixedSystem(key, sizes.unknowns, MIXING_UNIT, masked, max(twice, masked), noise)


def with_partner_block(
    mixed: MixedSystem, sizes: Sizes, rows: Ciphertexts, upper: Ciphertexts
) -> Ciphertexts:
    """At the partner: add its own block, which is the last of A, from its upper triangle."""
    terms = sizes.partner.terms
    no_target = paillier.trivial(mixed.key, [0] * terms)[:, None]
    block = np.concatenate([symmetric(upper, terms), no_target], axis=1)
    last = paillier.add(mixed.key, rows[-terms:], packed(mixed.key, block, mixed.across))
    return np.concatenate([rows[:-terms], last])


def solve_mixed(mixed: MixedSystem, key: PrivateKey, data: bytes) -> tuple[bytes, float]:
    """At the lead: z, encrypted; and z . S'b, which is theta . b."""
    matrix, target = mixed.open(key, data)
    solution = np.linalg.solve(matrix, target)
    whole = [round(value * _SOLUTION_UNIT) for value in solution.tolist()]
    return paillier.Encryptor(key, len(whole)).encrypt(whole).tobytes(), float(solution @ target)


def unmix(
    sizes: Sizes, key: PublicKey, data: bytes, mixer: Int64s, *, squares: bool
) -> tuple[bytes, list[int]]:
    """At the partner: theta with its own part masked, and those masks.

    For ``squares`` it adds what turns the sums of squares of the masked part into the true
    ones: those of its numbers' coefficients, and of its 0/1 terms'.
    """
    size, split = sizes.unknowns, sizes.constant + 1
    solution = paillier.ciphertexts_from_bytes(key, data, (size,))
    noise = [uniform_noise(_THETA_UNIT >> _THETA_BITS) for _ in range(size)]
    theta = weighted_sums(key, solution, mixer.T, "Unmixing the solution")
    theta = paillier.add(key, theta, paillier.trivial(key, noise))
    own, masks = paillier.mask(key, theta[split:])
    parts = [paillier.add_hiding(key, theta[:split], [0] * split), own]
    if squares:
        doubled = raised(key, theta[split:], [2 * mask for mask in masks])
        kinds = _kinds(sizes)
        known = np.array([mask**2 for mask in masks], object) @ kinds.astype(object)
        blurred = [total + uniform_noise(_THETA_UNIT**2 >> _THETA_BITS) for total in known]
        parts.append(paillier.add_hiding(key, weighted_sums(key, doubled, kinds), blurred))
    return np.concatenate(parts).tobytes(), masks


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


def _floats(values: Sequence[int], unit: int) -> Floats:
    return np.array([value / unit for value in values], np.float64)


# The lead needs the linked rows' total weight and label to calibrate probabilities. Where its
# people differ in weight or in their number of rows, the exact totals would be subset sums that
# name a heavy person. So the partner adds Gaussian noise, and the lead weighs what it gets against
# its own table.

_NOISE = 2, 8
"""Standard deviations, in heaviest people. A standardised label can be several times 1."""

_DOUBT = 0.2, 0.6
"""How far a few linked rows may be from the whole table: in weight, and in the label's log-odds.
The more of the table is linked, the nearer they are."""


def deviations(sizes: Sizes) -> tuple[float, float]:
    """Of the noise on the two totals, in rows of average weight."""
    heaviest = sizes.lead.heaviest / sizes.lead.unit if sizes.lead.heaviest > 1 else 0.0
    return _NOISE[0] * heaviest, _NOISE[1] * heaviest


def blurred(shares: tuple[int, int], sizes: Sizes) -> tuple[int, int]:
    """At the partner: its shares of the totals, with the noise."""
    unit, gauss = sizes.lead.unit * STANDARD_UNIT**2, secrets.SystemRandom().gauss
    weight, labels = (round(gauss(0, deviation * unit)) for deviation in deviations(sizes))
    return shares[0] + weight, shares[1] + labels


@dataclass(frozen=True)
class LinkedTotals:
    """``weight`` is in rows, and ``mean`` is that of the standardised label."""

    weight: float
    mean: float

    @classmethod
    def expected(cls, sizes: Sizes) -> Self:
        """From the lead's own table."""
        return cls(sizes.links * sizes.lead.rows / sizes.lead.people, 0.0)

    @classmethod
    def estimated(cls, opened: tuple[int, int], sizes: Sizes, label_spread: float) -> Self:
        """The posterior means, which with no noise are the totals themselves.

        A label of +-1 has the spread 2 sqrt(p (1 - p)), and a unit of log-odds moves its
        standardised mean by half of that. So the same noise does more harm to a rare label.
        """
        weight, labels = (total / (sizes.lead.unit * STANDARD_UNIT**2) for total in opened)
        prior, noise, logit = cls.expected(sizes).weight, deviations(sizes), label_spread / 2
        unlinked = max(1 - sizes.links / sizes.lead.people, 1e-6)
        doubts = np.multiply(_DOUBT, [1, logit]) * prior * unlinked**0.5
        trust = [1 / (1 + (sd / doubt) ** 2) for sd, doubt in zip(noise, doubts, strict=True)]
        weight = prior + trust[0] * (weight - prior)
        return cls(float(weight), float(trust[1] * labels / weight))
