"""A party's steps in lining up its rows with the other's, where the lead is the coordinator."""

import numpy as np

from clients.party import log
from clients.protocols.paillier_keys import KeptPrivateKey, private_key
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.paillier.arithmetic import Encryptor
from fedvrl.crypto.paillier.keys import generate_key
from fedvrl.crypto.randomness import permutation
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.join.small_groups import require_links
from fedvrl.linkage import steps
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.match_keys import KeyLinker, MatchKeys, usable_keys
from fedvrl.messages.two_party_linkage import (
    AlignedRows,
    AlignRows,
    BlindedKeys,
    BlindKeys,
    KeyProposal,
    ProposeKeys,
    ReblindedKeys,
    ReblindKeys,
)
from fedvrl.methods import Need
from fedvrl.records import IntMatrix, IntVector, Record
from fedvrl.two_party import alignment, rules
from fedvrl.two_party.moments import Sizes, TableSummary, by_person, laid_out
from fedvrl.two_party.table import WEIGHT_UNIT, ScaledRows, free_terms, row_weights

_KEYS = "match keys"
_PUBLIC = bytes(32)  # the blinding hides the keys, so their hash needs no secret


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


@handles(Need.OBLIVIOUS)
def propose_keys(session: Session, request: ProposeKeys) -> KeyProposal:
    proposal = KeyProposal(identifiers=steps.describe(session.table, session.study))
    session.keep(proposal)
    return proposal


@handles(Need.OBLIVIOUS)
def blind_keys(session: Session, request: BlindKeys) -> BlindedKeys:
    expect(session.method.federated and not request.settings.calibrations)
    keys, people = match_keys(session, request.settings)
    session.keep(request)
    keys = keys.without_repeats()
    side, key = _side(session, people), b""
    session.keep(KeptPeople(people=people, keys=keys.words.shape[1], side=side))
    if not session.is_lead:
        rules.require_partner_terms(session.study, side.terms)
        session.consent.check_key(request.key_bits)
        private = generate_key(request.key_bits)
        session.keep(KeptPrivateKey(key=private.to_bytes()), "join")
        key = private.public.to_bytes()
    doing = f"{session.name} blinds its match keys"
    points = alignment.blind_rows(alignment.key_points(keys.words), session.own_key(_KEYS), doing)
    return BlindedKeys(points=points.tobytes(), side=side, strangers=keys.strangers, key=key)


@handles(Need.OBLIVIOUS)
def reblind_keys(session: Session, request: ReblindKeys) -> ReblindedKeys:
    points = curve.points_from_bytes(request.points, -1, session.recall(KeptPeople).keys)
    if len(points) < session.consent.min_links:  # the count of links would tell of each of them
        raise Refusal(
            f"The other party has {len(points)} people to train on, and it needs "
            f"{session.consent.min_links} links (min_links in its consent)."
        )
    session.keep(KeptOtherSide(people=len(points)))
    if not session.is_lead:
        points = points[_shuffle(session, len(points))]
    doing = f"{session.name} blinds the other's match keys"
    blinded = curve.blind(points, session.own_key(_KEYS), doing)
    return ReblindedKeys(words=alignment.comparable(blinded))


@handles(Need.OBLIVIOUS)
def align_rows(session: Session, request: AlignRows) -> AlignedRows:
    """The number of links is held to the number of pseudonyms, which the partner counts."""
    sizes, own = request.sizes, session.recall(KeptPeople)
    expect(not session.is_lead and sizes.partner == own.side)
    check_sizes(session, sizes, sizes.lead)
    points = curve.points_from_bytes(request.points, 2, sizes.union)
    lead, partner = sizes.lead.people, sizes.partner.people
    pseudonyms = alignment.Pseudonyms(*np.split(points[0], [lead]), *np.split(points[1], [partner]))
    aligned = pseudonyms.answer(_shuffle(session, lead), session.own_key("pseudonyms"))
    kept = keep_rows(session, sizes, aligned.slots)
    rules.require_partner_terms(session.study, free_terms(session.features.terms, kept.groups))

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


def match_keys(session: Session, settings: LinkSettings) -> tuple[MatchKeys, Int64s]:
    """Each person's keys, and each row's person. A partner makes only keys that it proposed."""
    steps.check_study(session.study)
    expect(settings.method == session.study.linkage.method)
    if not session.is_lead and session.has(KeyProposal):
        profiles = session.recall(KeyProposal).identifiers.profiles
        columns = session.study.linkage.identifiers
        proposed = {c: profile.parts for c, profile in zip(columns, profiles, strict=True)}
        expect(settings.identifiers == KeyLinker().planned(settings.identifiers, proposed))
        if not usable_keys(settings.identifiers, proposed):  # one key of whole values stands in
            named = {identifier.column for identifier in settings.identifiers}
            expect(all(column in named for column, parts in proposed.items() if any(parts)))
    elif not session.is_lead:
        expect(bool(settings.calibrations))
    prepared = steps.prepare(session.table, settings)
    return MatchKeys.of(prepared.columns, settings.identifiers, _PUBLIC), prepared.people


def check_sizes(session: Session, sizes: Sizes, other: TableSummary) -> None:
    if other.people != session.recall(KeptOtherSide).people or sizes.links > min(
        sizes.lead.people, sizes.partner.people
    ):
        raise MalformedMessage("The numbers of people and of links do not fit the keys sent.")
    session.consent.check_links(sizes.links)
    rules.require_narrow(sizes)
    require_links(sizes.links, sizes.unknowns + 1, session.study.privacy.min_group)
    for hint in () if session.is_lead else rules.hints(session.study, sizes):
        log.warning("%s", hint)


def keep_rows(session: Session, sizes: Sizes, slots: Int64s) -> KeptRows:
    """The lead keeps all its rows, and a partner one of each person."""
    features, firsts = session.features, first_rows(session.recall(KeptPeople).people)
    encoded, least = features.encode(session.table.features), session.study.privacy.min_group
    rows = ScaledRows.of(encoded, features.terms, firsts, sizes.links, least)
    matrix = rows.matrix if session.is_lead else rows.matrix[firsts]
    kept = KeptRows(sizes=sizes, slots=slots, matrix=matrix, marks=rows.marks, groups=rows.groups)
    session.keep(kept)
    session.keep(rows.scaling)
    return kept


def first_rows(people: Int64s) -> Int64s:
    return np.unique(people, return_index=True)[1]


def expect(as_agreed: bool) -> None:
    if not as_agreed:
        raise Refusal("The request is no part of the two-party protocol that the study describes.")


def _side(session: Session, people: Int64s) -> TableSummary:
    table = session.table
    binary = tuple(term.kind != "numeric" for term in session.features.terms)
    side = TableSummary(rows=len(table), people=int(people.max(initial=-1)) + 1, binary=binary)
    if not (session.is_lead and len(table)):
        return side
    heaviest = int(by_person(row_weights(table, session.study.privacy.min_group), people).max())
    unit = 1 if table.weights is None else WEIGHT_UNIT
    return side.model_copy(update={"unit": unit, "heaviest": 1 << (heaviest - 1).bit_length()})


def _shuffle(session: Session, rows: int) -> Int64s:
    """What keeps the lead from recognising its own rows among those that match."""
    return permutation(session.own_key(alignment.SHUFFLE), rows)
