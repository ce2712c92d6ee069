"""A party's steps in a scoring run. The linkage's own handlers encode its rows."""

from functools import partial

import numpy as np

from clients.protocols.calendars import own_months
from clients.protocols.circuit import opened_by
from clients.protocols.linkage import (
    KeyProposal,
    by_person_and_month,
    expect,
    first_rows,
    for_match_keys,
)
from clients.protocols.models import scored_folders, scored_parts
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.randomness import derive_key, permutation
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.learning.joint import Received, Scoring, mask_parts, unmask_sums
from fedvrl.learning.parts import ModelPart, load_encoding_key
from fedvrl.learning.tasks import task_named
from fedvrl.linkage.as_of import dated_keys
from fedvrl.linkage.format1 import link_format
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.row_keys import FileKeys
from fedvrl.messages.scoring import (
    AnsweredQueries,
    AnswerQueries,
    BlindQueries,
    CloseScoring,
    DeliverScores,
    LinkedSums,
    MaskParts,
    OpenPads,
    OpenScoring,
    PadParts,
    ScoringOffer,
    ScoringTicket,
    UnblindQueries,
)
from fedvrl.methods import EVALUATION
from fedvrl.records import Record, WordMatrix
from fedvrl.two_party import alignment

_TICKET = "scoring ticket"
_MASKS = "score masks"


class SubstituteShares(Record):
    """Kept by the lead: its share, for each row, of its substitutes for the absent partners."""

    words: WordMatrix


@handles
def open_scoring(session: Session, request: OpenScoring) -> ScoringOffer:
    scoring = session.party.scoring
    if (request.rows == "held-out") != (session.method is EVALUATION):
        raise Refusal("Held-out rows are measured in an evaluation, and new ones in a scoring.")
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
    (_, folder), simulated = scored_folders(session)[0], session.party.seed is not None
    session.use_key("encodings", load_encoding_key(folder, first, allow_seeded=simulated))
    if not session.is_lead:
        columns = first.joint.reason_names() if session.consent.reveal_reasons else ()
        return ScoringOffer(trainings=trainings, columns=columns, apart=session.consent.shows_share)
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
        any_partner=first.any_partner,
        left_out=first.left_out,
        substitutes=first.joint.outputs * bool(getattr(first.joint, "substitutes", ())),
        rows=ticket.rows,
        ticket=session.seal_for_all(_TICKET, ticket),
    )


def accept_ticket(session: Session, sealed: bytes, parts: list[ModelPart]) -> ScoringTicket:
    """At a partner, this opens its rows. The caller charges for them, or the run ends."""
    ticket = session.open_for_all(_TICKET, sealed, ScoringTicket)
    if ticket.trainings != tuple(part.model for part in parts):
        raise Refusal("Its model parts and the lead's are not from one training. Train again.")
    session.keep(ticket)
    return ticket


@handles
def send_masked_parts(session: Session, request: MaskParts) -> WordMatrix:
    """Every number that the lead gets from this party counts against the cap.

    A row has one for each model and class, and one more for each column that a reason may name. A
    run of no rows counts as one row: the party's encodings leave in it all the same.
    """
    parts = scored_parts(session)
    ticket = accept_ticket(session, request.ticket, parts)
    consent, told_apart = session.consent, request.apart or len(session.study.names) == 2
    if any(part.joint.outputs > 1 for part in parts):
        consent.check_classes()
    if ticket.reasons and request.apart and len(session.study.names) > 2:
        consent.check_share()
    named, words, numbers = consent.reveal_reasons and told_apart, [], 0
    for part, step in zip(parts, ticket.steps, strict=True):
        asked, joint = _asked(session, part, step, apart=told_apart), part.joint
        called = session.name if told_apart else asked.partners[0]
        words.append(joint.partner_words(joint.inputs(session.table), asked, called, named))
        numbers += joint.outputs * (1 + min(ticket.reasons, len(joint.reason_names())) * named)
    consent.charge_scoring(session.hello, max(1, ticket.rows) * numbers)
    expect((request.seed is not None) == parts[0].any_partner)
    order = permutation(request.seed, len(words[0]) + ticket.rows) if request.seed else None
    return mask_parts(np.hstack(words), session.key(_MASKS), session.name, order)


