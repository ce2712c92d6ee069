"""A partner's steps in making its index, and in knowing a stored one for its own."""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from clients.export import Export
from clients.party import log
from clients.protocols.linkage import expect, first_message, require_agreed
from clients.protocols.matching import first_rows, match_keys, require_own_match_keys
from clients.protocols.models import scored_parts
from clients.protocols.pieces import hold_back, next_piece
from clients.protocols.scoring import MONTHS, OPENING, accept_ticket, asked_of, mask_key, pad_key
from clients.protocols.stored_bits import stored_bits
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.crypto.curve import Digests
from fedvrl.crypto.randomness import derive_key, fresh_key, shuffled
from fedvrl.errors import InputError
from fedvrl.learning.joint import mask_parts
from fedvrl.learning.parts import ModelPart
from fedvrl.linkage import as_of, sending
from fedvrl.linkage.encodings import Decoys, EncodedRows
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.match_keys import KeyLinker
from fedvrl.linkage.pieces import InPieces
from fedvrl.logs import log_notes
from fedvrl.messages.index import (
    BlindedIndex,
    CheckIndex,
    IndexBlindly,
    IndexedParts,
    IndexNote,
    IndexParts,
    IndexPeople,
    IndexState,
    PartsPiece,
    SendBlindedIndex,
    SendParts,
)
from fedvrl.messages.payload import decode, encode
from fedvrl.messages.scoring import OpenScoring, ScoringTicket
from fedvrl.methods import BackEnd
from fedvrl.records import WordMatrix
from fedvrl.tables.batches import Table
from fedvrl.tables.party import PartyTable
from fedvrl.tall import Tall
from fedvrl.two_party import alignment

_NONCE_BYTES = 12
_BLANKS = 1 << 20


class _Blinded(NamedTuple):
    pieces: Iterator[Digests]
    rows: int
    strangers: Decoys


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
    log_notes(stored.warnings)
    return IndexState(current=True, outdated=outdated)


@handles
def index_people(session: Session, request: IndexPeople) -> EncodedRows:
    require_agreed(session, request.settings)
    found = _people(session, request.settings)
    assert isinstance(found, InPieces)
    return first_message(session, found)


@handles
def index_blindly(session: Session, request: IndexBlindly) -> BlindedIndex:
    require_own_match_keys(session, request.settings)
    found = _people(session, request.settings)
    assert isinstance(found, _Blinded)
    first = next(found.pieces)
    hold_back(session, SendBlindedIndex, found.pieces, later := found.rows - len(first))
    return BlindedIndex(words=first, strangers=found.strangers, later=later)


@handles
def send_blinded_index(session: Session, request: SendBlindedIndex) -> WordMatrix:
    return next_piece(session, request.kind, request.piece)


@handles
def index_parts(session: Session, request: IndexParts) -> IndexedParts:
    """Each index has an id of its own, so that no mask or pad serves twice."""
    [part], table = scored_parts(session), session.rows
    apart, named = _telling(session)
    asked = asked_of(session, part, session.recall(ScoringTicket, OPENING), apart=apart)
    called = session.name if apart else asked.partners[0]
    expect((request.seed is not None) == part.any_partner)
    found = {"id": fresh_key(), "calendar": table.sample.calendar, "warnings": table.notes}
    _keep(session, note := session.recall(IndexNote).model_copy(update=found))
    bits, hidden = (
        stored_bits(session, part.joint, asked) if part.joint.joins_bits else (None, None)
    )
    key, two = mask_key(session, note.id), session.plan.back_end is BackEnd.TWO_PARTIES
    count = len(table) + request.blanks * part.any_partner

    def piece(batch: PartyTable, rows: Int64s) -> PartsPiece:
        places = shuffled(request.seed, count, rows) if request.seed else rows
        frame = part.joint.inputs(batch)
        masked = mask_parts(part.joint.partner_words(frame, asked, called, named), key, places)
        if two:  # the lead can make the masks
            masked += alignment.row_pads(rows, masked.shape[1], pad_key(note))
        return PartsPiece(words=masked, cuts=hidden and hidden(frame, int(rows[:1].sum()), places))

    whole = session.party.workspace is None
    batches = _with_blanks(
        table.in_memory() if whole else table, count, count if whole else _BLANKS
    )
    pieces = starmap(piece, batches)
    first = next(pieces)
    hold_back(session, SendParts, pieces, later := count - len(first.words))
    if note.settings:  # its rows are looked up in the index from now on
        session.export.release()
    nonce = secrets.token_bytes(_NONCE_BYTES)
    sealed = nonce + _cipher(session).encrypt(nonce, encode(note), None)
    return IndexedParts(**dict(first), bits=bits, id=note.id, note=sealed, later=later)


