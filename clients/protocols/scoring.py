"""A party's steps in opening a scoring, and in each of its batches."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from clients.desk import CLOSED, Desk
from clients.party import NEW_EXPORT, Party, log, log_failure
from clients.protocols.calendars import own_months
from clients.protocols.circuit import opened_by
from clients.protocols.linkage import expect, own_encodings, require_agreed
from clients.protocols.matching import for_match_keys
from clients.protocols.models import scored_folders, scored_parts
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto import curve
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import InputError, MalformedMessage, PublicInputError, Refusal
from fedvrl.learning.joint import Received, Scoring, unmask_sums
from fedvrl.learning.parts import ModelPart, load_encoding_key
from fedvrl.learning.tasks import task_named
from fedvrl.linkage.as_of import dated_keys
from fedvrl.linkage.format1 import link_format
from fedvrl.messages.index import IndexNote, UseIndex
from fedvrl.messages.scoring import (
    AnswerQueries,
    Batch,
    BlindBatch,
    BlindedBatch,
    ChargeBatch,
    CloseScoring,
    DeliverScores,
    LinkedSums,
    OpenPads,
    OpenScoring,
    ScoringOffer,
    ScoringTicket,
    TakeBatch,
    UnblindQueries,
)
from fedvrl.methods import EVALUATION
from fedvrl.records import Record, WordMatrix
from fedvrl.serving.watch import record_batch
from fedvrl.two_party import alignment

T = TypeVar("T")

MONTHS = "months"
OPENING = "opening"
"""The slot of the ticket that opens a scoring. A partner has a batch's only once it is charged."""

_TICKET = "scoring ticket"


class SubstituteShares(Record):
    """Kept by the lead: its share, for each row, of its substitutes for the absent partners."""

    words: WordMatrix


@handles
def open_scoring(session: Session, request: OpenScoring) -> ScoringOffer:
    scoring, new = session.party.scoring, request.rows == "new"
    if new == (session.method is EVALUATION):
        raise Refusal("Held-out rows are measured in an evaluation, and new ones in a scoring.")
    if session.is_lead and request.serves and not (scoring and scoring.desk):
        raise PublicInputError("It has no address for requests. Start it with --api HOST:PORT.")
    if session.is_lead and new and not (request.serves or (scoring and scoring.deliver)):
        raise Refusal("It was not started with rows to score and a file for their scores.")
    session.keep(request)
    parts = scored_parts(session)
    if not parts:
        return ScoringOffer(trainings=())
    first, trainings = parts[0], tuple(part.model for part in parts)
    (_, folder), simulated = scored_folders(session)[0], session.party.seed is not None
    session.use_key("encodings", key := load_encoding_key(folder, first, allow_seeded=simulated))
    if new:  # an index outlives the run
        session.use_key(MONTHS, derive_key(key, MONTHS))
    if not session.is_lead:
        columns = first.joint.reason_names() if session.consent.reveal_reasons else ()
        consent = session.consent  # where no share stands alone, any reason tells of its columns
        apart = consent.reveal_reasons if first.joint.mixes_parties else consent.shows_share
        return ScoringOffer(trainings=trainings, columns=columns, apart=apart)
    if new and not request.serves:
        first.require_columns(session.table.features)
    ticket = ScoringTicket(
        rows=0 if request.serves else len(session.table),
        trainings=trainings,
        steps=tuple(part.step for part in parts),
        reasons=scoring.reasons if scoring and new else 0,
    )
    session.keep(ticket, OPENING * new)
    if request.serves and ticket.reasons and not first.joint.is_centred:
        session.at_hand.parts[folder] = _centred(session.party, first)
    return ScoringOffer(
        trainings=trainings,
        linkage=first.linkage,
        link_format=link_format(first.format),
        any_partner=first.any_partner,
        left_out=first.left_out,
        substitutes=first.joint.outputs * bool(getattr(first.joint, "substitutes", ())),
        rows=ticket.rows,
        reasons=ticket.reasons,
        ticket=session.seal_for_all(_TICKET, ticket),
    )


