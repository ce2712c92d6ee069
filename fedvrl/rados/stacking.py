"""The weights of the parties' parts in ``rados-trees``, so that nothing is counted twice.

A party's part is its trees' score less that of the shared columns alone. Added up, the parts are
right only if they are independent among people with the same label and shared values. How they
covary there takes a join to see, but their sums over bags show it too: bags of one kind raise both,
and so do the people who happen to be in a bag at both parties. The priors below were chosen on
public tables.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from fedvrl.arrays import Floats
from fedvrl.learning.metrics import probability
from fedvrl.records import Record
from fedvrl.study import Study

_REPEATED, _REPEATED_DOUBT = 0.4, 0.35  # how much of the weaker of two parts the other repeats
_KIND_DOUBT = 0.4  # how far the correlation between kinds of bag is from that between people
_LEAST_ERROR = 0.03
_LEAST_BAGS = 20  # with fewer, the lead's errors in them say nothing of a bag model's weight
_STEP = 0.02
_NEIGHBOURS = 4


Pair = tuple[float, float]
"""A figure for each of the two ``layers``."""


class PartOutline(Record):
    """What the lead is told of a part, to two digits.

    ``spread`` is its deviation given the label and the shared columns, and for a number
    ``explained`` is that of the rest. ``lengths`` are the Euclidean ones of its rados' ``layers``.
    """

    spread: float = Field(ge=0)
    explained: float = Field(default=0.0, ge=0)
    lengths: Pair
    overlap: float = Field(ge=0, le=1)

    @classmethod
    def of(cls, spread: float, rados: Floats, overlap: float, explained: float = 0.0) -> Self:
        fine, coarse, spread, explained = (
            float(f"{figure:.2g}") for figure in (*lengths_of(rados), spread, explained)
        )
        return cls(
            spread=spread, explained=explained, lengths=(fine, coarse), overlap=round(overlap, 1)
        )


def multiplied_by(study: Study, party: str) -> tuple[str, ...]:
    """Whose rados a party multiplies by its own: with labels each earlier such party's, and
    without them the lead's.
    """
    if not study.parties[party].labels:
        return (study.lead,)
    return tuple(n for n in study.names[: study.names.index(party)] if study.parties[n].labels)


def rados_of(counts: Floats, sums: Floats, least: int) -> Floats:
    """(bags, scores): each bag's ``sums`` over the root of its count.

    Bags of fewer than ``least`` rows count only if there are so many of them, or a figure about
    all the bags could be one person's.
    """
    small = (counts > 0) & (counts < least)
    shown = ~small | (np.count_nonzero(small) >= least)
    return np.asarray(sums * (shown / np.sqrt(counts.clip(1)))[:, None])


def layers(rados: Floats) -> Floats:
    """(2, bags times scores), orthogonal: how neighbouring bags differ, and their means.

    Neighbours are of nearly one kind, so the first layer is mostly about who is in them.
    """
    groups = np.arange(len(rados)) // _NEIGHBOURS
    means = pd.DataFrame(rados).groupby(groups).transform("mean").to_numpy()
    return np.array([(rados - means).ravel(), means.ravel()])


def lengths_of(rados: Floats) -> Floats:
    return np.asarray(np.linalg.norm(layers(rados), axis=1))


def _freedom(bags: int) -> Floats:
    """Of each layer. The mean and the shared columns' score take one from each."""
    groups = -(-bags // _NEIGHBOURS)
    return np.array([bags - groups - 1, groups - 1], np.float64).clip(0)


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


def correlation(a: PartOutline, b: PartOutline, cosines: Pair, bags: int) -> float:
    """Of two labelled parts given the label: the posterior mean, from their rados' ``cosines``.

    A layer varies by who is in each bag, which shows the correlation as far as the people overlap,
    and by the kind of bag, which only hints at it.
    """
    if not (weaker := min(a.spread, b.spread)):
        return 0.0
    prior, freedom = _REPEATED * weaker / max(a.spread, b.spread), _freedom(bags)
    sampling = np.array(
        [
            (freedom * each.spread**2 / (np.square(each.lengths) + 1e-300)).clip(0, 1)
            for each in (a, b)
        ]
    )
    kind = np.sqrt((1 - sampling).prod(axis=0))
    shown = a.overlap * b.overlap * np.sqrt(sampling.prod(axis=0)) + kind
    precision = freedom / (1 + freedom * ((_KIND_DOUBT * kind) ** 2 + _LEAST_ERROR**2))
    moved = precision @ (shown * (cosines - shown * prior))
    return float(np.clip(prior + moved / (_REPEATED_DOUBT**-2 + precision @ shown**2), -0.3, 0.95))


def labelled_weights(
    outlines: Mapping[str, PartOutline], cosines: Mapping[tuple[str, str], Pair], bags: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Weights, none negative, for parts that are each calibrated alone. The lead's is first.

    With C the parts' covariance, they solve C w = diag C: for log-odds by discriminant analysis,
    where C is that given the label, and for a number by least squares, where it is the whole.

    Also how much of the lead's part each weighted part repeats, which stands in for it if absent.
    """
    from scipy.optimize import nnls

    names, parts = list(outlines), list(outlines.values())
    spreads, explained = np.array([(part.spread, part.explained) for part in parts]).T
    within = np.eye(len(parts))
    for i, j in combinations(range(len(parts)), 2):
        pair = cosines[names[i], names[j]]
        within[i, j] = within[j, i] = correlation(parts[i], parts[j], pair, bags)
    values, vectors = np.linalg.eigh(within)
    root = np.vstack([np.sqrt(values.clip(0.05))[:, None] * vectors.T * spreads, explained])
    weights = nnls(root, np.linalg.lstsq(root.T, (root**2).sum(axis=0))[0])[0]
    weights = np.rint(weights / _STEP) * _STEP
    if not weights[1:].any() or not spreads[0]:
        weights[0] = 1.0
    repeats = weights * (root[:, 0] @ root) / max(float(root[:, 0] @ root[:, 0]), 1e-300)
    by_name = (dict(zip(names, each.tolist(), strict=True)) for each in (weights, repeats))
    return next(by_name), next(by_name)


def unlabelled_weight(
    part: PartOutline, errors: Floats, cosines: Pair, bags: int, information: float
) -> float:
    """The weight of a bag model beside the lead's trees: a posterior mean.

    A part that is very sure of itself has likely taken credit for the lead's columns, so the prior
    falls with its spread. Each layer's evidence is one Newton step: the product of the part's rados
    with those of the lead's ``errors``, given by their lengths, over the ``information``, which is
    the mean of p (1 - p).
    """
    if not part.spread:
        return 0.0
    prior, freedom = 1 / np.sqrt(1 + 4 * part.spread**2), _freedom(bags)
    lengths = errors * part.lengths
    freedom *= (freedom >= _LEAST_BAGS) & (lengths > 0)
    shown = freedom * part.overlap * information * part.spread**2 / np.where(freedom, lengths, 1)
    moved = freedom @ (shown * (cosines - shown * prior))
    return float(np.clip(prior + moved / ((0.6 * prior) ** -2 + freedom @ shown**2), 0, 1))


def shared_out(weights: Mapping[str, float], others: int) -> dict[str, float]:
    """The weights of bag models, each found alone, beside each other and ``others`` parts."""
    count = others + sum(weight > 0 for weight in weights.values())
    factor = 1 / (1 + _REPEATED * max(count - 1, 0))
    return {name: round(weight * factor / _STEP) * _STEP for name, weight in weights.items()}


def offset_for(scores: Floats, spread: float) -> float:
    """What keeps the mean probability of these log-odds, once a centred part is added to them."""
    from scipy.optimize import brentq

    if not spread:
        return 0.0
    points, shares = np.polynomial.hermite_e.hermegauss(9)

    def excess(offset: float) -> float:
        spread_out = probability(scores[:, None] + offset + spread * points) @ shares / shares.sum()
        return float(spread_out.mean() - probability(scores).mean())

    return float(brentq(excess, -20, 20))
