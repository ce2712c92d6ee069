"""Each method's system for the blind solve, and its model from the solution.

The weights are on columns that each party standardised privately, and it turns them back.
Probabilities need only the score's mean, its variance and its covariance with the label, and
the normal equations give those from theta . b and the share of positives.
"""

from dataclasses import replace

import numpy as np

from fedvrl.arrays import Bools, Floats
from fedvrl.join.blind import PRIOR_WEIGHT, STANDARD_UNIT, calibrated_score
from fedvrl.learning.ridge import LinearFit
from fedvrl.rados.drl import calibrated_on_rados
from fedvrl.rados.setting import SCALE
from strategies.hidden_table import HiddenTable
from strategies.protocols.solve import BlindJoin
from strategies.rounds import Protocol, Run


def blind_linked(run: Run, table: HiddenTable) -> Protocol[LinearFit]:
    join = yield from BlindJoin.of(table)
    count, terms = (
        table.join.links,
        [t for s in table.join.shapes.values() for t in s.feature_terms],
    )
    constant = join.system.unknowns.index(join.system.constant)
    ridge, unit = _ridge(run, len(terms), count), count * STANDARD_UNIT**2
    solved = yield from join.solve(np.insert([ridge * unit] * len(terms), constant, 0).tolist())

    theta, label_mean = np.delete(solved.theta, constant), solved.label_sum / unit
    firsts = table.merging.argmax(axis=1)  # a merged column lies at its first term
    if units := table.join.shapes[run.lead].label_units:
        step = units.unit * STANDARD_UNIT
        return LinearFit(step * theta[firsts], units.centre + step * solved.theta[constant], ridge)
    with_label = solved.explained / unit - label_mean**2
    variance = with_label - ridge * float(theta @ theta)
    binary = np.array([term.kind != "numeric" for term in terms], np.bool_)
    model = _from_score(
        theta, count, label_mean - solved.theta[constant], variance, label_mean, with_label, binary
    )
    return LinearFit(model.weights[firsts], model.intercept, ridge)


def blind_rados(run: Run, table: HiddenTable, count: int) -> Protocol[LinearFit]:
    """(covariance within the classes + ridge) theta = half the difference of the class means.

    That is the direction of the ridge solution, and it is linear in what the parties hold.
    """
    join = yield from BlindJoin.of(table)
    size = len(join.system.unknowns)
    ridge = _ridge(run, size, count)
    solved = yield from join.solve([ridge * SCALE**2] * size)

    theta, label_mean, gap = solved.theta, solved.label_sum / SCALE**2, solved.explained / SCALE**2
    with_label = (1 - label_mean**2) * gap
    variance = gap - ridge * float(theta @ theta) + with_label * gap
    binary = np.zeros(size, np.bool_)  # block rows do not say which terms are 0 or 1
    model = _from_score(theta, count, label_mean * gap, variance, label_mean, with_label, binary)
    return replace(model, ridge=ridge)


def blind_drl(run: Run, table: HiddenTable, count: int, shared: Bools) -> Protocol[LinearFit]:
    join = yield from BlindJoin.of(table)
    gamma, unit = 1.0 if run.study.ridge == "auto" else run.study.ridge, count / SCALE
    penalty = table.join.links * np.where(shared, 1.0, gamma)
    solved = yield from join.solve((penalty / unit**2).tolist())

    # Calibration reads the rado of all rows only at the constant and along theta.
    theta, constant = solved.theta / unit, join.system.unknowns.index(join.system.constant)
    total, at_constant = theta.copy(), solved.label_sum * unit
    total[constant] = 0
    total *= (solved.explained - theta[constant] * at_constant) / max(float(total @ total), 1e-300)
    total[constant] = at_constant
    return replace(calibrated_on_rados(theta, total, count, constant=constant), ridge=gamma)


def _ridge(run: Run, columns: int, rows: int) -> float:
    return PRIOR_WEIGHT * columns / rows if run.study.ridge == "auto" else run.study.ridge


def _from_score(
    theta: Floats,
    count: int,
    mean: float,
    variance: float,
    label_mean: float,
    with_label: float,
    binary: Bools,
) -> LinearFit:
    bounded = float(theta[binary] @ theta[binary] / max(float(theta @ theta), 1e-300))
    line = calibrated_score(count, mean, variance, label_mean, with_label, bounded)
    return LinearFit(line.weights[0] * theta, line.intercept)
