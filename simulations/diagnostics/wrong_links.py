"""What the errors of one linkage did to a Taylor-loss model, beside what the theorems promise.

The paper's theory is for two parties who hold the same people, so that a wrong linkage is a
permutation. The measurements are made for any linkage; a bound is given only where it holds.

They need a far heavier ridge than anyone trains with, so the bounds are usually null.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from fedvrl.arrays import Int64s, Integers
from fedvrl.features.encoding import Features
from fedvrl.learning.tasks import BINARY, task_named
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable
from simulations.diagnostics.joins import JoinMoments, Joins, Side
from simulations.diagnostics.theory import LOGISTIC, Swaps, TaylorLoss, boundedness, margin_bound


class Effect(BaseModel):
    """The model from the linked rows, theta~, against that from the true join, theta*."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    ridge: float
    """As in a study: gamma / c, on standardised columns."""
    calibrated: bool
    """Whether the paper's Assumption 2 holds at this ridge."""
    drift: float | None
    """|theta~ - theta*| / |theta*|; None if theta* is zero."""
    largest_margin: float
    immunity_margin: float
    """The largest margin under theta* at which theta~ errs, or 0 if that is negative."""
    immune_share: float
    """The share of the true join's rows whose margin is above that."""
    drift_bound: float | None
    """Theorem 3, where it applies."""
    immunity_bound: float | None
    """Theorem 5, where it applies."""


