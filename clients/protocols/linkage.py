"""A party's side of linkage: on identifiers, or by cosine on the shared columns."""

from clients.protocols.paillier_keys import private_key, relayed_key
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.multiexp import weighted_sums
from fedvrl.errors import Refusal
from fedvrl.linkage import cosine, rules, steps
from fedvrl.linkage.linker import COSINE
from fedvrl.messages.linkage import (
    DecryptCosines,
    DescribeIdentifiers,
    EncodedRows,
    EncodeIdentifiers,
    EncryptedCosines,
    EncryptedVectors,
    EncryptVectors,
    IdentifierProfiles,
    MultiplyVectors,
)
from fedvrl.messages.paillier_keys import Decrypted
from fedvrl.methods import Need
from fedvrl.records import Record


class KeptVectorCount(Record):
    count: int


@handles(Need.LINKS | Need.SCORES)
def describe_identifiers(session: Session, request: DescribeIdentifiers) -> IdentifierProfiles:
    _expect(session.study.linkage.method != COSINE)
    return steps.describe(session.table, session.study, request.format)


@handles(Need.LINKS | Need.SCORES)
def encode_identifiers(session: Session, request: EncodeIdentifiers) -> EncodedRows:
    settings, agreed = request.settings, session.study.linkage
    _expect(settings.method == agreed.method != COSINE)
    columns = [identifier.column for identifier in settings.identifiers]
    _expect(len(set(columns)) == len(columns))
    _expect(rules.within(settings.identifiers, agreed))
    key = session.key("encodings")
    return steps.encode(session.table, settings, key, within_classes=_within_classes(session))


@handles(Need.LINKS | Need.SCORES)
def encrypt_vectors(session: Session, request: EncryptVectors) -> EncryptedVectors:
    _expect(session.study.linkage.method == COSINE and session.is_lead)
    scales = request.scales or cosine.seal_scales(
        session.table, session.study, session.key("encodings")
    )
    vectors, key = _vectors(session, scales), private_key(session, "cosine")
    count, dimensions = vectors.distinct.shape
    session.keep(KeptVectorCount(count=count))
    packing = cosine.packing(count, key.public.bits)
    ciphertexts = b""
    if count:
        encryptor = paillier.Encryptor(key, dimensions * packing.plaintexts)
        ciphertexts = encryptor.encrypt_rows(vectors.distinct.T, packing).tobytes()
    return EncryptedVectors(rows=vectors.rows, scales=scales, count=count, ciphertexts=ciphertexts)


@handles(Need.LINKS | Need.SCORES)
def multiply_vectors(session: Session, request: MultiplyVectors) -> EncryptedCosines:
    _expect(session.study.linkage.method == COSINE and not session.is_lead)
    _expect(request.count <= cosine.MAX_VECTORS)
    key = relayed_key(session, "cosine", session.study.lead, request.key)
    vectors = _vectors(session, request.scales)
    count, dimensions = vectors.distinct.shape
    plaintexts = cosine.packing(request.count, key.bits).plaintexts
    ciphertexts = b""
    if count and plaintexts:
        theirs = paillier.ciphertexts_from_bytes(key, request.ciphertexts, (dimensions, plaintexts))
        products = weighted_sums(key, theirs, vectors.distinct.T)
        fresh = paillier.Encryptor(key, count * plaintexts).rerandomise(products)
        ciphertexts = fresh.tobytes()
    return EncryptedCosines(rows=vectors.rows, count=count, ciphertexts=ciphertexts)


@handles(Need.LINKS | Need.SCORES, once_for=lambda request: request.partner)
def decrypt_cosines(session: Session, request: DecryptCosines) -> Decrypted:
    _expect(request.partner in session.study.names[1:] and request.count <= cosine.MAX_VECTORS)
    own, key = session.recall(KeptVectorCount).count, private_key(session, "cosine")
    shape = request.count, cosine.packing(own, key.public.bits).plaintexts
    masked = paillier.ciphertexts_from_bytes(key.public, request.ciphertexts, shape)
    return Decrypted(residues=paillier.residues_to_bytes(key.public, paillier.decrypt(key, masked)))


def _vectors(session: Session, scales: str) -> cosine.Vectors:
    key, within_classes = session.key("encodings"), _within_classes(session)
    return cosine.vectors(session.table, session.study, scales, key, within_classes=within_classes)


def _within_classes(session: Session) -> bool:
    """From the method that the party consented to, never from a request."""
    return Need.CLASSES in session.method.needs


def _expect(as_agreed: bool) -> None:
    if not as_agreed:
        raise Refusal("The request is no part of the linkage that the study describes.")
