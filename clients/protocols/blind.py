"""A party's steps in the blind solve. It sees masks and the rotation, and then its own weights."""

import numpy as np

from clients.protocols.join import JoinPlan
from clients.protocols.join.inputs import JoinInput
from clients.protocols.join.paillier import join_layout, product_pads
from clients.protocols.join.shares import moments_pad
from clients.protocols.models import MergedTerms, keep_model
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Floats
from fedvrl.crypto.residues import Residues, Ring, to_floats
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.features.terms import uneven
from fedvrl.join.blind import (
    ROTATION_UNIT,
    SOLUTION_UNIT,
    Kind,
    OwnScaling,
    PartyStages,
    Rotation,
    Stage,
    Survey,
    System,
    draw_rotation,
    drl_scaling,
    linked_scaling,
    own_standardisation,
    rados_scaling,
)
from fedvrl.join.one_time_pad import Digits
from fedvrl.messages.blind import (
    AcceptRotation,
    Dealt,
    DrawnRotation,
    DrawRotation,
    KeepUnrotated,
    MaskTransform,
    ResidueArray,
    SurveyTerms,
    TakeStage,
    Unrotate,
)
from fedvrl.messages.models import DeliverModel
from fedvrl.messages.payload import decode, encode
from fedvrl.methods import Need
from fedvrl.rados.completion import OwnMoments, best_strength
from fedvrl.records import Record
from fedvrl.tables.matrices import blocks_of, extremes

_ROTATION, _WEIGHTS = "rotation", "weights"


class WeightsShare(Record):
    """One party's share of one party's rows of Q'z. It travels only sealed."""

    residues: ResidueArray


@handles
def survey_terms(session: Session, request: SurveyTerms) -> bytes:
    """Served before the party deals its rows, and so forgets them."""
    own, plan, study = session.recall(JoinInput), session.recall(JoinPlan), session.study
    terms, fits = session.features.terms, list[float]()
    marked = uneven(terms) if session.method.linked else [term.bound == 1 for term in terms]
    kinds = [Kind.BINARY if mark else Kind.NUMBER for mark in marked]
    groups = tuple(group for group in plan.groups if group[0] < len(terms))
    varies = np.less(*extremes(blocks_of(own.matrix)))
    if Need.RADOS in session.method.needs:
        kinds = [Kind.APART if term.column in study.shared else Kind.NUMBER for term in terms]
        scaling = drl_scaling(own.terms, plan.outlines[0].links)
    elif Need.OWN_MOMENTS in session.method.needs:
        moments, rows = session.recall(OwnMoments), len(session.in_blocks)
        scaling, standard, fits = rados_scaling(
            own.matrix[:], own.terms, moments, study.shared, rows, lead=session.is_lead
        )
        varies = np.diag(moments.covariance) > 0
        if not session.is_lead:  # under the lead's mix of classes, no term keeps a 0/1 variance
            kinds = [Kind.NUMBER] * len(terms)
        session.keep(standard)
    else:
        standard = own_standardisation(own.matrix, groups, len(terms))
        session.keep(standard)
        weight = (
            own.matrix[:][:, -2].mean() if session.is_lead and session.plan.weighs_moments else 1
        )
        matrix = linked_scaling(own.terms, plan.groups, standard)
        scaling = OwnScaling(matrix=matrix, size=plan.outlines[0].links * weight)
    session.keep(scaling)
    # The weight of a term that never varied would be the noise, and new rows may differ there.
    session.keep(MergedTerms(groups=tuple(g for g in groups if varies[list(g)].any())))
    survey = Survey(kinds=(*kinds, *[Kind.SHOWN] * (len(own.terms) - len(terms))), fits=tuple(fits))
    if session.is_lead:
        session.keep(survey)
        return b""
    return session.seal_for(study.lead, _ROTATION, encode(survey))


@handles
def draw(session: Session, request: DrawRotation) -> DrawnRotation:
    partners = session.study.names[1:]
    if len(request.surveys) != len(partners):
        raise MalformedMessage("The rotation needs one survey from each partner.")
    surveys = [session.recall(Survey)] + [
        decode(session.open_from(name, _ROTATION, sealed), Survey)
        for name, sealed in zip(partners, request.surveys, strict=True)
    ]
    kinds = tuple(kind for survey in surveys for kind in survey.kinds)
    strength = best_strength([survey.fits for survey in surveys]) if surveys[0].fits else 0.0
    matrix = draw_rotation(session.own_key(_ROTATION), kinds)
    rotation = Rotation(matrix=matrix, kinds=kinds, strength=strength)
    return DrawnRotation(sealed=session.seal_for_all(_ROTATION, rotation), strength=strength)