def _centred(party: Party, part: ModelPart) -> ModelPart:
    """Without averages of its own, a request's reasons would rest on whatever came with it."""
    try:
        rows = party.rows_to_score(part.profile).features.sample(frac=1, random_state=0)
    except InputError as error:
        raise InputError(
            "This model keeps no averages to measure reasons from, so it needs typical rows, in "
            f"the study's file or in --data. {error}"
        ) from None
    local = part.local and part.local.centred_on(rows)
    return part.model_copy(update={"joint": part.joint.centred_on(rows), "local": local})


def accept_ticket(
    session: Session, sealed: bytes, parts: list[ModelPart], slot: str = ""
) -> ScoringTicket:
    """At a partner, this opens its rows. The caller charges for them, or the run ends."""
    ticket = session.open_for_all(_TICKET, sealed, ScoringTicket)
    if ticket.trainings != tuple(part.model for part in parts):
        raise Refusal("Its model parts and the lead's are not from one training. Train again.")
    session.keep(ticket, slot)
    return ticket


@handles
def use_index(session: Session, request: UseIndex) -> None:
    if set(request.ids) != set(session.study.names[1:]):
        raise MalformedMessage("The indexes are not those of the study's partners.")
    session.keep(request)
    if desk := _desk(session):
        desk.open(scored_parts(session)[0], request.outdated)
    for name in request.outdated:
        log.warning("%s refused its newest export, and goes on with the one before.", name)


@handles
def take_batch(session: Session, request: TakeBatch) -> Batch:
    index = session.recall(UseIndex)
    if (settings := index.settings) is None:
        rows, ticket, _ = _next_batch(session, request.number, lambda: None)
        return Batch(rows=rows, ticket=ticket)
    require_agreed(session, settings)
    encoding = partial(own_encodings, session, settings, index.bits)
    rows, ticket, encodings = _next_batch(session, request.number, encoding)
    return Batch(rows=rows, ticket=ticket, encodings=encodings)


def _next_batch(session: Session, number: int, encode: Callable[[], T]) -> tuple[int, bytes, T]:
    """Its rows, its sealed ticket and its keys. A request that cannot be read ends no service."""
    desk = _desk(session)
    expect(desk is not None or not session.batch)
    session.begin_batch(number)
    while True:
        try:
            if desk:
                session.at_hand.new_rows = desk.take()
            rows, keys = len(session.table), encode()
            break
        except Exception as error:
            if not desk or (isinstance(error, Refusal) and error.code == CLOSED):
                raise
            if not isinstance(error, InputError):
                log_failure(error)
                error = InputError("A value cannot be read. Write the rows as in training.")
            desk.reject(error)
    ticket = session.recall(ScoringTicket, OPENING).model_copy(update={"rows": rows})
    session.keep(ticket)
    return rows, session.seal_for_all(_TICKET, ticket), keys


@handles
def charge_batch(session: Session, request: ChargeBatch) -> None:
    """Every number that the lead gets from this party counts. A batch of no rows counts as one."""
    note = session.recall(IndexNote)
    expect(bool(note.id))
    if session.party.must_reopen:
        raise Refusal(NEW_EXPORT, code=CLOSED)
    session.begin_batch(request.number)
    ticket = accept_ticket(session, request.ticket, scored_parts(session))
    if ticket.reasons != session.recall(ScoringTicket, OPENING).reasons:  # which set a row's price
        raise Refusal("A batch asks for other reasons than the scoring was opened with.")
    session.consent.charge_scoring(session.hello, max(1, ticket.rows) * note.numbers)


@handles
def keep_scores(session: Session, request: DeliverScores) -> None:
    [part], scoring, table = scored_parts(session), session.party.scoring, session.table
    frame = part.score_table(table, _received(session, part, request.sums))
    match = np.zeros(len(frame))
    match[request.sums.positions[session.name]] = request.sums.quarters / 4
    frame.insert(list(frame).index("linked") + 1, "match", match)
    frame.insert(list(frame).index("match") + 1, "model", part.model)
    if len(frame) > 1:
        frame = frame.take(np.argsort(session.scoring_order)).reset_index(drop=True)
    if desk := _desk(session):
        return desk.deliver(frame)
    assert scoring and scoring.deliver
    scoring.deliver(frame)
    if scoring.watch_in:
        record_batch(scoring.watch_in, part, table, frame)
    return session.end()


