"""A party's steps for a linear model that uses whichever partners know a person.

Each share of a choice that it is sent is uniform, so it learns nothing of who knows whom.
"""

import numpy as np

from clients.protocols.blind import own_weights
from clients.protocols.join import LEADS_ROWS, JoinChecks, JoinPlan, own_marks
from clients.protocols.join.inputs import JoinInput
from clients.protocols.models import MergedTerms, keep_model, scored_parts
from clients.protocols.scoring import SubstituteShares
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.crypto.randomness import Mask, Words, fresh_key
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.features.terms import CONSTANT, WEIGHT, Standardisation, merge
from fedvrl.join import selection
from fedvrl.join.blind import ROTATION_UNIT, OwnScaling, Rotation, System
from fedvrl.learning.joint import in_steps
from fedvrl.learning.moments import Moments
from fedvrl.learning.presence import orthonormal
from fedvrl.learning.ridge import solve
from fedvrl.linkage.patterns import most_patterns
from fedvrl.messages.models import DeliverModel
from fedvrl.messages.payload import decode, encode
from fedvrl.messages.presence import (
    KeepMixture,
    MaskedMatrix,
    MaskOwnRows,
    MaskSubstitutes,
    SelectMask,
    ShowAxes,
    TotalMask,
)
from fedvrl.methods import Solver
from fedvrl.records import FloatMatrix, Record, WordMatrix

_SUBSTITUTES = "substitutes"
_CELLS_AT_ONCE = 1 << 22


class LeadsMask(Record):
    """Travels only sealed to the first partner, with the shape of the choice that is due."""

    mask: Mask
    choice: tuple[int, int]


class OwnAxes(Record):
    """(terms, axes), on the party's merged and standardised feature terms."""

    axes: FloatMatrix


@handles
def mask_own_rows(session: Session, request: MaskOwnRows) -> MaskedMatrix:
    groups = len(session.study.names) - 1
    matrix: Bools | Int64s
    if request.what == "labels":
        terms, checks = session.recall(JoinInput).terms, session.recall(JoinChecks).checks
        matrix = own_marks(session)[:, [not terms[check.term].column for check in checks]]
    else:
        matrix = _products(session, request.axes, groups := most_patterns(groups))
    dealt, mask = _dealt(session, request.what, matrix, groups)
    choice = selection.first_share(request.seed, (len(matrix), groups))
    totals = selection.by_group(mask.span(slice(0, len(matrix))), choice)
    return dealt.model_copy(update={"totals": totals - selection.pad(mask, totals.shape)})


@handles
def total_mask(session: Session, request: TotalMask) -> WordMatrix:
    session.recall(JoinChecks)  # only once it has agreed to the join
    mask, words = _opened(session, request.what, request)
    totals = selection.by_group(words, request.choice)
    return totals + selection.pad(mask, totals.shape)


@handles
def show_axes(session: Session, request: ShowAxes) -> FloatMatrix:
    directions, groups = own_weights(session, request.shares), session.recall(MergedTerms).groups
    if session.is_lead:
        directions = np.hstack([directions, _own_model(session)])
    used = np.isin(np.arange(len(directions)), [group[0] for group in groups])
    axes = orthonormal(directions * used[:, None])
    session.keep(OwnAxes(axes=axes))
    system = System(session.recall(JoinPlan).outlines, own_blocks=False)
    span = system.spans[session.study.names.index(session.name)]
    return session.recall(Rotation).matrix[:, span][:, : len(axes)] @ axes / ROTATION_UNIT


@handles
def keep_mixture(session: Session, request: KeepMixture) -> None:
    axes, substitutes = session.recall(OwnAxes).axes, request.substitutes
    shape = len(session.study.names) - 1, axes.shape[1] + 1, request.weights.shape[1]
    if len(request.weights) != axes.shape[1] or (
        substitutes is not None and len(substitutes) != np.prod(shape)
    ):
        raise MalformedMessage("The model does not have one weight for each of its axes.")
    if substitutes is not None:
        own = substitutes.reshape(shape)
        substitutes = np.concatenate([axes @ own[:, :-1], own[:, -1:]], axis=1).ravel()
    told = {name: getattr(request, name) for name in ("intercept", "linkage", "outline")}
    weights = (axes @ request.weights).ravel()
    keep_model(session, DeliverModel(weights=weights, substitutes=substitutes, **told))


