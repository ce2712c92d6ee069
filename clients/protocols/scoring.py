"""A party's steps in a scoring run. The linkage's own handlers encode its rows."""

import numpy as np

from clients.assessment import Joint, held_out_figures
from clients.protocols.linkage import KeyProposal, expect, first_rows, match_keys
from clients.protocols.models import scored_parts
from clients.protocols.trees import scores_with_trees
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.learning.masking import GRID, in_steps, mask_parts, unmask_sums
from fedvrl.learning.model import score_table
from fedvrl.learning.parts import ModelPart, load_encoding_key
from fedvrl.learning.reasons import (
    Cause,
    contributions,
    joint_cause,
    largest,
    own_causes,
    reason_columns,
)
from fedvrl.learning.tasks import REGRESSION, task_named
from fedvrl.learning.trees.part import TreePart
from fedvrl.linkage.format1 import link_format
from fedvrl.messages.scoring import (
    AnsweredQueries,
    AnswerQueries,
    AssessScores,
    BlindQueries,
    CloseScoring,
    DeliverScores,
    HeldOutFigures,
    LinkedSums,
    MaskParts,
    OpenPads,
    OpenScoring,
    PadParts,
    ScoringOffer,
    ScoringTicket,
    UnblindQueries,
)
from fedvrl.records import WordMatrix
from fedvrl.two_party import alignment, pads

_TICKET = "scoring ticket"
_MASKS = "score masks"
_FINEST = 2.0**-15  # of the furthest that a partner can move a predicted number


@handles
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
        return ScoringOffer(trainings=trainings, columns=_named_columns(session, first))
    ticket = ScoringTicket(
        rows=len(session.table),
        trainings=trainings,
        steps=tuple(part.step for part in parts),
        reasons=scoring.reasons if scoring and request.rows == "new" else 0,
    )
    session.keep(ticket)
    return ScoringOffer(
        trainings=trainings,
        linkage=first.linkage,
        link_format=link_format(first.format),
        rows=ticket.rows,
        ticket=session.seal_for_all(_TICKET, ticket),
    )


@handles
def send_masked_parts(session: Session, request: MaskParts) -> WordMatrix:
    """Each model's part of a row counts against the cap, since each tells the lead more.

    A run of no rows counts as one: the party's encodings leave in it all the same.
    """
    ticket, parts = (
        session.open_for_all(_TICKET, request.ticket, ScoringTicket),
        scored_parts(session),
    )
    if ticket.trainings != tuple(part.model for part in parts):
        raise Refusal("Its model parts and the lead's are not from one training. Train again.")
    session.keep(ticket)  # opens its rows; if the charge fails, the run ends
    steps = [_own_steps(session, *each) for each in zip(parts, ticket.steps, strict=True)]
    session.consent.charge_scoring(session.hello, max(1, ticket.rows) * len(parts))
    return mask_parts(np.hstack(steps), session.key(_MASKS), session.name)


@handles
def keep_scores(session: Session, request: DeliverScores) -> None:
    _expect_rows(session, "new")
    [part], table, scoring = scored_parts(session), session.table, session.party.scoring
    assert scoring and scoring.deliver
    linked, [steps] = _unmask(session, request.sums)
    scores, added = _deployed(session, part, request.sums, steps)
    frame = score_table(part, table.ids, scores, linked)
    if scoring.reasons:
        causes = own_causes(part, table.features, np.flatnonzero(linked))
        if part.additive:
            causes += _partners_causes(session, part, request.sums, steps)
        else:
            together = " + ".join(session.study.names[1:])
            causes.append(joint_cause(added, linked, together))
        frame = frame.join(reason_columns(causes, scores, scoring.reasons))
    scoring.deliver(frame.take(np.argsort(session.scoring_order)).reset_index(drop=True))
    session.end()


@handles
def assess_scores(session: Session, request: AssessScores) -> HeldOutFigures:
    _expect_rows(session, "held-out")
    joint = None
    if request.sums:
        (linked, sums), deployed, partners = _unmask(session, request.sums), {}, {}
        for part, steps in zip(scored_parts(session), sums, strict=True):
            deployed[part.method], partners[part.method] = _deployed(
                session, part, request.sums, steps
            )
        joint = Joint(linked, deployed, partners)
    known = session.party.table
    figures = held_out_figures(
        session.study, known.take(~known.held_out), session.table, request.own, joint
    )
    session.end()
    return figures


@handles
def close_scoring(session: Session, request: CloseScoring) -> None:
    session.end()


def _expect_rows(session: Session, rows: str) -> None:
    if session.recall(OpenScoring).rows != rows:
        raise Refusal(f"It takes these scores only in a run opened for {rows} rows.")


def _named_columns(session: Session, part: ModelPart) -> tuple[str, ...]:
    return part.linear.features.columns if part.additive and session.consent.reveal_reasons else ()


def _width(session: Session, part: ModelPart) -> int:
    """A model's words in a row: its scores, and then each partner's reasons and their codes."""
    if not part.additive:
        return 1
    places = len(session.study.names[1:]) * 2 * session.recall(ScoringTicket).reasons
    return np.size(part.linear.intercept) * (1 + places)


