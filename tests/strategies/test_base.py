import pytest
from flwr.serverapp.strategy import Strategy

from clients import app
from fedvrl.errors import MalformedMessage, Refusal, RunError
from fedvrl.messages.join import PrepareRows
from fedvrl.messages.opening import AcceptSecret, SealSecret
from simulations.federation import Federation
from strategies.base import ProtocolStrategy
from strategies.protocols.opening import share_secret
from strategies.rounds import ask_all, ask_one, together
from tests import studies


class Following(ProtocolStrategy):
    def __init__(self, study, steps, method="linked", engine="clear"):
        super().__init__(study, method, engine)
        self.steps = steps

    def protocol(self, run):
        return self.steps(run)


def prepare(run):
    return ask_all(run, PrepareRows())


@pytest.fixture(scope="module")
def study():
    return studies.study(200, parties=3)


@pytest.fixture
def federation(study, tmp_path):
    return Federation(study, tmp_path, record=True)


def test_the_transcript_is_what_crossed_the_grid(study, federation):
    strategy = Following(study, lambda run: together(share_secret(run), prepare(run)))
    strategy.start(federation.grid)
    assert isinstance(strategy, Strategy)
    assert strategy.outcome.rounds == 3
    noted = [(e.sender, e.receiver, e.bytes) for e in strategy.outcome.transcript]
    assert sorted(noted) == sorted((s.sender, s.receiver, len(s.data)) for s in federation.sent)


def test_a_party_that_does_not_answer_is_named(study, federation, monkeypatch):
    deliver = federation.grid.send_and_receive

    def lose_the_last(messages, timeout):
        return deliver(messages if messages[0].metadata.group_id == "1" else messages[:-1])

    monkeypatch.setattr(federation.grid, "send_and_receive", lose_the_last)
    with pytest.raises(RunError, match="No answer from telco in round 2"):
        federation.run(Following(study, prepare))


def test_a_reply_of_the_wrong_kind_ends_the_run(study, federation, monkeypatch):
    serve = app.serve
    monkeypatch.setattr(
        app,
        "serve",
        lambda s, r: AcceptSecret.message_of(None) if isinstance(r, PrepareRows) else serve(s, r),
    )
    with pytest.raises(MalformedMessage, match='bank answered "prepare-rows"'):
        federation.run(Following(study, prepare))


def test_an_exception_inside_a_party_sends_no_cell(study, federation, monkeypatch):
    monkeypatch.setattr("clients.session.Features.fit", lambda *_: float("Alice Smith"))
    with pytest.raises(Refusal, match="bank declined") as at_coordinator:
        Following(study, prepare).run(federation.grid)
    assert "Alice" not in str(at_coordinator.value)
    assert not any(b"Alice" in sent.data for sent in federation.sent)
    with pytest.raises(ValueError, match="Alice"):  # whoever plays every role sees it all
        federation.run(Following(study, prepare))


def test_a_request_is_served_once_and_only_in_its_own_method(study, federation):
    def twice(run):
        yield from prepare(run)
        yield from prepare(run)

    with pytest.raises(Refusal, match="only once"):
        federation.run(Following(study, twice))
    with pytest.raises(Refusal, match="no part of a dp-rados run"):
        federation.run(Following(study, prepare, "dp-rados"))


def test_a_changed_study_is_refused(study, federation):
    with pytest.raises(Refusal, match="study differs"):
        federation.run(Following(study.replace(privacy={"min_group": 1}), prepare))


def test_a_sealed_secret_opens_only_for_its_party_and_its_run(study, federation):
    def seal(run):
        return ask_one(run.lead, SealSecret(roster=run.roster))

    earlier = federation.run(Following(study, seal)).value

    def deliver(choose):
        def steps(run):
            sealed = yield from seal(run)
            yield from ask_one("insurer", AcceptSecret(roster=run.roster, sealed=choose(sealed)))

        return federation.run(Following(study, steps))

    assert deliver(lambda sealed: sealed["insurer"]).rounds == 3
    for wrong in (lambda sealed: sealed["telco"], lambda _: earlier["insurer"]):
        with pytest.raises(Refusal, match="changed on its way"):
            deliver(wrong)
