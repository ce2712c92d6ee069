"""How ``dp-linked`` spends its budget, as the study and the column names fix it.

Party i's part of a joined row has a squared length of at most a_i. One person has a row at each
party, and a wrong link puts those rows in different joined rows, so no bound may assume that they
meet. Replace the person's rows at the parties in C. The blocks of Z'Z then move by at most

    |own block of i|^2  <= 2 a_i^2                        if i is in C, and else 0
    |block of i and j|  <= 2 sqrt(a_i a_j) for each of i and j that is in C

in the Frobenius norm, for any one-to-one links. Two parties each add noise to every entry. The
coordinator faces both shares, and a party at least one, but its own rows are no secret from it.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.features.terms import Term
from fedvrl.learning.tasks import REGRESSION, task_named
from fedvrl.privacy.gaussian import gaussian_noise, least_scale, noise_scale
from fedvrl.privacy.guarantee import public_features, require_public_knowledge
from fedvrl.study import Study
from fedvrl.study.toml import toml_key

LENGTH = 2**11
"""The most that a joined row's length can be, in the integers that are joined."""

SCALING_SHARE = 0.1
"""Of the Gaussian mechanism's 1 / noise^2, what the parties together spend on their scales."""

MEAN_SHARE = 0.2
"""Likewise, what the lead spends on the mean of a numeric label, before any clipping."""

LABEL_SHARE, CONSTANT_SHARE = 0.3, 0.04
"""Of a joined row's squared length. The features have the rest."""

MOST_TERMS = 500
"""For one party. The number of noisy moments grows with the square of the terms."""

_TAIL = 12  # standard deviations of noise that the engines' integers leave room for


@dataclass(frozen=True)
class NoiseBudget:
    """Every role works this out for itself, and gets the same."""

    study: Study
    features: dict[str, Features]
    calibrate: Callable[[float, float], float] = noise_scale

    @classmethod
    def of(cls, study: Study, columns: Mapping[str, Sequence[str]]) -> Self:
        return cls(study, cls.forecast(study, columns).features)

    @classmethod
    def forecast(cls, study: Study, columns: Mapping[str, Sequence[str]]) -> Self:
        """The same, with the noise estimated, for checks and advice."""
        require_public_knowledge(study, columns, shared=False)
        features = {name: public_features(study, columns[name], MOST_TERMS) for name in study.names}
        budget = cls(study, features, least_scale)
        if budget.bound > 1 << 24:
            raise PublicInputError(
                "epsilon is too small for any model. Raise it under [privacy].", code="epsilon"
            )
        return budget

    def feature_share(self, party: str) -> float:
        columns = sum(len(features.columns) for features in self.features.values())
        own = len(self.features[party].columns)
        return (1 - LABEL_SHARE - CONSTANT_SHARE) * own / max(columns, 1)

    def share(self, party: str) -> float:
        """a_i, as a part of ``LENGTH`` squared."""
        extra = LABEL_SHARE + CONSTANT_SHARE if party == self.study.lead else 0.0
        return self.feature_share(party) + extra

    def sensitivity(self, changed: Collection[str]) -> float:
        """Of Z'Z in the Frobenius norm, when one person's rows are replaced at these parties."""
        shares = np.array([self.share(name) for name in self.study.names])
        moves = np.array([name in changed for name in self.study.names], dtype=np.float64)
        blocks = (2 * np.add.outer(moves, moves)) ** 2 * np.outer(shares, shares)
        np.fill_diagonal(blocks, 2 * moves * shares**2)
        return math.sqrt(blocks.sum()) * LENGTH**2

    @property
    def deviation(self) -> float:
        """Of one party's noise on the diagonal. An entry off it stands twice, and gets 1/sqrt 2."""
        names = set(self.study.names)
        to_parties = max(self.sensitivity(names - {name}) for name in names)
        to_coordinator = self.sensitivity(names) / math.sqrt(2)
        share = 1 - SCALING_SHARE - MEAN_SHARE * (self.mean_deviation is not None)
        return self._scale(share) * max(to_parties, to_coordinator)

    @property
    def mean_deviation(self) -> float | None:
        """Of the noise on a numeric label's own sum, at a sensitivity of 1."""
        return self._scale(MEAN_SHARE) if task_named(self.study.task) is REGRESSION else None

    @property
    def scaling_deviation(self) -> float:
        """Of the noise on a party's own sums, at a sensitivity of 1."""
        return self._scale(SCALING_SHARE / len(self.study.names))

    @property
    def bound(self) -> int:
        """Declared for every column, so that the engines have room for the noise at one link."""
        return math.ceil(math.sqrt(LENGTH**2 + _TAIL * math.sqrt(2) * self.deviation))

    def terms(self, party: str) -> tuple[Term, ...]:
        """The party's columns of Z: its features, and then the lead's label and a constant."""
        bound = self.bound
        own = [
            Term(column=t.column, kind="numeric", bound=bound) for t in self.features[party].terms
        ]
        if party == self.study.lead:
            own.append(Term(column="", kind="label", bound=bound))
        return (*own, Term(column="", kind="constant", bound=bound))

    def noise(self, seed: int | None = None) -> Int64s:
        """One share of the noise on Z'Z: whole numbers, and symmetric."""
        width = sum(len(self.terms(name)) for name in self.study.names)
        rows, columns = np.triu_indices(width)
        draws = gaussian_noise(len(rows), seed) * self.deviation
        noise = np.zeros((width, width), np.int64)
        noise[rows, columns] = np.rint(np.where(rows == columns, draws, draws / math.sqrt(2)))
        noise[columns, rows] = noise[rows, columns]
        return noise

    def _scale(self, share: float) -> float:
        """Gaussian mechanisms compose exactly, by adding 1 / noise^2 (Dong, Roth and Su 2022)."""
        privacy = self.study.privacy
        return self.calibrate(privacy.epsilon, privacy.delta) / math.sqrt(share)


def require_private_study(study: Study) -> None:
    """Refuse the settings under which something other than the noisy moments would tell."""
    label = study.column(study.label)
    if task_named(study.task) is REGRESSION and not (label and label.bounds):
        raise PublicInputError(
            "dp-linked needs public bounds for a numeric label. Under [columns], add "
            f"{toml_key(study.label)} = {{ bounds = [LOW, HIGH] }}, from what is known without "
            "looking at the data.",
            code="public-bounds",
        )