def _own_steps(session: Session, part: ModelPart, step: float) -> Int64s:
    """At a partner: (rows, width). It takes no finer step from the lead than its own part needs."""
    rows, count = session.table.features, session.recall(ScoringTicket).reasons
    steps = np.zeros((len(rows), _width(session, part)), np.int64)
    if not part.additive:
        return steps
    scorer, finest = part.linear, GRID
    if task_named(part.task) is REGRESSION:
        finest = float(abs(scorer.weights) @ [t.bound for t in scorer.features.terms]) * _FINEST
    outputs = np.size(scorer.intercept)
    steps[:, :outputs] = in_steps(scorer.score(rows), step, finest).reshape(len(rows), outputs)
    if count:
        moved, _ = contributions(part, rows)
        sizes, codes = largest(moved, count, by_column=session.consent.reveal_reasons)
        own = np.stack([in_steps(sizes, step, finest), codes], axis=1)
        size, place = 2 * outputs * count, session.study.names.index(session.name) - 1
        steps[:, outputs:][:, place * size : (place + 1) * size] = own.reshape(len(rows), size)
    return steps


def _partners_causes(
    session: Session, part: ModelPart, sums: LinkedSums, steps: Int64s
) -> list[Cause]:
    partners, outputs = session.study.names[1:], np.size(part.linear.intercept)
    shape = len(steps), len(partners), 2, outputs, session.recall(ScoringTicket).reasons
    causes: list[Cause] = []
    for name, told in zip(partners, steps[:, outputs:].reshape(shape).swapaxes(0, 1), strict=True):
        names = [name, *(f"{name}.{column}" for column in sums.columns.get(name, ()))]
        if ((told[:, 1] < 0) | (told[:, 1] >= len(names))).any():
            raise MalformedMessage(f"{name} gave a reason that is none of its columns.")
        causes.append((told[:, 0].astype(np.float64) * part.step, told[:, 1], names))
    return causes


def _deployed(
    session: Session, part: ModelPart, sums: LinkedSums, steps: Int64s
) -> tuple[Floats, Floats]:
    """Every row's score, and the partners' share of it.

    Of trees, that share is all that the joint trees add to the lead's own.
    """
    rows, linked = session.table.features, sums.positions[session.name]
    if isinstance(part.joint, TreePart):
        scores, alone = scores_with_trees(session, part.joint, linked)
        return scores, scores - alone
    scores, own = part.unlinked_scores(rows), part.joint.score(rows)
    added = steps[:, : np.size(part.joint.intercept)].astype(np.float64).reshape(own.shape)
    added *= part.step
    scores[linked] = (own + added)[linked]
    return scores, added


def _unmask(session: Session, sums: LinkedSums) -> tuple[Bools, list[Int64s]]:
    """Which rows are linked; and for each model the partners' words added up, or zeros."""
    count, widths = len(session.table), [_width(session, part) for part in scored_parts(session)]
    positions = dict(sums.positions)
    if set(positions) != set(session.study.names) or sums.words.shape[1] != sum(widths):
        raise MalformedMessage("The sums are not those of this run's parties and models.")
    own = positions.pop(session.name)
    if own.max(initial=-1) >= count or len(np.unique(own)) != len(own):
        raise MalformedMessage("The sums name a row twice, or one that it did not bring.")
    linked, partners = np.zeros(count, dtype=np.bool_), np.zeros((count, sum(widths)), np.int64)
    linked[own], partners[own] = True, unmask_sums(sums.words, session.key(_MASKS), positions)
    return linked, np.split(partners, np.cumsum(widths)[:-1], axis=1)


# Between two parties, the partner's secret turns a match key into a word that only it can compute:
# an oblivious pseudorandom function. The lead gets those words for the rows that it is charged for.


_PADS = "score pads"


@handles
def pad_parts(session: Session, request: PadParts) -> WordMatrix:
    """The lead has the run secret, so the ordinary masks hide nothing from it."""
    masked = send_masked_parts(session, request.parts)
    rows, width = masked.shape
    return np.add(masked, pads.of_all(rows, width, session.own_key(_PADS)))


@handles
def blind_queries(session: Session, request: BlindQueries) -> bytes:
    points = alignment.key_points(match_keys(session, request.settings)[0].words)
    blinded = curve.blind(points, _row_secrets(session), f"{session.name} blinds its match keys")
    return blinded.tobytes()


@handles
def answer_queries(session: Session, request: AnswerQueries) -> AnsweredQueries:
    rows, secret = session.recall(ScoringTicket).rows, session.own_key("match keys")
    if not session.has(KeyProposal):
        method = session.recall(OpenScoring).models[0]
        trained = ModelPart.load(session.party.folder_of(method), session.name).linkage
        expect(request.settings == trained)
    keys, people = match_keys(session, request.settings)
    keys, doing = keys.without_repeats(), f"{session.name} blinds match keys"
    asked = curve.points_from_bytes(request.points, rows, keys.words.shape[1])
    own = np.zeros((len(people), keys.words.shape[1]), np.uint64)
    own[first_rows(people)] = keys.words
    return AnsweredQueries(
        points=alignment.blind_rows(asked, secret, doing).tobytes(),
        words=alignment.comparable(curve.blind(alignment.key_points(own), secret, doing)),
        strangers=keys.strangers,
    )


@handles
def unblind_queries(session: Session, request: UnblindQueries) -> WordMatrix:
    secrets = [curve.inverse(secret) for secret in _row_secrets(session)]
    points = curve.points_from_bytes(request.points, len(secrets), request.keys)
    doing = f"{session.name} unblinds its match keys"
    return alignment.comparable(curve.blind(points, secrets, doing))


@handles
def open_pads(session: Session, request: OpenPads) -> bytes:
    asked = curve.points_from_bytes(request.points, session.recall(ScoringTicket).rows)
    return curve.blind(asked, session.own_key(_PADS)).tobytes()


def _row_secrets(session: Session) -> list[bytes]:
    """Under one secret, the partner would see which of the lead's rows share a key."""
    secret = session.own_key("queries")
    return [derive_key(secret, str(row)) for row in range(len(session.table))]
