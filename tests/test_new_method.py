"""A method defined in this one file runs through compare, consent, the ledger and the report."""

from dataclasses import fields, replace

import pytest

from fedvrl import InputError, Results, compare, methods
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.learning.ridge import fit
from fedvrl.messages.opening import Hello
from fedvrl.messages.payload import Payload, decode, encode
from fedvrl.messages.steps import Step
from fedvrl.methods import DP_RADOS, ENGINES, Method, Need, Spends
from fedvrl.privacy.cautions import Caution
from fedvrl.records import Record
from strategies import LinkedStrategy, RadoStrategy, strategy_for, training
from tests import studies
from tests.deployment.stage import amend_consent, real_party
from tests.deployment.test_consent import Nodes

SHRUNK = Method(
    name="linked-shrunk",
    title="Private linkage, shrunk hard",
    meaning="The linked model with a heavy ridge.",
    needs=Need.LINKS | Need.JOIN | Need.MOMENTS | Need.MODEL,
    tasks=("binary",),
    engines=ENGINES,
    spends=Spends.GUARANTEE,
    flexible=False,
    by_default=False,
    cautions=(Caution("Shrinking hides nothing.", "The totals are opened all the same."),),
)


@pytest.fixture(autouse=True)
def defined(monkeypatch):
    strategy_for(studies.study(100), "rados")  # the built-in ones outlast this test
    monkeypatch.setattr(methods, "_methods", dict(methods._methods))
    monkeypatch.setattr(training, "_strategies", dict(training._strategies))

    class Shrunk(LinkedStrategy):
        methods = (SHRUNK,)

        def learn(self, run, table):
            return fit((yield from table.moments()), ridge=7.0)


@pytest.mark.slow
def test_it_is_compared_and_reported(tmp_path, monkeypatch):
    results = compare(studies.study(), "local,linked-shrunk", engine="shares", out=tmp_path)
    ran, page = results.methods["linked-shrunk"], (tmp_path / "report.html").read_text()
    assert ran.facts["ridge"] == 7 and ran.gain.auc > 0 and ran.linkage["links"] > 100
    assert results.verdict.method == "linked-shrunk"
    for text in SHRUNK.title, SHRUNK.meaning, "Shrinking hides nothing.", "two-way tables":
        assert text in page
    del methods._methods[SHRUNK.name]
    assert "linked-shrunk" in str(Results.load(tmp_path))


def test_it_needs_consent_and_enters_the_ledger(tmp_path):
    for folder in "allowed", "refused":
        (tmp_path / folder).mkdir()
    nodes = Nodes(tmp_path / "allowed", ["linked-shrunk"])
    for party in nodes.parties.values():  # a rehearsal allows what its methods need
        party.consent = replace(party.consent, reveal_moments=False)
    with pytest.raises(Refusal, match="reveal_moments = true"):
        nodes.train("linked-shrunk")
    for party in nodes.parties.values():
        party.consent = replace(party.consent, reveal_moments=True)
    nodes.train("linked-shrunk")
    assert nodes.uses("insurer") == [("linked-shrunk", 0)]
    with pytest.raises(Refusal, match='not consented to "linked-shrunk"'):
        Nodes(tmp_path / "refused", ["linked"]).train("linked-shrunk")


def test_a_method_that_declares_epsilon_needs_a_budget_and_is_charged(tmp_path):
    class Charged(RadoStrategy):
        methods = (replace(DP_RADOS, name="charged"),)

    nodes = Nodes(tmp_path, ["charged"])
    nodes.train("charged")
    [use] = nodes.parties["insurer"].consent.ledger.uses()
    assert use.epsilon == nodes.study.privacy.epsilon
    amend_consent(tmp_path, "insurer", budget={"scored_rows": 1})
    with pytest.raises(InputError, match="charged needs a total epsilon"):
        real_party(nodes.study, tmp_path, "insurer")


@pytest.mark.parametrize("left_out", [field.name for field in fields(Method)])
def test_a_method_cannot_leave_anything_undeclared(left_out):
    with pytest.raises(TypeError, match=left_out):
        Method(**{name: value for name, value in vars(SHRUNK).items() if name != left_out})


@pytest.mark.parametrize("spends", [Spends.NOTHING, None])
def test_a_method_that_asks_anything_of_a_party_cannot_be_free(spends):
    with pytest.raises(ValueError, match="spends"):
        replace(SHRUNK, spends=spends)


@pytest.mark.parametrize("base", [Payload, Step[None], Hello.Reply])
def test_a_message_cannot_be_defined_without_its_disclosure(base):
    with pytest.raises(TypeError, match="must declare what it reveals"):

        class Silent(base):
            pass


def test_kept_state_is_no_message():
    class Jotting(Record):
        text: str

    with pytest.raises(MalformedMessage):
        decode(encode(Jotting(text="x")), Payload)
