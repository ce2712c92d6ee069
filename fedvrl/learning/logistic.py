"""Maximum likelihood on shares: Newton's method for logistic regression, or least squares.

The table has each party's terms, standardised by that party. The lead's are followed by the
label, and where needed by a weight and a number for the person. The circuit reveals to each
party its own coefficients, their variances, and two figures that say whether they converged.

The number of steps is fixed, so the rounds show nothing of the data. Each system is solved by the
Newton-Schulz iteration, which needs only products. If a linked person's leverage is over 1 /
sqrt(min_group) above the average, every estimate is opened as zero.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import mul
from typing import Self

import numpy as np
from scipy.special import expit

from fedvrl.arrays import Bools, Floats
from fedvrl.crypto.sharing.circuit import TABLE, Circuit, Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import (
    MATRIX_UNIT,
    diagonal,
    halved,
    is_negative,
    rescale,
    round_to,
    solve,
    symmetric,
    times,
    where,
)
from fedvrl.crypto.sharing.program import Program
from fedvrl.errors import PublicInputError
from fedvrl.features.terms import JoinDimensions
from fedvrl.learning.amounts import ScoreOutline
from fedvrl.learning.logistic_table import TERM_UNIT, WEIGHT_UNIT, label_scale
from fedvrl.learning.tasks import BINARY, task_named
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

MOST_TERMS = 200
MOST_ROWS = 1 << 23
"""Past this, a sum over the rows could overflow a word."""

EXPLAINED = "explained variance"
"""For a numeric label the lead also gets the score's weighted sum of squares, rounded."""

_COEFFICIENT_UNIT = 2**16
_ROW_UNIT = 2**18  # of a row's residual and slope
_UNEVEN = 0.3  # of a score, as a guess: nobody is told
_GRID = 1 / 8  # of the sigmoid's table
_LEVERAGE_UNIT = 2**8  # of the inverse of a mean, and so finer as the rows grow
_RECIPROCALS = 8192  # in the table that divides by a trace
# Each Newton step's rounds and error in solving. The curvature falls by about e in a step.
_LOGISTIC_STEPS = (
    (1, 0.2),
    *((rounds, 0.02) for rounds in (3, 4, 5, 6, 7, 7, 8, 8, 9, 9)),
    (12, 0.002),
)
_LONG_STEPS = range(1, 6)  # far from the optimum Newton's step is too short, so these go half again
_LEAST_SQUARES_STEPS = ((10, 0.002),) * 4


@dataclass(frozen=True)
class Problem:
    """The public sizes and settings from which every role lists the same steps.

    ``terms`` and ``rows`` are each party's, the lead first; the terms end with a constant.
    A person has at most 2^``depth`` of the lead's rows, and those are adjacent in the table.
    Up to ``blanks`` of the ``links`` are rows of zeros.
    """

    parties: tuple[str, ...]
    terms: tuple[int, ...]
    rows: tuple[int, ...]
    links: int
    binary: bool
    weighted: bool
    depth: int
    ridge: float | None
    blanks: int = 0
    min_group: int = 1

    @classmethod
    def of(cls, study: Study, outlines: Sequence[JoinDimensions], depth: int) -> Self:
        links, weighted = outlines[0].links, study.weight is not None
        lead, *others = (len(outline.bounds) for outline in outlines)
        terms, rows = (lead - 1 - weighted - bool(depth), *others), tuple(o.rows for o in outlines)
        require_size(sum(terms), max(rows))
        ridge = None if study.ridge == "auto" else study.ridge
        binary = task_named(study.task) is BINARY
        blanks, least = outlines[0].blanks, study.privacy.min_group
        return cls(study.names, terms, rows, links, binary, weighted, depth, ridge, blanks, least)

    @property
    def extras(self) -> int:
        """How many of the lead's columns are not terms: the label, any weight and any person."""
        return 1 + self.weighted + bool(self.depth)

    @property
    def most_leverage(self) -> float:
        """One person's, past which the estimates would tell too much of that person's label.

        It is the average, plus the share of a column's variance that one row can have where
        sum(x^4) / sum(x^2)^2 is at most 1 / ``min_group``.
        """
        return sum(self.terms) / max(1, self.links - self.blanks) + 1 / math.sqrt(self.min_group)

    @property
    def divisor(self) -> int:
        """The links, rounded up to a power of 2. A sum over the rows is divided by it."""
        return 1 << (self.links - 1).bit_length()


