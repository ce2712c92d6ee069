"""A party's steps in scoring where the lead is the coordinator.

The partner's secret turns a match key into a word that only it can compute: an oblivious
pseudorandom function. The lead gets those words for the rows that it has been charged for.
"""

import numpy as np

from clients.protocols.scoring import send_masked_parts
from clients.protocols.two_party_linkage import expect, first_rows, match_keys
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto import curve
from fedvrl.crypto.randomness import derive_key
from fedvrl.learning.parts import ModelPart
from fedvrl.messages.scoring import MaskedParts, OpenScoring, ScoringTicket
from fedvrl.messages.two_party_linkage import KeyProposal
from fedvrl.messages.two_party_scoring import (
    AnsweredQueries,
    AnswerQueries,
    BlindedQueries,
    BlindQueries,
    OpenedPads,
    OpenPads,
    PadParts,
    UnblindedQueries,
    UnblindQueries,
)
from fedvrl.methods import Need
from fedvrl.two_party import alignment, pads

_PADS = "score pads"


@handles(Need.OBLIVIOUS)
def pad_parts(session: Session, request: PadParts) -> MaskedParts:
    """The lead has the run secret, so the ordinary masks hide nothing from it."""
    masked = send_masked_parts(session, request.parts).words
    rows, width = masked.shape
    return MaskedParts(words=np.add(masked, pads.of_all(rows, width, session.own_key(_PADS))))


@handles(Need.OBLIVIOUS)
def blind_queries(session: Session, request: BlindQueries) -> BlindedQueries:
    expect(session.is_lead)
    points = alignment.key_points(match_keys(session, request.settings)[0].words)
    blinded = curve.blind(points, _row_secrets(session), f"{session.name} blinds its match keys")
    return BlindedQueries(points=blinded.tobytes())


@handles(Need.OBLIVIOUS)
def answer_queries(session: Session, request: AnswerQueries) -> AnsweredQueries:
    rows, secret = session.recall(ScoringTicket).rows, session.own_key("match keys")
    if not session.has(KeyProposal):
        method = session.recall(OpenScoring).models[0]
        trained = ModelPart.load(session.party.folder_of(method), session.name).linkage
        expect(request.settings == trained)
    keys, people = match_keys(session, request.settings)
    keys, doing = keys.without_repeats(), f"{session.name} blinds match keys"
    asked = curve.points_from_bytes(request.points, rows, keys.words.shape[1])
    own = np.zeros((len(people), keys.words.shape[1]), np.uint64)
    own[first_rows(people)] = keys.words
    return AnsweredQueries(
        points=alignment.blind_rows(asked, secret, doing).tobytes(),
        words=alignment.comparable(curve.blind(alignment.key_points(own), secret, doing)),
        strangers=keys.strangers,
    )


@handles(Need.OBLIVIOUS)
def unblind_queries(session: Session, request: UnblindQueries) -> UnblindedQueries:
    expect(session.is_lead)
    secrets = [curve.inverse(secret) for secret in _row_secrets(session)]
    points = curve.points_from_bytes(request.points, len(secrets), request.keys)
    doing = f"{session.name} unblinds its match keys"
    return UnblindedQueries(words=alignment.comparable(curve.blind(points, secrets, doing)))


@handles(Need.OBLIVIOUS)
def open_pads(session: Session, request: OpenPads) -> OpenedPads:
    asked = curve.points_from_bytes(request.points, session.recall(ScoringTicket).rows)
    return OpenedPads(points=curve.blind(asked, session.own_key(_PADS)).tobytes())


def _row_secrets(session: Session) -> list[bytes]:
    """Under one secret, the partner would see which of the lead's rows share a key."""
    secret = session.own_key("queries")
    return [derive_key(secret, str(row)) for row in range(len(session.table))]
