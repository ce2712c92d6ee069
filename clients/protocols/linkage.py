"""A party's side of linkage: on identifiers, by cosine, or blindly between two parties."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from clients.protocols.calendars import calendars, own_months
from clients.protocols.models import scored_parts
from clients.protocols.opening import private_key, relayed_key
from clients.registry import handles
from clients.session import Session
from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.arithmetic import Encryptor
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.crypto.randomness import permutation
from fedvrl.errors import PublicInputError, Refusal
from fedvrl.linkage import as_of, cosine, row_keys, schema, steps
from fedvrl.linkage.cleaning import Prepared
from fedvrl.linkage.encodings import Codes, Decoys, EncodedRows
from fedvrl.linkage.identifiers import FORMAT, Format, LinkSettings, Profile
from fedvrl.linkage.linker import LinkProtocol, find_linker, linker_name
from fedvrl.linkage.match_keys import KeyLinker, usable_keys
from fedvrl.linkage.pieces import EncodedPiece, InPieces, runs
from fedvrl.linkage.row_keys import FileKeys
from fedvrl.linkage.sending import (
    Chosen,
    encode,
    encode_chosen,
    encode_in_pieces,
    hashed_batches,
    prepare,
)
from fedvrl.messages.linkage import (
    BlindedKeys,
    BlindKeys,
    DecryptCosines,
    DescribeIdentifiers,
    EncodeIdentifiers,
    EncryptedCosines,
    EncryptedVectors,
    EncryptVectors,
    MultiplyVectors,
    ProposeKeys,
    ReblindKeys,
    ReblindPiece,
    SendBlindedKeys,
    SendEncodings,
)
from fedvrl.messages.steps import Step
from fedvrl.methods import Need, Solver
from fedvrl.records import IntVector, Record, WordMatrix
from fedvrl.tables.batches import BatchedTable, Table
from fedvrl.two_party import alignment
from fedvrl.two_party.join import require_room

T = TypeVar("T")


class _Unsent(NamedTuple):
    pieces: Iterator[tuple[int, Any]]
    rows: int


class KeptVectorCount(Record):
    count: int


@handles
def describe_identifiers(session: Session, request: DescribeIdentifiers) -> tuple[Profile, ...]:
    _expect_protocol(session, LinkProtocol.ENCODINGS, request.format)
    return steps.describe(session.rows, session.study, request.format)


@handles
def encode_identifiers(session: Session, request: EncodeIdentifiers) -> EncodedRows:
    require_agreed(session, request.settings)
    if session.is_lead:
        return own_encodings(session, request.settings)
    table, key, within = session.rows, session.key("encodings"), _within_classes(session)
    if chosen := _kept_keys(session, request.settings):
        head, pieces = encode_chosen(table, chosen, request.settings, key, within)
    else:
        head, pieces = encode_in_pieces(table, request.settings, key, within_classes=within)
    head = as_of.with_months(head, table.sample, calendars(session), session.key("months"))
    return first_message(session, InPieces(head, pieces))


def _kept_keys(session: Session, settings: LinkSettings) -> Iterator[Chosen] | None:
    kept = session.party.kept_keys
    return kept.of(session.rows, settings) if kept else None


def first_message(session: Session, sent: InPieces) -> EncodedRows:
    """A large partner holds its encodings back, if it has somewhere to."""
    if session.party.workspace is None or not sent.head.later:
        return sent.whole()
    hold_back(session, SendEncodings, map(EncodedPiece.of, sent.pieces), sent.head.later)
    return sent.head


@handles
def send_encodings(session: Session, request: SendEncodings) -> EncodedPiece:
    piece: EncodedPiece = next_piece(session, request.kind, request.piece, lambda p: len(p.codes))
    return piece


def hold_back(session: Session, step: type[Step[Any]], pieces: Iterable[Any], rows: int) -> None:
    """Keep ``pieces`` of so many ``rows`` in all, each made when this ``step`` asks for it."""
    if rows:
        assert session.party.workspace is not None
        session.party.workspace[step.kind] = _Unsent(enumerate(pieces), rows)


def next_piece(session: Session, kind: str, wanted: int, rows: Callable[[T], int] = len) -> T:  # type: ignore[assignment]
    workspace = session.party.workspace
    if workspace and isinstance(unsent := workspace.pop(kind, None), _Unsent):
        number, piece = next(unsent.pieces)
        if number == wanted:
            if left := unsent.rows - rows(piece):
                workspace[kind] = _Unsent(unsent.pieces, left)
            return cast(T, piece)
    raise Refusal("A request came out of order: it holds no such piece.")


def require_agreed(session: Session, settings: LinkSettings) -> None:
    _expect_protocol(session, LinkProtocol.ENCODINGS, settings.format)
    if settings.method != (own := linker_name(session.study, settings.format)):
        raise Refusal(f'Its study links by "{own}". Give every role the same study file.')
    columns = [identifier.column for identifier in settings.identifiers]
    expect(len(set(columns)) == len(columns))
    expect(schema.asks_only_for_agreed_hashes(settings.identifiers, session.study.linkage))


def own_encodings(session: Session, settings: LinkSettings, bits: int = 0) -> EncodedRows:
    table, key, within = session.table, session.key("encodings"), _within_classes(session)
    sent = encode(table, settings, key, within_classes=within, bits=bits)
    return as_of.with_months(sent, table, calendars(session), session.key("months"))


@handles
def encrypt_vectors(session: Session, request: EncryptVectors) -> EncryptedVectors:
    _expect_protocol(session, LinkProtocol.COSINES)
    scales = request.scales or cosine.seal_scales(
        session.table, session.study, session.key("encodings")
    )
    vectors, key = _vectors(session, scales), private_key(session, "cosine")
    count, dimensions = vectors.distinct.shape
    session.keep(KeptVectorCount(count=count))
    packing = cosine.packing(count, key.public.bits)
    ciphertexts = b""
    if count:
        encryptor = Encryptor(key, dimensions * packing.plaintexts)
        ciphertexts = encryptor.encrypt_rows(vectors.distinct.T, packing).tobytes()
    return EncryptedVectors(rows=vectors.rows, scales=scales, count=count, ciphertexts=ciphertexts)


@handles
def multiply_vectors(session: Session, request: MultiplyVectors) -> EncryptedCosines:
    _expect_protocol(session, LinkProtocol.COSINES)
    expect(request.count <= cosine.MAX_VECTORS)
    key = relayed_key(session, "cosine", session.study.lead, request.key)
    vectors = _vectors(session, request.scales)
    count, dimensions = vectors.distinct.shape
    plaintexts = cosine.packing(request.count, key.bits).plaintexts
    ciphertexts = b""
    if count and plaintexts:
        theirs = paillier.ciphertexts_from_bytes(key, request.ciphertexts, (dimensions, plaintexts))
        products = weighted_sums(key, theirs, vectors.distinct.T)
        fresh = Encryptor(key, count * plaintexts).rerandomise(products)
        ciphertexts = fresh.tobytes()
    return EncryptedCosines(rows=vectors.rows, count=count, ciphertexts=ciphertexts)


@handles
def decrypt_cosines(session: Session, request: DecryptCosines) -> bytes:
    expect(request.partner in session.study.names[1:] and request.count <= cosine.MAX_VECTORS)
    own, key = session.recall(KeptVectorCount).count, private_key(session, "cosine")
    shape = request.count, cosine.packing(own, key.public.bits).plaintexts
    masked = paillier.ciphertexts_from_bytes(key.public, request.ciphertexts, shape)
    return paillier.residues_to_bytes(key.public, paillier.decrypt(key, masked))


def _expect_protocol(session: Session, protocol: LinkProtocol, format: Format = FORMAT) -> None:
    """Only a stored model links in an earlier format."""
    name = linker_name(session.study, format)
    expect(find_linker(name).protocol is protocol)
    expect(format == FORMAT or Need.LINKS not in session.method.needs)
    session.consent.check_linker(name)


def _vectors(session: Session, scales: str) -> cosine.Vectors:
    key, within_classes = session.key("encodings"), _within_classes(session)
    return cosine.vectors(session.table, session.study, scales, key, within_classes=within_classes)


def _within_classes(session: Session) -> bool:
    """From the method that the party consented to, never from a request."""
    return Need.CLASSES in session.method.needs


# Between two parties: lining up its rows with the other's.


_KEYS = "match keys"


class KeyProposal(Record):
    """How the party described its identifiers. A partner's names the match keys that it allows."""

    profiles: tuple[Profile, ...]