def require_size(terms: int, rows: int) -> None:
    """Refuse too many ``terms`` over all the parties, or too many ``rows`` at the largest."""
    if terms > MOST_TERMS or rows > MOST_ROWS:
        raise PublicInputError(
            f"linked-logistic handles {MOST_TERMS} terms, counting each level and bin, and "
            f"{MOST_ROWS:,} rows a party; this study has {terms:,} and {rows:,}. "
            'Ignore some columns, use basis = "linear", or choose linked.',
            code="too-wide",
        )


@lru_cache(maxsize=2)
def program(problem: Problem) -> Program:
    circuit = Circuit(word_bytes=8)
    z = circuit.input(TABLE, (sum(problem.terms) + problem.extras, problem.links))
    lead = problem.terms[0]
    x, extras = concatenate([z[:lead], z[lead + problem.extras :]]), z[lead : lead + problem.extras]
    figures, start = _fit(problem, x.read_as(TERM_UNIT), extras), 0
    for party, width in zip(problem.parties, problem.terms, strict=True):
        circuit.open(party, figures[:, start : start + width], to=party)
        start += width
    return Program(circuit)


def _fit(problem: Problem, x: Secret, extras: Secret) -> Secret:
    """(5, terms): coefficients, the last step, variances, the share left to the penalty, and 1.

    All are zero if one person has too much leverage.
    """
    size, one = len(x), x.circuit.constant(1, _COEFFICIENT_UNIT)
    y = extras[0].read_as(TERM_UNIT) * one  # a product, or rounding a residual would take a round

    def weigh(values: Secret) -> Secret:
        return values * extras[1].read_as(WEIGHT_UNIT) if problem.weighted else values

    def mean(sums: Secret) -> Secret:
        return rescale(sums / problem.divisor, MATRIX_UNIT)

    # The logistic loss curves by a quarter at most, so this bounds every Hessian.
    weighted = weigh(x)
    bound = symmetric(mean(weighted @ x.T / (4 if problem.binary else 1)))
    squares = diagonal(bound).to(_COEFFICIENT_UNIT) - 1 / _COEFFICIENT_UNIT
    unused = is_negative(squares.within(2**15))  # a term that was merged, or a reference level
    penalty = _penalty(problem, bound)
    filling = (penalty + unused / 16) * np.eye(size, dtype=np.int64)
    rough = _rough_inverse(problem, bound + filling)

    beta = x.circuit.constant(np.zeros(size), MATRIX_UNIT)
    steps = _LOGISTIC_STEPS if problem.binary else _LEAST_SQUARES_STEPS
    for number, (rounds, error) in enumerate(steps):
        short = beta.to(_COEFFICIENT_UNIT)
        beta, scores, hessian = short.to(MATRIX_UNIT), short @ x, bound
        if not problem.binary:
            residual = y - scores
        elif number:
            probability, slope = _sigmoid(scores)
            residual = y - probability
            # Rounding the weighted terms, and not the slopes, would make the Hessian lopsided.
            hessian = symmetric(mean((x * weigh(slope).to(_ROW_UNIT)) @ x.T))
        else:
            residual = y - 0.5
        residual = weigh(residual.to(_ROW_UNIT)).to(_ROW_UNIT)
        gradient = mean(x @ residual) - times(penalty, beta, mul)
        right = times(rough, gradient[:, None])
        if number == len(steps) - 1:
            right = concatenate([right, rough], axis=1)
        solved, identity = solve(times(rough, hessian + filling), right, rounds, error)
        step = solved[:, 0]
        if problem.binary and number in _LONG_STEPS:
            step = step + halved(step)
        beta = beta + step

    inverse = solved[:, 1:]
    variance = diagonal(inverse)
    unsolved = 1 - diagonal(identity) + times(penalty, variance, mul)

    def sandwich() -> Secret:
        totals = _by_person((x * residual).to(_ROW_UNIT), extras[-1], problem.depth)
        return diagonal(times(times(inverse, mean(totals @ totals.T)), inverse))

    def freedom_factor(lost: Floats) -> Floats:
        return problem.divisor / np.maximum(problem.links - lost, 1)

    if problem.weighted or problem.depth:
        variance = sandwich()
    elif not problem.binary:
        # The classical estimate is too small where the label's spread grows with a column, as a
        # cost's does, and the sandwich is too small for a rare level. So take the larger.
        errors = residual[None]
        squared = mean(errors @ errors.T)[0]
        lost = (1 - x[problem.terms[0] - 1]).sum() + (1 - unused).sum()
        lost = lost.within(size + problem.blanks + 1, signed=False)
        factor = lost.apply(freedom_factor, MATRIX_UNIT, step=max(1, problem.blanks / _RECIPROCALS))
        classical, robust = times(variance, times(squared, factor, mul), mul), sandwich()
        smaller = is_negative((classical - robust).to(2**20).within(2**19))
        variance = where(smaller, robust, classical)
    # The variance of an unused term would be that of the residuals.
    figures = stack([beta, step, variance, unsolved]) * (1 - unused)
    safe = _nobody_stands_out(problem, x, weighted, extras[-1], rough, bound + filling)
    if not problem.binary:
        slopes = beta * (np.arange(size) != problem.terms[0] - 1)
        explained = times(slopes[None], times(bound, slopes[:, None]))[0] * safe
        x.circuit.open(EXPLAINED, round_to(explained, 2**-12), to=problem.parties[0])
    return concatenate([figures, x.circuit.constant(np.ones((1, size)), MATRIX_UNIT)]) * safe


