"""Maximum likelihood on shares: Newton's method for logistic regression, or least squares.

The table has each party's terms, standardised by that party. The lead's are followed by the
label, and where needed by a weight and a number for the person. Each party is opened its own
coefficients, their variances, and two figures that say whether they settled.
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
from fedvrl.crypto.sharing.functions import is_negative, tabulate, where
from fedvrl.crypto.sharing.matrices import (
    BITS,
    diagonal,
    fixed,
    identity,
    shifted,
    solve,
    symmetric,
    times,
)
from fedvrl.crypto.sharing.program import Program
from fedvrl.errors import PublicInputError
from fedvrl.features.terms import JoinDimensions
from fedvrl.learning.tasks import BINARY, task_named
from fedvrl.study import Study

TERM_BITS = 10
"""A standard deviation is 2^TERM_BITS in the table, and so are the constant and a yes."""
WEIGHT_BITS = 14
"""The largest weight is 2^WEIGHT_BITS."""
MOST_TERMS = 200
MOST_ROWS = 1 << 23
"""Past this, a sum over the rows could overflow a word."""

_COEFFICIENT_BITS = 16
_SCORE_BITS = TERM_BITS + _COEFFICIENT_BITS
_SLOPE_BITS = 18
_ROW_BITS = 18
_GRID = 1 / 8  # of the sigmoid's table, which reaches from -32 to 32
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
    """All that the steps depend on. It is public.

    ``terms`` and ``rows`` are each party's, the lead first; the terms end with a constant.
    A person has at most 2^``depth`` of the lead's rows, and those are adjacent in the table.
    """

    parties: tuple[str, ...]
    terms: tuple[int, ...]
    rows: tuple[int, ...]
    links: int
    binary: bool
    weighted: bool
    depth: int
    ridge: float | None

    @classmethod
    def of(cls, study: Study, outlines: Sequence[JoinDimensions], depth: int) -> Self:
        links, weighted = outlines[0].links, study.weight is not None
        lead, *others = (len(outline.bounds) for outline in outlines)
        terms, rows = (lead - 1 - weighted - bool(depth), *others), [o.rows for o in outlines]
        require_size(sum(terms), max(rows))
        ridge = None if study.ridge == "auto" else study.ridge
        binary = task_named(study.task) is BINARY
        return cls(study.names, terms, tuple(rows), links, binary, weighted, depth, ridge)

    @property
    def extras(self) -> int:
        """The lead's columns that are no terms."""
        return 1 + self.weighted + bool(self.depth)

    @property
    def count_bits(self) -> int:
        """Sums over the rows are divided by 2^count_bits."""
        return (self.links - 1).bit_length()


def require_size(terms: int, rows: int) -> None:
    """``terms`` are of all the parties, and ``rows`` of the largest."""
    if terms > MOST_TERMS or rows > MOST_ROWS:
        raise PublicInputError(
            f"linked-logistic handles {MOST_TERMS} terms, counting each level and bin, and "
            f"{MOST_ROWS:,} rows a party; this study has {terms:,} and {rows:,}. "
            'Ignore some columns, use basis = "linear", or choose linked.'
        )


@lru_cache(maxsize=2)
def program(problem: Problem) -> Program:
    circuit = Circuit(word_bytes=8)
    z = circuit.input(TABLE, (sum(problem.terms) + problem.extras, problem.links))
    lead = problem.terms[0]
    x, extras = concatenate([z[:lead], z[lead + problem.extras :]]), z[lead : lead + problem.extras]
    figures, start = _fit(problem, x, extras), 0
    for party, width in zip(problem.parties, problem.terms, strict=True):
        circuit.open(party, figures[:, start : start + width], to=party)
        start += width
    return Program(circuit)


def _fit(problem: Problem, x: Secret, extras: Secret) -> Secret:
    """(4, terms): coefficients, the last step, variances, and the share left to the penalty."""
    size, one = len(x), x.circuit.constant(1 << (_SCORE_BITS - TERM_BITS))
    y = extras[0] * one  # a product, or each rescale of a residual would take a round

    def weigh(values: Secret) -> Secret:
        """One number a row, and not the terms, whose rounding would make the Hessian lopsided."""
        return (values * extras[1]) >> WEIGHT_BITS if problem.weighted else values

    def mean(sums: Secret, bits: int) -> Secret:
        return shifted(sums, bits + problem.count_bits - BITS)

    # The logistic loss curves by a quarter at most, so this bounds every Hessian.
    weighted, bits = (x * extras[1], WEIGHT_BITS) if problem.weighted else (x, 0)
    bound = symmetric(mean(weighted @ x.T, 2 * TERM_BITS + bits + 2 * problem.binary))
    unused = is_negative((diagonal(bound) >> (BITS - 16)) - 1, 32)  # merged, or a reference level
    penalty = _penalty(problem, bound)
    filling = (penalty + (unused << (BITS - 4))) * identity(size)
    rough = _rough_inverse(problem, bound + filling)

    beta = x.circuit.constant(np.zeros(size, np.int64))
    steps = _LOGISTIC_STEPS if problem.binary else _LEAST_SQUARES_STEPS
    for number, (rounds, error) in enumerate(steps):
        short = beta >> (BITS - _COEFFICIENT_BITS)
        beta, scores, hessian = short << (BITS - _COEFFICIENT_BITS), short @ x, bound
        if not problem.binary:
            residual = y - scores
        elif number:
            probability, slope = _sigmoid(scores)
            residual = y - probability
            hessian = symmetric(mean((x * weigh(slope)) @ x.T, 2 * TERM_BITS + _SLOPE_BITS))
        else:
            residual = y - (1 << (_SCORE_BITS - 1))
        residual = weigh(residual >> (_SCORE_BITS - _ROW_BITS))
        gradient = mean(x @ residual, TERM_BITS + _ROW_BITS) - times(penalty, beta, mul)
        right = times(rough, gradient[:, None])
        if number == len(steps) - 1:
            right = concatenate([right, rough], axis=1)
        solved, unit = solve(times(rough, hessian + filling), right, rounds, error)
        step = solved[:, 0]
        if problem.binary and number in _LONG_STEPS:
            step = step + (step >> 1)
        beta = beta + step

    inverse = solved[:, 1:]
    variance = diagonal(inverse)
    unsolved = fixed(1) - diagonal(unit) + times(penalty, variance, mul)

    def sandwich() -> Secret:
        totals = _by_person((x * residual) >> TERM_BITS, extras[-1], problem.depth)
        meat = mean(totals @ totals.T, 2 * _ROW_BITS)
        return diagonal(times(times(inverse, meat), inverse))

    if problem.weighted or problem.depth:
        variance = sandwich()
    elif not problem.binary:
        # The classical estimate is too small where the label's spread grows with a column, as a
        # cost's does, and the sandwich is too small for a rare level. So take the larger.
        errors = residual[None]
        spare = problem.links - size + np.arange(1 << size.bit_length())
        factor = np.rint(2.0 ** (problem.count_bits + BITS) / np.maximum(spare, 1)).astype(np.int64)
        noise = times(mean(errors @ errors.T, 2 * _ROW_BITS)[0], unused.sum().lookup(factor), mul)
        classical, robust = times(variance, noise, mul), sandwich()
        variance = where(is_negative((classical - robust) >> 8, 40), robust, classical)
    # The variance of an unused term would be that of the residuals.
    return stack([beta, step, variance, unsolved]) * (1 - unused)