class KeptPeople(Record):
    """The person of each row, and how many keys a person has."""

    people: IntVector
    keys: int


class KeptOtherSide(Record):
    people: int


@handles
def propose_keys(session: Session, request: ProposeKeys) -> tuple[Profile, ...]:
    _expect_protocol(session, LinkProtocol.ENCODINGS, request.format)
    if Need.LINKS in session.method.needs and isinstance(table := session.rows, BatchedTable):
        ridge = session.plan.solver is Solver.MIXED
        terms = session.features.terms if ridge else table.like.features.columns
        _require_room(session, len(table), len(terms))
        if ridge:  # it needs the whole table, and a refusal must come before the blinding
            table.in_memory()
    profiles = steps.describe(session.rows, session.study, request.format)
    session.keep(KeyProposal(profiles=profiles))
    return profiles


@handles
def blind_keys(session: Session, request: BlindKeys) -> BlindedKeys:
    expect(not request.settings.calibrations)
    _require_match_keys(session, request.settings)
    session.keep(request)
    keys = (
        _lead_keys(session, request.settings)
        if session.is_lead
        else partner_keys(session.rows, request.settings, _kept_keys(session, request.settings))
    )
    secret, doing = session.own_key(_KEYS), f"{session.name} blinds its match keys"
    pieces = (alignment.blinded_keys(own, secret, doing) for own in keys.pieces)
    first, people = next(pieces), keys.each_rows_person
    session.keep(KeptPeople(people=people, keys=first.shape[1]))
    hold_back(session, SendBlindedKeys, pieces, later := keys.people - len(first))
    return BlindedKeys(
        points=first.tobytes(),
        rows=len(people),
        people=keys.people,
        strangers=keys.strangers,
        later=later,
    )