def _nobody_stands_out(
    problem: Problem, x: Secret, weighted: Secret, people: Secret, rough: Secret, bound: Secret
) -> Secret:
    """1 if no person's leverage, x' (X'WX)^-1 w x over their rows, is past the limit; else 0.

    A party can make a column, or a combination of columns, rest on one linked person, in ways that
    its own table does not show. The coefficient would then be that person's residual.
    """
    inverse = solve(times(rough, bound), rough, *_LOGISTIC_STEPS[-1])[0]
    inverse = rescale(inverse, _LEVERAGE_UNIT) / (problem.divisor * (4 if problem.binary else 1))
    leverages = (inverse @ x).dot(weighted.to(min(weighted.unit, 4 * TERM_UNIT)), axis=0)[None]
    totals = _by_person(rescale(leverages, 2**12), people, problem.depth)
    over = is_negative((problem.most_leverage - totals).within(len(x) + 1))
    return is_negative((over.sum() - 1).within(problem.links + 1))


def _penalty(problem: Problem, bound: Secret) -> Secret:
    """For each term: the study's ridge, in proportion to the total weight, but not on the constant.

    All get a few times what rounding could take off an eigenvalue, which keeps any fit finite.
    """
    constant, ridge = problem.terms[0] - 1, min(problem.ridge or 0, 1e3)
    ridges = np.where(np.arange(len(bound)) == constant, 0, ridge)
    shares = bound.circuit.constant(ridges, MATRIX_UNIT)
    least = math.ceil(4 * math.sqrt(len(bound))) / MATRIX_UNIT
    return times(bound[constant, constant][None], shares, mul) + least


def _rough_inverse(problem: Problem, bound: Secret) -> Secret:
    """A preconditioner: its product with any Hessian has eigenvalues of at most 1.

    The trace is brought under 1 first. A standardised term's squares sum to its party's rows,
    and a partner's row is used 2^depth times at most, which bounds the trace.
    """
    squares = sum(map(mul, problem.terms, problem.rows)) * 2**problem.depth / problem.divisor
    largest = 1.1 * squares + len(bound) * (1 + min(problem.ridge or 0, 1e3))
    step = 2.0 ** math.ceil(math.log2(largest / _RECIPROCALS))
    trace = diagonal(bound).sum().within(largest, signed=False)
    scale = trace.apply(lambda total: 1 / (total + step), MATRIX_UNIT, step=step)
    scaled = symmetric(times(bound, scale, mul))
    return symmetric(solve(scaled, scale * np.eye(len(bound), dtype=np.int64), 10, 0.05)[0])