def _penalty(problem: Problem, bound: Secret) -> Secret:
    """For each term: the study's ridge, in proportion to the total weight, but not on the constant.

    All get a few times what rounding could take off an eigenvalue, which keeps any fit finite.
    """
    constant, ridge = problem.terms[0] - 1, fixed(min(problem.ridge or 0, 1e3))
    shares = bound.circuit.constant(np.where(np.arange(len(bound)) == constant, 0, ridge))
    least = math.ceil(4 * math.sqrt(len(bound)))
    return times(bound[constant, constant][None], shares, mul) + least


def _rough_inverse(problem: Problem, bound: Secret) -> Secret:
    """A preconditioner: its product with any Hessian has eigenvalues of at most 1.

    The trace is brought under 1 first. A standardised term's squares sum to its party's rows,
    and a partner's row is used 2^depth times at most, which bounds the table of reciprocals.
    """
    squares = sum(map(mul, problem.terms, problem.rows)) / 2 ** (problem.count_bits - problem.depth)
    largest = 1.1 * squares + len(bound) * (1 + min(problem.ridge or 0, 1e3))
    step_bits = math.ceil(math.log2(largest / 2**13))
    reciprocals = tabulate(lambda i: 2.0 ** (BITS - step_bits) / (i + 1), 13, signed=False)
    scale = diagonal(bound).sum().lookup(reciprocals, BITS + step_bits)
    scaled = symmetric(times(bound, scale, mul))
    return symmetric(solve(scaled, scale * identity(len(bound)), 10, 0.05)[0])


def _curve(at: Floats) -> Floats:
    """The sigmoid, plus what a tangent at a neighbouring point of the grid misses on average."""
    p = expit(at)
    return np.asarray(p + p * (1 - p) * (1 - 2 * p) * _GRID**2 / 12)


_FINE = np.stack(
    [
        tabulate(lambda i: _curve(i * _GRID) * 2**_SCORE_BITS, 9),
        tabulate(lambda i: expit(i * _GRID) * expit(-i * _GRID) * 2**_SLOPE_BITS, 9),
        tabulate(lambda i: i * _GRID * 2**_SCORE_BITS, 9),
    ]
)
_COARSE = np.stack(
    [tabulate(lambda i: 1.0 * (abs(i) <= 2), 9), tabulate(lambda i: 1.0 * (i > 2), 9)]
)


def _sigmoid(scores: Secret) -> tuple[Secret, Secret]:
    """Its value and slope, by the tangent at a point of the grid; flat from 16 or 24 to 2,048."""
    fine, coarse = scores.lookup(_FINE, _SCORE_BITS - 3), scores.lookup(_COARSE, _SCORE_BITS + 3)
    inside = fine[:2] * coarse[0]
    value, slope, offset = inside[0], inside[1], (scores - fine[2]) >> _SLOPE_BITS
    return value + slope * offset + (coarse[1] << _SCORE_BITS), slope


def _by_person(terms: Secret, people: Secret, depth: int) -> Secret:
    """Each person's sum in the last of their rows, and zeros in the others. Nobody sees which."""
    if not depth:
        return terms

    def later(values: Secret, by: int) -> Secret:
        by = min(by, values.shape[1])
        return concatenate([values[:, :by] * 0, values[:, :-by]], axis=1)

    gap = (people[1:] - people[:-1])[None]
    alike = is_negative(gap - 1, 32) - is_negative(gap, 32)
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
        beta, step, variance, unsolved = opened / 2**BITS
        errors = np.sqrt(np.abs(variance) / 2**problem.count_bits)
        moving = (abs(step) * spans > 0.1) | (abs(step) > 0.25 * errors + 1e-4)
        moving |= abs(beta) * spans > 1000  # such scores may be past the sigmoid's table
        doubtful = moving | ((abs(unsolved) > 0.02) & (problem.ridge is None))
        return cls(beta, np.where(doubtful, np.maximum(errors, 1 + abs(beta)), errors), doubtful)
