"""Keep two terms that differ in only a few rows out of a covariance that is opened.

The difference of their rows of the second moments is a sum over just those rows. With one such row,
it is that person's whole row. The second term adds almost nothing to the first, so it is dropped;
or, if it is a level, merged with another, since the column's other levels would give it back.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fedvrl.arrays import Bools, Floats, Integers
from fedvrl.features.terms import Groups, Term, merge, ungrouped
from fedvrl.learning.moments import Moments

_LEAST_CORRELATION = 0.3
_SAMPLE = 400
_REST = 0.01
"""Two numbers are twins if all rows but a few have under this share of the squared residuals."""


def without_near_twins(
    x: Integers, terms: Sequence[Term], labels: Integers | None, min_group: int
) -> Groups:
    """Merges and drops after which no term is a near twin of another, or of the ``labels``.

    Terms are near twins if one is a linear function of the other in all but 1 to ``min_group`` - 1
    rows. The rows must be in random order.
    """
    groups = {group[0]: group for group in ungrouped(terms)}
    first = np.zeros((len(x), 0), x.dtype) if labels is None else (labels > 0)[:, None]
    binary = np.array([True] * first.shape[1] + [term.bound == 1 for term in terms], np.bool_)
    while min_group > 1:
        merged, changed = merge(x, tuple(groups.values())), set[int]()
        for pair in _near_twins(np.hstack([first, merged]), binary, min_group):
            earlier, later = (at - first.shape[1] for at in pair)
            if later < 0 or changed & {earlier, later}:
                continue
            twin, term = groups.pop(later), terms[later]
            changed |= {at for at, other in enumerate(terms) if other == term}
            if others := [at for at in groups if term.kind == "level" and terms[at] == term]:
                pool = tuple(sorted(twin + groups.pop(min(others, key=lambda at: abs(at - later)))))
                if len(others) > 1:  # one group alone would be a constant
                    groups[pool[0]] = pool
        if not changed:
            break
    return tuple(sorted(groups.values()))


def _near_twins(x: Integers, binary: Bools, min_group: int) -> Iterator[tuple[int, int]]:
    """Pairs of columns, the earlier first. A near twin of the constant is paired with itself."""
    rows, own = len(x), Moments.of(x, np.zeros(len(x)))
    variances = np.diag(own.covariance)
    for at in np.flatnonzero(variances > 0):
        if binary[at] and round(rows * min(own.mean[at], 1 - own.mean[at])) < min_group:
            yield int(at), int(at)
        later = at + 1 + np.flatnonzero(variances[at + 1 :] > 0)
        both, covariance = binary[later] & binary[at], own.covariance[at, later]
        gap = variances[at] + variances[later] - 2 * covariance
        differing = np.rint(rows * (gap + (own.mean[at] - own.mean[later]) ** 2))
        fewest = np.minimum(differing, rows - differing)
        yield from (
            (int(at), int(twin)) for twin in later[both & (fewest > 0) & (fewest < min_group)]
        )

        explained = covariance**2 / variances[at]
        slopes, left = covariance / variances[at], variances[later] - explained
        rounding = (~binary[later] + abs(slopes) * ~binary[at]) ** 2
        related = explained > _LEAST_CORRELATION**2 * variances[later]
        doubtful = np.flatnonzero(~both & related & (left > 1e-9))
        for part, most in (x[:_SAMPLE], 10 * _REST), (x, _REST):
            rest, largest = _trimmed(part[:, at], part[:, later[doubtful]], min_group - 1)
            doubtful, largest = (
                v[rest < most * left[doubtful] + rounding[doubtful] / 8]
                for v in (doubtful, largest)
            )
        twins = later[doubtful[largest > 4 * rounding[doubtful]]]
        yield from ((int(at), int(twin)) for twin in twins)


def _trimmed(x: Integers, ys: Integers, few: int) -> tuple[Floats, Floats]:
    """For each y's line on x, fitted without its ``few`` worst rows: the mean squared residual of
    the other rows, and the largest of all.
    """
    used, squares = np.ones(ys.shape, np.bool_), np.zeros(ys.shape)
    few = min(few, len(x) - 1)
    for _ in range(3 if ys.size else 0):
        across, down = (
            v - (v * used).sum(axis=0) / used.sum(axis=0)
            for v in (x[:, None].astype(np.float64), ys)
        )
        slopes = (used * across * down).sum(axis=0) / np.maximum(
            (used * across**2).sum(axis=0), 1e-9
        )
        squares = (down - slopes * across) ** 2
        used[:] = True
        np.put_along_axis(used, np.argpartition(squares, -few, axis=0)[-few:], False, axis=0)
    return (squares * used).sum(axis=0) / len(x), squares.max(axis=0, initial=0)