class Diagnostics(BaseModel):
    """One linkage, measured against the truth. ``model_dump()`` is ready for JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    links: int
    wrong_links: int
    outside_links: int
    """Wrong links that no permutation of the linked people explains."""
    swaps: int
    swaps_between_classes: int
    rho: float
    xi: float
    permutation: bool
    """Whether the errors are one permutation between two sides, as the theorems assume."""
    alpha: float | None
    """The largest alpha for which the permutation is alpha-bounded; None if it is for none."""
    as_trained: Effect
    if_calibrated: Effect
    """At the least ridge, not below the trained one, that is heavy enough for the theorems."""
    sentences: tuple[str, ...] = ()


def diagnose_links(
    tables: Mapping[str, PartyTable], rows: Mapping[str, Int64s], study: Study
) -> Diagnostics | None:
    """Diagnose a simulated linkage, in which link i joins ``rows[party][i]`` of each table.

    Returns None if the label is not yes/no, as the theory's margins need; if a party has no
    truth; or if too few of the linked people are at every party.
    """
    if task_named(study.task) is not BINARY:
        return None
    sides, labels = [], tables[study.lead].labels
    for name in study.names:
        table = tables[name]
        if table.truth is None or labels is None:
            return None
        matrix = Features.of(table, study).encode(table.features)
        sides.append(Side(matrix, table.truth, rows[name]))
    assert labels is not None
    return diagnose(sides, labels, ridge=None if study.ridge == "auto" else study.ridge)


def diagnose(
    sides: Sequence[Side],
    labels: Integers,
    *,
    ridge: float | None = None,
    loss: TaylorLoss = LOGISTIC,
) -> Diagnostics | None:
    """The same on matrices. The lead is first, with a label (+-1) for each row of its matrix.

    Columns are standardised on the true join, and a constant is added. Without a ridge,
    generalised cross-validation chooses one. The cost is linear in the rows.
    """
    joins, y = Joins.of(sides), labels[sides[0].linked]
    if len(np.unique(y[joins.complete])) < 2:
        return None
    sample = JoinMoments.of(joins, y)
    swaps, between, widest, outside, permutation = _errors(sample)
    size, rho, xi = sample.rows, between / max(swaps, 1), widest / sample.max_norm
    least = loss.calibrating_gamma(sample.max_norm, float(np.trace(sample.gram))) / loss.c
    ridge = sample.cross_validated_ridge() if ridge is None else ridge
    ridges = (ridge, max(ridge, least))
    ideal = [loss.minimiser(sample.gram, sample.mean_operator, r * loss.c) for r in ridges]
    linked = [loss.minimiser(*sample.linked_moments, r * loss.c) for r in ridges]
    margins = sample.margins(np.column_stack([*ideal, *linked]))

    def effect(case: int) -> Effect:
        length = float(np.linalg.norm(ideal[case]))
        delta = length * sample.max_norm
        calibrated = ridges[case] >= least and size >= loss.least_rows(xi)
        applies, bound = calibrated and permutation, margin_bound(size, swaps, rho, xi, delta, loss)
        margin = margins[:, case]
        immunity = float(margin[margins[:, case + 2] <= 0].max(initial=0.0))
        return Effect(
            ridge=ridges[case],
            calibrated=calibrated,
            drift=float(np.linalg.norm(linked[case] - ideal[case])) / length if length else None,
            largest_margin=float(margin.max()),
            immunity_margin=immunity,
            immune_share=float(np.mean(margin > immunity)),
            drift_bound=bound / delta if applies and delta else None,
            immunity_bound=bound if applies else None,
        )

    found = Diagnostics(
        links=len(y),
        wrong_links=int(joins.wrong.sum()),
        outside_links=outside,
        swaps=swaps,
        swaps_between_classes=between,
        rho=rho,
        xi=xi,
        permutation=permutation,
        alpha=boundedness(size, swaps, xi) if permutation else None,
        as_trained=effect(0),
        if_calibrated=effect(1),
    )
    return found.model_copy(update={"sentences": _sentences(found)})


def _errors(sample: JoinMoments) -> tuple[int, int, float, int, bool]:
    """T, T+, the widest swap, the links outside any permutation, and whether it is just one.

    Partners whose rows went wrong in the same way count as one side.
    """
    joins = sample.joins
    links = joins.wrong & joins.complete
    outside = np.zeros(int(links.sum()), dtype=bool)
    owner = np.repeat(np.arange(len(joins.matrices)), [m.shape[1] for m in joins.matrices])
    sides: dict[bytes, tuple[Int64s, list[int]]] = {}
    for party in range(1, len(joins.matrices)):
        partner, strays = joins.permutation(party, links)
        outside |= strays
        if np.any(partner != np.arange(len(partner))):
            sides.setdefault(partner.tobytes(), (partner, []))[1].append(party)
    count, between, widest = 0, 0, 0.0
    for partner, parties in sides.values():
        swaps, moved = Swaps.of(partner), np.isin(owner, parties)
        count, between = count + len(swaps), between + swaps.between_classes(sample.y[links])
        for pairs, columns in ((swaps.places, ~moved), (swaps.parts, moved)):
            ends = np.flatnonzero(links)[pairs]
            widest = max(widest, joins.widest(ends, columns / sample.spread))
    strangers = int(outside.sum() + (~joins.complete).sum())
    return count, between, widest, strangers, strangers == 0 and len(sides) <= 1


def _sentences(found: Diagnostics) -> tuple[str, ...]:
    if found.wrong_links == 0:
        return (f"All {found.links:,} links are right, so wrong links cost the model nothing.",)
    trained, heavy = found.as_trained, found.if_calibrated
    said = [f"Wrong links: {found.wrong_links:,} of {found.links:,}."]
    if found.swaps:
        said.append(
            f"Swaps among the linked people: {found.swaps:,}, with "
            f"{found.swaps_between_classes:,} between classes, the kind that hurts."
        )
    if trained.drift is not None:
        said.append(
            f"The errors moved the model's weights by {trained.drift:.2%}. Every row with a margin "
            f"above {trained.immunity_margin:.3g} under the ideal model "
            f"({trained.immune_share:.0%} of the rows) is still classed right."
        )
    theorems = "The bounds of Nock et al. (2021)"
    if found.outside_links:
        said.append(
            f"{theorems} do not apply: they assume that linkage only shuffles the linked people, "
            f"and {found.outside_links:,} of the wrong links brought in somebody else."
        )
    elif not found.permutation:
        said.append(f"{theorems} do not apply: they are for two sides, and more went wrong here.")
    elif heavy.drift_bound is None or heavy.drift is None:
        said.append(f"{theorems} do not apply: there are too few rows, or no signal in them.")
    else:
        if trained.calibrated:
            said.append(f"{theorems} apply.")
        else:
            said.append(
                f"{theorems} do not apply to this model: they need a ridge of "
                f"{heavy.ridge:,.0f} or more, and it has {trained.ridge:.2g}."
            )
        said.append(
            f"At that ridge the weights move by {heavy.drift:.2%}, and Theorem 3 allows "
            + (f"{heavy.drift_bound:.2%}." if heavy.drift_bound < 1 else "more than 100%.")
        )
        if found.alpha is None:
            said.append("There are too many swaps for the permutation to be bounded.")
    return tuple(said)
