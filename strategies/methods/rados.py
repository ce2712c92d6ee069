"""Linkage-free training: learn from sums over blocks of rows, and never match a person."""

from collections.abc import Mapping

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.errors import MalformedMessage
from fedvrl.learning.boosting import radoboost
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import LinearFit, fit
from fedvrl.messages.rados import DescribeScore, FormedBlocks, ShowOwnMoments, ShowRados
from fedvrl.methods import DP_RADOS, DRL, RADOBOOST, RADOS, Need, Solver
from fedvrl.rados.blocks import MEAN_RANGE, SCALE, WEIGHT_RANGE, Setting, spread_of
from fedvrl.rados.calibration import SKETCH, log_odds_line
from fedvrl.rados.completion import (
    Bags,
    Margin,
    complete_bags,
    complete_borrowing,
    numbered_columns,
)
from fedvrl.rados.drl import RadoMoments, drl, random_subsets
from fedvrl.rados.matching import TOKEN_BYTES, count_blocks, finest_partition, match, unlock
from fedvrl.rados.proportions import guarded_slope, slope_from_operator
from fedvrl.study import Study
from strategies.hidden_table import HiddenTable, hidden_join
from strategies.methods.dp_rados import private_rados
from strategies.protocols.blind import deliver_rotated, fit_rotated, keep_unrotated, unrotate
from strategies.protocols.join import Join, expect_shape
from strategies.protocols.models import Trained
from strategies.protocols.rados import form_blocks, warn_of_one_bag
from strategies.rounds import Protocol, Run, ask, ask_all, together
from strategies.training import TrainingStrategy

Formed = Mapping[str, FormedBlocks]

_MOST_RADOS = 1000


class RadoStrategy(TrainingStrategy):
    """``rados`` or ``dp-rados``; or the published learners, ``drl`` and ``radoboost``."""

    methods = (RADOS, DP_RADOS, DRL, RADOBOOST)

    def __init__(self, study: Study, method: str = "rados", engine: str = "paillier") -> None:
        super().__init__(study, method, engine)

    def train(self, run: Run) -> Protocol[Trained]:
        if Need.NOISY_SUMS in run.method.needs:
            return (yield from private_rados(run))
        formed = yield from form_blocks(run)
        if Need.OWN_MOMENTS in run.method.needs and run.plan.solver is Solver.BLIND:
            return (yield from _blind_rados(run, formed))
        if Need.OWN_MOMENTS in run.method.needs:
            moments = yield from completed_moments(run, formed)
            return Trained.from_fit(fit(moments, run.study.ridge), _widths(formed))
        return (yield from (_drl if Need.JOIN in run.method.needs else _radoboost)(run, formed))


def completed_moments(run: Run, formed: Formed) -> Protocol[Moments]:
    """Join the block rows, and complete their moments with each party's own."""
    setting = Setting.of(run.study, run.method)
    matched = _matched_blocks(run, formed)
    count = run.facts["blocks"]
    own, gram = yield from together(ask_all(run, ShowOwnMoments()), _join(run, formed, matched))

    margins = []
    for name, width in _widths(formed).items():
        labelled = setting.by_class or name not in setting.unlabelled
        joined = width + labelled + (name == run.lead and setting.joins_weights)
        found = len(own[name].mean), len(formed[name].shape.terms)
        expect_shape(name, found, (width + labelled, joined))
        margins.append(Margin(formed[name].rows, own[name].mean, own[name].covariance, labelled))
    spread = np.concatenate([spread_of(np.diag(margin.covariance)) for margin in margins])
    columns, weights = np.arange(len(gram)), len(margins[0].mean)
    if setting.joins_weights:
        columns = np.delete(columns, weights)
    between = gram[np.ix_(columns, columns)] / SCALE**2 * np.outer(spread, spread)
    if setting.by_class:
        _warn_of_no_blocks(run)
        moments, run.facts["borrowed"] = complete_borrowing(
            margins, between, _columns(run, formed), count
        )
        return moments

    def estimate(party: int, bags: Bags) -> Floats:
        if count == 1:
            warn_of_one_bag(run, run.names[party])
        if setting.estimator == "off" or count == 1:
            return np.zeros(len(bags.party))
        if setting.estimator == "guarded":
            shared = np.flatnonzero(_columns(run, formed)[0] < 0).tolist()
            return guarded_slope(bags, shared, count=count, rows=margins[party].count)
        if setting.estimator == "mean-map":
            ratio = bags.lead[-1, -1] / max(bags.between_lead[-1, -1], 1e-12)
            return slope_from_operator(bags, ratio * bags.between_both[-1])
        operator = gram[weights, columns] / SCALE**2 * WEIGHT_RANGE * spread
        start = sum(len(margin.mean) for margin in margins[:party])
        return slope_from_operator(bags, operator[start : start + len(bags.party)])

    return complete_bags(margins, between, estimate)


