"""A party's side of linkage with a third organisation: on identifiers, or by cosine."""

from clients.protocols.calendars import calendars
from clients.protocols.opening import private_key, relayed_key
from clients.protocols.pieces import hold_back, next_piece
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.arithmetic import Encryptor
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.errors import Refusal
from fedvrl.linkage import as_of, cosine, schema, steps
from fedvrl.linkage.encodings import EncodedRows
from fedvrl.linkage.identifiers import FORMAT, Format, LinkSettings, Profile
from fedvrl.linkage.linker import LinkProtocol, find_linker, linker_name
from fedvrl.linkage.pieces import EncodedPiece, InPieces
from fedvrl.linkage.sending import encode, encode_in_pieces
from fedvrl.messages.linkage import (
    DecryptCosines,
    DescribeIdentifiers,
    EncodeIdentifiers,
    EncryptedCosines,
    EncryptedVectors,
    EncryptVectors,
    MultiplyVectors,
    SendEncodings,
)
from fedvrl.methods import Need
from fedvrl.records import Record


class KeptVectorCount(Record):
    count: int


@handles
def describe_identifiers(session: Session, request: DescribeIdentifiers) -> tuple[Profile, ...]:
    expect_protocol(session, LinkProtocol.ENCODINGS, request.format)
    return session.party.once(steps.describe, session.rows, request.format)


@handles
def encode_identifiers(session: Session, request: EncodeIdentifiers) -> EncodedRows:
    require_agreed(session, request.settings)
    if session.is_lead:
        return own_encodings(session, request.settings)
    table, key, within = session.rows, session.key("encodings"), _within_classes(session)
    kept = session.party.kept_codes(table, request.settings)
    head, pieces = encode_in_pieces(table, request.settings, key, within_classes=within, kept=kept)
    head = as_of.with_months(head, table, calendars(session), session.key("months"))
    return first_message(session, InPieces(head, pieces))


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


def require_agreed(session: Session, settings: LinkSettings) -> None:
    expect_protocol(session, LinkProtocol.ENCODINGS, settings.format)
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
    expect_protocol(session, LinkProtocol.COSINES)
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
    expect_protocol(session, LinkProtocol.COSINES)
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


def expect_protocol(session: Session, protocol: LinkProtocol, format: Format = FORMAT) -> None:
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


def expect(as_agreed: bool) -> None:
    if not as_agreed:
        raise Refusal("The request is no part of the protocol that the study describes.")
