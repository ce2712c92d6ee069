"""A party's side of the reasons that ``linked-trees`` computes on shares."""

import numpy as np

from clients.protocols.linkage import expect
from clients.protocols.models import scored_part, scored_parts
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.randomness import Mask, Words
from fedvrl.crypto.sharing.roles import as_bytes
from fedvrl.errors import Refusal
from fedvrl.learning.parts import LEAST_STEPS
from fedvrl.learning.trees.model import TreePart
from fedvrl.learning.trees.reasons import OWN_MOVES, TYPICAL, TYPICAL_ROWS, Causes, ReasonPlan
from fedvrl.messages.index import CheckIndex
from fedvrl.messages.reasons import CauseOutline, OutlineCauses, PlanReasons
from fedvrl.messages.scoring import ScoringTicket
from fedvrl.methods import BackEnd


@handles
def outline_causes(session: Session, request: OutlineCauses) -> CauseOutline:
    expect(session.recall(ScoringTicket).reasons > 0)
    if not session.is_lead:
        if not session.consent.reveal_reasons:
            raise Refusal(
                "These reasons would name its columns. To allow that, its consent needs "
                "reveal_reasons = true."
            )
        expect(session.recall(CheckIndex).apart)  # only then was the batch charged for them
    session.keep(causes := scored_part(session, TreePart).causes)
    if session.plan.back_end is BackEnd.TWO_PARTIES:
        return CauseOutline(causes=causes, typical=np.zeros(0, np.uint8))
    masked = _typical(session) - _mask(session, session.name, causes)
    return CauseOutline(causes=causes, typical=as_bytes(masked))


@handles
def plan_reasons(session: Session, request: PlanReasons) -> None:
    plan, names = request.plan, session.study.names
    expect(
        len(plan.parties) == len(names)
        and plan.parties[names.index(session.name)] == session.recall(Causes)
        and plan.cuts == scored_part(session, TreePart).layout.cuts
        and plan.count == session.recall(ScoringTicket).reasons
    )
    session.keep(plan)


def planned_reasons(session: Session) -> ReasonPlan | None:
    return session.recall(ReasonPlan) if session.has(ReasonPlan) else None


def reason_inputs(session: Session) -> dict[str, Words]:
    """A helper's part of what the scoring circuit takes for reasons, if it gives any."""
    if (plan := planned_reasons(session)) is None:
        return {}
    part, [stored] = scored_part(session, TreePart), scored_parts(session)
    parties, rows = (
        zip(session.study.names, plan.parties, strict=True),
        session.recall(ScoringTicket).rows,
    )
    if session.plan.back_end is BackEnd.TWO_PARTIES:
        own = _typical(session)
        blocks = [
            own if name == session.name else np.zeros((each.cuts, TYPICAL_ROWS), own.dtype)
            for name, each in parties
        ]
    else:
        blocks = [_mask(session, name, each) for name, each in parties]
    if session.is_lead:
        moves = part.own_moves(session.table.features, plan, LEAST_STEPS * stored.step)
    else:
        moves = np.zeros((plan.causes, part.outputs, rows), np.int64)
    return {TYPICAL: np.vstack(blocks), OWN_MOVES: moves.astype(blocks[0].dtype)}


def _typical(session: Session) -> Words:
    part, [stored] = scored_part(session, TreePart), scored_parts(session)
    return part.typical_cuts(stored.profile).astype(f"<u{part.layout.word_bytes}")


def _mask(session: Session, party: str, causes: Causes) -> Words:
    """The helpers' w of a party's typical rows. The coordinator gets what is left, as its r."""
    key, size = (
        session.key(f"typical rows/{party}"),
        scored_part(session, TreePart).layout.word_bytes,
    )
    return Mask(key, TYPICAL_ROWS, size).span(slice(0, causes.cuts))
