"""From scores to figures. A simulation and a real lead both measure through this."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Bools, Floats
from fedvrl.errors import InputError
from fedvrl.evaluation.grouping import Groups
from fedvrl.evaluation.groups import by_group
from fedvrl.evaluation.quality import Gain, Quality, Segment, calibration
from fedvrl.evaluation.results import Evaluation, JoinedBy
from fedvrl.evaluation.sample import LabelledRows, bands, deciles, group_figures, roc_curve
from fedvrl.learning import metrics
from fedvrl.learning.metrics import Estimate
from fedvrl.learning.scorer import Scorer
from fedvrl.learning.tasks import BINARY, REGRESSION, task_named
from fedvrl.learning.trees.local import local_trees
from fedvrl.methods import BASELINE, LOCAL, LOCAL_TREES, Method
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable


@dataclass
class OwnModels:
    """The held-out ``scores`` of the lead's own models, by method: the verdict's rivals."""

    scores: dict[str, Floats] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, InputError] = field(default_factory=dict)


def own_models(study: Study, training: PartyTable, held_out: PartyTable) -> OwnModels:
    """Its trees are trained even unasked, lest their gain be credited to a partner."""
    own = OwnModels()

    def train(method: Method, scores: Callable[[], Floats]) -> None:
        began = time.perf_counter()
        with progress.step(f"Training {method.name}"):
            own.scores[method.name] = scores()
        own.seconds[method.name] = time.perf_counter() - began

    train(LOCAL, lambda: Scorer.train(training, study).score(held_out.features))
    try:
        train(LOCAL_TREES, lambda: local_trees(study, training, held_out))
    except InputError as error:
        own.failures[LOCAL_TREES.name] = error.with_traceback(None)
    known, wanted = training.baseline, held_out.baseline
    if known is not None and wanted is not None:
        sample = LabelledRows.of(task_named(study.task), training)
        train(BASELINE, lambda: current_scores(sample, known, wanted))
    return own


@dataclass(frozen=True, eq=False)
class Assessor:
    """Measures every method on the same rows.

    ``scored`` marks those of the ``held_out`` rows that a partner has, and ``linked`` those that
    the real linkage joins, if that is known. Each decile and each step of a curve has at least
    ``least`` people. No share linked is given of ``groups`` with under ``min_group`` on a side.
    """

    held_out: LabelledRows
    own: OwnModels
    scored: Bools
    linked: Bools | None
    least: int = 1
    groups: Groups = field(default_factory=dict)
    min_group: int = 1

    def evaluation(self, joined_by: JoinedBy) -> Evaluation:
        everyone, joined, cases = self.held_out, self._joined, self.held_out.cases
        known = self.linked is not None
        linked = self.scored if self.linked is None else self.linked
        return Evaluation(
            rows=len(joined),
            positives=int((joined.labels > 0).sum()) if everyone.task is BINARY else None,
            held_out=len(everyone),
            joined_by=joined_by,
            people=joined.head_count,
            cases=round(everyone.take(cases & linked).effective_size),
            held_out_cases=round(everyone.take(cases).effective_size),
            overlap=everyone.mean(self.scored),
            coverage=everyone.mean(linked) if known else None,
            case_coverage=everyone.take(cases).mean(linked[cases]) if known else None,
        )

    def alone(self, name: str) -> Quality:
        """Measure one of the lead's own models."""
        return self.quality(self.own.scores[name][self.scored], self.own.scores[name])

    def joint(
        self,
        measured: Floats,
        deployed: Floats | None,
        shares: Mapping[str, Floats],
        shuffled: Mapping[str, Floats] | None = None,
        finished: Callable[[Floats], Floats] = np.asarray,
    ) -> Quality:
        """Measure a joint model. ``shares`` are the parties' terms, if ``measured`` is a sum.

        If it is not, ``shuffled`` may give it again with each party's rows shuffled in turn.
        ``finished`` turns a sum of shares into scores.
        """
        joined, more = self._joined, dict[str, Any]()
        if deployed is not None:
            together = blend(self.held_out, [*self.own.scores.values(), deployed])
            more["added"] = Gain.of(self.held_out.gain(together, self._own_blend), joined.task)
        if deployed is not None and self.linked is not None:
            best = self.own.scores[max(self.own.scores, key=lambda n: self._rivals_deployed[n][0])]
            more |= by_group(
                self.held_out, self.groups, best, deployed, self.linked, self.min_group
            )
        whole = joined.headline(measured)
        without = shuffled or {name: finished(_without(name, shares, joined)) for name in shares}
        lost = {name: whole - joined.headline(scores) for name, scores in without.items()}
        found = self.quality(measured, deployed)
        return found.model_copy(update=more | {"contributions": lost})

    def quality(self, measured: Floats, deployed: Floats | None) -> Quality:
        """``measured`` covers the ``scored`` rows, and ``deployed`` all the held-out ones."""
        gains = _gains(self._joined, measured, self._rivals_measured)
        figures = self._measured(measured) | {"gains": gains, "gain": gains[LOCAL.name]}
        if deployed is not None:
            gains = _gains(self.held_out, deployed, self._rivals_deployed)
            overall = self.held_out.metrics(deployed, lift=self.least == 1)
            figures |= {
                "auc_deployed": overall.get("auc"),
                "gain_deployed": gains[LOCAL.name],
                "gains_deployed": gains,
                "metrics_deployed": overall,
                "segments": self._segments(deployed),
            }
        return Quality(**figures)

    def _measured(self, scores: Floats) -> dict[str, Any]:
        joined = self._joined
        found, band = joined.metrics(scores), bands(joined, scores, self.least)
        tenths = deciles(joined, scores, band)
        figures = {"metrics": found, "auc": found.get("auc"), "deciles": tenths}
        if joined.task is not BINARY:
            return figures | {"error": 1 - found["accuracy"] if "accuracy" in found else None}
        if self.least > 1:  # the exact top tenth may differ from a decile by a few people
            found["lift_10"] = metrics.lift(joined.labels, -band, 0.1, joined.weights)
            if not tenths:
                del found["lift_10"]
        return figures | {
            "error": metrics.error_rate(joined.labels, scores, joined.weights),
            "mean_probability": joined.mean(BINARY.expected(scores)),
            "roc": roc_curve(joined, band),
            "calibration": calibration(tenths),
        }

    def _segments(self, deployed: Floats) -> dict[str, Segment]:
        if self.linked is None or self.linked.all() or not self.linked.any():
            return {}
        segments = {}
        for name, rows in ("linked", self.linked), ("unlinked", ~self.linked):
            part = self.held_out.take(rows)
            segments[name] = Segment(
                **group_figures(self.held_out, deployed, rows),
                metrics=part.metrics(deployed[rows], lift=self.least == 1),
            )
        return segments

    @cached_property
    def _joined(self) -> LabelledRows:
        return self.held_out.take(self.scored)

    @cached_property
    def _own_blend(self) -> Floats:
        return blend(self.held_out, list(self.own.scores.values()))

    @cached_property
    def _rivals_measured(self) -> dict[str, tuple[float, Floats]]:
        return {n: self._joined.influences(x[self.scored]) for n, x in self.own.scores.items()}

    @cached_property
    def _rivals_deployed(self) -> dict[str, tuple[float, Floats]]:
        return {name: self.held_out.influences(self.own.scores[name]) for name in self.own.scores}