@handles
def accept_rotation(session: Session, request: AcceptRotation) -> None:
    session.keep(session.open_for_all(_ROTATION, request.sealed, Rotation))


@handles
def mask_transform(session: Session, request: MaskTransform) -> ResidueArray:
    return _stages(session, request.piece).transform().astype(np.int32)


@handles
def take_stage(session: Session, request: TakeStage) -> ResidueArray:
    stages, stage = _stages(session, request.piece), Stage(request.stage)
    shapes = stages.system.operands(stage, planes=1 + session.plan.engine.encrypts)
    dealt, noise = _parts(request.dealt, stages.ring, shapes), session.own_key(stage.name)
    if stage is Stage.LIFT:
        answer = stages.lift(dealt, _pad(session))
    elif stage is Stage.LEFT:
        answer = stages.left(dealt)
    elif stage is Stage.RIGHT:
        answer = stages.right(dealt, noise)
    else:
        answer = stages.binary_share(dealt, noise)
    return answer.astype(np.int32)


@handles
def unrotate(session: Session, request: Unrotate) -> dict[str, bytes]:
    stages = _stages(session, None)
    [dealt] = _parts(request.dealt, stages.ring, [(stages.system.width, request.scores)])
    share = stages.unrotated(dealt, session.own_key(_WEIGHTS)).astype(np.int32)
    each = zip(session.study.names, stages.system.spans, strict=True)
    shares = {name: WeightsShare(residues=share[:, span]) for name, span in each}
    session.keep(shares.pop(session.name))
    return {name: session.seal_for(name, _WEIGHTS, encode(own)) for name, own in shares.items()}


@handles
def keep_unrotated(session: Session, request: KeepUnrotated) -> None:
    weights = own_weights(session, request.shares).ravel() * request.scale
    told = {name: getattr(request, name) for name in ("intercept", "linkage", "outline")}
    keep_model(session, DeliverModel(weights=weights, **told))


def own_weights(session: Session, shares: dict[str, bytes]) -> Floats:
    """(terms, scores), up to the coordinator's scale."""
    if set(shares) != set(session.study.names) - {session.name}:
        raise MalformedMessage("Its weights need one share from each other party.")
    total = session.recall(WeightsShare).residues.astype(np.int64)
    for name, sealed in shares.items():
        total += decode(session.open_from(name, _WEIGHTS, sealed), WeightsShare).residues
    own = to_floats(Ring.whole().reduce(total))[: len(session.features.terms)]
    return own / (ROTATION_UNIT * SOLUTION_UNIT)


def _stages(session: Session, piece: int | None) -> PartyStages:
    """In one piece's ring, or in the whole."""
    system = System(session.recall(JoinPlan).outlines, Need.OWN_MOMENTS in session.method.needs)
    if piece is not None and piece >= len(system.pieces):
        raise Refusal(f"A stage of this solve has {len(system.pieces)} pieces, and no other.")
    return PartyStages(
        system,
        Ring.whole() if piece is None else system.pieces[piece],
        session.study.names.index(session.name),
        session.key("blind solve"),
        session.recall(Rotation),
        session.recall(OwnScaling),
    )


def _pad(session: Session) -> Digits:
    if not session.plan.engine.encrypts:
        return Digits.of_words(moments_pad(session), opened=False)
    layout = join_layout(session)[0]
    return Digits.of_plaintexts(layout, product_pads(session, layout.products), opened=False)


def _parts(dealt: Dealt, ring: Ring, shapes: list[tuple[int, int]]) -> list[Residues]:
    if dealt.seed:
        return ring.masks(dealt.seed, shapes)
    if [part.shape for part in dealt.rest] != [(len(ring.primes), *shape) for shape in shapes]:
        raise MalformedMessage("The coordinator's share is not of the size that was due.")
    return [part.astype(np.int64) for part in dealt.rest]
