"""One real deployment, which must refuse each of these and go on serving."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from clients.hosting.connection import Connection
from clients.hosting.node import run_party
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.identity import Identity
from fedvrl.deployment import credentials
from fedvrl.deployment.processes import in_background
from fedvrl.errors import Refusal, RunError
from fedvrl.messages.join.paillier import DecryptPadded
from fedvrl.messages.opening import AcceptSecret, PublishKey, SealSecret
from fedvrl.messages.steps import EVERY_RUN, Step
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.records import WordMatrix
from simulations.runtimes.rehearsal import LOOPBACK
from strategies import strategy_for
from strategies.base import ProtocolStrategy
from strategies.hosting.coordinator import coordinate
from strategies.methods.linked import LinkedStrategy
from strategies.protocols.opening import share_secret
from strategies.rounds import ask_all, ask_one
from tests.deployment.stage import amend_consent, staged

ECHOED = Disclosure("echoed", Protection.NO_DATA, "Words of its own")


class Echo(Step[WordMatrix], need=EVERY_RUN):
    disclosure, returns = Disclosure("echo", Protection.NO_DATA, "Words to send back"), ECHOED
    words: WordMatrix


class Stumble(Step[WordMatrix], need=EVERY_RUN):
    disclosure, returns = Disclosure("stumble", Protection.NO_DATA, "It fails"), ECHOED


class Scripted(ProtocolStrategy):
    def __init__(self, study, script, method="linked", engine="paillier"):
        super().__init__(study, method, engine)
        self.script = script

    def protocol(self, run):
        return self.script(run)


def echo(session: Session, request: Echo):
    return request.words[::-1]


def stumble(session: Session, request: Stumble):
    return float(session.table.identifiers.iloc[0, 0])


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    from clients import registry

    root = tmp_path_factory.mktemp("live")
    study = staged(root, ["linked", "dp-rados"], "paillier")
    amend_consent(root, "insurer", engines=["paillier"])
    amend_consent(root, "bank", budget={"epsilon": 100, "delta": 1e-3})
    with pytest.MonkeyPatch.context() as patch:
        registry.load_handlers()
        patch.setattr(registry, "_handlers", dict(registry._handlers))
        handles(echo), handles(stumble)
        with coordinate(study, root / "coordinator", LOOPBACK) as coordinator:
            parties = [
                in_background(
                    lambda name=name: run_party(
                        study,
                        name,
                        connect=str(coordinator.address),
                        keys=root / name,
                        out=root / name / "out",
                    )
                )
                for name in study.names
            ]
            coordinator.wait_for_parties(120, lambda: [p.result() for p in parties if p.done()])
            yield SimpleNamespace(root=root, study=study, coordinator=coordinator)
        for party in parties:
            party.result(60)


def sign_in(live, certificate, key):
    address = live.coordinator.address
    with closing(Connection(address, certificate, key, 30)) as line:
        line.reach(30)


def test_an_unregistered_node_is_refused(live):
    stranger = credentials.PartyKeys.generate("bank").node_key
    with pytest.raises(RunError, match="key is not registered"):
        sign_in(live, credentials.load_certificate(live.root / "bank"), stranger)


def test_a_party_does_not_talk_to_a_server_with_the_wrong_certificate(live, tmp_path):
    other = credentials.make_certificate(tmp_path, [LOOPBACK.host])
    with pytest.raises(RunError, match="does not hold the certificate"):
        sign_in(live, other, credentials.PartyKeys.load(live.root / "bank", "bank").node_key)


@pytest.mark.parametrize("victim", ["bank", "insurer"])
def test_a_swapped_public_key_is_refused(live, victim):
    def swap(run):
        forged = {"public_key": Identity.generate().public_key}
        roster = tuple(g if g.party == victim else g.model_copy(update=forged) for g in run.roster)
        lead = victim == run.lead
        yield from ask_one(
            victim, SealSecret(roster=roster) if lead else AcceptSecret(roster=roster, sealed=b"")
        )

    with pytest.raises(Refusal, match=f"{victim} declined: .* not the one that it pinned"):
        live.coordinator.run(Scripted(live.study, swap))


def test_a_changed_study_is_refused(live):
    changed = live.study.replace(privacy={"min_group": 1})
    with pytest.raises(Refusal, match="study differs"):
        live.coordinator.run(LinkedStrategy(changed))


@pytest.mark.parametrize(
    ("method", "engine", "reason"),
    [
        ("rados", "paillier", 'not consented to "rados"'),
        ("linked", "shares", 'adds "shares" to engines'),
        ("linked", "clear", "protects nothing"),
        ("dp-rados", "clear", "protects nothing"),
    ],
)
def test_what_a_party_has_not_allowed_is_refused(live, method, engine, reason):
    with pytest.raises(Refusal, match=reason):
        live.coordinator.run(Scripted(live.study, share_secret, method, engine))


def test_a_weak_key_is_refused(live):
    weak = Scripted(live.study, lambda run: ask_all(run, PublishKey(purpose="join", bits=1024)))
    with pytest.raises(Refusal, match="1024 bits is too weak"):
        live.coordinator.run(weak)


def test_a_repeated_decryption_is_refused(live):
    def decrypt_twice(run):
        steps = LinkedStrategy(live.study).train(run)
        requests = next(steps)
        while not any(isinstance(request, DecryptPadded) for _, request in requests):
            requests = steps.send((yield requests))
        yield list(requests)  # the strategy empties the list that it is given
        yield [each for each in requests if isinstance(each[1], DecryptPadded)]

    with pytest.raises(Refusal, match='already answered "decrypt-padded"'):
        live.coordinator.run(Scripted(live.study, decrypt_twice))


def test_a_spent_budget_is_refused_before_another_party_spends(live):
    live.coordinator.run(strategy_for(live.study, "dp-rados"))
    ledger = (live.root / "bank/bank.ledger").read_text()
    assert '"epsilon": 4.0' in ledger
    with pytest.raises(Refusal, match="insurer declined: Its budget is spent"):
        live.coordinator.run(strategy_for(live.study, "dp-rados"))
    assert (live.root / "bank/bank.ledger").read_text() == ledger


def test_an_exception_in_a_party_sends_no_cell(live, caplog):
    with pytest.raises(Refusal, match="It failed while answering") as failure:
        live.coordinator.run(Scripted(live.study, lambda run: ask_one("bank", Stumble())))
    assert "P00" not in str(failure.value) + caplog.text
    assert "ValueError at " in caplog.text


def test_messages_of_many_objects_pass_and_are_then_freed(live):
    words = np.random.default_rng(0).integers(0, 2**63, (200_000, 8), dtype=np.uint64)
    outcome = live.coordinator.run(
        Scripted(live.study, lambda run: ask_all(run, Echo(words=words)))
    )
    for reply in outcome.value.values():
        assert np.array_equal(reply, words[::-1])
    grid = live.coordinator._server.grid
    assert all(mailbox.channel.is_idle for mailbox in grid.mailboxes.values())
    assert not grid._replies
