"""Newton leaves on shares, shrunk so that a partner who adds nothing spoils nothing.

A leaf is the learning rate times s G / (H + ridge), for its sums G of gradients and H of Hessians.
Its z^2 is G^2 / (H + ridge) over the design effect of people's repeated rows, and in regression
over the residuals' variance too. The shrinkage s is the larger of one from the leaf's own z^2 and a
common one, which has two factors:

- from the mean z^2 of all the leaves so far. Choosing among candidates raises that even in noise,
  and the factor is zero until it is higher than noise would make it;
- from that of the latest trees. It falls to zero, and stops the boosting, when little is left.

Like everything else here, s stays secret.
"""

import math
from functools import partial

import numpy as np

from fedvrl.arrays import Floats
from fedvrl.crypto.sharing.backend import Backend
from fedvrl.crypto.sharing.circuit import Secret, stack
from fedvrl.crypto.sharing.logarithms import Logarithmic, apply_to_pair
from fedvrl.learning.trees.design import SCORE_UNIT, TreeDesign

_MOST_Z2, _OWN_Z2 = 64, 12
_SIXTEENTHS, _SEVENTHS = 16, 7  # what the evidence and the common shrinkage are rounded to


class LeafSolver:
    """Fits the leaves of one group of trees after another, and remembers their evidence."""

    def __init__(self, backend: Backend, design: TreeDesign, design_effect: Logarithmic) -> None:
        self.backend, self.design, self.design_effect = backend, design, design_effect
        self.ridge = float(design.loss.ridge)
        self._resolution = (
            design.rows / 200_000 * (design.loss.dispersion or 1) ** 0.5
        )  # of a sum over the rows
        self._further_ridge = design_effect.apply(
            lambda effect: np.minimum((effect - 1) * self.ridge, design.most_sum / 2), design.unit
        )
        self._evidence: Secret | None = None  # so far and latest: the sums of z^2, and of leaves

    def variance(self, totals: Secret) -> Logarithmic:
        """Of the residuals in regression, from the totals of G, H and the squared gradients."""
        sums = stack([totals[2], totals[1]]).within(self.design.most_sum)
        both = self.backend.log(sums, self._resolution)
        return both[0] / both[1] * self.design.loss.most_gradient**2

    def solve(
        self,
        gradients: Secret,
        hessians: Secret,
        grown_for: list[int],
        variance: Logarithmic | float,
    ) -> Secret:
        """The leaves' values, from their sums: all (trees, outputs, leaves).

        A tree's evidence is that of the output which it was ``grown_for``.
        """
        design, scale = self.design, self.design.loss.most_gradient
        gradients = gradients.within(design.most_sum) * scale
        gradient = self.backend.signed_log(gradients, self._resolution * scale)
        hessians = (hessians + self._further_ridge).within(design.most_sum)
        hessian = self.backend.log(hessians, self._resolution, plus=self.ridge)

        z2 = abs(gradient) ** 2 / hessian / (self.design_effect * variance)
        common = self._common_shrinkage(self._evidence_of(z2, hessian, grown_for))
        shrinkage = z2.apply_with(common, _leaf_shrinkage, octaves=0.5)
        most = design.loss.most_leaf
        newton = gradient / hessian * shrinkage
        return newton.apply(
            lambda leaf: np.clip(design.learning_rate * leaf, -most, most), SCORE_UNIT
        )

    def _evidence_of(self, z2: Logarithmic, hessian: Logarithmic, grown_for: list[int]) -> Secret:
        """The sum of these trees' z^2, and their number of leaves. One counts H / (H + ridge)."""
        trees, outputs, leaves = z2.log2.shape
        own = np.arange(trees) * outputs + grown_for
        total = z2.reshape(-1, leaves)[own].apply(partial(np.minimum, _MOST_Z2), _SIXTEENTHS).sum()
        sizes = (hessian / self.design_effect).reshape(-1, leaves)[own]
        count = sizes.apply(lambda size: np.maximum(0, 1 - self.ridge / size), _SIXTEENTHS).sum()
        return stack([total, count])

    def _common_shrinkage(self, latest: Secret) -> Secret:
        design, earlier = self.design, self._evidence
        self._evidence = stack([latest if earlier is None else earlier[0] + latest, latest])
        # Only the first trees wait for their own evidence, which costs rounds.
        known = self._evidence if earlier is None else earlier
        most = design.count * design.leaves * _MOST_Z2 * _SIXTEENTHS
        sums = self.backend.log(known.integers.within(most + 1), _SIXTEENTHS, plus=1)
        noise = 1 + 0.6 * math.log(design.candidates.shape[2])  # the best of K cuts grows as log K
        rules = (noise, 8), (1.5, 2) if design.classifies else (1.3, 6)
        so_far, lately = (
            (sums[k, 0] / sums[k, 1]).apply(partial(_shrinkage, *rule), _SEVENTHS)
            for k, rule in enumerate(rules)
        )
        return apply_to_pair(np.multiply, so_far, lately, _SEVENTHS)


def _shrinkage(threshold: float, sharpness: int, z2: Floats) -> Floats:
    """Zero up to the threshold, and then rising to one."""
    return np.asarray(1 - (threshold / np.maximum(z2, threshold)) ** sharpness)


def _leaf_shrinkage(common: Floats, z2: Floats) -> Floats:
    """Never quite zero, which has no logarithm."""
    return np.maximum(common, _shrinkage(_OWN_Z2, 2, z2)).clip(min=1.53e-5)