@handles
def keep_scores(session: Session, request: DeliverScores) -> None:
    [part], scoring = scored_parts(session), session.party.scoring
    assert scoring and scoring.deliver
    frame = part.score_table(session.table, *_received(session, [part], request.sums))
    match = np.zeros(len(frame))
    match[request.sums.positions[session.name]] = request.sums.quarters / 4
    frame.insert(list(frame).index("linked") + 1, "match", match)
    frame.insert(list(frame).index("match") + 1, "model", part.model)
    scoring.deliver(frame.take(np.argsort(session.scoring_order)).reset_index(drop=True))
    session.end()


@handles
def close_scoring(session: Session, request: CloseScoring) -> None:
    session.end()


def _asked(session: Session, part: ModelPart, step: float, *, apart: bool) -> Scoring:
    """Unless they are told ``apart``, the partners add their reasons up in one place."""
    reasons, partners = session.recall(ScoringTicket).reasons, session.study.names[1:]
    called = partners if apart else (" + ".join(partners),)
    return Scoring(task_named(part.task), called, step, reasons, part.any_partner)


def _received(session: Session, parts: list[ModelPart], sums: LinkedSums) -> list[Received]:
    """At the lead: take the masks off, and give each model its own words."""
    asked = [_asked(session, part, part.step, apart=sums.apart) for part in parts]
    widths = [part.joint.width(each) for part, each in zip(parts, asked, strict=True)]
    count, positions = len(session.table), dict(sums.positions)
    if set(positions) != set(session.study.names) or sums.words.shape[1] != sum(widths):
        raise MalformedMessage("The sums are not those of this run's parties and models.")
    own = positions.pop(session.name)
    if own.max(initial=-1) >= count or len(np.unique(own)) != len(own):
        raise MalformedMessage("The sums name a row twice, or one that it did not bring.")
    linked, words = np.zeros(count, dtype=np.bool_), np.zeros((count, sum(widths)), np.int64)
    linked[own], words[own] = True, unmask_sums(sums.words, session.key(_MASKS), positions)
    if session.has(SubstituteShares):
        shares = session.recall(SubstituteShares).words
        words[own, : shares.shape[1]] += shares[own].view(np.int64)
    return [
        Received(each, own, linked, its_words, sums.columns, partial(opened_by, session))
        for each, its_words in zip(asked, np.split(words, np.cumsum(widths)[:-1], 1), strict=True)
    ]


# Between two parties, the partner's secret turns a match key into a word that only it can compute:
# an oblivious pseudorandom function. The lead gets those words for the rows that it is charged for.


_PADS = "score pads"


@handles
def pad_parts(session: Session, request: PadParts) -> WordMatrix:
    """The lead has the run secret, so the ordinary masks hide nothing from it."""
    masked = send_masked_parts(session, request.parts)
    rows, width = masked.shape
    return np.add(masked, alignment.row_pads(rows, width, session.own_key(_PADS)))


@handles
def blind_queries(session: Session, request: BlindQueries) -> bytes:
    linker, prepared = for_match_keys(session, request.settings)
    words = linker.of_new_rows(prepared.columns, request.settings.identifiers)
    points = alignment.key_points(dated_keys(words, own_months(session)))
    blinded = curve.blind(points, _row_secrets(session), f"{session.name} blinds its match keys")
    return blinded.tobytes()


@handles
def answer_queries(session: Session, request: AnswerQueries) -> AnsweredQueries:
    rows, secret = session.recall(ScoringTicket).rows, session.own_key("match keys")
    width, people, keys = partner_keys(session, request.settings)
    asked, doing = (
        curve.points_from_bytes(request.points, rows, width),
        f"{session.name} blinds match keys",
    )
    own = np.zeros((len(people), keys.words.shape[1]), np.uint64)
    own[first_rows(people)] = keys.words
    return AnsweredQueries(
        points=alignment.blind_rows(asked, secret, doing).tobytes(),
        words=alignment.comparable(curve.blind(alignment.key_points(own), secret, doing)),
        strangers=keys.strangers,
    )


def partner_keys(session: Session, settings: LinkSettings) -> tuple[int, Int64s, FileKeys]:
    """How many keys a query has, each row's person, and each person's keys.

    The settings must be its model's, unless that was trained without linkage.
    """
    if not session.has(KeyProposal):
        expect(settings == scored_parts(session)[0].linkage)
    linker, prepared = for_match_keys(session, settings)
    keys = linker.of_file(prepared.columns, settings.identifiers)
    return linker.candidates, *by_person_and_month(session, prepared.people, keys)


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