def _gains(
    sample: LabelledRows, scores: Floats, rivals: Mapping[str, tuple[float, Floats]]
) -> dict[str, Gain]:
    ours, influences = sample.influences(scores)
    return {
        name: Gain.of(Estimate.of(ours - theirs, influences - others, sample.people), sample.task)
        for name, (theirs, others) in rivals.items()
    }


def _without(name: str, shares: Mapping[str, Floats], sample: LabelledRows) -> Floats:
    """The scores with one party's share held at its mean."""
    rest = sum(share for other, share in shares.items() if other != name)
    return np.asarray(rest + np.average(shares[name], axis=0, weights=sample.weights))


# The best linear blend of several scores, and the score that the lead uses today.


_RIDGE = 1e-6  # keeps the weights finite where the scores separate the classes


def blend(
    sample: LabelledRows, scores: Sequence[Floats], others: Sequence[Floats] | None = None
) -> Floats:
    """An intercept and a weight for each of ``scores``, fitted to ``sample`` (stacking).

    The blend is of the same rows, or of the ``others`` that the same models scored.
    """
    from scipy.optimize import minimize

    given, task, count = np.stack(scores), sample.task, len(scores)
    centre = given.mean(axis=1, keepdims=True)
    spread = (given - centre).std(axis=tuple(range(1, given.ndim)), keepdims=True)
    spread[spread <= 1e-9 * np.abs(centre).max()] = np.inf  # a constant has nothing to give
    inputs, shares = (given - centre) / spread, sample.weights / sample.weights.sum()
    labels, offset, unit = sample.labels, 0.0, 1.0
    if task is REGRESSION:
        offset, unit = float(labels.mean()), float(labels.std()) or 1.0
        labels = (labels - offset) / unit

    def blended(weights: Floats, parts: Floats) -> Floats:
        return np.asarray(np.tensordot(weights[:count], parts, 1) + weights[count:])

    def cost(weights: Floats) -> tuple[float, Floats]:
        total = blended(weights, inputs)
        slope = (task.slope(labels, total).T * shares).T
        gradient = np.append(np.tensordot(inputs, slope, slope.ndim), slope.sum(axis=0))
        penalty = _RIDGE * weights @ weights / 2
        return float(shares @ task.loss(labels, total) + penalty), gradient + _RIDGE * weights

    start = np.zeros(count + centre[0].size)
    best = minimize(cost, start, jac=True, method="L-BFGS-B", tol=1e-10).x
    wanted = inputs if others is None else (np.stack(others) - centre) / spread
    return offset + unit * blended(best, wanted)


def current_scores(training: LabelledRows, known: Floats, wanted: Floats) -> Floats:
    """Values of the study's ``baseline`` column as scores, on any scale and in either direction.

    ``known`` are the training rows' values, which fix the scale. The order of the ``wanted``
    values is kept or reversed, so the AUC is the column's own.
    """
    values = np.append(known, wanted)
    if training.task is BINARY:
        if values.min() > 0 and values.max() < 1:
            values = np.log(values / (1 - values))
        else:  # arcsinh is linear near the median, and tames wild values
            low, middle, high = np.quantile(known, [0.05, 0.5, 0.95])
            values = np.arcsinh((values - middle) / (high - low or 1.0))
    return blend(training, [values[: len(known)]], [values[len(known) :]])
