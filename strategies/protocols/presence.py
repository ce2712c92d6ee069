"""The coordinator's steps for a linear model that uses whichever partners know a person."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.crypto.randomness import Words, fresh_key
from fedvrl.features.terms import AMOUNT, uneven
from fedvrl.join import selection
from fedvrl.learning.presence import FirstFit, OpenFit, PatternSums, by_pattern
from fedvrl.learning.ridge import stacked
from fedvrl.learning.tasks import task_named
from fedvrl.linkage.as_of import people_in
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.patterns import (
    distinct_patterns,
    head_counts,
    most_patterns,
    people_of,
    presence,
)
from fedvrl.messages.presence import KeepMixture, MaskSubstitutes, SelectMask, ShowAxes
from strategies.hidden_table import HiddenTable
from strategies.protocols.blind import solve_rotated, unrotate
from strategies.protocols.join import expect_shape, lead_totals
from strategies.protocols.models import Trained
from strategies.rounds import Protocol, Run, ask, ask_one


def fit_blind(table: HiddenTable) -> Protocol[dict[str, KeepMixture]]:
    """What each party is to keep, once each has shown its part of a first fit, rotated."""
    join, run = table.join, table.join.run
    moments, partners = (yield from table.rotated_moments()), len(run.partners)
    solution, bounded = yield from solve_rotated(join, moments, partners)
    shares, _ = yield from unrotate(join, solution.directions[:-partners])
    shown = yield from ask({name: ShowAxes(shares=shares[name]) for name in run.names})
    features = [bool(term.column) for shape in join.shapes.values() for term in shape.terms]
    for name, own in shown.items():
        expect_shape(name, own.shape, (len(features), min(own.shape[1], 2 * len(moments))))
    axes, sharpness = [own[features] for own in shown.values()], join.shapes[run.lead].sharpness
    widths = list(compress(table.widths, used := _used(run)))
    first = FirstFit(moments, solution, widths, task_named(run.study.task), sharpness, bounded)
    sums = yield from _pattern_sums(table, first, axes[0].shape[1])
    mixture = by_pattern(first, [*compress(axes, used)], sums).unpooled(table.classes).among(used)
    run.facts["ridge"], intercept = solution.ridge, np.asarray(stacked(mixture.fits)[1])
    kept = {
        name: KeepMixture(weights=weights, intercept=(0.0 * intercept).tolist())
        for name, weights in zip(run.names, mixture.weights, strict=True)
    }
    kept[run.lead] = KeepMixture(
        weights=mixture.weights[0],
        substitutes=mixture.substitutes.ravel(),
        intercept=intercept.tolist(),
        outline=mixture.fits[0].outline,
    )
    return kept


def deliver_mixture(kept: Mapping[str, KeepMixture], linkage: LinkSettings) -> Protocol[Trained]:
    yield from ask({n: own.model_copy(update={"linkage": linkage}) for n, own in kept.items()})
    return Trained.already_kept()


def fit_open(table: HiddenTable) -> Protocol[Trained]:
    """The same from open moments, with weights on every party's encoded terms."""
    run, shapes, merging = table.join.run, table.join.shapes, table.merging
    marked = merging @ np.concatenate([uneven(s.feature_terms) for s in shapes.values()]) > 0
    moments, sharpness = (yield from table.moments_by_label()), shapes[run.lead].sharpness
    widths = list(compress(table.widths, used := _used(run)))
    fit = OpenFit.of(moments, widths, marked, run.study, sharpness)
    ends = np.cumsum([len(shape.feature_terms) for shape in shapes.values()])[:-1]
    blocks = [block[block.any(axis=1)] for block in np.split(merging, ends, axis=1)]
    raw = dict(zip(compress(shapes, used), fit.raw_axes(), strict=True))
    raw |= dict.fromkeys(run.left_out, np.zeros((1, 0)))
    axes = {
        name: np.vstack([block.T @ raw[name][:-1], raw[name][-1:]])
        for name, block in zip(shapes, blocks, strict=True)
    }
    sums = yield from _pattern_sums(table, fit.first, fit.axes[0].shape[1], axes[run.lead])
    mixture = by_pattern(fit.first, fit.axes, sums).unpooled(table.classes)
    return Trained.from_mixture(mixture.among(used), axes)


def _used(run: Run) -> list[bool]:
    return [name not in run.left_out for name in run.names]


def _pattern_sums(
    table: HiddenTable, first: FirstFit, axes: int, told: Floats | None = None
) -> Protocol[PatternSums]:
    """Two rounds. A pattern with too few people among the rows that the lead took gets zeros."""
    run, rows, shape = table.join.run, table.join.rows, table.join.shapes[table.join.run.lead]
    patterns, numbers = distinct_patterns(table.join.present)
    own, people = rows[run.lead], people_of(people_in(rows, run.snapshots))

    def groups(taken: int) -> Bools:
        used = own < taken
        sizes = head_counts(numbers[used], people[used], len(patterns))
        used &= sizes[numbers] >= 2 * run.study.privacy.min_group
        choice = np.zeros((taken, most_patterns(len(run.names) - 1)), np.bool_)
        choice[own[used], numbers[used]] = True
        return choice

    totals, factors = (yield from lead_totals(run, "scores", groups, told)), axes + 1
    factors += len(first.moments)
    expect_shape(run.lead, totals.shape[1:], (factors * (factors + 1) // 2,))
    in_units = np.eye(factors)
    if units := shape.label_units:
        in_units[-2, -2:] = units.unit * AMOUNT.bound, units.centre
    sums = in_units @ selection.product_matrices(totals[: len(patterns)], factors) @ in_units.T
    return PatternSums(patterns, sums)


def substitutes(run: Run, rows: Mapping[str, Int64s], scored: int, outputs: int) -> Protocol[Words]:
    """Two rounds of scoring: for each link, the lead's substitutes for its absent partners.

    They stay under a mask that the lead alone takes off.
    """
    seed, helper = fresh_key(), run.names[1]
    absent = np.zeros((scored, len(run.names) - 1), np.bool_)
    absent[rows[run.lead]] = ~presence(rows)
    dealt = yield from ask_one(run.lead, MaskSubstitutes(seed=seed))
    expect_shape(run.lead, dealt.words.shape, (scored, absent.shape[1] * outputs))
    request = SelectMask(key=dealt.key, choice=selection.second_share(absent, seed))
    theirs = yield from ask_one(helper, request)
    expect_shape(helper, theirs.shape, (scored, outputs))
    return (selection.by_row(dealt.words, absent.astype(np.uint64)) + theirs)[rows[run.lead]]