@handles
def send_parts(session: Session, request: SendParts) -> PartsPiece:
    piece: PartsPiece = next_piece(session, request.kind, request.piece, lambda p: len(p.words))
    return piece


def _with_blanks(table: Table, count: int, most: int) -> Iterator[tuple[PartyTable, Int64s]]:
    """Each batch with its rows' numbers. Blanks follow up to ``count``, the ``most`` at a time."""
    start = 0
    for batch in table.batches("features", "shared"):
        stop = start + len(batch)
        stop = min(count, stop + most) if stop == len(table) else stop
        yield batch, np.arange(start, stop)
        start = stop
    for first in range(start, count, most):
        yield table.take(np.arange(0)), np.arange(first, min(count, first + most))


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
        session.party.make_ahead = lambda export: {note.settings: _ahead(make(export))}


def _people(session: Session, settings: LinkSettings) -> InPieces | _Blinded:
    told = settings.model_dump_json().encode()
    two = session.plan.back_end is BackEnd.TWO_PARTIES
    candidates = KeyLinker().fitted(settings.identifiers).candidates if two else 0
    note = session.recall(IndexNote)
    session.keep(note.model_copy(update={"settings": told, "candidates": candidates}))
    return session.export.made(told, partial(_maker(session, settings), session.export))


def _maker(session: Session, settings: LinkSettings) -> Callable[[Export], InPieces | _Blinded]:
    if session.plan.back_end is BackEnd.TWO_PARTIES:
        return partial(_blinded, settings)
    return partial(_encoded, settings, session.key("encodings"), session.key(MONTHS))


def _encoded(settings: LinkSettings, key: bytes, months: bytes, export: Export) -> InPieces:
    head, pieces = sending.encode_in_pieces(export.table, settings, key, within_classes=False)
    return InPieces(as_of.with_months(head, export.table, {}, months), pieces)


def _blinded(settings: LinkSettings, export: Export) -> _Blinded:
    """A person's keys are in their first row."""
    pieces, _, strangers, whose = match_keys(table := export.table, settings)
    if whose is not None:
        [keys] = pieces
        own = np.zeros((len(whose), keys.shape[1]), np.uint64)
        own[first_rows(whose)] = keys
        pieces = iter([own])
    secret, doing = derive_key(export.secret, "match keys"), f"{table.name} blinds match keys"
    blinded = (alignment.indexed_keys(own, secret, doing) for own in pieces)
    return _Blinded(blinded, len(table), strangers)


def _ahead(made: InPieces | _Blinded) -> InPieces | _Blinded:
    """Blinding is too slow to leave until a piece is asked for."""
    return made._replace(pieces=iter(Tall.of(made.pieces))) if isinstance(made, _Blinded) else made


def _opened(session: Session, sealed: bytes) -> IndexNote | None:
    try:
        plain = _cipher(session).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
    except (InvalidTag, ValueError):
        return None
    return decode(plain, IndexNote)


def _cipher(session: Session) -> AESGCM:
    return AESGCM(session.party.opened_under or session.party.note_key())
