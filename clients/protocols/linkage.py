"""A party's side of linkage: on identifiers, by cosine, or blindly between two parties."""

import numpy as np

from clients.party import log
from clients.protocols.opening import draw_key, private_key, relayed_key
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.paillier.arithmetic import Encryptor
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.crypto.randomness import permutation
from fedvrl.errors import MalformedMessage, PublicInputError, Refusal
from fedvrl.features.terms import uneven
from fedvrl.linkage import cosine, schema, steps
from fedvrl.linkage.cleaning import Prepared
from fedvrl.linkage.encodings import EncodedRows
from fedvrl.linkage.identifiers import FORMAT, Format, LinkSettings, Profile
from fedvrl.linkage.linker import LinkProtocol, find_linker, linker_name
from fedvrl.linkage.match_keys import KeyLinker, usable_keys
from fedvrl.messages.linkage import (
    AlignedRows,
    AlignRows,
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
)
from fedvrl.methods import Need, Solver
from fedvrl.records import IntMatrix, IntVector, Record, WordMatrix
from fedvrl.two_party import alignment
from fedvrl.two_party.moments import Sizes, TableSummary, by_person, laid_out, membership_warnings
from fedvrl.two_party.table import WEIGHT_UNIT, ScaledRows, free_terms, row_weights


class KeptVectorCount(Record):
    count: int


@handles
def describe_identifiers(session: Session, request: DescribeIdentifiers) -> tuple[Profile, ...]:
    _expect_protocol(session, LinkProtocol.ENCODINGS, request.format)
    return steps.describe(session.table, session.study, request.format)


@handles
def encode_identifiers(session: Session, request: EncodeIdentifiers) -> EncodedRows:
    settings, agreed = request.settings, session.study.linkage
    _expect_protocol(session, LinkProtocol.ENCODINGS, settings.format)
    if settings.method != (own := linker_name(session.study, settings.format)):
        raise Refusal(f'Its study links by "{own}". Give every role the same study file.')
    columns = [identifier.column for identifier in settings.identifiers]
    expect(len(set(columns)) == len(columns))
    expect(schema.asks_only_for_agreed_hashes(settings.identifiers, agreed))
    key = session.key("encodings")
    return steps.encode(session.table, settings, key, within_classes=_within_classes(session))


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
    side: TableSummary


class KeptOtherSide(Record):
    people: int


class KeptRows(Record):
    """A party's ``ScaledRows``, and the slot of each of its people."""

    sizes: Sizes
    slots: IntVector
    matrix: IntMatrix
    marks: IntMatrix
    groups: tuple[tuple[int, ...], ...]


@handles
def propose_keys(session: Session, request: ProposeKeys) -> tuple[Profile, ...]:
    _expect_protocol(session, LinkProtocol.ENCODINGS, request.format)
    profiles = steps.describe(session.table, session.study, request.format)
    session.keep(KeyProposal(profiles=profiles))
    return profiles


@handles
def blind_keys(session: Session, request: BlindKeys) -> BlindedKeys:
    expect(not request.settings.calibrations)
    linker, prepared = for_match_keys(session, request.settings)
    session.keep(request)
    keys, people = linker.of_file(prepared.columns, request.settings.identifiers), prepared.people
    side, key = _side(session, people), b""
    session.keep(KeptPeople(people=people, keys=keys.words.shape[1], side=side))
    if not session.is_lead and session.plan.solver is Solver.MIXED:
        session.plan.require_partner_terms(side.terms)
        key = draw_key(session, "join", request.key_bits)
    doing = f"{session.name} blinds its match keys"
    points = alignment.blind_rows(alignment.key_points(keys.words), session.own_key(_KEYS), doing)
    return BlindedKeys(points=points.tobytes(), side=side, strangers=keys.strangers, key=key)


@handles
def reblind_keys(session: Session, request: ReblindKeys) -> WordMatrix:
    points = curve.points_from_bytes(request.points, -1, session.recall(KeptPeople).keys)
    if len(points) < session.consent.min_links:  # the count of links would tell of each of them
        raise Refusal(
            f"The other party has {len(points)} people to train on, and it needs "
            f"{session.consent.min_links} links (min_links in its consent)."
        )
    session.keep(KeptOtherSide(people=len(points)))
    if not session.is_lead:
        points = points[lead_shuffle(session, len(points))]
    doing = f"{session.name} blinds the other's match keys"
    blinded = curve.blind(points, session.own_key(_KEYS), doing)
    return alignment.comparable(blinded)


