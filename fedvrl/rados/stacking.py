"""The weights of the parties' parts in ``rados-trees``, so that nothing is counted twice.

A party's part is its trees' score less that of the shared columns alone. Added up, the parts are
right only if they are independent among people with the same label and shared values. How they
covary there takes a join to see, but their sums over bags show it too: bags of one kind raise both,
and so do the people who happen to be in a bag at both parties. The priors below were chosen on
public tables.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Self

import numpy as np
from pydantic import Field

from fedvrl.arrays import Floats, Int64s
from fedvrl.learning.metrics import probability
from fedvrl.rados.bags import BagTree
from fedvrl.records import Record
from fedvrl.study import Study

_REPEATED, _REPEATED_DOUBT = 0.5, 0.3  # how much of the weaker of two parts the other repeats
_KIND_DOUBT = 0.3  # how far the correlation between kinds of bag is from that between people
_LEAST_ERROR = 0.03
_LEAST_BAGS = 20  # with fewer, the lead's errors in them say nothing of a bag model's weight
_STEP = 0.02


class PartOutline(Record):
    """What the lead is told of a part, to two digits.

    ``spread`` is its deviation given the label and the shared columns, and for a number
    ``explained`` is that of the rest. ``length`` is the root of the sum of its ``rados``' squares.
    """

    spread: float = Field(ge=0)
    explained: float = Field(default=0.0, ge=0)
    length: float = Field(ge=0)
    overlap: float = Field(ge=0, le=1)

    @classmethod
    def of(cls, spread: float, rados: Floats, overlap: float, explained: float = 0.0) -> Self:
        figures = {"spread": spread, "explained": explained, "length": np.linalg.norm(rados)}
        rounded = {name: float(f"{figure:.2g}") for name, figure in figures.items()}
        return cls(**rounded, overlap=round(overlap, 1))

    def sampling(self, bags: int) -> float:
        """The share of its rados' variance that comes from who happens to be in each bag."""
        return min(1.0, max(bags - 2, 0) * self.spread**2 / max(self.length**2, 1e-300))


def multiplied_by(study: Study, party: str) -> tuple[str, ...]:
    """Whose rados a party multiplies by its own: with labels each earlier such party's, and
    without them the lead's.
    """
    if not study.parties[party].labels:
        return (study.lead,)
    return tuple(n for n in study.names[: study.names.index(party)] if study.parties[n].labels)


def rados_of(bags: BagTree, members: Int64s, values: Floats) -> Floats:
    """Each bag's sum of ``values``, (rows, scores), over the root of its size: flat."""
    return np.ravel(bags.sums(members, values) / np.sqrt(bags.counts(members).clip(1))[:, None])


def given_label(part: Floats, targets: Floats, common: Floats) -> tuple[Floats, float]:
    """What the ``targets`` and the shared columns' score leave of a part, and what they explain.

    Each is (rows, scores). Classes count by their variance, so that a rare one's noise does not.
    """
    if part.shape[1] > 1:
        variances = targets.var(axis=0)
        part = (part - part @ targets.mean(axis=0)[:, None]) * np.sqrt(variances / variances.sum())
    known = np.column_stack([np.ones(len(part)), common, targets])
    rest = part - known @ np.linalg.lstsq(known, part)[0]
    return rest, float(np.sqrt(max(part.var(axis=0).sum() - rest.var(axis=0).sum(), 0)))


def correlation(a: PartOutline, b: PartOutline, cosine: float, bags: int) -> float:
    """Of two labelled parts given the label: the posterior mean, from their rados' ``cosine``."""
    if not (weaker := min(a.spread, b.spread)):
        return 0.0
    prior = _REPEATED * weaker / max(a.spread, b.spread)
    if bags < 3:
        return prior
    sampling = np.array([a.sampling(bags), b.sampling(bags)])
    kind = np.sqrt((1 - sampling).prod())
    shown = a.overlap * b.overlap * np.sqrt(sampling.prod()) + kind
    error = 1 / (bags - 2) + (_KIND_DOUBT * kind) ** 2 + _LEAST_ERROR**2
    gain = _REPEATED_DOUBT**2 * shown / ((_REPEATED_DOUBT * shown) ** 2 + error)
    return float(np.clip(prior + gain * (cosine - shown * prior), -0.3, 0.95))


def labelled_weights(
    outlines: Mapping[str, PartOutline], cosines: Mapping[tuple[str, str], float], bags: int
) -> dict[str, float]:
    """Weights, none negative, for parts that are each calibrated alone. The lead's is first.

    With C the parts' covariance, they solve C w = diag C: for log-odds by discriminant analysis,
    where C is that given the label, and for a number by least squares, where it is the whole.
    """
    from scipy.optimize import nnls

    names, parts = list(outlines), list(outlines.values())
    spreads, explained = np.array([(part.spread, part.explained) for part in parts]).T
    within = np.eye(len(parts))
    for i, j in combinations(range(len(parts)), 2):
        cosine = cosines[names[i], names[j]]
        within[i, j] = within[j, i] = correlation(parts[i], parts[j], cosine, bags)
    values, vectors = np.linalg.eigh(within)
    root = np.vstack([np.sqrt(values.clip(0.05))[:, None] * vectors.T * spreads, explained])
    weights = nnls(root, np.linalg.lstsq(root.T, (root**2).sum(axis=0))[0])[0]
    weights = np.rint(weights / _STEP) * _STEP
    if not weights[1:].any() or not spreads[0]:
        weights[0] = 1.0
    return dict(zip(names, weights.tolist(), strict=True))


def unlabelled_weight(
    part: PartOutline, errors: float, cosine: float, bags: int, information: float
) -> float:
    """The weight of a bag model beside the lead's trees: a posterior mean.

    A part that is very sure of itself has likely taken credit for the lead's columns, so the prior
    falls with its spread. The evidence is one Newton step: the product of its rados with those of
    the lead's errors, whose length is ``errors``, over the ``information``, the mean of p (1 - p).
    """
    if not part.spread:
        return 0.0
    prior = 1 / np.sqrt(1 + 4 * part.spread**2)
    if bags < _LEAST_BAGS or not part.overlap or not part.length * errors:
        return float(prior)
    scale = part.length * errors / (bags * part.overlap * information * part.spread**2)
    doubt = (0.6 * prior) ** 2
    return float(
        np.clip(prior + doubt / (doubt + scale**2 / bags) * (cosine * scale - prior), 0, 1)
    )


def shared_out(weights: Mapping[str, float], others: int) -> dict[str, float]:
    """The weights of bag models, each found alone, beside each other and ``others`` parts."""
    count = others + sum(weight > 0 for weight in weights.values())
    factor = 1 / (1 + _REPEATED * max(count - 1, 0))
    return {name: round(weight * factor / _STEP) * _STEP for name, weight in weights.items()}


def offset_for(scores: Floats, spreads: Sequence[float]) -> float:
    """What keeps the mean probability of these log-odds, once centred parts are added to them."""
    from scipy.optimize import brentq

    if not (spread := float(np.linalg.norm(spreads))):
        return 0.0
    points, shares = np.polynomial.hermite_e.hermegauss(9)

    def excess(offset: float) -> float:
        spread_out = probability(scores[:, None] + offset + spread * points) @ shares / shares.sum()
        return float(spread_out.mean() - probability(scores).mean())

    return float(brentq(excess, -20, 20))