@handles
def mask_substitutes(session: Session, request: MaskSubstitutes) -> MaskedMatrix:
    [part], partners = scored_parts(session), len(session.study.names) - 1
    if (scores := part.joint.substitute_scores(session.table.features)) is None:
        raise Refusal("Its model adds nothing in place of an absent partner.")
    steps = in_steps(scores, part.step).reshape(len(scores), partners * part.joint.outputs)
    dealt, mask = _dealt(session, _SUBSTITUTES, steps, partners)
    choice = selection.first_share(request.seed, (len(steps), partners))
    own = selection.by_row(mask.span(slice(0, len(steps))), choice)
    session.keep(SubstituteShares(words=own - selection.pad(mask, own.shape)))
    return dealt


@handles
def select_mask(session: Session, request: SelectMask) -> WordMatrix:
    mask, words = _opened(session, _SUBSTITUTES, request)
    own = selection.by_row(words, request.choice)
    return own + selection.pad(mask, own.shape)


def _dealt(
    session: Session, what: str, matrix: Bools | Int64s, choices: int
) -> tuple[MaskedMatrix, Mask]:
    mask = Mask(fresh_key(), matrix.shape[1], 8)
    told = encode(LeadsMask(mask=mask, choice=(len(matrix), choices)))
    sealed = session.seal_for(session.study.names[1], f"selection/{what}", told)
    return MaskedMatrix(words=selection.masked(matrix, mask), key=sealed), mask


def _opened(session: Session, what: str, request: TotalMask | SelectMask) -> tuple[Mask, Words]:
    told = decode(
        session.open_from(session.study.lead, f"selection/{what}", request.key), LeadsMask
    )
    if request.choice.shape != told.choice:
        raise MalformedMessage("The coordinator's share is not of the size that was due.")
    return told.mask, told.mask.span(slice(0, len(request.choice)))


def _joined_rows(session: Session) -> tuple[Integers, list[int], Int64s]:
    """The lead's rows as it joined them, the places of its kept labels, and its weights."""
    own, groups = session.recall(JoinInput, LEADS_ROWS), session.recall(JoinPlan).groups
    others = [at for at, term in enumerate(own.terms) if term.column or term in (WEIGHT, CONSTANT)]
    weights = own.matrix[:][:, -2 if WEIGHT in own.terms else -1].astype(np.int64)
    return merge(own.matrix[:], groups), [g[0] for g in groups if g[0] not in others], weights


def _own_model(session: Session) -> Floats:
    """The lead's ridge on all its rows, as weights on its standardised terms."""
    (rows, labels, weights), spread = _joined_rows(session), session.recall(Standardisation).spread
    moments = Moments.of_each(rows[:, : len(spread)], rows[:, labels], weights)
    return solve(moments, session.study.ridge).directions * spread[:, None]


def _products(session: Session, told: Floats | None, groups: int) -> Int64s:
    """``told`` axes are on its feature terms and a constant. Labels are within plus or minus 1."""
    (rows, labels, weights), width = _joined_rows(session), len(session.features.terms)
    if session.plan.solver is Solver.BLIND:
        scaling = session.recall(OwnScaling).matrix[:width, [*range(width), -1]]
        told = scaling.T @ session.recall(OwnAxes).axes
    if told is None or len(told) != width + 1 or told.shape[1] > 2 * len(labels):
        raise MalformedMessage("The axes are not those of its own terms.")
    pieces = np.array_split(rows, 1 + rows.size // _CELLS_AT_ONCE)
    scores = np.concatenate([piece[:, :width] @ told[:-1] + told[-1] for piece in pieces])
    terms = session.recall(JoinInput, LEADS_ROWS).terms
    factors = [scores, rows[:, labels] / terms[labels[0]].bound, rows[:, -1:]]
    return selection.products(np.hstack(factors), weights.astype(np.float64), groups)