@handles
def close_scoring(session: Session, request: CloseScoring) -> None:
    session.end()


def asked_of(session: Session, part: ModelPart, ticket: ScoringTicket, *, apart: bool) -> Scoring:
    """Unless they are told ``apart``, the partners add their reasons up in one place."""
    [step], partners = ticket.steps, session.study.names[1:]
    called = partners if apart else (" + ".join(partners),)
    return Scoring(task_named(part.task), called, step, ticket.reasons, part.any_partner)


def mask_key(session: Session, index: bytes) -> bytes:
    """For the index with this id. Every party can make it, and the coordinator cannot."""
    return derive_key(session.key("encodings"), f"score masks/{index.hex()}")


def _desk(session: Session) -> Desk | None:
    scoring = session.party.scoring
    return scoring.desk if scoring and session.recall(OpenScoring).serves else None


def _received(session: Session, part: ModelPart, sums: LinkedSums) -> Received:
    """At the lead: take the masks off."""
    index, ticket = session.recall(UseIndex), session.recall(ScoringTicket)
    asked, positions = asked_of(session, part, ticket, apart=index.apart), dict(sums.positions)
    count, width = ticket.rows, part.joint.width(asked)
    if set(positions) != set(session.study.names) or sums.words.shape[1] != width:
        raise MalformedMessage("The sums are not those of this run's parties and models.")
    own = positions.pop(session.name)
    if own.max(initial=-1) >= count or len(np.unique(own)) != len(own):
        raise MalformedMessage("The sums name a row twice, or one that it did not bring.")
    linked, words = np.zeros(count, dtype=np.bool_), np.zeros((count, width), np.int64)
    masks = ((mask_key(session, index.ids[name]), at) for name, at in positions.items())
    linked[own], words[own] = True, unmask_sums(sums.words, masks)
    if session.has(SubstituteShares):
        shares = session.recall(SubstituteShares).words
        words[own, : shares.shape[1]] += shares[own].view(np.int64)
    return Received(asked, own, linked, words, index.columns, partial(opened_by, session))


# Between two parties, the partner's secret turns a match key into a word that only it can compute:
# an oblivious pseudorandom function. The lead gets those words for the rows that it is charged for.


@handles
def blind_batch(session: Session, request: BlindBatch) -> BlindedBatch:
    settings = session.recall(UseIndex).settings
    if settings is None:
        raise MalformedMessage("The index has no match keys.")

    def blinded() -> bytes:
        linker, prepared = for_match_keys(session, settings)
        words = linker.of_new_rows(prepared.columns, settings.identifiers)
        points = alignment.key_points(dated_keys(words, own_months(session)))
        doing = f"{session.name} blinds its match keys"
        return curve.blind(points, _row_secrets(session), doing).tobytes()

    rows, ticket, points = _next_batch(session, request.number, blinded)
    return BlindedBatch(rows=rows, ticket=ticket, points=points)


@handles
def answer_queries(session: Session, request: AnswerQueries) -> bytes:
    rows, note = session.recall(ScoringTicket).rows, session.recall(IndexNote)
    asked = curve.points_from_bytes(request.points, rows, note.candidates)
    secret, doing = derive_key(note.secret, "match keys"), f"{session.name} blinds match keys"
    return alignment.blinded_points(asked, secret, doing).tobytes()


@handles
def unblind_queries(session: Session, request: UnblindQueries) -> WordMatrix:
    secrets = [curve.inverse(secret) for secret in _row_secrets(session)]
    points = curve.points_from_bytes(request.points, len(secrets), -1)
    doing = f"{session.name} unblinds its match keys"
    return alignment.comparable(curve.blind(points, secrets, doing))


@handles
def open_pads(session: Session, request: OpenPads) -> bytes:
    asked = curve.points_from_bytes(request.points, session.recall(ScoringTicket).rows)
    return curve.blind(asked, pad_key(session.recall(IndexNote))).tobytes()


def pad_key(note: IndexNote) -> bytes:
    return derive_key(note.secret, f"score pads/{note.id.hex()}")


def _row_secrets(session: Session) -> list[bytes]:
    """Under one secret, the partner would see which of the lead's rows share a key."""
    secret = session.own_key("queries")
    return [derive_key(secret, str(row)) for row in range(len(session.table))]
