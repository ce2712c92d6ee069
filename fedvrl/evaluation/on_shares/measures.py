"""Each task's headline figure on shares, with its influences, as ``fedvrl.learning.metrics`` has.

Scores are (outputs, rows) in whole steps. For classes, a model's ``comparable`` scores are each
class's log-odds against the rest, and the AUC comes from their histograms by label.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedvrl.arrays import Floats
from fedvrl.crypto.sharing.backend import Backend
from fedvrl.crypto.sharing.circuit import Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import clamp, is_negative, maximum, rescale, round_to, where
from fedvrl.evaluation.on_shares.design import (
    BINS,
    MOST_LOGIT_STEPS,
    MOST_NUMBER_STEPS,
    STEPS_A_DEVIATION,
    STEPS_A_LOGIT,
    bin_of,
)
from fedvrl.learning.metrics import probability

FIGURE_UNIT, READING_UNIT = 2**22, 2**12

_SIDE = math.isqrt(BINS)
_MOST_LOSS = 10


class Headline(NamedTuple):
    """The figure, as (1,), and each row's influence on it."""

    value: Secret
    influences: Secret


class Readings(NamedTuple):
    """Each row's bin for the deciles, its prediction and outcome, and its losses by metric."""

    bins: Secret
    predicted: Secret
    observed: Secret
    losses: Mapping[str, Secret]


@dataclass(frozen=True)
class Scope:
    """The rows that a figure is over, as ``weights`` that are zero for the others.

    ``side_weights`` are (outputs, rows). They are scaled so that a person weighs about 1 both in a
    class and in the rest, which changes no AUC.
    """

    backend: Backend
    labels: Secret
    weights: Secret
    side_weights: Secret

    @cached_property
    def inverse_total(self) -> Secret:
        return inverse(self.backend, self.weights[None].sum(axis=1))

    def mean(self, values: Secret) -> Secret:
        """From (outputs, rows) to (outputs, 1), in the same unit."""
        totals = rescale(values @ self.weights, values.unit)
        return rescale(totals * self.inverse_total, values.unit)[:, None]

    @cached_property
    def sides(self) -> Secret:
        """(outputs, 2): the weight of the rest, and of the class."""
        within = self.side_weights.dot(self.labels, axis=1)
        return stack([self.side_weights.sum(axis=1) - within, within]).T

    @cached_property
    def inverse_sides(self) -> Secret:
        return inverse(self.backend, self.sides)

    @cached_property
    def present(self) -> Secret:
        """For each class, whether any of the rows is of it."""
        return is_negative(-self.sides[:, 1].integers, 32)

    @cached_property
    def class_share(self) -> Secret:
        """One over the number of classes that are present."""
        count = self.present[None].sum(axis=1).within(len(self.present) + 1, signed=False)
        return count.apply(lambda classes: 1 / np.maximum(classes, 1), 2**20)

    @cached_property
    def shares(self) -> Secret:
        """(outputs, rows): each row's share of its side's weight, over the number of classes."""
        scales = rescale(self.inverse_sides * self.class_share, 2**30)
        return where(self.labels, scales[:, 1:], scales[:, :1]) * self.side_weights

    @cached_property
    def deviations(self) -> Secret:
        """Of a numeric label: each row's squared distance from the mean."""
        return _squared(self.labels - self.mean(self.labels))

    @cached_property
    def inverse_spread(self) -> Secret:
        return inverse(self.backend, self.deviations[None] @ self.weights)


class Cells:
    """Each row's bin, as one-hot vectors for its two digits, so that a histogram is one product.

    With ``sides`` of 0 and 1 there is a run of bins for each side, and ``ties`` cut each bin.
    """

    def __init__(
        self, bins: Secret, sides: Secret | None = None, ties: Secret | None = None
    ) -> None:
        places, size = (bins, BINS) if sides is None else (bins + sides * BINS, 2 * BINS)
        parts = 1 if ties is None else round(ties.bound)
        self._low_size = _SIDE * math.isqrt(parts)
        high = np.arange(size) * parts // self._low_size
        self._high = places.lookup(high == np.c_[: high[-1] + 1])
        self._low = (bins if ties is None else bins * parts + ties).lookup(np.eye(self._low_size))

    def histogram(self, backend: Backend, weights: Secret, mean: float = 1) -> Secret:
        """The ``weights`` must average at most ``mean`` in size."""
        bound = 2 * mean * backend.rows
        return backend.totals(self._high, self._low * weights, bound).reshape(-1).within(bound)

    def spread(self, backend: Backend, values: Secret) -> Secret:
        """The value of each row's bin."""
        return backend.picked(values.reshape(-1, self._low_size), self._high, self._low)