def _sigmoid(scores: Secret) -> tuple[Secret, Secret]:
    """Its value and slope, by the tangent at a point of the grid; flat from 16 or 24 to 2,048."""
    finer = scores.unit / _ROW_UNIT

    def tangents(at: Floats) -> list[Floats]:
        """The value has what a tangent at a neighbouring point of the grid misses on average."""
        p = expit(at)
        return [p + p * (1 - p) * (1 - 2 * p) * _GRID**2 / 12, p * expit(-at) / finer, at]

    fine = scores.within(32).apply(tangents, scores.unit, step=_GRID)
    coarse = scores.within(2048).apply(lambda at: [abs(at) <= 16, at > 16], step=8)
    inside = fine[:2] * coarse[0]
    value, slope, offset = inside[0], inside[1] * finer, (scores - fine[2]).to(finer)
    return value + slope * offset + coarse[1], slope


def _by_person(terms: Secret, people: Secret, depth: int) -> Secret:
    """Each person's sum in the last of their rows, and zeros in the others. Nobody sees which."""
    if not depth:
        return terms

    def later(values: Secret, by: int) -> Secret:
        by = min(by, values.shape[1])
        return concatenate([values[:, :by] * 0, values[:, :-by]], axis=1)

    gap = (people[1:] - people[:-1])[None]
    alike = is_negative((gap - 1).within(2**31)) - is_negative(gap.within(2**31))
    same, ends = (
        concatenate([alike[:, :1] * 0, alike], 1),
        concatenate([1 - alike, 1 + alike[:, :1] * 0], 1),
    )
    for level in range(depth):
        terms, same = terms + same * later(terms, 1 << level), same * later(same, 1 << level)
    return terms * ends


@dataclass(frozen=True)
class Estimates:
    """One party's terms, in standard units. ``doubtful`` marks those that the data leave open.

    Their standard errors are raised until no interval looks like a finding.
    """

    coefficients: Floats
    standard_errors: Floats
    doubtful: Bools

    @classmethod
    def read(cls, opened: Floats, problem: Problem, spans: Floats) -> Self:
        """``spans`` are the terms' ranges. A separated term never stops moving the scores."""
        beta, step, variance, unsolved, safe = opened / MATRIX_UNIT
        if not safe.all():
            raise PublicInputError(
                "One linked person's values stand out so far that the estimates would tell that "
                "person's label, so nobody was given them. Under [columns], give numbers with "
                "extreme values narrower bounds; or ignore some columns, or choose linked.",
                code="wild-value",
            )
        errors = np.sqrt(np.abs(variance) / problem.divisor)
        moving = (abs(step) * spans > 0.1) | (abs(step) > 0.25 * errors + 1e-4)
        moving |= abs(beta) * spans > 1000  # such scores may be past the sigmoid's table
        doubtful = moving | ((abs(unsolved) > 0.02) & (problem.ridge is None))
        return cls(beta, np.where(doubtful, np.maximum(errors, 1 + abs(beta)), errors), doubtful)


def score_outline(explained: int, problem: Problem, lead: PartyTable) -> ScoreOutline | None:
    """From what the circuit opened as ``EXPLAINED``, if the linked rows weigh as the others do."""
    assert lead.labels is not None
    weight = 1.0 if lead.weights is None else lead.weights.mean() / lead.weights.max()
    rows = (problem.links - problem.blanks / 2) * weight / problem.divisor
    variance = explained / MATRIX_UNIT / rows * label_scale(lead)[1] ** 2
    return ScoreOutline.of(float(np.average(lead.labels, weights=lead.weights)), variance, _UNEVEN)
