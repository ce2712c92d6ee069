"""One party's share of a linear model, in the units of its own columns."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedvrl.arrays import Floats
from fedvrl.features.encoding import Features
from fedvrl.learning.linear import fit_rows, scaled, sharpness, stacked
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

_CHUNK_ROWS = 1 << 14


class Coefficient(BaseModel):
    """What a term adds to the score for each unit of its column, or when its level holds.

    A multiclass model has a ``value`` for each class. Only maximum likelihood gives a
    ``standard_error``, and not for a reference level or a dropped term.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    term: str
    value: float | tuple[float, ...]
    standard_error: float | None = Field(default=None, ge=0)


class Scorer(BaseModel):
    """One party's share of a linear score: ``intercept`` plus its terms times their coefficients.

    Scores are (rows,), or (rows, classes) where there is an intercept for each class. ``means`` are
    those of the encoded terms in training, from which contributions are measured.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    intercept: float | tuple[float, ...]
    coefficients: tuple[Coefficient, ...]
    features: Features
    means: tuple[float, ...] | None = None

    @model_validator(mode="after")
    def _one_coefficient_a_term(self) -> Self:
        if len(self.coefficients) != len(self.features.terms) or any(
            np.shape(each.value) != np.shape(self.intercept) for each in self.coefficients
        ):
            raise ValueError("needs one coefficient for each term and class")
        if self.means is not None and len(self.means) != len(self.coefficients):
            raise ValueError("needs one mean for each term")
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
        fits = fit_rows(features.encode(table.features), table, study)
        return cls.from_weights(features, *stacked(scaled(fits, sharpness(table, study))))

    def shifted(self, by: float | Floats) -> Self:
        """With ``by`` added to every score."""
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
        encoded, weights = self.features.encode(frame), np.atleast_2d(self.weights.T)
        intercept = np.asarray(self.intercept) + self.features.units()[1] @ self.values
        scores = np.full((len(frame), len(weights)), intercept)
        for start in range(0, len(frame), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            for column, own in enumerate(weights):
                # Not a matrix product, whose rounding depends on a row's position.
                scores[rows, column] += (np.ascontiguousarray(encoded[rows]) * own).sum(axis=1)
        return scores.reshape(len(frame), *intercept.shape)

    def centred_on(self, frame: pd.DataFrame) -> Self:
        """With the ``means`` of the first of these rows, which are shuffled."""
        means = self.features.encode(frame.iloc[:_CHUNK_ROWS]).mean(axis=0)
        return self.model_copy(update={"means": tuple(means.tolist())})

    def contributions(self, frame: pd.DataFrame) -> Floats:
        """(rows, scores, columns): how far each column moves a score from the average row's.

        Without ``means``, that is the average of these rows.
        """
        encoded, weights = self.features.encode(frame), np.atleast_2d(self.weights.T)
        means = encoded.mean(axis=0) if self.means is None else np.array(self.means)
        moved, start = np.empty((len(frame), len(weights), len(self.features.codings))), 0
        for column, coding in enumerate(self.features.codings):
            terms = slice(start, start := start + len(coding.terms()))
            moved[:, :, column] = (encoded[:, terms] - means[terms]) @ weights[:, terms].T
        return moved
