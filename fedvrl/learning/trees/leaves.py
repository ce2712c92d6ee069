"""Newton leaves on shares, shrunk so that a partner who adds nothing spoils nothing.

A leaf is step s G / (H + ridge), for its sums G of gradients and H of Hessians. Its z^2 is
G^2 / (H + ridge) over the design effect of people's repeated rows, and in regression over the
residuals' variance too. The shrinkage s is the larger of one from the leaf's own z^2 and a common
one, which has two factors:

- from the mean z^2 of all the leaves so far. Choosing among candidates raises that even in noise,
  and the factor is zero until it is higher than noise would make it;
- from that of the latest trees. It falls to zero, and stops the boosting, when little is left.

No role learns s. Quotients are differences of logarithms, each a look-up, so nothing is rescaled.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fedvrl.arrays import Floats
from fedvrl.crypto.sharing.circuit import Circuit, Operand, Secret, stack
from fedvrl.crypto.sharing.functions import tabulate
from fedvrl.learning.trees.design import SCORE_UNIT, TreeDesign
from fedvrl.learning.trees.splits import signed_powers

LOG_STEPS = 16  # of a logarithm, to an octave
_NEGATIVE = 2048
_BITS, _APART = 12, 7  # of each table of a wide look-up, and between one and the next
_FRACTION = 16  # the integer for a z^2 of one, and for one whole leaf
_MOST_Z2, _OWN_Z2 = 64, 12
_LEVELS = 8  # of the common shrinkage
_COARSE, _COARSE_BITS = 3, 8  # a leaf's own z^2 is read to half an octave


class WideTable:
    """A function of integers within +-2^span, read to about a sixteenth of their size.

    A coarse table says where its entry is too near zero to tell, and there a finer one answers.
    """

    def __init__(
        self, circuit: Circuit, function: Callable[[Floats], ArrayLike], span: int, tables: int
    ) -> None:
        self.shifts = [max(0, span + 1 - _BITS - _APART * place) for place in range(tables)]
        near_zero = tabulate(lambda x: abs(x) < (1 << _BITS - _APART - 1) - 1, _BITS)
        points = tabulate(lambda x: x, _BITS).astype(np.float64)
        points[len(points) // 2] *= -1  # the bound itself is positive
        self.tables = []
        for place, shift in enumerate(self.shifts, 1):
            values = np.rint(function(points * 2.0**shift)).astype(np.int64)
            coarse = np.vstack([values * (1 - near_zero), near_zero])
            self.tables.append(circuit.words(values if place == tables else coarse))

    def __call__(self, x: Secret) -> Secret:
        *coarse, value = (x.lookup(*each) for each in zip(self.tables, self.shifts, strict=True))
        for answer in reversed(coarse):
            value = answer[:-1] + answer[-1] * value
        return value


class LeafSolver:
    """It remembers the evidence of the trees that it has solved.

    ``repeats`` is the logarithm of the design effect, which multiplies the ridge.
    """

    def __init__(self, circuit: Circuit, design: TreeDesign, repeats: Secret) -> None:
        unit, ridge = design.unit, 5.0 if design.classifies else 20.0
        span, tables = design.span + design.headroom, 2 + design.weighted
        least = 2.0 ** (span - _BITS - _APART * (tables - 1)) / unit / 2

        def of_gradient(total: Floats) -> ArrayLike:
            log = np.rint(LOG_STEPS * np.log2(np.maximum(abs(total) / unit, least) * design.reach))
            return [log, log + _NEGATIVE * (total < 0)]

        def of_hessian(total: Floats) -> ArrayLike:
            return [LOG_STEPS * np.log2(abs(total) / unit + ridge)]

        def whole(log: Floats) -> ArrayLike:
            """What a leaf counts for, H / (H + ridge), from the logarithm of that divisor."""
            return _FRACTION * np.maximum(0, 1 - ridge / 2 ** (log / LOG_STEPS))

        def further_ridge(log: Floats) -> ArrayLike:
            further: Floats = (2 ** (log / LOG_STEPS) - 1) * ridge * unit
            return further.clip(max=2 ** (span - 1))

        self._repeats = repeats
        self._further_ridge = repeats.lookup(tabulate(further_ridge, 8, signed=False))
        self._whole = circuit.words(tabulate(whole, 10))
        self._of_gradient = WideTable(circuit, of_gradient, span, tables)
        self._of_hessian = WideTable(circuit, of_hessian, span, tables)
        most = (design.count << design.depth) * _MOST_Z2 * _FRACTION
        self._log = WideTable(
            circuit,
            lambda x: [LOG_STEPS * np.log2(abs(x) + 1)],
            most.bit_length(),
            2 + (most >= 2**22),
        )
        self._z2 = circuit.words(
            tabulate(lambda log: _FRACTION * np.minimum(2 ** (log / LOG_STEPS), _MOST_Z2), 11)
        )
        noise = noise_level(design.candidates.shape[2])
        latest = (1.5, 2) if design.classifies else (1.3, 6)
        self._factors = [
            circuit.words(tabulate(partial(_factor, threshold, sharpness), 10))
            for threshold, sharpness in ((noise, 8), latest)
        ]
        levels = np.arange(_LEVELS)
        self._level = np.rint(np.outer(levels, levels) / (_LEVELS - 1)).astype(np.int64).ravel()
        self._log_sum = WideTable(
            circuit, lambda x: [LOG_STEPS * np.log2(abs(x) / unit + 2 * least)], span, tables
        )
        self._log_reach = round(2 * LOG_STEPS * math.log2(design.reach))
        z2 = 2 ** (
            (np.arange(1 << _COARSE_BITS) - (1 << _COARSE_BITS - 1)) * 2**_COARSE / LOG_STEPS
        )
        both = np.maximum(np.linspace(0, 1, _LEVELS)[:, None], _shrinkage(z2, _OWN_Z2, 2))
        logs = np.rint(LOG_STEPS * np.log2(np.maximum(both, 2.0**-16)))
        self._log_shrinkage = circuit.words(logs.astype(np.int64).ravel())
        most_leaf = SCORE_UNIT * (1 if design.classifies else 2)
        self._leaf = circuit.words(
            signed_powers(_NEGATIVE, LOG_STEPS, design.step * SCORE_UNIT, most_leaf)
        )
        self._evidence: Secret | None = None  # sums of z^2 and of leaves: so far, and latest

    def log_variance(self, squares: Secret, hessians: Secret) -> Secret:
        """Of the residuals in regression, from the totals of the gradients' squares and of H."""
        logs = self._log_sum(stack([squares, hessians]))[0]
        return logs[0] - logs[1] + self._log_reach

    def solve(
        self, gradients: Secret, hessians: Secret, grown_for: list[int], log_variance: Operand
    ) -> Secret:
        """The leaves' values, from their sums: all (trees, outputs, leaves).

        A tree's evidence is that of the output which it was ``grown_for``.
        """
        of_gradient = self._of_gradient(gradients)
        log_hessian = self._of_hessian(hessians + self._further_ridge)[0]
        log_z2 = 2 * of_gradient[0] - log_hessian - (self._repeats + log_variance)
        own = np.arange(len(grown_for)) * gradients.shape[1] + grown_for
        z2 = log_z2.reshape(-1, gradients.shape[2])[own].lookup(self._z2).sum()
        sizes = (log_hessian - self._repeats).reshape(-1, gradients.shape[2])[own]
        latest = stack([z2, sizes.lookup(self._whole).sum()])
        earlier = self._evidence
        self._evidence = stack([latest if earlier is None else earlier[0] + latest, latest])
        # Only the first trees wait for their own evidence, which costs rounds.
        logs = self._log(self._evidence if earlier is None else earlier)[0]
        so_far, lately = ((logs[k, 0] - logs[k, 1]).lookup(self._factors[k]) for k in (0, 1))
        level = (so_far * _LEVELS + lately).lookup(self._level)
        both = log_z2 + (1 << _COARSE_BITS + _COARSE - 1) + (level << _COARSE_BITS + _COARSE)
        log_shrinkage = both.lookup(self._log_shrinkage, _COARSE)
        return (of_gradient[1] - log_hessian + log_shrinkage).lookup(self._leaf)


def noise_level(candidates: int) -> float:
    """About the mean z^2 of a tree's leaves in noise: the best of K cuts grows as log K."""
    return 1 + 0.6 * math.log(candidates)


def _factor(threshold: float, sharpness: int, log_z2: Floats) -> Floats:
    return (_LEVELS - 1) * _shrinkage(2 ** (log_z2 / LOG_STEPS), threshold, sharpness)


def _shrinkage(z2: Floats, threshold: float, sharpness: int) -> Floats:
    return np.asarray(1 - (threshold / np.maximum(z2, threshold)) ** sharpness)