def _drl(run: Run, formed: Formed) -> Protocol[Trained]:
    table = yield from _table(run, formed, rado_partition(run, formed))
    moments = yield from rado_moments(table, formed[run.lead].rows)
    theta, gamma = drl(moments, _shared(run, formed), run.study.ridge)
    blind = table.join if run.plan.solver is Solver.BLIND else None
    return (yield from _calibrated(run, formed, theta, moments.total, gamma, blind))


def _blind_rados(run: Run, formed: Formed) -> Protocol[Trained]:
    """The parties complete the moments themselves, as ``rados_scaling`` says."""
    table = yield from _table(run, formed, _matched_blocks(run, formed))
    _warn_of_no_blocks(run)
    rotated, _ = yield from table.rotated_gram()
    features = np.flatnonzero([t.column != "" for own in formed.values() for t in own.shape.terms])
    label = len(formed[run.lead].shape.terms) - 1
    slope, mean = rotated[features, label], float(rotated[label, label])
    with_label = (1 - mean**2) * slope
    covariance = rotated[np.ix_(features, features)] + np.outer(slope, with_label)
    moments = Moments(formed[run.lead].rows, mean * slope, covariance, mean, with_label)
    return (yield from deliver_rotated(table.join, (yield from fit_rotated(table.join, [moments]))))


def rado_moments(table: HiddenTable, rows: int) -> Protocol[RadoMoments]:
    """B B' and B 1 of the block rados, at the lead's number of ``rows``. They may be rotated.

    The columns are the lead's terms, a constant, then the other parties' terms.
    """
    join = table.join
    if join.run.plan.solver is Solver.BLIND:
        gram, _ = yield from table.rotated_gram()
    else:
        bounds = np.array([bound for own in join.outlines for bound in own.bounds], np.float64)
        gram = (yield from table.gram()) / np.outer(bounds, bounds)
    ones = len(join.outlines[0].bounds) - 1
    columns = np.delete(np.arange(len(gram)), ones)
    products, total = gram[np.ix_(columns, columns)], gram[ones, columns]
    return RadoMoments(join.links, products * rows**2, total * rows)


def _warn_of_no_blocks(run: Run) -> None:
    if run.study.shared and run.facts["blocks"] <= 2:
        run.warn(
            "The shared columns form no blocks that all parties have, so rados used the two "
            "classes alone. Check that every party codes them alike."
        )


