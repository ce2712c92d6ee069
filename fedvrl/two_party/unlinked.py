"""Calibrating for the people whom the partner lacks, where the lead is the coordinator.

The lead knows each person's residuals, so it is opened less than a third organisation is
(``fedvrl.learning.unlinked``). For each score it gets two totals over the unlinked people: of the
residuals, and of how fast they fall as the score is shifted. No person adds a vector longer than 1
to all the totals together, and the partner adds Gaussian noise of twice that to each.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.oblivious.circuit import TwoPartyCircuit
from fedvrl.crypto.oblivious.machine import Schedule
from fedvrl.crypto.randomness import normal_matrix
from fedvrl.learning.unlinked import COLUMNS, FIXED_POINT, NOISE_VARIANCE, SHIFTS, shifts_from
from fedvrl.two_party.counts import LinkCounts

SUMMING_UNLINKED = "summing over the unlinked"
NOISE, TOTALS = "noise", "totals"

_DEVIATION = 2.0
_LENGTHS = np.sqrt([0.8, 0.2])[:, None]  # of a person's residuals, and of their slopes
_UNSHIFTED = len(SHIFTS) // 2


@lru_cache(maxsize=2)
def summing_schedule(counts: LinkCounts, outputs: int, names: tuple[str, ...]) -> Schedule:
    """The lead gets ``TOTALS``: its ``PersonResiduals.columns`` over the unlinked, plus noise."""
    circuit = TwoPartyCircuit(8)
    table = counts.join((64,) * 2 * outputs, (), of_people=True).all_rows(circuit)
    unlinked = (1 - table[-1:]).within(2, signed=False)
    totals = table[:-1].dot(unlinked, axis=1) + circuit.input(NOISE, (2 * outputs,))
    circuit.open(TOTALS, totals, to=names[0])
    return circuit.schedule(names)


def noise(key: bytes, outputs: int) -> Int64s:
    """At the partner: its share of ``NOISE``. The lead's is zeros."""
    draws = normal_matrix(key, 2 * outputs)[0]
    return np.asarray(np.rint(_DEVIATION * FIXED_POINT * draws), np.int64)


@dataclass(frozen=True)
class PersonResiduals:
    """At the lead. ``sums`` is (people, outputs, ``COLUMNS``).

    Under ``as_of`` each of those people is a person in one month, and is one of the ``persons``.
    """

    sums: Floats
    persons: Int64s

    @classmethod
    def of(cls, residuals: Int64s, people: Int64s, persons: Int64s | None = None) -> Self:
        """From ``fedvrl.learning.unlinked.residuals``, and both numbers of each row."""
        sums = np.zeros((people.max() + 1, residuals.shape[1]))
        np.add.at(sums, people[: len(residuals)], residuals / FIXED_POINT)
        whose = (people if persons is None else persons)[np.unique(people, return_index=True)[1]]
        return cls(sums.reshape(len(sums), -1, COLUMNS), whose)

    def columns(self) -> Int64s:
        """(people, twice the outputs)."""
        scaled = self._pairs / self._scales * FIXED_POINT
        return np.asarray(np.trunc(scaled), np.int64).reshape(len(scaled), -1)

    def shifts(self, totals: Int64s, unlinked: int) -> Floats:
        """A shift for each output, from the opened totals over so many people.

        How their residuals fall with the shift is a regression estimate from everybody's, given
        their number and their slope. Their mean slope may well be a deviation from everybody's.
        """
        residual, slope = totals.reshape(2, -1) / FIXED_POINT * self._scales
        of_residual, of_slope = (_DEVIATION * self._scales[:, 0]) ** 2
        curves, slopes = self.sums.copy(), self._pairs[:, 1]
        curves[:, :, :-1] -= self.sums[:, :, _UNSHIFTED, None]
        covariances = (curves * (slopes - slopes.mean(axis=0))[:, :, None]).mean(axis=0)
        excess = slope - unlinked * slopes.mean(axis=0)
        pull = excess / (slopes.var(axis=0) + of_slope / unlinked**2)
        sums = unlinked * curves.mean(axis=0) + covariances * pull[:, None]
        sums[:, :-1] += residual[:, None]
        sums[:, -1] += max(0, of_residual - NOISE_VARIANCE)
        return shifts_from(np.rint(sums * FIXED_POINT).astype(np.int64))

    @cached_property
    def _pairs(self) -> Floats:
        """(people, 2, outputs): the residuals, and their slopes."""
        lower, plain, higher = (self.sums[:, :, _UNSHIFTED + step] for step in (-1, 0, 1))
        return np.stack([plain, (lower - higher) / 2], axis=1)

    @cached_property
    def _scales(self) -> Floats:
        lengths = np.linalg.norm(self._pairs, axis=2).T
        longest = np.array([np.bincount(self.persons, own).max() for own in lengths]).clip(min=1e-9)
        return np.asarray(longest[:, None] / _LENGTHS)
