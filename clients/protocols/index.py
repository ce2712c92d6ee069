"""A partner's steps in making its index, and in knowing a stored one for its own."""

import hashlib
import secrets
from collections.abc import Callable
from functools import partial

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from clients.export import Export
from clients.party import log
from clients.protocols.linkage import (
    expect,
    first_message,
    first_rows,
    partner_keys,
    require_agreed,
    require_own_match_keys,
)
from clients.protocols.models import scored_parts
from clients.protocols.scoring import MONTHS, OPENING, accept_ticket, asked_of, mask_key, pad_key
from clients.protocols.stored_bits import stored_bits
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto import curve
from fedvrl.crypto.randomness import derive_key, fresh_key, permutation, words
from fedvrl.errors import InputError
from fedvrl.learning.joint import mask_parts
from fedvrl.learning.parts import ModelPart
from fedvrl.linkage import as_of, sending
from fedvrl.linkage.encodings import EncodedRows
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.match_keys import KeyLinker
from fedvrl.linkage.pieces import InPieces
from fedvrl.messages.index import (
    BlindedIndex,
    CheckIndex,
    IndexBlindly,
    IndexedParts,
    IndexNote,
    IndexParts,
    IndexPeople,
    IndexState,
)
from fedvrl.messages.payload import decode, encode
from fedvrl.messages.scoring import OpenScoring, ScoringTicket
from fedvrl.methods import BackEnd
from fedvrl.two_party import alignment

_NONCE_BYTES = 12


@handles
def check_index(session: Session, request: CheckIndex) -> IndexState:
    """Nothing of its rows leaves unless its cap has room for the lead's, or at least for one.

    A service goes on with the index that it has if a new export cannot be used.
    """
    [part], party = scored_parts(session), session.party
    ticket = accept_ticket(session, request.ticket, [part], OPENING)
    session.keep(request.model_copy(update={"note": b""}))
    numbers = _numbers_a_row(session, part, ticket, apart=request.apart)
    session.consent.check_scoring(session.hello, max(1, ticket.rows) * numbers)
    terms = repr((ticket.trainings, ticket.steps, ticket.reasons, *_telling(session))).encode()
    export = party.newest_export(part.profile, session.own_key("export"))
    new = IndexNote(
        export=export.digest,
        terms=hashlib.sha256(terms).digest(),
        secret=export.secret,
        numbers=numbers,
    )
    stored = _opened(session, request.note) if export.digest else None
    if stored is None or stored.terms != new.terms:
        session.keep(new)
        return IndexState(current=False)
    outdated = stored.export != new.export
    if outdated and (not session.recall(OpenScoring).serves or _can_be_read(export)):
        session.keep(new)
        return IndexState(current=False)
    _keep(session, stored)
    party.export_of(part.profile, stored.export, stored.secret)
    for warning in stored.warnings:
        log.warning("%s", warning)
    return IndexState(current=True, outdated=outdated)


@handles
def index_people(session: Session, request: IndexPeople) -> EncodedRows:
    require_agreed(session, request.settings)
    found = _people(session, request.settings)
    assert isinstance(found, EncodedRows)
    return first_message(session, InPieces.of([found], len(found.codes)))


@handles
def index_blindly(session: Session, request: IndexBlindly) -> BlindedIndex:
    require_own_match_keys(session, request.settings)
    found = _people(session, request.settings)
    assert isinstance(found, BlindedIndex)
    return found


