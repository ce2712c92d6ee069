"""Joining a run, and sharing its secret."""

from clients.registry import handles
from clients.session import OwnSecret, Roster, RunSecret, Session
from fedvrl.crypto.randomness import fresh_key, seeded_key
from fedvrl.errors import Refusal
from fedvrl.join.blind import require_supported
from fedvrl.messages.opening import AcceptSecret, Greeting, Hello, SealedSecrets, SealSecret
from fedvrl.messages.payload import Done
from fedvrl.methods import choose_engine, method_named
from fedvrl.study import Study
from fedvrl.two_party.rules import require_allowed

_PURPOSE = "run secret"


@handles(None)
def greet(session: Session, request: Hello) -> Greeting:
    session.end()
    require_same_study(session.study, request.study)
    session.consent.check_run(request)
    if session.study.coordinator and not session.is_lead:
        session.consent.check_two_party(session.study.lead)
        require_allowed(session.study, method_named(request.method), choose_engine(request.engine))
    (method := method_named(request.method)).check_serves(session.study.task)
    if session.study.privacy.blind_solve and method.federated:
        require_supported(session.study, method, choose_engine(request.engine))
    if session.party.on_run:
        session.party.on_run(request)
    seed = session.party.seed
    key = fresh_key() if seed is None else seeded_key(seed, session.name)
    session.keep(request)
    session.keep(OwnSecret(key=key, nonce=fresh_key()))
    return _own_greeting(session)


@handles(None)
def seal_secret(session: Session, request: SealSecret) -> SealedSecrets:
    if not session.is_lead:
        raise Refusal("Only the lead draws the run secret.")
    _accept_roster(session, request.roster)
    secret = session.own_key(_PURPOSE)
    session.keep(RunSecret(key=secret))
    return SealedSecrets(
        sealed={name: session.seal_for(name, _PURPOSE, secret) for name in session.study.names[1:]}
    )


@handles(None)
def accept_secret(session: Session, request: AcceptSecret) -> Done:
    if session.is_lead:
        raise Refusal("The lead draws the run secret, and accepts none.")
    _accept_roster(session, request.roster)
    session.keep(RunSecret(key=session.open_from(session.study.lead, _PURPOSE, request.sealed)))
    return Done()


def require_same_study(own: Study, digest: str) -> None:
    if digest != own.digest():
        raise Refusal(
            "The coordinator's study differs from the one that it was started with. "
            "Give every role the same study file."
        )


def _own_greeting(session: Session) -> Greeting:
    return Greeting(
        party=session.name,
        public_key=session.party.identity.public_key,
        nonce=session.recall(OwnSecret).nonce,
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