def _radoboost(run: Run, formed: Formed) -> Protocol[Trained]:
    blocks = rado_partition(run, formed)
    locked = yield from ask_all(run, ShowRados())
    for name, reply in locked.items():
        shape = formed[name].shape
        expect_shape(name, reply.masked.shape, (shape.rows, len(shape.terms)))
        expect_shape(name, reply.key_shares.shape, (shape.rows, TOKEN_BYTES))
    leads, *others = (rows / SCALE for rows in unlock(list(locked.values()), blocks))
    shares, rows = np.abs(leads[:, -1:]), formed[run.lead].rows
    block_rados = rows * np.hstack([leads, *(shares * MEAN_RANGE * means for means in others)])
    # The blocks' order comes from the run secret, and must not change the model.
    block_rados = block_rados[np.lexsort(block_rados.T)]
    rng = np.random.default_rng(run.study.seed)
    subsets = random_subsets(len(blocks), min(_MOST_RADOS, max(rows // 2, 20)), rng)
    ridge = 0.0 if run.study.ridge == "auto" else run.study.ridge
    theta = radoboost(subsets[subsets.any(axis=1)] @ block_rados, ridge=ridge)
    return (yield from _calibrated(run, formed, theta, block_rados.sum(axis=0), ridge))


def _matched_blocks(run: Run, formed: Formed) -> Int64s:
    """(blocks, parties): every block that all the parties have, at any depth."""
    matched = match([blocks.tree for blocks in formed.values()])
    run.facts["blocks"] = count_blocks(formed[run.lead].tree, matched[:, 0])
    return matched


def rado_partition(run: Run, formed: Formed) -> Int64s:
    """(blocks, parties): the blocks whose rados the published learners use."""
    for name, width in _widths(formed).items():
        extra = (name == run.lead) * (1 + (Need.JOIN in run.method.needs))
        expect_shape(name, (len(formed[name].shape.terms),), (width + extra,))
    blocks = finest_partition([own.tree for own in formed.values()])
    if len(blocks) < 2:
        raise MalformedMessage("The parties' blocks do not tell the two classes apart.")
    run.facts["blocks"] = len(blocks)
    return blocks


def _table(run: Run, formed: Formed, blocks: Int64s) -> Protocol[HiddenTable]:
    shapes = {name: own.shape for name, own in formed.items()}
    return hidden_join(run, shapes, dict(zip(formed, blocks.T, strict=True)), merge_small=False)


def _join(run: Run, formed: Formed, blocks: Int64s) -> Protocol[Floats]:
    table = yield from _table(run, formed, blocks)
    return (yield from table.gram()).astype(np.float64)


def _calibrated(
    run: Run, formed: Formed, theta: Floats, total: Floats, ridge: float, blind: Join | None = None
) -> Protocol[Trained]:
    """Scale a direction to log-odds. ``total`` is the rado of all the rows.

    The weights are on standardised columns, which are rotated in a ``blind`` solve.
    """
    rows, widths = formed[run.lead].rows, _widths(formed)
    direction = LinearFit(np.delete(theta, widths[run.lead]), 0.0)
    if blind:
        shares, _ = yield from unrotate(blind, direction.weights)
        asked = {name: DescribeScore(shares=own) for name, own in shares.items()}
    else:
        weights = Trained.from_fit(direction, widths).weights
        asked = {name: DescribeScore(weights=own) for name, own in weights.items()}
    parts = yield from ask(asked)
    for name, part in parts.items():
        expect_shape(name, part.sketch.shape, (SKETCH,))
    line = log_odds_line(list(parts.values()), float(total[widths[run.lead]]) / rows, rows)
    slope = float(line.weights[0])
    model = LinearFit(slope * direction.weights, line.intercept, ridge)
    if blind:
        return (yield from keep_unrotated(run, shares, slope, [model]))
    return Trained.from_fit(model, widths)


def _shared(run: Run, formed: Formed) -> Bools:
    """Which columns of a rado are shared ones, or the constant that follows the lead's."""
    leads, *others = (numbers < 0 for numbers in _columns(run, formed))
    return np.concatenate([leads, [True], *others])


def _widths(formed: Formed) -> dict[str, int]:
    return {name: len(own.shape.feature_terms) for name, own in formed.items()}


def _columns(run: Run, formed: Formed) -> list[Int64s]:
    """For each party, a number for the column of each feature term: -1 for a shared column."""
    names = ([term.column for term in own.shape.feature_terms] for own in formed.values())
    return [numbered_columns(own, run.study.shared) for own in names]
