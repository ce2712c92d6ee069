"""Joining a run: its plan, its secret, and the Paillier keys that the coordinator relays."""

import hmac

from clients.party import log
from clients.registry import handles
from clients.session import OwnSecret, Roster, RunSecret, Session
from fedvrl.crypto.paillier.keypair import PrivateKey, PublicKey, generate_key
from fedvrl.crypto.randomness import fresh_key, seeded_key
from fedvrl.errors import PublicInputError, Refusal
from fedvrl.messages.models import Housekeeping, RollCall
from fedvrl.messages.opening import (
    OTHER_STUDY,
    AcceptSecret,
    ColumnName,
    Greeting,
    Hello,
    KeyPurpose,
    NameColumns,
    PublishedKey,
    PublishKey,
    SealSecret,
)
from fedvrl.methods import EVALUATION, OBLIVIOUS, choose_engine, method_named
from fedvrl.plan import Plan, plan
from fedvrl.records import Record
from fedvrl.study import Study
from fedvrl.study.definition import setting_digests
from fedvrl.tables.batches import BatchedTable

_PURPOSE = "run secret"
_OTHER_STUDY = (
    "The coordinator's study differs from the one that it was started with. "
    "Give every role the same study file."
)


@handles
def greet(session: Session, request: Hello) -> Greeting:
    session.end()
    require_same_study(session.study, request)
    session.consent.check_run(request)
    if request.method == EVALUATION.name:
        session.consent.check_helpers(session.study)
    if session.study.coordinator and not session.is_lead:
        session.consent.check_two_party(session.study.lead)
    method, engine = method_named(request.method), choose_engine(request.engine)
    made = plan(session.study, method, engine, request.reveals_moments)
    # A learner of the user's own, which has the moments opened, needs every partner.
    rules = made.any_partner, Plan.unchecked(session.study, method, engine).any_partner
    if made.reveals_moments != request.reveals_moments or request.any_partner not in rules:
        raise Refusal(_OTHER_STUDY)
    if made.reveals_moments:
        session.consent.check_moments()
    if made.engine is not engine:
        raise Refusal(
            f'On this study, {method.name} does not run on the "{engine.title}" engine.',
            code="engine",
        )
    if engine is OBLIVIOUS and session.party.workspace is None:
        raise PublicInputError(
            "A circuit between two parties must stay in one process, and this node may start "
            "another for each message. Start it with fedvrl party.",
            code="not-resident",
        )
    table = session.party.table
    if method.linked and session.party.workspace is None and isinstance(table, BatchedTable):
        table.require_memory()  # such a node can hold no piece back
    if session.party.on_run:
        session.party.on_run(request)
    seed = session.party.seed
    key = fresh_key() if seed is None else seeded_key(seed, session.name)
    session.keep(request)
    session.keep(OwnSecret(key=key, nonce=fresh_key()))
    return _own_greeting(session)


@handles
def seal_secret(session: Session, request: SealSecret) -> dict[str, bytes]:
    _accept_roster(session, request.roster)
    secret = session.own_key(_PURPOSE)
    session.keep(RunSecret(key=secret))
    return {name: session.seal_for(name, _PURPOSE, secret) for name in session.study.names[1:]}


@handles
def accept_secret(session: Session, request: AcceptSecret) -> None:
    _accept_roster(session, request.roster)
    session.keep(RunSecret(key=session.open_from(session.study.lead, _PURPOSE, request.sealed)))


def require_same_study(own: Study, request: Hello | Housekeeping) -> None:
    """Which settings differ stays here, or a coordinator could guess them one at a time."""
    if request.study == own.digest():
        return
    if not (isinstance(request, RollCall) and request.settings):
        raise Refusal(_OTHER_STUDY, OTHER_STUDY)
    differing = [name for name, its in setting_digests(own).items() if its not in request.settings]
    log.warning("Its study and the coordinator's differ in: %s.", "; ".join(sorted(differing)))
    raise Refusal(f"{_OTHER_STUDY} Its own screen names the settings.", OTHER_STUDY)


def _own_greeting(session: Session) -> Greeting:
    return Greeting(
        party=session.name,
        public_key=session.party.identity.public_key,
        nonce=session.recall(OwnSecret).nonce,
        only_private=session.consent.only_private,
        min_links=session.consent.min_links,
    )


def _accept_roster(session: Session, roster: tuple[Greeting, ...]) -> None:
    if tuple(greeting.party for greeting in roster) != session.study.names:
        raise Refusal("The roster does not list the study's parties.")
    if _own_greeting(session) not in roster:
        raise Refusal("The roster has another key or nonce in its place.")
    for greeting in roster:
        if greeting.party != session.name:
            session.consent.check_peer(greeting)
    session.keep(Roster(greetings=roster))
    session.hold_out_if_evaluated()


class KeptPrivateKey(Record):
    key: bytes


@handles
def publish_key(session: Session, request: PublishKey) -> PublishedKey:
    public = draw_key(session, request.purpose, request.bits)
    return PublishedKey(key=public, tag=_tag(session, request.purpose, session.name, public))


def draw_key(session: Session, purpose: KeyPurpose, bits: int) -> bytes:
    """Draw and keep a Paillier key of a size that the party consents to. Return its public half."""
    session.consent.check_key(bits)
    key = generate_key(bits)
    session.keep(KeptPrivateKey(key=key.to_bytes()), purpose)
    return key.public.to_bytes()


def private_key(session: Session, purpose: KeyPurpose) -> PrivateKey:
    return PrivateKey.from_bytes(session.recall(KeptPrivateKey, purpose).key)


def relayed_key(
    session: Session, purpose: KeyPurpose, holder: str, published: PublishedKey
) -> PublicKey:
    """The key that ``holder`` published in this run, if it is that and is strong enough."""
    if not hmac.compare_digest(published.tag, _tag(session, purpose, holder, published.key)):
        raise Refusal(f"The Paillier key relayed for {holder} is not the one that it published.")
    return accepted_key(session, published.key)


def accepted_key(session: Session, data: bytes) -> PublicKey:
    """Another role's public key, if it is as strong as the party's consent demands."""
    key = PublicKey.from_bytes(data, least_bits=0)
    session.consent.check_key(key.bits)
    return key


def _tag(session: Session, purpose: KeyPurpose, holder: str, key: bytes) -> bytes:
    return hmac.digest(session.key(f"paillier key/{purpose}/{holder}"), key, "sha256")


@handles
def name_columns(session: Session, request: NameColumns) -> tuple[ColumnName, ...]:
    return own_columns(session)


def own_columns(session: Session) -> tuple[str, ...]:
    return tuple(session.rows.sample.features.columns)


def guarantee_status(session: Session) -> tuple[bool, bool]:
    """Whether its noise is seeded, and whether nothing else that it serves voids the guarantee.

    Linkage shows who is in a file, so it voids a guarantee for a row's presence, noise or not.
    """
    consent, seeded = session.consent, session.party.seed is not None
    past = [use.method for use in consent.ledger.uses()] if consent.ledger else []
    links = any(method_named(name).linked for name in (*consent.methods, *past))
    alone = session.party.table.sample.per_cell and consent.serves_only_privately()
    alone = alone and (session.method.linked or not links)
    if not (alone or seeded):
        log.warning(
            "This run adds noise, but the rows have no guarantee: this party has served, or "
            "allows, another method or scoring."
        )
    return seeded, alone
