"""The moments of the linked rows as two additive shares, from tables aligned over their union.

With a and b marking each side's real rows, Z'Z has the blocks Xa'Xb, Xa' diag(b) Xa and
Xb' diag(a) Xb. Each side encrypts its marks, and the partner its rows too. The other multiplies
them by its own plain columns. A lead's rows of one person add up, so a holds their total weight.

The lead's columns are its terms, a constant, and the label.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal

import gmpy2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedvrl import progress
from fedvrl.arrays import BigIntArray, Int64s
from fedvrl.crypto.cores import on_all_cores
from fedvrl.crypto.paillier.arithmetic import Ciphertexts
from fedvrl.crypto.paillier.keypair import PublicKey
from fedvrl.crypto.paillier.modular import from_limbs, to_limbs
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.linkage.counts import rounded_up
from fedvrl.records import Record
from fedvrl.study.definition import Study
from fedvrl.two_party.mixing import MASK_HEADROOM, add_afresh, masks_for
from fedvrl.two_party.table import CHECKS_A_TERM, PRIOR_WEIGHT, STANDARD_UNIT

Ridge = float | Literal["auto"]

LEAST_RIDGE = 1e-6
"""Levels add up to the constant, so with no ridge at all the system is singular."""


class TableSummary(Record):
    """All that one party says of its table. ``binary`` marks its ``uneven`` terms.

    A row of average weight counts ``unit``, and no person more than ``heaviest``, a power of two.
    """

    rows: int = Field(ge=0, lt=1 << 30)
    people: int = Field(ge=0, lt=1 << 30)
    binary: tuple[bool, ...]
    unit: int = Field(default=1, ge=1, le=1 << 10)
    heaviest: int = Field(default=1, ge=1, le=1 << 40)

    @property
    def terms(self) -> int:
        return len(self.binary)


class Sizes(Record):
    """What both sides know of a training. Every message's length follows from it.

    ``links`` is rounded down, and slots that neither side has make up the ``union``.
    """

    lead: TableSummary
    partner: TableSummary
    links: int = Field(ge=0)

    @property
    def most_links(self) -> int:
        return rounded_up(self.links)

    @property
    def union(self) -> int:
        return self.lead.people + self.partner.people - self.links

    @property
    def terms(self) -> int:
        return self.lead.terms + self.partner.terms

    @property
    def unknowns(self) -> int:
        """The lead's terms, the constant, and the partner's terms."""
        return self.terms + 1

    @property
    def constant(self) -> int:
        return self.lead.terms

    @property
    def bound(self) -> int:
        """No moment is larger, by Cauchy-Schwarz: a median is within a deviation of the mean."""
        return 4 * STANDARD_UNIT**2 * max(self.lead.rows, self.partner.rows) * self.lead.heaviest

    @property
    def marks(self) -> int:
        """The lead's ciphertexts for each slot: its weight, and 1 too where those differ."""
        return 1 if self.lead.heaviest == 1 else 2

    @property
    def checks(self) -> tuple[int, int]:
        """The small-group counts of the lead, which has the label too, and of the partner."""
        return CHECKS_A_TERM * (self.lead.terms + 1), CHECKS_A_TERM * self.partner.terms

    def packing(self, values: int, key: PublicKey) -> Packing:
        """Slots for moments or counts, with room for their masks."""
        return Packing.of([self.bound << MASK_HEADROOM] * values, key.bits)

    def own_sums(self, key: PublicKey) -> Packing:
        """The upper triangle of the lead's block, and then its counts."""
        width = self.lead.terms + 2
        return self.packing(width * (width + 1) // 2 + self.checks[0], key)


@dataclass(frozen=True)
class Share:
    """One side's share of the lead's block, of Xa'Xb and of the lead's counts."""

    own: BigIntArray
    cross: BigIntArray

    def counts(self, sizes: Sizes) -> list[int]:
        return [int(count) for count in self.own[0, -sizes.checks[0] :]]

    def system(self, sizes: Sizes, ridge: Ridge) -> BigIntArray:
        """Its share of [A | b], with a given ``ridge`` times the total weight on the diagonal."""
        width, size = sizes.lead.terms + 2, sizes.unknowns
        lead, partner = np.r_[: width - 1, size], np.arange(width - 1, size)
        gram = np.zeros((size + 1, size + 1), object)
        gram[np.ix_(lead, lead)] = symmetric(self.own[0, : -sizes.checks[0]], width)
        gram[np.ix_(lead, partner)], gram[np.ix_(partner, lead)] = self.cross, self.cross.T
        given = Fraction(0 if ridge == "auto" else max(ridge, LEAST_RIDGE))
        return _penalised(gram[:-1], sizes, round(given * totals(gram, sizes)[0]))


def with_default_ridge(system: BigIntArray, sizes: Sizes, ridge: Ridge) -> BigIntArray:
    """The default ridge falls with the rows, so what it adds does not depend on their number."""
    amount = PRIOR_WEIGHT * sizes.terms * sizes.lead.unit * STANDARD_UNIT**2
    return _penalised(system, sizes, amount) if ridge == "auto" else system


def totals(system: BigIntArray, sizes: Sizes) -> tuple[int, int]:
    """Of the linked rows' weights, and of their labels."""
    return system[sizes.constant, sizes.constant], system[sizes.constant, -1]


def _penalised(system: BigIntArray, sizes: Sizes, amount: int) -> BigIntArray:
    terms, system = np.delete(np.arange(sizes.unknowns), sizes.constant), system.copy()
    system[terms, terms] += amount
    return system


def symmetric(upper: NDArray[Any], width: int) -> NDArray[Any]:
    """From the rows of an upper triangle, one after another."""
    places = np.zeros((width, width), np.int64)
    places[np.triu_indices(width)] = np.arange(len(upper))
    return upper[np.maximum(places, places.T)]


def by_person(values: Int64s, people: Int64s) -> Int64s:
    sums = np.zeros((people.max() + 1, *values.shape[1:]), np.int64)
    np.add.at(sums, people, values)
    return sums


def laid_out(values: Int64s, slots: Int64s, union: int) -> Int64s:
    """A row for each slot, of zeros where this side has nobody."""
    rows = np.zeros((union, values.shape[1]), np.int64)
    rows[slots] = values
    return rows


def own_block(
    key: PublicKey, marks: Ciphertexts, matrix: Int64s, people: Int64s, weights: Int64s
) -> Ciphertexts:
    """The upper triangle of X' diag(marks) X, from the other side's mark for each person."""
    rows, step = [], STANDARD_UNIT * int(weights.min())
    with progress.step("Multiplying its own columns", matrix.shape[1]) as advance:
        for first, column in enumerate(matrix.T):
            used = np.flatnonzero(column)
            products = (weights * column)[used, None] * matrix[used, first:]
            rows.append(sums(key, marks[people[used]], _shortened(products, step)))
            advance(1)
    return np.concatenate(rows)


def _shortened(products: Int64s, step: int) -> Int64s:
    """Rounded to half their digits, which halves the work and errs no more than the cells do.

    A product of two levels is left exact: it is short already, but for its common factor.
    """
    factors = np.gcd.reduce(products, axis=0)
    return np.where(factors < step, (products + step // 2) // step * step, products)


def sums(key: PublicKey, ciphertexts: Ciphertexts, weights: Int64s) -> Ciphertexts:
    """``weighted_sums``, which is quickest on 0 and 1: each column's common factor is taken out."""
    factors = np.gcd.reduce(weights, axis=0).clip(1)
    reduced = weighted_sums(key, ciphertexts, weights // factors)
    powers = np.repeat(factors, reduced[0].size // reduced.shape[-1]).tolist()
    return raised(key, reduced, powers)


def raised(key: PublicKey, ciphertexts: Ciphertexts, factors: Sequence[int]) -> Ciphertexts:
    """Each plaintext times its factor."""
    pairs = zip(from_limbs(ciphertexts), factors, strict=True)
    powers = on_all_cores(lambda pair: int(gmpy2.powmod(*pair, key.square)), pairs)
    return to_limbs(powers, key.square).reshape(ciphertexts.shape)


def packed(key: PublicKey, ciphertexts: Ciphertexts, packing: Packing) -> Ciphertexts:
    """(rows, values) ciphertexts moved into the last slots of (rows, plaintexts), by Horner."""
    slots = packing.slots[len(packing.slots) - ciphertexts.shape[1] :]

    def pack(task: int) -> int:
        row, plaintext = divmod(task, packing.plaintexts)
        held = [(s.offset, i) for i, s in enumerate(slots) if s.plaintext == plaintext]
        total, above = gmpy2.mpz(1), held[-1][0] if held else 0
        for offset, place in reversed(held):
            total = gmpy2.powmod(total, 1 << above - offset, key.square)
            total, above = total * from_limbs(ciphertexts[row, place])[0] % key.square, offset
        return int(gmpy2.powmod(total, 1 << above, key.square))

    totals = on_all_cores(pack, range(len(ciphertexts) * packing.plaintexts))
    return to_limbs(totals, key.square).reshape(len(ciphertexts), packing.plaintexts, -1)


def into_shares(
    key: PublicKey, ciphertexts: Ciphertexts, packing: Packing
) -> tuple[bytes, BigIntArray]:
    """The key holder's share, under fresh randomness of full length; and this side's."""
    masks = masks_for(packing, len(ciphertexts))
    return add_afresh(key, ciphertexts, packing, masks), -masks


def membership_warnings(study: Study) -> list[str]:
    """Warnings, where the lead can tell more than usual about which of its people were linked."""
    said = (
        "With holdout_from a person can have both training and held-out rows. Evaluating across "
        f"the parties shows {study.lead} whether such a person was linked."
    )
    return [said] * bool(study.holdout_from)