@handles
def index_parts(session: Session, request: IndexParts) -> IndexedParts:
    """Each index has an id of its own, so that no mask or pad serves twice."""
    [part], table = scored_parts(session), session.table
    apart, named = _telling(session)
    asked = asked_of(session, part, session.recall(ScoringTicket, OPENING), apart=apart)
    called = session.name if apart else asked.partners[0]
    parts = part.joint.partner_words(part.joint.inputs(table), asked, called, named)
    expect((request.seed is not None) == part.any_partner)
    order = permutation(request.seed, len(parts) + request.blanks) if request.seed else None
    found = {"id": fresh_key(), "calendar": table.calendar, "warnings": table.notes}
    _keep(session, note := session.recall(IndexNote).model_copy(update=found))
    masked = mask_parts(parts, mask_key(session, note.id), order)
    if session.plan.back_end is BackEnd.TWO_PARTIES:  # the lead can make the masks
        masked += alignment.row_pads(len(masked), masked.shape[1], pad_key(note))
    bits = stored_bits(session, part.joint, asked, order) if part.joint.joins_bits else None
    if session.recall(OpenScoring).serves:
        session.export.release()
    nonce = secrets.token_bytes(_NONCE_BYTES)
    sealed = nonce + _cipher(session).encrypt(nonce, encode(note), None)
    return IndexedParts(words=masked, bits=bits, id=note.id, note=sealed)


def _numbers_a_row(session: Session, part: ModelPart, ticket: ScoringTicket, *, apart: bool) -> int:
    """A number for each class, and one more for each column that a reason may name."""
    if part.joint.outputs > 1:
        session.consent.check_classes()
    if ticket.reasons and apart and len(session.study.names) > 2:
        session.consent.check_share()
    reasons = min(ticket.reasons, len(part.joint.reason_names())) * _telling(session)[1]
    return part.joint.outputs * (1 + reasons)


def _telling(session: Session) -> tuple[bool, bool]:
    """Whether reasons tell its share apart from other partners', and whether they name columns."""
    apart = session.recall(CheckIndex).apart or len(session.study.names) == 2
    return apart, apart and session.consent.reveal_reasons


def _can_be_read(export: Export) -> bool:
    try:
        export.table  # noqa: B018
    except InputError as error:
        log.warning("%s The service goes on with the export before it.", error)
        return False
    return True


def _keep(session: Session, note: IndexNote) -> None:
    """Also tell the party how to get its next export ready."""
    session.keep(note)
    if note.settings:
        make = _maker(session, LinkSettings.model_validate_json(note.settings))
        session.party.make_ahead = lambda export: {note.settings: make(export)}


def _people(session: Session, settings: LinkSettings) -> EncodedRows | BlindedIndex:
    told = settings.model_dump_json().encode()
    two = session.plan.back_end is BackEnd.TWO_PARTIES
    candidates = KeyLinker().fitted(settings.identifiers).candidates if two else 0
    note = session.recall(IndexNote)
    session.keep(note.model_copy(update={"settings": told, "candidates": candidates}))
    return session.export.made(told, partial(_maker(session, settings), session.export))


def _maker(
    session: Session, settings: LinkSettings
) -> Callable[[Export], EncodedRows | BlindedIndex]:
    if session.plan.back_end is BackEnd.TWO_PARTIES:
        return partial(_blinded, settings)
    return partial(_encoded, settings, session.key("encodings"), session.key(MONTHS))


def _encoded(settings: LinkSettings, key: bytes, months: bytes, export: Export) -> EncodedRows:
    sent = sending.encode(export.table, settings, key, within_classes=False)
    return as_of.with_months(sent, export.table, {}, months)


def _blinded(settings: LinkSettings, export: Export) -> BlindedIndex:
    """A person's keys are in their first row. Random words stand for those that a row lacks."""
    table = export.table
    _, people, keys = partner_keys(table, settings)
    own = np.zeros((len(people), keys.words.shape[1]), np.uint64)
    own[first_rows(people)] = keys.words
    blinded = words(fresh_key(), own.size).reshape(own.shape)
    points, doing = alignment.key_points(own[own != 0][:, None]), f"{table.name} blinds match keys"
    secret = derive_key(export.secret, "match keys")
    blinded[own != 0] = alignment.comparable(curve.blind(points, secret, doing))[:, 0]
    return BlindedIndex(words=np.sort(blinded, axis=1), strangers=keys.strangers)


def _opened(session: Session, sealed: bytes) -> IndexNote | None:
    try:
        plain = _cipher(session).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        return None
    return decode(plain, IndexNote)


def _cipher(session: Session) -> AESGCM:
    return AESGCM(session.party.opened_under or session.party.note_key())