class Measure(ABC):
    """``labels`` are (outputs, rows). ``centre`` is (outputs, 1): a usual score, for the bins."""

    def __init__(self, backend: Backend, labels: Secret, centre: Secret) -> None:
        self.backend, self.labels, self.centre = backend, labels, centre

    @abstractmethod
    def comparable(self, scores: Secret) -> Secret:
        """A model's scores as the other methods take them, within their range."""

    @abstractmethod
    def headlines(
        self, scores: Secret, scopes: list[Scope], ties: Secret | None, own: bool
    ) -> list[Headline]:
        """On each scope. The lead has already put its ``own`` models' scores in any bins."""

    @abstractmethod
    def readings(self, scores: Secret) -> Readings: ...

    @abstractmethod
    def rarity(self, scope: Scope) -> Secret:
        """About 1 / n, where the scope's rarer class has n people."""

    def bins(self, centred: Secret) -> Secret:
        return clamp(centred, MOST_LOGIT_STEPS).apply(bin_of)


class YesNo(Measure):
    def comparable(self, scores: Secret) -> Secret:
        return clamp(scores, MOST_LOGIT_STEPS)

    def headlines(
        self, scores: Secret, scopes: list[Scope], ties: Secret | None, own: bool
    ) -> list[Headline]:
        bins = scores if own else self.bins(scores - self.centre)
        cells = [
            Cells(bins[at], self.labels[at], None if ties is None else ties[at])
            for at in range(len(bins))
        ]
        return [_macro_auc(cells, scope) for scope in scopes]

    def readings(self, scores: Secret) -> Readings:
        margin = self.labels[0] * scores[0] * 2 - scores[0]
        losses = {
            "brier": _of_logit(margin, lambda x: probability(-x) ** 2),
            "log_loss": _of_logit(margin, _log_loss),
            "error": _of_logit(margin, lambda x: (1 - np.sign(x)) / 2),
        }
        bins = self.bins(scores - self.centre)[0]
        return Readings(bins, _of_logit(scores[0], probability), self.labels[0], losses)

    def rarity(self, scope: Scope) -> Secret:
        each = rescale(scope.inverse_sides.sum(axis=1), 2**20)
        if len(each) == 1:
            return each
        return rescale((each[None] @ scope.present) * scope.class_share, 2**20)


class Classes(YesNo):
    def comparable(self, scores: Secret) -> Secret:
        """Each class's logit less the log of the sum of the others' exponentials."""
        below = clamp(scores - maximum(scores), MOST_LOGIT_STEPS)
        powers = below.apply(lambda steps: np.exp(np.minimum(steps, 0) / STEPS_A_LOGIT), 2**30)
        rest = log2(self.backend, powers.sum(axis=0) - powers, len(scores).bit_length(), -30)
        steps = rest.apply(lambda x: x * math.log(2) * STEPS_A_LOGIT)
        return clamp(below - steps, MOST_LOGIT_STEPS)

    def readings(self, scores: Secret) -> Readings:
        top, own = maximum(scores), scores.dot(self.labels, axis=0)
        wrong = is_negative(own - top, 16)
        losses = {"log_loss": _of_logit(own, _log_loss), "error": wrong}
        return Readings(self.bins(top), _of_logit(top, probability), 1 - wrong, losses)


class Numbers(Measure):
    def comparable(self, scores: Secret) -> Secret:
        return clamp(scores, MOST_NUMBER_STEPS)

    def headlines(
        self, scores: Secret, scopes: list[Scope], ties: Secret | None, own: bool
    ) -> list[Headline]:
        squares = _squared(scores - self.labels)
        return [_r2(squares, scope) for scope in scopes]

    def readings(self, scores: Secret) -> Readings:
        errors = ((scores - self.labels)[0] / STEPS_A_DEVIATION).within(64)
        losses = {"mae": errors.apply(np.abs, READING_UNIT, step=1 / 32)}
        predicted, observed = scores[0] / STEPS_A_DEVIATION, self.labels[0] / STEPS_A_DEVIATION
        return Readings(self.bins(scores - self.centre)[0], predicted, observed, losses)

    def rarity(self, scope: Scope) -> Secret:
        return rescale(scope.inverse_spread, 2**20)


