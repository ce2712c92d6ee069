"""The linear model for people whom only some of the partners know.

One ridge is fitted to all the linked rows, with zeros for an absent partner's centred terms and a
presence term for each partner: the missing-indicator method. By itself that is miscalibrated. The
lead's columns should count for more where a partner that repeats them is absent, and a score that
knows less should be less sure. So each party's part of that fit, and the lead's own model, become
the few columns, or axes, of a calibrated model for each pattern of presence. The stored model is
the nearest one to those of the form

    the lead's part + for each partner: its part if present, or else the lead's substitute for it.

All of this needs only moments, in any rotation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, Solution, share_on, solve, task_fits
from fedvrl.learning.tasks import Task, task_named
from fedvrl.study import Study

_PRIOR_ROWS = 20  # what the whole table counts for, beside the rows of one pattern
_RIDGE_ROWS = 1
_UNSEEN = 1e-9  # the weight of a pattern that training did not have
_NEARLY_ALL = 0.1  # a partner that lacks less than this share is more and more like any party
_TINY = 1e-9


class PatternSums(NamedTuple):
    """``patterns`` is (patterns, partners). Each has weighted ``sums`` of products over its rows.

    The factors are the lead's axes, the labels and a constant 1, in that order.
    """

    patterns: Bools
    sums: Floats


class FirstFit(NamedTuple):
    """The missing-indicator ridge, with what ``task_fits`` needs to calibrate it.

    The columns of the ``moments`` are the standardised terms, and then each partner's presence.
    ``terms`` has each party's number of terms.
    """

    moments: Sequence[Moments]
    solution: Solution
    terms: Sequence[int]
    task: Task
    sharpness: float
    bounded: float | None


class Mixture(NamedTuple):
    """Each party's weights on its axes, (axes, scores), and the lead's ``substitutes``.

    Those are (partners, the lead's axes and a constant, scores). ``fits`` have all but weights.
    """

    weights: list[Floats]
    substitutes: Floats
    fits: list[LinearFit]

    def unpooled(self, places: Sequence[int]) -> "Mixture":
        """With the score in each class's place, where there are classes."""
        at = list(places) or [0]
        fits = [self.fits[place] for place in at]
        return Mixture([own[:, at] for own in self.weights], self.substitutes[:, :, at], fits)

    def among(self, used: Sequence[bool]) -> "Mixture":
        """For all the parties, where it is of those ``used``. The others have no axes."""
        own, none = iter(self.weights), self.weights[0][:0]
        substitutes = np.zeros((len(used) - 1, *self.substitutes.shape[1:]))
        substitutes[list(used[1:])] = self.substitutes
        return Mixture([next(own) if each else none for each in used], substitutes, self.fits)


def orthonormal(directions: Floats) -> Floats:
    """A party's axes: an orthonormal basis of the span of these columns."""
    lengths = np.maximum(np.linalg.norm(directions, axis=0), 1e-300)
    axes, values, _ = np.linalg.svd(directions / lengths, full_matrices=False)
    return np.asarray(axes[:, values > 1e-5])


def by_pattern(first: FirstFit, axes: Sequence[Floats], totals: PatternSums) -> Mixture:
    """``axes`` are each party's, (all the terms, axes). With nobody absent, this is ``first``."""
    owners = np.repeat(np.arange(len(axes)), [own.shape[1] for own in axes])
    law = _Law.of(first, np.hstack(axes), owners, totals)
    lead, width = np.append(owners == 0, True), len(owners)
    rows, targets = [], []
    for pattern, share, second in law.patterns():
        known = np.append(True, pattern)[owners]
        fits = _submodel(first, second, known, law.coverage[owners])
        used = [*range(width), -1]
        root = _root(second[np.ix_(used, used)]) * np.append(known, True) * share**0.5
        rows.append(np.hstack([root, *(root[:, lead] * absent for absent in ~pattern)]))
        targets.append(root @ np.array([[*fit.weights, fit.intercept] for fit in fits]).T)
    solved = np.linalg.lstsq(np.vstack(rows), np.vstack(targets), rcond=1e-12)[0]
    weights, [intercepts], substitutes = np.split(solved, [width, width + 1])
    whole = task_fits(first.solution, first.moments, first.task, first.sharpness, first.bounded)
    return Mixture(
        [weights[owners == party] for party in range(len(axes))],
        substitutes.reshape(len(axes) - 1, lead.sum(), -1),
        [replace(fit, intercept=float(b)) for fit, b in zip(whole, intercepts, strict=True)],
    )


@dataclass(frozen=True)
class _Law:
    """The second moments of all the axes, the centred labels and a constant, in any pattern.

    Those of each partner's presence and of the lead's ``own`` columns are known for each pattern.
    A partner's axes are a linear function of these, by ``loadings``, plus a ``residual``. Both are
    estimated where the partner is present, and taken to be the same in every pattern. Without the
    presences, what one of them says of the label would be put down to another partner's columns.
    """

    seen: Bools
    shares: Floats
    own: Floats
    loadings: Floats
    residual: Floats
    coverage: Floats
    count: float

    @classmethod
    def of(cls, first: FirstFit, axes: Floats, owners: Int64s, totals: PatternSums) -> Self:
        moments, seen = first.moments, totals.patterns
        marks, flags = np.s_[len(axes) :], seen.shape[1]
        presences = np.eye(len(axes) + flags)[:, marks]
        whole = _second_moments(moments, np.hstack([presences, np.pad(axes, ((0, flags), (0, 0)))]))
        whose = np.pad(owners, (flags, len(moments) + 1))
        lead, count = whose == 0, max(moments[0].count, 1)
        coverage = np.append(1, moments[0].mean[marks])
        both = np.pad(moments[0].covariance[marks, marks], (1, 0)) + np.outer(coverage, coverage)

        centring = np.eye(lead.sum())
        centring[-1 - len(moments) : -1, -1] = [-each.label_mean for each in moments]
        lifts = np.tile(centring[:, flags:], (len(seen), 1, 1))
        lifts[:, :flags, -1] = seen
        sums = lifts @ totals.sums @ lifts.swapaxes(1, 2) / max(totals.sums[:, -1, -1].sum(), _TINY)
        shares, overall = sums[:, -1, -1], whole[np.ix_(lead, lead)]
        sums = sums + shares[:, None, None] * (overall - sums.sum(axis=0))  # if they are a sample's

        prior, flagged = _PRIOR_ROWS / count, np.diag(np.arange(len(overall)) < flags)

        def among(*partners: int) -> Floats:
            """With a ridge on the presences, which may hardly vary there."""
            rows = seen[:, np.subtract(partners, 1)].all(axis=1)
            share = shares[rows].sum()
            return np.asarray(
                (sums[rows].sum(axis=0) + _RIDGE_ROWS / count * flagged) / share
                if share
                else overall
            )

        loadings, residual = np.eye(len(whose))[:, lead], np.zeros(whole.shape)
        partners = range(1, len(coverage))
        for p in partners:
            loadings[whose == p] = whole[whose == p][:, lead] @ _inverse(among(p)) / coverage[p]
        for p, q in product(partners, partners):
            block = np.ix_(whose == p, whose == q)
            explained = both[p, q] * loadings[whose == p] @ among(p, q) @ loadings[whose == q].T
            doubt = (p != q) * _PRIOR_ROWS / count * max(1 - both[p, q], 0)
            residual[block] = (whole[block] - explained) / (both[p, q] + doubt)
        residual = _root(residual).T @ _root(residual)
        freedom = first.solution.leverage * count / max(sum(first.terms), 1)  # of one term
        for p in partners:
            by_chance = first.terms[p] * freedom / (count * coverage[p])
            by_chance *= min(max(1 - coverage[p], 0) / _NEARLY_ALL, 1)
            own = whose == p
            loadings[own] = _shrunk(
                loadings[own], residual[np.ix_(own, own)], among(p), len(moments), by_chance
            )
        each = np.vstack([(sums + prior * overall) / (shares + prior)[:, None, None], [overall]])
        uncentring = np.eye(len(whose))
        uncentring[np.ix_(lead, lead)] = np.linalg.inv(centring)
        loadings = (uncentring @ loadings)[flags:]
        return cls(seen, shares, each, loadings, residual[flags:, flags:], coverage, count)

    def patterns(self) -> list[tuple[Bools, float, Floats]]:
        """Each with its share. Everybody's pattern follows, and that with each one absent."""
        partners = self.seen.shape[1]
        unseen = ~np.eye(partners + 1, partners, dtype=np.bool_)
        found = [*zip(self.seen, self.shares, self.own, strict=False)]
        found += [(pattern, _UNSEEN, self.own[-1]) for pattern in unseen]
        lift = self.loadings
        return [(p, share, lift @ own @ lift.T + self.residual) for p, share, own in found]


def _second_moments(moments: Sequence[Moments], axes: Floats) -> Floats:
    """Of the axes, the centred labels and a constant. Several labels are a row's classes."""
    first, terms = moments[0], np.s_[: len(axes)]
    cross = axes.T @ np.column_stack([each.label_covariance[terms] for each in moments])
    means = np.array([each.label_mean for each in moments])
    labels = -np.outer(means, means)
    np.fill_diagonal(labels, [each.label_variance or 0 for each in moments])
    covariance = np.block(
        [[axes.T @ first.covariance[terms, terms] @ axes, cross], [cross.T, labels]]
    )
    mean = np.concatenate([first.mean[terms] @ axes, np.zeros(len(moments)), [1]])
    return np.asarray(np.pad(covariance, (0, 1)) + np.outer(mean, mean))


def _shrunk(loadings: Floats, residual: Floats, own: Floats, labels: int, chance: float) -> Floats:
    """A partner's ``loadings``, with the James-Stein factor on what it adds to the lead's columns.

    Its axes were fitted to these rows, so even noise explains a share ``chance`` of each label.
    """
    is_label = np.isin(np.arange(len(own)), np.arange(-1 - labels, -1) + len(own))
    news = np.eye(len(own))[is_label]  # the labels, less what the lead's axes predict of them
    news[:, ~is_label] = -own[is_label][:, ~is_label] @ _inverse(own[~is_label][:, ~is_label])
    told = loadings[:, is_label] @ news
    signal = told @ own @ told.T
    explained = np.trace(signal @ _inverse(signal + residual)) / max(labels - 1, 1)
    return np.asarray(loadings - told * min(chance / max(explained, _TINY), 1))


def _submodel(first: FirstFit, second: Floats, known: Bools, coverage: Floats) -> list[LinearFit]:
    """The first fit's ridge on the ``known`` axes, each penalised the more as its rows are few."""
    mean, axes, count = second[-1, :-1], np.s_[: len(known)], first.moments[0].count
    covariance, labels = second[:-1, :-1] - np.outer(mean, mean), range(len(known), len(mean))
    among, cross = covariance[axes, axes], covariance[axes, len(known) :]
    penalised = among + np.diag(first.solution.ridge / coverage)
    weights = np.zeros(cross.shape)
    weights[known] = _inverse(penalised[np.ix_(known, known)]) @ cross[known]
    moments = [
        Moments(count, mean[axes], among, mean[at], covariance[axes, at], covariance[at, at])
        for at in labels
    ]
    solution = first.solution._replace(directions=weights)
    return task_fits(solution, moments, first.task, first.sharpness, first.bounded or 0.0)


def _inverse(matrix: Floats) -> Floats:
    """A pseudo-inverse that does not depend on the columns' units."""
    sizes = np.sqrt(np.maximum(np.diag(matrix), 0))
    scales = np.outer(*[np.divide(1, sizes, np.zeros(len(sizes)), where=sizes > 0)] * 2)
    return np.asarray(np.linalg.pinv(matrix * scales, rcond=_TINY, hermitian=True) * scales)


def _root(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.sqrt(np.maximum(values, 0))).T)


