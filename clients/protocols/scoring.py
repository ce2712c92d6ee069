"""A party's steps in a scoring run. The linkage's own handlers encode its rows."""

import numpy as np
import pandas as pd

from clients.assessment import Joint, held_out_figures
from clients.protocols.model import scored_parts
from clients.protocols.trees import scores_with_trees
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Bools, Floats
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.learning.masking import mask_parts, unmask_sums
from fedvrl.learning.parts import load_encoding_key
from fedvrl.learning.tasks import BINARY
from fedvrl.learning.trees.part import TreePart
from fedvrl.messages.payload import Done
from fedvrl.messages.scoring import (
    AssessScores,
    CloseScoring,
    DeliverScores,
    HeldOutFigures,
    LinkedSums,
    MaskedParts,
    MaskParts,
    OpenScoring,
    ScoringOffer,
    ScoringTicket,
)
from fedvrl.methods import Need

_TICKET = "scoring ticket"
_MASKS = "score masks"


@handles(Need.SCORES)
def open_scoring(session: Session, request: OpenScoring) -> ScoringOffer:
    scoring = session.party.scoring
    if (
        session.is_lead
        and request.rows == "new"
        and not (scoring and scoring.rows and scoring.deliver)
    ):
        raise Refusal("It was not started with rows to score and a file for their scores.")
    session.keep(request)
    parts = scored_parts(session)
    if not parts:
        return ScoringOffer(trainings=())
    first, trainings = parts[0], tuple(part.model for part in parts)
    folder, simulated = session.party.folder_of(first.method), session.party.seed is not None
    session.use_key("encodings", load_encoding_key(folder, first, allow_seeded=simulated))
    if not session.is_lead:
        return ScoringOffer(trainings=trainings)
    ticket = ScoringTicket(rows=len(session.table), trainings=trainings)
    return ScoringOffer(
        trainings=trainings,
        linkage=first.linkage,
        rows=ticket.rows,
        ticket=session.seal_for_all(_TICKET, ticket),
    )


@handles(Need.SCORES)
def send_masked_parts(session: Session, request: MaskParts) -> MaskedParts:
    """Each model's part of a row counts against the cap, since each tells the lead more.

    A run of no rows counts as one: the party's encodings leave in it all the same.
    """
    if session.is_lead:
        raise Refusal("The lead's part of a score never leaves it.")
    ticket, parts = (
        session.open_for_all(_TICKET, request.ticket, ScoringTicket),
        scored_parts(session),
    )
    if ticket.trainings != tuple(part.model for part in parts):
        raise Refusal("Its model parts and the lead's are not from one training. Train again.")
    session.keep(ticket)  # opens its rows; if the charge fails, the run ends
    rows = session.table.features
    scores = np.column_stack(
        [p.linear.score(rows) if p.additive else np.zeros(len(rows)) for p in parts]
    )
    session.consent.charge_scoring(session.plan, max(1, ticket.rows) * len(parts))
    return MaskedParts(words=mask_parts(scores, session.key(_MASKS), session.name))


@handles(Need.SCORES)
def keep_scores(session: Session, request: DeliverScores) -> Done:
    _expect_lead(session, "new")
    table, scoring = session.table, session.party.scoring
    linked, deployed, _ = _deployed(session, request.sums)
    [scores] = deployed.values()
    assert scoring and scoring.deliver
    frame = pd.DataFrame(
        {"id": table.ids, "score": scores, "probability": BINARY.expected(scores), "linked": linked}
    )
    scoring.deliver(frame.take(np.argsort(session.scoring_order)).reset_index(drop=True))
    session.end()
    return Done()


@handles(Need.SCORES)
def assess_scores(session: Session, request: AssessScores) -> HeldOutFigures:
    _expect_lead(session, "held-out")
    joint = Joint(*_deployed(session, request.sums)) if request.sums else None
    known = session.party.table
    figures = held_out_figures(
        session.study, known.take(~known.held_out), session.table, request.own, joint
    )
    session.end()
    return figures


@handles(Need.SCORES)
def close_scoring(session: Session, request: CloseScoring) -> Done:
    session.end()
    return Done()


def _expect_lead(session: Session, rows: str) -> None:
    if not session.is_lead or session.recall(OpenScoring).rows != rows:
        raise Refusal(f"Only the lead takes scores, and only in a run opened for {rows} rows.")


def _deployed(
    session: Session, sums: LinkedSums
) -> tuple[Bools, dict[str, Floats], dict[str, Floats]]:
    """Which rows are linked; and by method, every row's score and the partners' share of it.

    Of trees, that share is all that the joint trees add to the lead's own.
    """
    (linked, added), rows = _unmask(session, sums), session.table.features
    deployed, partners = {}, {}
    for index, part in enumerate(scored_parts(session)):
        if isinstance(part.joint, TreePart):
            scores, alone = scores_with_trees(session, part.joint, sums.positions[session.name])
            deployed[part.method], partners[part.method] = scores, scores - alone
        else:
            partners[part.method] = added[:, index]
            joint = part.joint.score(rows) + added[:, index]
            deployed[part.method] = np.where(linked, joint, part.unlinked_scores(rows))
    return linked, deployed, partners


def _unmask(session: Session, sums: LinkedSums) -> tuple[Bools, Floats]:
    """Which rows are linked, and the partners' share of each score: (rows, models)."""
    count, models = len(session.table), len(session.recall(OpenScoring).models)
    positions = dict(sums.positions)
    if set(positions) != set(session.study.names) or sums.words.shape[1] != models:
        raise MalformedMessage("The sums are not those of this run's parties and models.")
    own = positions.pop(session.name)
    if own.max(initial=-1) >= count or len(np.unique(own)) != len(own):
        raise MalformedMessage("The sums name a row twice, or one that it did not bring.")
    linked, partners = np.zeros(count, dtype=np.bool_), np.zeros((count, models))
    linked[own], partners[own] = True, unmask_sums(sums.words, session.key(_MASKS), positions)
    return linked, partners
