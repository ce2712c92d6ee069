"""The linear model: one party's share of it, in the units of its own columns, and how it scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.features.encoding import Features
from fedvrl.features.terms import uneven
from fedvrl.learning.amounts import ScoreOutline, Softplus, is_amount
from fedvrl.learning.joint import Cause
from fedvrl.learning.metrics import Z_95
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, fit_task, stacked
from fedvrl.learning.summed import SummedPart
from fedvrl.learning.tasks import (
    BINARY,
    MULTICLASS,
    Targets,
    Task,
    task_named,
    weight_effect,
    whole_weights,
)
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

_CHUNK_ROWS = 1 << 14
_SAMPLE = 50_000  # rows on which the sharpness is measured
_CLEARLY = 0.98  # of the loss


class Coefficient(BaseModel):
    """What a term adds to the score for each unit of its column, or when its level holds.

    A multiclass model has a ``value`` for each class. Only maximum likelihood gives a
    ``standard_error``, and not for a reference level or a dropped term.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    term: str
    value: float | tuple[float, ...]
    standard_error: float | None = Field(default=None, ge=0)


class Scorer(SummedPart):
    """One party's share of a linear score: ``intercept`` plus its terms times their coefficients.

    Scores are (rows,), or (rows, classes) where there is an intercept for each class. ``means`` are
    those of the encoded terms in training, from which contributions are measured. The lead's
    ``substitutes`` are what it adds in place of each partner that is absent: a coefficient for each
    term, and then an intercept.
    """

    intercept: float | tuple[float, ...]
    coefficients: tuple[Coefficient, ...]
    features: Features
    means: tuple[float, ...] | None = None
    substitutes: tuple[tuple[float | tuple[float, ...], ...], ...] = ()

    @model_validator(mode="after")
    def _one_coefficient_a_term(self) -> Self:
        if len(self.coefficients) != len(self.features.terms) or any(
            np.shape(each.value) != np.shape(self.intercept) for each in self.coefficients
        ):
            raise ValueError("needs one coefficient for each term and class")
        if self.means is not None and len(self.means) != len(self.coefficients):
            raise ValueError("needs one mean for each term")
        shape = len(self.coefficients) + 1, *np.shape(self.intercept)
        if any(np.shape(line) != shape for line in self.substitutes):
            raise ValueError("needs one coefficient for each term in a substitute")
        return self

    @classmethod
    def from_weights(
        cls,
        features: Features,
        weights: Floats,
        intercept: float | Floats = 0.0,
        errors: Floats | None = None,
    ) -> Self:
        """From weights on the encoded integers: (terms,), or (terms, classes).

        ``errors`` are their standard errors, with NaN for a term that has none.
        """
        scale, offset = features.units()
        values = (weights.T / scale).T
        spreads = np.full(len(scale), np.nan) if errors is None else errors / scale
        return cls(
            intercept=np.asarray(intercept - offset @ values).tolist(),
            coefficients=tuple(
                Coefficient(term=term, value=value, standard_error=None if np.isnan(e) else e)
                for term, value, e in zip(features.labels(), values.tolist(), spreads, strict=True)
            ),
            features=features,
        )

    @classmethod
    def train(cls, table: PartyTable, study: Study) -> Self:
        """The model that a party with labels gets from its own columns."""
        features = Features.of(table, study)
        encoded, factor = features.encode(table.features), sharpness(table, study)
        fits = fit_rows(encoded, uneven(features.terms), table, study, factor)
        return cls.from_weights(features, *stacked(fits)).never_negative(table, fits[0].outline)

    def with_substitutes(self, lines: Sequence["Scorer"]) -> Self:
        """From a linear score on the same terms for each partner."""
        kept = tuple((*(c.value for c in own.coefficients), own.intercept) for own in lines)
        return self.model_copy(update={"substitutes": kept})

    def never_negative(self, lead: PartyTable, outline: ScoreOutline | None) -> Self:
        """The lead's share with a ``softplus``, if the label is an amount."""
        if not is_amount(lead):
            return self
        softplus = Softplus.fit(outline, self.share(lead.features), lead.weights)
        return self.model_copy(update={"softplus": softplus})

    def shifted(self, by: float | Floats) -> Self:
        """With the usual score higher ``by`` so much."""
        if self.softplus:
            return self.model_copy(update={"softplus": self.softplus.raised(float(by))})
        intercept = np.add(self.intercept, by).tolist()
        return type(self)(**dict(self) | {"intercept": intercept})

    @property
    def values(self) -> Floats:
        """The coefficients: (terms,), or (terms, classes)."""
        values = np.array([coefficient.value for coefficient in self.coefficients])
        return values.reshape(len(values), *np.shape(self.intercept))

    @property
    def weights(self) -> Floats:
        """The coefficients on the encoded integers."""
        return (self.values.T * self.features.units()[0]).T

    def score(self, frame: pd.DataFrame) -> Floats:
        """As a model by itself."""
        return self.finished(self.share(frame))

    def share(self, frame: pd.DataFrame) -> Floats:
        return self._line(self.features.encode(frame), self.values, np.asarray(self.intercept))

    def substitute_scores(self, frame: pd.DataFrame) -> Floats | None:
        if not self.substitutes:
            return None
        encoded, lines = self.features.encode(frame), np.array(self.substitutes)
        scores = np.stack([self._line(encoded, own[:-1], own[-1]) for own in lines], axis=1)
        return scores.reshape(len(frame), len(lines), self.outputs)

    def _line(self, encoded: Integers, values: Floats, intercept: Floats) -> Floats:
        scale, offset = self.features.units()
        weights, intercept = np.atleast_2d(values.T * scale), intercept + offset @ values
        scores = np.full((len(encoded), len(weights)), intercept)
        for start in range(0, len(encoded), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            for column, own in enumerate(weights):
                # Not a matrix product, whose rounding depends on a row's position.
                scores[rows, column] += (np.ascontiguousarray(encoded[rows]) * own).sum(axis=1)
        return scores.reshape(len(encoded), *intercept.shape)

    @property
    def is_centred(self) -> bool:
        return self.means is not None

    def centred_on(self, frame: pd.DataFrame) -> Self:
        """With the ``means`` of the first of these rows, which are shuffled."""
        means = self.features.encode(frame.iloc[:_CHUNK_ROWS]).mean(axis=0)
        return self.model_copy(update={"means": tuple(means.tolist())})

    @property
    def outputs(self) -> int:
        return int(np.size(self.intercept))

    def reach(self) -> float:
        return float(abs(self.weights) @ [term.bound for term in self.features.terms])

    def own_cause(self, frame: pd.DataFrame) -> Cause:
        """Without ``means``, contributions are measured from the average of these rows."""
        encoded, weights = self.features.encode(frame), np.atleast_2d(self.weights.T)
        means = encoded.mean(axis=0) if self.means is None else np.array(self.means)
        moved, start = np.empty((len(frame), len(weights), len(self.features.codings))), 0
        for column, coding in enumerate(self.features.codings):
            terms = slice(start, start := start + len(coding.terms()))
            moved[:, :, column] = (encoded[:, terms] - means[terms]) @ weights[:, terms].T
        return Cause.of(moved, self.features.columns)

    def reason_names(self) -> tuple[str, ...]:
        return self.features.columns

    def summary(self, task: Task, classes: Sequence[str] | None) -> pd.DataFrame:
        table = pd.DataFrame({"term": [each.term for each in self.coefficients]})
        if task is MULTICLASS:
            names = pd.DataFrame({"class": classes or range(np.size(self.intercept))})
            table = table.merge(names, how="cross")
        errors = np.array([each.standard_error for each in self.coefficients], np.float64)
        value, error = self.values.ravel(), np.repeat(errors, np.size(self.intercept))
        low, high = value - Z_95 * error, value + Z_95 * error
        table = table.assign(coefficient=value, standard_error=error, low=low, high=high)
        if task is not BINARY:
            return table
        with np.errstate(over="ignore"):
            odds = np.exp([value, low, high])
        return table.assign(odds_ratio=odds[0], odds_ratio_low=odds[1], odds_ratio_high=odds[2])


def fit_rows(
    encoded: Integers,
    marked: Bools | None,
    lead: PartyTable,
    study: Study,
    factor: float,
    rows: Int64s | slice = slice(None),
) -> list[LinearFit]:
    """``fit_task`` in the clear. ``encoded`` has the terms of these ``rows`` of the ``lead``.

    Those that are ``marked`` are uneven.
    """
    return fit_task(moments_of(encoded, lead, study, rows), study, factor, marked)


def moments_of(
    encoded: Integers, lead: PartyTable, study: Study, rows: Int64s | slice
) -> list[Moments]:
    targets, least = Targets.of(lead, study), study.privacy.min_group
    weights = None if lead.weights is None else whole_weights(lead.weights, least)[rows]
    moments = Moments.of_each(encoded, targets.matrix[rows], weights)
    count = moments[0].count / weight_effect(lead)
    return [replace(each, count=count).in_units(targets.units) for each in moments]


def sharpness(lead: PartyTable, study: Study) -> float:
    """The factor on a multiclass model's logits, in tenths: temperature scaling.

    Discriminant analysis is too sure of itself on skewed columns, and moments cannot show that.
    So the lead measures it on its own model. It is 1 unless that clearly does better.
    """
    if task_named(study.task) is not MULTICLASS:
        return 1.0
    sample = lead.take(np.arange(min(len(lead), _SAMPLE)) * len(lead) // min(len(lead), _SAMPLE))
    encoded = Features.of(sample, study).encode(sample.features)
    weights, intercept = stacked(fit_rows(encoded, None, sample, study, 1.0))
    assert sample.labels is not None
    logits, factors = encoded @ weights + intercept, np.arange(10, 0, -1) / 10
    each = (MULTICLASS.loss(sample.labels, factor * logits) for factor in factors)
    losses = np.array([np.average(loss, weights=sample.weights) for loss in each])
    return float(factors[losses.argmin()]) if losses.min() < _CLEARLY * losses[0] else 1.0
