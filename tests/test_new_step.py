"""A protocol step is added in two files: the party's, which declares it, and the coordinator's."""

import importlib
import sys

import pytest

from clients import registry
from fedvrl import compare, methods
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.messages.payload import Payload, decode, encode
from fedvrl.messages.steps import Step
from fedvrl.methods import Need
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from simulations.federation import Federation
from strategies import strategy_for, training
from strategies.rounds import ask_one
from tests import studies
from tests.strategies.test_base import Following

PARTY = """
from clients.registry import handles
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import Need
from fedvrl.privacy.disclosure import Disclosure, Protection, routine


class CountRows(Step[int], need=Need.LINKS, by=Role.PARTNER):
    disclosure = routine("count-rows", "A request to count its rows")
    returns = Disclosure(
        "row-count", Protection.TOTALS, "Its rows, rounded", coordinator="A rounded headcount."
    )
    nearest: int


@handles
def count_rows(session, request: CountRows):
    return len(session.table) // request.nearest * request.nearest
"""

COORDINATOR = """
from counting_party import CountRows
from strategies import LinkedStrategy
from strategies.rounds import ask_one


class Counting(LinkedStrategy):
    def train(self, run):
        rows = yield from ask_one(run.names[1], CountRows(nearest=100))
        run.warn(f"The partner has {rows} rows or more.")
        return (yield from super().train(run))
"""


@pytest.fixture
def added(tmp_path, monkeypatch):
    """Both files, with every table that they register themselves in put back afterwards."""
    registry.load_handlers()
    strategy_for(studies.study(100), "rados")
    for owner, table in [
        (registry, "_handlers"),
        (Payload, "kinds"),
        (methods, "_methods"),
        (training, "_strategies"),
    ]:
        monkeypatch.setattr(owner, table, dict(getattr(owner, table)))
    monkeypatch.setattr("fedvrl.messages.steps._replies", {})
    monkeypatch.syspath_prepend(tmp_path)
    for name, text in ("counting_party", PARTY), ("counting_coordinator", COORDINATOR):
        (tmp_path / f"{name}.py").write_text(text)
    yield importlib.import_module("counting_coordinator")
    del sys.modules["counting_party"], sys.modules["counting_coordinator"]


def test_it_runs_and_reaches_the_transcript_and_the_privacy_sheet(added, tmp_path):
    ran = compare(studies.study(), [added.Counting], engine="clear", out=tmp_path).methods
    assert "The partner has 400 rows or more." in ran["counting"].warnings
    sent = {(entry.sender, entry.kind) for entry in ran["counting"].transcript}
    assert {("coordinator", "count-rows"), ("insurer", "row-count")} <= sent
    assert "A rounded headcount." in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("party", "method", "code"),
    [("bank", "linked", "other-role"), ("insurer", "rados", "not-in-plan")],
)
def test_it_is_served_only_as_declared(added, tmp_path, party, method, code):
    study = studies.study(100)
    asking = Following(study, lambda run: ask_one(party, added.CountRows(nearest=10)), method)
    with pytest.raises(Refusal) as refusal:
        Federation(study, tmp_path).run(asking)
    assert refusal.value.code == code


def test_a_reply_of_another_type_than_declared_is_refused(added):
    assert decode(encode(added.CountRows.message_of(7)), Payload).value == 7
    with pytest.raises(MalformedMessage):
        decode(encode(added.CountRows.Reply.model_construct(value=None)), Payload)


def test_a_step_must_say_when_it_is_served_and_what_its_reply_reveals(added):
    with pytest.raises(TypeError, match="which runs"):

        class Always(Step[None]):
            disclosure = routine("always", "A request")

    with pytest.raises(TypeError, match="what its reply reveals"):

        class Silent(Step[int], need=Need.LINKS):
            disclosure = routine("silent", "A request")

    with pytest.raises(TypeError, match="already has a message"):

        class Disguised(Step[int], need=Need.LINKS):
            disclosure = routine("disguised", "A request")
            returns = Disclosure("greeting", Protection.NO_DATA, "Nothing much")
