"""Between two parties: matching the held-out people so that the lead recognises no link.

As in scoring, the partner's secret turns each of the lead's match keys into a word. Here it also
shuffles the lead's people, who are all under one secret of the lead's.
"""

import numpy as np

from clients.protocols.calendars import own_months
from clients.protocols.matching import (
    KeptOtherSide,
    KeptPeople,
    first_rows,
    for_match_keys,
    lead_shuffle,
    match_keys,
    require_own_match_keys,
)
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto import curve
from fedvrl.evaluation.on_shares.between_two import distinct_queries
from fedvrl.linkage.as_of import dated_keys, person_months
from fedvrl.linkage.match_keys import KeyLinker
from fedvrl.messages.evaluation import (
    AnsweredQueries,
    BlindedPeople,
    BlindHeldOut,
    ShuffleHeldOut,
    UnblindHeldOut,
)
from fedvrl.records import WordMatrix
from fedvrl.two_party import alignment

_KEYS = "held-out match keys"


@handles
def blind_held_out(session: Session, request: BlindHeldOut) -> BlindedPeople:
    linker, prepared = for_match_keys(session, request.settings)
    keys = linker.of_new_rows(prepared.columns, request.settings.identifiers)[prepared.people]
    months = own_months(session)
    units = person_months(session.table.people, months)
    asked, people = distinct_queries(dated_keys(keys, months), units)
    session.keep(KeptPeople(people=people, keys=linker.candidates))
    doing = f"{session.name} blinds its match keys"
    points = alignment.blinded_keys(asked, session.own_key(_KEYS), doing)
    return BlindedPeople(people=len(asked), points=points.tobytes())


@handles
def shuffle_held_out(session: Session, request: ShuffleHeldOut) -> AnsweredQueries:
    count, secret = request.asked.people, session.own_key(_KEYS)
    session.consent.check_held_out(count)
    require_own_match_keys(session, request.settings)
    width = KeyLinker().fitted(request.settings.identifiers).candidates
    asked = curve.points_from_bytes(request.asked.points, count, width)
    keys, doing = match_keys(session.rows, request.settings), f"{session.name} blinds match keys"
    session.keep(KeptPeople(people=keys.each_rows_person, keys=width))
    session.keep(KeptOtherSide(people=count))
    shuffled = asked[lead_shuffle(session, count)]
    return AnsweredQueries(
        points=alignment.blinded_points(shuffled, secret, doing).tobytes(),
        words=np.vstack([alignment.key_words(own, secret, doing) for own in keys.pieces]),
        strangers=keys.strangers,
    )


@handles
def unblind_held_out(session: Session, request: UnblindHeldOut) -> WordMatrix:
    own, secret = session.recall(KeptPeople), curve.inverse(session.own_key(_KEYS))
    points = curve.points_from_bytes(request.points, len(first_rows(own.people)), own.keys)
    session.keep(KeptOtherSide(people=request.partner_people))
    doing = f"{session.name} unblinds its match keys"
    return alignment.reblinded(points, secret, doing)