@handles
def send_blinded_keys(session: Session, request: SendBlindedKeys) -> bytes:
    points: curve.Points = next_piece(session, request.kind, request.piece)
    return points.tobytes()


@handles
def reblind_keys(session: Session, request: ReblindKeys) -> WordMatrix:
    """The partner must shuffle all the lead's people together, so those never come in pieces."""
    expect(session.is_lead or not request.later)
    points = curve.points_from_bytes(request.points, -1, session.recall(KeptPeople).keys)
    people = len(points) + request.later
    if people < session.consent.min_links:  # the count of links would tell of each of them
        raise Refusal(
            f"The other party has {people} people to train on, and it needs "
            f"{session.consent.min_links} links (min_links in its consent)."
        )
    if request.later:
        _require_room(session, people, 0)
    session.keep(KeptOtherSide(people=people))
    if not session.is_lead:
        points = points[lead_shuffle(session, people)]
    return _reblinded(session, points)


@handles
def reblind_piece(session: Session, request: ReblindPiece) -> WordMatrix:
    expect(session.has(KeptOtherSide))
    keys = session.recall(KeptPeople).keys
    return _reblinded(session, curve.points_from_bytes(request.points, -1, keys))


def _reblinded(session: Session, points: curve.Points) -> WordMatrix:
    doing = f"{session.name} blinds the other's match keys"
    return alignment.reblinded(points, session.own_key(_KEYS), doing)


def _require_room(session: Session, rows: int, terms: int) -> None:
    require_room(session.study.names[1], rows, terms, ridge=session.plan.solver is Solver.MIXED)


def for_match_keys(session: Session, settings: LinkSettings) -> tuple[KeyLinker, Prepared]:
    """The linker, and what it makes keys of."""
    _require_match_keys(session, settings)
    linker = KeyLinker().fitted(settings.identifiers)
    linker = linker.at_the_lead() if session.is_lead else linker
    return linker, prepare(session.table, settings)


def require_own_match_keys(session: Session, settings: LinkSettings) -> None:
    """For new rows, the settings must be its model's, unless that was trained without linkage."""
    if not session.has(KeyProposal):
        expect(settings == scored_parts(session)[0].linkage)
    _require_match_keys(session, settings)