@handles
def align_rows(session: Session, request: AlignRows) -> AlignedRows:
    """The number of links is held to the number of pseudonyms, which the partner counts."""
    sizes, own = request.sizes, session.recall(KeptPeople)
    expect(sizes.partner == own.side)
    check_sizes(session, sizes, sizes.lead)
    points = curve.points_from_bytes(request.points, 2, sizes.union)
    lead, partner = sizes.lead.people, sizes.partner.people
    pseudonyms = alignment.Pseudonyms(*np.split(points[0], [lead]), *np.split(points[1], [partner]))
    aligned = pseudonyms.answer(lead_shuffle(session, lead), session.own_key("pseudonyms"))
    kept = keep_rows(session, sizes, aligned.slots)
    session.plan.require_partner_terms(free_terms(session.features.terms, kept.groups))

    key = private_key(session, "join")
    packing = sizes.packing(sizes.partner.terms, key.public)
    encryptor = Encryptor(key, sizes.union * (1 + packing.plaintexts))
    rows = laid_out(np.column_stack([np.ones(partner, int), kept.matrix]), kept.slots, sizes.union)
    doing = f"{session.name} encrypts its rows"
    return AlignedRows(
        points=aligned.for_lead.tobytes(),
        marks=encryptor.encrypt_rows(rows[:, :1], sizes.packing(1, key.public), doing).tobytes(),
        rows=encryptor.encrypt_rows(rows[:, 1:], packing, doing).tobytes(),
    )


def for_match_keys(session: Session, settings: LinkSettings) -> tuple[KeyLinker, Prepared]:
    """The linker, and what it makes keys of. A partner makes only keys that it proposed."""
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
    return KeyLinker().fitted(settings.identifiers), steps.prepare(session.table, settings)


def check_sizes(session: Session, sizes: Sizes, other: TableSummary) -> None:
    if other.people != session.recall(KeptOtherSide).people or sizes.links > min(
        sizes.lead.people, sizes.partner.people
    ):
        raise MalformedMessage("The numbers of people and of links do not fit the keys sent.")
    session.consent.check_links(sizes.links)
    session.plan.require_between_two(sizes.terms, sizes.links)
    for warning in () if session.is_lead else membership_warnings(session.study):
        log.warning("%s", warning)


def keep_rows(session: Session, sizes: Sizes, slots: Int64s) -> KeptRows:
    """The lead keeps all its rows, and a partner one of each person."""
    features, people = session.features, session.recall(KeptPeople).people
    encoded, least = features.encode(session.table.features), session.study.privacy.min_group
    rows = ScaledRows.of(encoded, features.terms, people, sizes.links, least)
    matrix = rows.matrix if session.is_lead else rows.matrix[first_rows(people)]
    kept = KeptRows(sizes=sizes, slots=slots, matrix=matrix, marks=rows.marks, groups=rows.groups)
    session.keep(kept)
    session.keep(rows.scaling)
    return kept


def first_rows(people: Int64s) -> Int64s:
    return np.unique(people, return_index=True)[1]


def expect_own_settings(session: Session, kept: LinkSettings) -> None:
    """A model keeps the match keys that the party made in training, and the lead's threshold."""
    expect(kept.model_copy(update={"calibrations": {}}) == session.recall(BlindKeys).settings)


def expect(as_agreed: bool) -> None:
    if not as_agreed:
        raise Refusal("The request is no part of the protocol that the study describes.")


def _side(session: Session, people: Int64s) -> TableSummary:
    table = session.table
    side = TableSummary(rows=len(table), people=int(people.max(initial=-1)) + 1, binary=())
    if session.plan.solver is not Solver.MIXED:
        return side
    side = side.model_copy(update={"binary": tuple(uneven(session.features.terms).tolist())})
    if not (session.is_lead and len(table)):
        return side
    heaviest = int(by_person(row_weights(table, session.study.privacy.min_group), people).max())
    unit = 1 if table.weights is None else WEIGHT_UNIT
    return side.model_copy(update={"unit": unit, "heaviest": 1 << (heaviest - 1).bit_length()})


def lead_shuffle(session: Session, rows: int) -> Int64s:
    """The partner's secret order of the lead's people, so that the lead cannot recognise them."""
    return permutation(session.own_key(alignment.SHUFFLE), rows)