MEASURES: dict[str, type[Measure]] = {"binary": YesNo, "multiclass": Classes, "regression": Numbers}


def _macro_auc(classes: list[Cells], scope: Scope) -> Headline:
    """A row's influence is its placement among the other side, less the AUC (DeLong et al.)."""
    areas, influences = [], []
    for output, cells in enumerate(classes):
        histogram = cells.histogram(scope.backend, scope.side_weights[output]).reshape(2, -1)
        shares = rescale(histogram * scope.inverse_sides[output, :, None], 2**24).within(2)
        rest, own = shares[0], shares[1]
        below, above = midpoints(rest), own.sum() - midpoints(own)
        areas.append(area := rescale(own[None] @ below, FIGURE_UNIT))
        placements = rescale(stack([above, below]) - area, 2**13).within(2)
        influences.append(cells.spread(scope.backend, placements) * scope.shares[output])
    value = rescale(concatenate(areas)[None].sum(axis=1) * scope.class_share, FIGURE_UNIT)
    return Headline(value, stack(influences).sum(axis=0))


def _squared(gaps: Secret) -> Secret:
    """Of the steps between two numbers, as (1, rows), in the label's standard deviations."""
    gaps = gaps[0].within(2 * (MOST_NUMBER_STEPS + 1)) / STEPS_A_DEVIATION
    return (gaps * gaps).within(gaps.bound**2, signed=False)


def _r2(squares: Secret, scope: Scope) -> Headline:
    errors = rescale(squares[None] @ scope.weights, 2**10)
    left = rescale(errors * scope.inverse_spread, 2**18)
    excess = rescale((left * scope.deviations - squares) * scope.weights, 2**14)
    return Headline(coarser(1 - left, FIGURE_UNIT), excess * scope.inverse_spread)


def _of_logit(steps: Secret, function: Callable[[Floats], Floats]) -> Secret:
    log_odds = (steps / STEPS_A_LOGIT).within((MOST_LOGIT_STEPS + 1) / STEPS_A_LOGIT * 2)
    return log_odds.apply(function, READING_UNIT, step=0.05)


def _log_loss(margin: Floats) -> Floats:
    return np.asarray(np.minimum(np.logaddexp(0, -margin), _MOST_LOSS))


# Functions of secrets that the evaluation needs over wide ranges. They take 64-bit words.


TOTAL_UNIT, INVERSE_UNIT = 2**10, 2**34

_OCTAVES_A_LOG = 20  # over which ``Backend.log`` reads to a sixteenth


def coarser(x: Secret, unit: float) -> Secret:
    """The same numbers in this unit, whether it is smaller or not."""
    return rescale(x, unit) if unit < x.unit else x.to(unit)


def whole(x: Secret) -> Secret:
    """The nearest integers. Rounding at random would break ties between scores."""
    return round_to(x, 1).to(1)


def log2(backend: Backend, x: Secret, highest: int, lowest: int) -> Secret:
    """To about a sixteenth, for numbers between those two powers of 2. Zero is below them."""
    found = backend.log(x.within(2.0**highest), 0).log2.within(64)
    if (finer := highest - _OCTAVES_A_LOG) <= lowest:
        return found
    is_small = found.apply(lambda value: value < finer - 0.5)
    return where(is_small, log2(backend, x, finer, lowest), found).within(64)


def inverse(backend: Backend, total: Secret) -> Secret:
    """1 / total to five digits, from 1/4 to 2^19, by Newton's method. It is never over 16."""
    total = coarser(total, TOTAL_UNIT)
    guess = log2(backend, total, 19, -1).apply(lambda x: np.minimum(2**-x, 4), INVERSE_UNIT)
    for _ in range(2):
        guess = rescale(guess * (2 - rescale(total * guess, 2**20)), INVERSE_UNIT)
    return guess.within(32)


def midpoints(histogram: Secret) -> Secret:
    """For each bin of a vector, all that is in earlier bins and half of its own."""
    return histogram.cumsum() - histogram / 2