@dataclass(frozen=True)
class OpenFit:
    """The same where the moments are open, and so not yet standardised.

    ``axes`` are on the standardised terms. A term is standardised over the rows that have it.
    """

    first: FirstFit
    axes: list[Floats]
    owners: Int64s
    mean: Floats
    scale: Floats

    @classmethod
    def of(
        cls,
        moments: Sequence[Moments],
        terms: Sequence[int],
        uneven: Bools,
        study: Study,
        sharpness: float,
    ) -> Self:
        ridge, task = study.ridge, task_named(study.task)
        owners, raw = np.repeat(np.arange(len(terms)), terms), moments[0]
        width, marks = len(owners), len(owners) - 1 + owners
        coverage = np.append(1, raw.mean[width:])[owners]
        mean, centring = raw.mean[:width] / coverage, np.eye(len(raw.mean))
        centring[np.flatnonzero(owners), marks[owners > 0]] = -mean[owners > 0]
        variances = np.diag(centring @ raw.covariance @ centring.T)[:width] / coverage
        varies = variances > 1e-12 * mean**2
        scale = np.divide(1, np.sqrt(abs(variances)), np.zeros(width), where=varies)
        centring[:width] *= scale[:, None]
        centre = np.append(np.zeros(width), raw.mean[width:])
        covariance = centring @ raw.covariance @ centring.T
        standard = [
            replace(
                each,
                mean=centre,
                covariance=covariance,
                label_covariance=centring @ each.label_covariance,
            )
            for each in moments
        ]
        solution = solve(standard, ridge, scaled=True)
        marked = np.pad(uneven, (0, len(terms) - 1))
        bounded = share_on(marked, solution.directions[:, 0], standard[0])
        parts = [solution.directions[:width] * (owners == p)[:, None] for p in range(len(terms))]
        alone = solve([_first_columns(each, terms[0]) for each in standard], ridge, scaled=True)
        parts[0] = np.hstack([parts[0], np.pad(alone.directions, ((0, width - terms[0]), (0, 0)))])
        first = FirstFit(standard, solution, terms, task, sharpness, bounded)
        return cls(first, list(map(orthonormal, parts)), owners, mean, scale)

    def raw_axes(self) -> list[Floats]:
        """Each party's, on its own terms as they were given, and then on a constant."""
        raw = [(axes * self.scale[:, None])[self.owners == p] for p, axes in enumerate(self.axes)]
        return [np.vstack([own, -self.mean[self.owners == p] @ own]) for p, own in enumerate(raw)]


def _first_columns(moments: Moments, count: int) -> Moments:
    return replace(
        moments,
        mean=moments.mean[:count],
        covariance=moments.covariance[:count, :count],
        label_covariance=moments.label_covariance[:count],
    )
