"""A small learner on the hidden join, over Flower's messages, at parties that check each step."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from clients.protocols.circuit import install, kept_by, opened_by
from clients.protocols.join import JoinPlan
from clients.protocols.join.shares import table_inputs
from clients.registry import handles
from fedvrl import methods
from fedvrl.crypto.sharing.circuit import TABLE, Circuit
from fedvrl.crypto.sharing.program import Program
from fedvrl.errors import Refusal
from fedvrl.messages.circuit import BeginCircuit, FinishCircuit, ReleaseMasks, TakeStep
from fedvrl.messages.steps import Step
from fedvrl.privacy.disclosure import COORDINATOR, Disclosure, Protection
from fedvrl.study import Study
from simulations.federation import Federation
from strategies.base import ProtocolStrategy
from strategies.hidden_table import hidden_join
from strategies.protocols.circuit import run_circuit
from strategies.protocols.join import prepare_rows
from strategies.protocols.linkage import link
from strategies.protocols.opening import share_secret
from strategies.rounds import ask_all, together

NAMES = ("bank", "insurer", "shop")
METHOD = replace(
    methods.LINKED,
    name="cubes",
    needs=methods.LINKED_LOGISTIC.needs | methods.Need.MOMENTS,
    engines=methods.LINKED_LOGISTIC.engines,
)
ROWS = 200


def cubes(outlines):
    circuit = Circuit(8)
    z = circuit.input(TABLE, (sum(len(o.bounds) for o in outlines), outlines[0].links))
    sums = (z * z / 16).to(1).dot(z, 1)
    for place, role in enumerate((*NAMES, COORDINATOR)):
        circuit.open(role, sums[place], to=role)
    circuit.keep("all", sums)
    return Program(circuit)


install("cubes", lambda s: cubes(s.recall(JoinPlan).outlines), table_inputs)
ENDED = {}


class NoteResults(Step[None], need=METHOD):
    disclosure = Disclosure("note-results", Protection.UNKNOWN, "Only tests send it")


@handles
def note_results(session, request: NoteResults):
    ENDED[session.name] = opened_by(session, "cubes"), kept_by(session, "cubes")


class Cubes(ProtocolStrategy):
    def __init__(self, study, engine, change=lambda name, request: request):
        super().__init__(study, METHOD.name, engine)
        self.change = change

    def protocol(self, run):
        _, links, shapes = yield from together(share_secret(run), link(run), prepare_rows(run))
        table = yield from hidden_join(run, shapes, links.rows, merge_small=True)
        inputs, program = {TABLE: (yield from table.part())}, cubes(table.join.outlines)
        steps, replies = run_circuit(run, "cubes", program, inputs, doing="Cubing"), None
        try:
            while True:
                replies = yield [(name, self.change(name, r)) for name, r in steps.send(replies)]
        except StopIteration as stop:
            yield from ask_all(run, NoteResults())
            return stop.value


@pytest.fixture
def federation(tmp_path, monkeypatch):
    monkeypatch.setitem(methods._methods, METHOD.name, METHOD)
    rng = np.random.default_rng(0)
    parties = {
        name: {"data": pd.DataFrame({"code": np.arange(ROWS), name: rng.normal(size=ROWS)})}
        for name in NAMES
    }
    parties["bank"]["data"]["y"] = np.arange(ROWS) % 3 == 0
    parties["bank"]["labels"] = True
    linkage = {"method": "exact", "identifiers": ["code"]}
    study = Study(label="y", holdout=0, linkage=linkage, parties=parties)
    return Federation(study, tmp_path)


def run(federation, engine="shares", **settings):
    study = federation.parties["bank"].study
    opened = federation.run(Cubes(study, engine, **settings)).value
    for name in NAMES:
        assert list(ENDED[name][0]) == [name]
        opened |= ENDED[name][0]
    assert not ENDED["shop"][1]
    kept = (ENDED["bank"][1]["all"] + ENDED["insurer"][1]["all"]).view(np.int64)
    assert [opened[role] for role in (*NAMES, COORDINATOR)] == kept[:4].tolist()
    return kept.tolist()


def test_each_role_gets_its_own_opening_and_the_engines_agree_to_the_bit(federation):
    on_shares = run(federation)
    assert on_shares == run(federation, "clear") and on_shares[0]
    assert not any(party.workspace for party in federation.parties.values())
    for party in federation.parties.values():
        party.workspace = None
    assert run(federation) == on_shares


def at_step(number, instead, party="bank"):
    def change(name, request):
        due = name == party and isinstance(request, TakeStep) and request.number == number
        return instead(request) if due else request

    return change


def changed(kind, **fields):
    return lambda _, r: r.model_copy(update=fields) if isinstance(r, kind) else r


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (changed(BeginCircuit, digest=bytes(32)), "not those of its own learner"),
        (changed(BeginCircuit, learner="squares"), "no such learner"),
        (at_step(0, lambda r: r.model_copy(update={"number": 1})), "in order"),
        (at_step(1, lambda r: r.model_copy(update={"number": 0})), "only once"),
        (at_step(1, lambda r: r.model_copy(update={"arrays": ()}), "insurer"), "not hold"),
        (at_step(1, lambda _: ReleaseMasks(learner="cubes", to=COORDINATOR)), "last step"),
        (at_step(1, lambda _: FinishCircuit(learner="cubes", arrays=())), "last step"),
        (changed(ReleaseMasks, to="insurer"), "open nothing to that role"),
        (changed(ReleaseMasks, to="nobody"), "open nothing to that role"),
    ],
)
def test_a_party_refuses_what_its_own_learner_did_not_reach(federation, change, reason):
    with pytest.raises(Refusal, match=reason):
        run(federation, change=change)
    assert not federation.parties["bank"].workspace or "not hold" in reason