class KeysInPieces(NamedTuple):
    """The match keys of so many ``people``, (people, keys) in each piece, and each row's person.

    A large table has one row a person, and so no ``whose``.
    """

    pieces: Iterator[Codes]
    people: int
    strangers: Decoys
    whose: Int64s | None

    @property
    def each_rows_person(self) -> Int64s:
        return np.arange(self.people) if self.whose is None else self.whose


def _lead_keys(session: Session, settings: LinkSettings) -> KeysInPieces:
    return _in_one_piece(*for_match_keys(session, settings), settings, own_months(session))


def _in_one_piece(
    linker: KeyLinker, prepared: Prepared, settings: LinkSettings, months: Int64s | None
) -> KeysInPieces:
    keys = linker.of_file(prepared.columns, settings.identifiers)
    people, keys = by_person_and_month(months, prepared.people, keys)
    return KeysInPieces(iter([keys.words]), len(keys.words), keys.strangers, people)


def partner_keys(
    table: Table, settings: LinkSettings, chosen: Iterator[Chosen] | None = None
) -> KeysInPieces:
    linker, identifiers = KeyLinker().fitted(settings.identifiers), settings.identifiers
    if isinstance(table, BatchedTable) and linker.encodes_batches and settings.format == FORMAT:
        if chosen:
            strangers = (first := next(chosen)).strangers
            words: Iterator[Codes] = (own.words for own in chain([first], chosen))
        else:
            sample = prepare(table.sample, settings)
            hashed = (made for made, _ in hashed_batches(table, settings, b"", sample.suspects))
            with progress.step(f"Making {table.name}'s match keys"):
                words, strangers = row_keys.of_batches(hashed, sample.columns, identifiers)
        pieces = (own[some] for own in words for some in runs(own, alignment.KEYS_A_PIECE))
        return KeysInPieces(pieces, len(table), strangers, None)
    table = table.in_memory()
    months = as_of.snapshot_months(table, {}).get(table.name)
    return _in_one_piece(linker, prepare(table, settings), settings, months)


def _require_match_keys(session: Session, settings: LinkSettings) -> None:
    """A partner makes only keys that it proposed."""
    steps.check_study(session.study)
    _expect_protocol(session, LinkProtocol.ENCODINGS, settings.format)
    expect(settings.method == session.study.linkage.method)
    if not session.is_lead and session.has(KeyProposal):
        profiles = session.recall(KeyProposal).profiles
        columns = session.study.linkage.identifiers
        proposed = {c: profile.parts for c, profile in zip(columns, profiles, strict=True)}
        expect(settings.identifiers == KeyLinker().planned(settings.identifiers, proposed))
        if not usable_keys(settings.identifiers, proposed):  # one key of whole values stands in
            named = {identifier.column for identifier in settings.identifiers}
            expect(all(column in named for column, parts in proposed.items() if any(parts)))
    elif not session.is_lead:
        expect(bool(settings.calibrations))
    if not settings.identifiers:
        raise PublicInputError("There is nothing to link on: every identifier is blank.")


def by_person_and_month(
    months: Int64s | None, people: Int64s, keys: FileKeys
) -> tuple[Int64s, FileKeys]:
    """Under ``as_of``, a person in each month takes the place of a person, with keys for it."""
    if months is None:
        return people, keys
    firsts = first_rows(units := as_of.person_months(people, months))
    return units, replace(keys, words=as_of.dated_keys(keys.words[people[firsts]], months[firsts]))


def first_rows(people: Int64s) -> Int64s:
    return np.unique(people, return_index=True)[1]


def expect_own_settings(session: Session, kept: LinkSettings) -> None:
    """A model keeps the match keys that the party made in training, and the lead's threshold."""
    expect(kept.model_copy(update={"calibrations": {}}) == session.recall(BlindKeys).settings)


def expect(as_agreed: bool) -> None:
    if not as_agreed:
        raise Refusal("The request is no part of the protocol that the study describes.")


def lead_shuffle(session: Session, rows: int) -> Int64s:
    """The partner's secret order of the lead's people, so that the lead cannot recognise them."""
    return permutation(session.own_key(alignment.SHUFFLE), rows)
