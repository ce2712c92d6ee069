"""Between two parties: matching its people with the other's on blinded match keys."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from clients.protocols.calendars import calendars
from clients.protocols.linkage import expect, expect_protocol
from clients.protocols.models import scored_parts
from clients.protocols.pieces import hold_back, next_piece
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.randomness import permutation
from fedvrl.errors import PublicInputError, Refusal
from fedvrl.linkage import as_of, steps
from fedvrl.linkage.cleaning import Prepared
from fedvrl.linkage.encodings import Codes, Decoys
from fedvrl.linkage.identifiers import LinkSettings, Profile
from fedvrl.linkage.linker import LinkProtocol
from fedvrl.linkage.match_keys import KeyLinker, usable_keys
from fedvrl.linkage.pieces import runs
from fedvrl.linkage.sending import BatchCodes, batch_codes, prepare, takes_batches
from fedvrl.messages.linkage import (
    BlindedKeys,
    BlindKeys,
    ProposeKeys,
    ReblindKeys,
    ReblindPiece,
    SendBlindedKeys,
)
from fedvrl.records import IntVector, Record, WordMatrix
from fedvrl.tables.batches import BatchedTable, Table
from fedvrl.tables.months import Calendar
from fedvrl.tall import Tall
from fedvrl.two_party import alignment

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
    expect_protocol(session, LinkProtocol.ENCODINGS, request.format)
    profiles = steps.describe(session.rows, session.study, request.format)
    session.keep(KeyProposal(profiles=profiles))
    return profiles


@handles
def blind_keys(session: Session, request: BlindKeys) -> BlindedKeys:
    expect(not request.settings.calibrations)
    _require_match_keys(session, request.settings)
    session.keep(request)
    table, settings = session.rows, request.settings
    kept = session.party.kept_codes(table, settings)
    keys = match_keys(table, settings, calendars(session), lead=session.is_lead, kept=kept)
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


def match_keys(
    table: Table,
    settings: LinkSettings,
    sent: Mapping[str, Calendar] = {},
    *,
    lead: bool = False,
    kept: BatchCodes | None = None,
) -> KeysInPieces:
    """Under ``as_of`` a person in each month has keys, by any calendar that was ``sent``."""
    if isinstance(table, BatchedTable) and takes_batches(settings):
        chosen, _, strangers = kept or batch_codes(as_of.without_snapshots(table), settings)
        words: Iterator[Codes] = (own[:] for own in chosen)
        if table.like.calendar:
            keys, whose = Tall.of(words), np.split(as_of.whose_snapshots(table), table.starts[1:-1])
            each = zip(filter(len, whose), table.batches("months"), strict=True)
            words = (as_of.dated_keys(keys[own], batch.months) for own, batch in each)
        pieces = (own[some] for own in words for some in runs(own, alignment.KEYS_A_PIECE))
        return KeysInPieces(pieces, len(table), strangers, None)
    table, linker = table.in_memory(), KeyLinker().fitted(settings.identifiers)
    linker, prepared = linker.at_the_lead() if lead else linker, prepare(table, settings)
    made, people = linker.of_file(prepared.columns, settings.identifiers), prepared.people
    codes = made.words
    for months in as_of.snapshot_months(table, sent).values():
        firsts = first_rows(people := as_of.person_months(prepared.people, months))
        codes = as_of.dated_keys(made.words[prepared.people[firsts]], months[firsts])
    return KeysInPieces(iter([codes]), len(codes), made.strangers, people)


def _require_match_keys(session: Session, settings: LinkSettings) -> None:
    """A partner makes only keys that it proposed."""
    steps.check_study(session.study)
    expect_protocol(session, LinkProtocol.ENCODINGS, settings.format)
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


def first_rows(people: Int64s) -> Int64s:
    return people if is_in_order(people) else np.unique(people, return_index=True)[1]


def is_in_order(people: Int64s) -> bool:
    """Whether each row is the next person."""
    return np.array_equal(people, np.arange(len(people)))


def expect_own_settings(session: Session, kept: LinkSettings) -> None:
    """A model keeps the match keys that the party made in training, and the lead's threshold."""
    expect(kept.model_copy(update={"calibrations": {}}) == session.recall(BlindKeys).settings)


def lead_shuffle(session: Session, rows: int) -> Int64s:
    """The partner's secret order of the lead's people, so that the lead cannot recognise them."""
    return permutation(session.own_key(alignment.SHUFFLE), rows)
