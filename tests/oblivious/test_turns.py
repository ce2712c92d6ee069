"""A small circuit on the oblivious join, at parties that check each turn."""

from dataclasses import replace

import numpy as np
import pytest

from clients.protocols.circuit import install, kept_by, opened_by
from clients.protocols.oblivious import join_inputs
from clients.registry import handles
from fedvrl import methods
from fedvrl.crypto.oblivious.circuit import TwoPartyCircuit
from fedvrl.crypto.sharing.roles import signed
from fedvrl.errors import FedvrlError, Refusal
from fedvrl.messages.oblivious import AcceptCounts, TakeTurn
from fedvrl.messages.steps import Step
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.two_party.counts import LinkCounts
from simulations.federation import Federation
from strategies.base import ProtocolStrategy
from strategies.protocols.circuit import run_circuit
from strategies.protocols.linkage import match_blindly
from strategies.protocols.oblivious import agree_on_join
from strategies.rounds import ask_all
from tests.two_party import pair

METHOD = replace(
    methods.LINKED_TREES,
    name="products",
    needs=methods.LINKED_TREES.needs | methods.Need.OBLIVIOUS,
    engines=(methods.OBLIVIOUS,),
)
ENDED = {}


def products(counts):
    circuit = TwoPartyCircuit(4)
    join = counts.join((16,), (16,))
    table = join.linked_rows(circuit, counts.linked, counts.padded, counts.padded)
    circuit.open("sum", table[0].dot(table[1], 0), to="bank")
    circuit.keep("totals", table.sum(axis=1))
    return circuit.schedule(("bank", "insurer"))


def whole(column):
    return np.rint(10 * np.asarray(column, float)).astype(np.int64)


def inputs(session):
    own = whole(session.table.features["x0" if session.is_lead else "x2"])[:, None]
    return join_inputs(session, own, blank=np.zeros(1, np.int64))


install("products", lambda session: products(session.recall(LinkCounts)), inputs)


class NoteProducts(Step[None], need=METHOD, back_end=methods.BackEnd.TWO_PARTIES):
    disclosure = Disclosure("note-products", Protection.UNKNOWN, "Only tests send it")


@handles
def note_products(session, request: NoteProducts):
    ENDED[session.name] = opened_by(session, "products"), kept_by(session, "products")


class Products(ProtocolStrategy):
    def __init__(self, study, change=lambda request: request):
        super().__init__(study, METHOD.name)
        self.change = change

    def protocol(self, run):
        steps, replies = self.steps(run), None
        try:
            while True:
                replies = yield [(name, self.change(r)) for name, r in steps.send(replies)]
        except StopIteration as end:
            return end.value

    def steps(self, run):
        schedule = products((yield from agree_on_join(run, (yield from match_blindly(run)))))
        yield from run_circuit(run, "products", schedule, {}, doing="Multiplying")
        yield from ask_all(run, NoteProducts())
        return schedule


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(methods._methods, METHOD.name, METHOD)


@pytest.mark.parametrize("lead_rows", [None, pair.repeated])
def test_a_circuit_on_the_join_gives_the_plain_result(lead_rows, tmp_path):
    study = pair.study(70, 43, lead_rows=lead_rows)
    outcome = Federation(study, tmp_path).run(Products(study))
    joined = study.parties["bank"].data.merge(study.parties["insurer"].data, on="customer")
    ours, theirs = whole(joined["x0"]), whole(joined["x2"])
    assert ENDED["bank"][0] == {"sum": ours @ theirs} and not ENDED["insurer"][0]
    totals = signed(*(kept["totals"] for _, kept in ENDED.values()))
    assert totals.tolist() == [ours.sum(), theirs.sum()]
    trips = [e for e in outcome.transcript if (e.receiver, e.kind) == ("insurer", TakeTurn.kind)]
    assert len(trips) == outcome.value.flights // 2 + 1


def changed(kind, number=None, **fields):
    def change(request):
        due = isinstance(request, kind) and getattr(request, "number", None) == number
        return request.model_copy(update=fields) if due else request

    return change


OTHER_COUNTS = LinkCounts(rows=50, people=50, partner_people=40, linked=30, padded=39)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (changed(TakeTurn, 1, digest=bytes(32)), "not those of its own learner"),
        (changed(TakeTurn, 1, learner="other"), "no such learner"),
        (lambda r: r.model_copy(update={"number": 1}) if vars(r).get("number") == 3 else r, "once"),
        (
            lambda r: r.model_copy(update={"number": 5}) if vars(r).get("number") == 3 else r,
            "order",
        ),
        (changed(TakeTurn, 3, flights=()), "flights that were due"),
        (changed(AcceptCounts, counts=OTHER_COUNTS), "no part of the protocol"),
    ],
)
def test_the_partner_takes_each_turn_of_its_own_circuit_once(change, reason, tmp_path):
    study = pair.study(40, 30)
    with pytest.raises(FedvrlError, match=f"insurer.*{reason}"):
        Federation(study, tmp_path).run(Products(study, change))


def test_a_party_that_lost_its_machine_starts_no_other(tmp_path):
    study = pair.study(40, 30)
    federation = Federation(study, tmp_path)

    def restart(request):
        if vars(request).get("number") == 3:
            federation.parties["insurer"].workspace.clear()
        return request

    with pytest.raises(Refusal, match="restarted"):
        federation.run(Products(study, restart))
