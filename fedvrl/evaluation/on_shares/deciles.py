"""A joint model's deciles, ROC curve and the metrics read off it, from noisy totals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedvrl.arrays import Floats
from fedvrl.evaluation.quality import Decile
from fedvrl.learning.tasks import BINARY, REGRESSION, Task

_LEAST_SIGNAL = 8  # a group's weight, or a class's, over the standard deviation of its noise


@dataclass(frozen=True)
class NoisyDeciles:
    """``opened`` is (3, deciles), from the highest: weight, mean prediction and total outcome.

    ``weight``, ``rows`` and effective ``people`` are those of all the deciles together.
    """

    task: Task
    opened: Floats
    weight: float
    rows: int
    people: float
    noise: float
    outcome_noise: float
    min_group: int
    label_units: tuple[float, float]

    def means(self) -> dict[str, float]:
        weights, predicted, observed = self._groups
        return self._in_units(weights @ predicted / self.weight, weights @ observed / self.weight)

    def deciles(self) -> tuple[Decile, ...]:
        """Their ``effective_people`` allow for the noise, so that the intervals drawn hold."""
        weights, predicted, observed = self._groups
        if len(weights) < 2:
            return ()
        shares, found = weights / self.weight, []
        rate = max(float(shares @ observed), 1e-9)
        variance = 1.0 if self.task is REGRESSION else max(rate * (1 - rate), 1e-9)
        people = 1 / (1 / (shares * self.people) + (self.outcome_noise / weights) ** 2 / variance)
        for at, share in enumerate(shares):
            figures = self._in_units(predicted[at], observed[at])
            if self.task is BINARY:
                figures["lift"] = observed[at] / rate
                figures["captured"] = shares[: at + 1] @ observed[: at + 1] / rate
            size, count = round(share * self.rows), max(round(people[at], 1), 0.1)
            found.append(Decile(rows=size, effective_people=count, share=share, **figures))
        return tuple(found)

    def roc(self) -> tuple[tuple[float, float], ...]:
        """Empty where the noise would swamp a class."""
        weights, _, observed = self._groups
        sides = np.array([weights * (1 - observed), weights * observed])
        noise = np.array([self.noise, self.outcome_noise]) * len(self.opened[0]) ** 0.5
        if len(weights) < 2 or (sides.sum(axis=1) < _LEAST_SIGNAL / 2 * noise).any():
            return ()
        false, true = np.round(sides.cumsum(axis=1) / sides.sum(axis=1, keepdims=True), 4).tolist()
        return ((0.0, 0.0), *zip(false, true, strict=True))

    def metrics(self, area: float) -> dict[str, float]:
        """The curve is straight in probits between its points, and is lifted to the known AUC."""
        from scipy.special import ndtr, ndtri

        if not (roc := self.roc()):
            return {}
        across, up = ndtri(np.clip(roc[1:-1], 1e-4, 1 - 1e-4)).T
        grid, lifts = np.linspace(-5, 5, 1001), np.linspace(-1, 1, 201)[:, None]
        probits = np.maximum.accumulate(grid + np.interp(grid, across, up - across))
        false, curves = ndtr(grid), ndtr(probits + lifts)
        true = curves[np.abs(curves @ np.gradient(false) - area).argmin()]
        rate = self.means()["observed"]
        flagged = rate * true + (1 - rate) * false
        return {
            "ks": float(np.abs(true - false).max()),
            "pr_auc": float(np.diff(true, prepend=0) @ (rate * true / flagged)),
            "lift_10": float(np.interp(0.1, flagged, true) / 0.1),
        }

    @cached_property
    def _groups(self) -> Floats:
        """Neighbours are pooled until each stands out of the noise: weight and the two means."""
        weights, predicted, outcomes = self.opened
        weights = np.maximum(weights, 1e-6)
        least = max(_LEAST_SIGNAL * self.noise, self.min_group * self.weight / self.people)
        starts = [0]
        for at in range(1, len(weights)):
            if min(weights[starts[-1] : at].sum(), weights[at:].sum()) >= least:
                starts.append(at)
        trusted = np.where(weights > 3 * self.noise, weights, weights * 1e-3)
        sums = np.add.reduceat([weights, outcomes, trusted, trusted * predicted], starts, axis=1)
        means = np.array([sums[3] / sums[2], sums[1] / sums[0]])
        if self.task is not REGRESSION:
            means = np.clip(means, 0, 1)
        return np.vstack([sums[0] * self.weight / weights.sum(), means])

    def _in_units(self, predicted: float, observed: float) -> dict[str, float]:
        centre, unit = self.label_units
        return {"predicted": centre + unit * predicted, "observed": centre + unit * observed}
