"""Scoring with trees from the partners' stored cuts, and what each role sees of a batch."""

from threading import Thread

import numpy as np
import pytest
from scipy.stats import chisquare

from clients.desk import Desk
from clients.party import ScoringContext
from fedvrl import Model
from fedvrl.crypto.oblivious.extension import BASE, POINT
from fedvrl.crypto.oblivious.stored_rows import DIMENSION
from fedvrl.crypto.sharing.kernels import unpack
from fedvrl.errors import FedvrlError, Refusal
from fedvrl.join import stored_bits
from fedvrl.learning.trees import cross_validation
from fedvrl.linkage.loading import load_party
from fedvrl.messages.circuit import PadCuts, TakeStep
from fedvrl.messages.index import IndexParts
from fedvrl.messages.oblivious import TakeTurn
from simulations.federation import Federation
from strategies.index import IndexStore
from strategies.methods.trees import TreesStrategy
from strategies.scoring import ScoringStrategy, ServingStrategy
from tests.trees.tables import people, study_of

FRAME, OWN = people(400), ["code", "a", "b"]
KNOWN = {"insurer": slice(300), "telco": slice(100, 360)}
ASKED = {
    "one person, again and again": [150] * 12,
    "other people, some known to one partner": [0, 1, 2, 3, 200, 201, 202, 203, 340, 341, 398, 399],
    "strangers": list(range(370, 382)),
}


class Trained:
    def __init__(self, folder, two):
        study = study_of(FRAME, FRAME.c + FRAME.d > 0, parties=3 - two, trees={"count": 4})
        tables = {n: {"data": study.parties[n].data[KNOWN[n]]} for n in study.names[1:]}
        tables["bank"] = {"data": study.parties["bank"].data, "labels": True}
        between = {"coordinator": "bank", "linkage": {"method": "keys"}} if two else {}
        self.study, self.folder = study.replace(parties=tables, **between), folder
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cross_validation, "_FIRST_ROUNDS", 1)
            patch.setattr(cross_validation, "MOST_ROUNDS", 1)
            Federation(self.study, folder).run(TreesStrategy(self.study))
        self.model, self.two, self.store = Model.load(folder), two, IndexStore()
        self.score([0])

    def federation(self, lead):
        federation = Federation(self.study, self.folder, record=True)
        for party in federation.parties.values():
            own = ScoringContext(
                lambda _: self.folder, source=lambda: "same", note_key=lambda: bytes(32)
            )
            party.scoring = lead if party.name == "bank" else own
        return federation

    def score(self, rows, strategy=ScoringStrategy):
        table = load_party(self.study, "bank", data=FRAME.iloc[rows][OWN], need_label=False)
        delivered = []
        lead = ScoringContext(lambda _: self.folder, lambda _: table, delivered.append)
        federation = self.federation(lead)
        federation.run(strategy(self.study, "linked-trees", self.store))
        return delivered[0], federation.sent

    def plain(self, rows):
        frame = FRAME.iloc[rows].reset_index(drop=True)
        known = [np.isin(rows, FRAME.index[KNOWN[name]]) for name in self.study.names[1:]]
        parts = [self.model.parts[name].joint for name in self.study.names]
        linked = parts[0].partial_scores(parts, [frame] * len(parts), np.array(known).T)
        return np.where(np.any(known, axis=0), linked, self.model.unlinked_scores(frame))


@pytest.fixture(scope="module")
def with_a_third(tmp_path_factory):
    return Trained(tmp_path_factory.mktemp("three"), two=False)


@pytest.fixture(scope="module")
def between_two(tmp_path_factory):
    return Trained(tmp_path_factory.mktemp("two"), two=True)


@pytest.fixture(params=["with_a_third", "between_two"])
def trained(request):
    return request.getfixturevalue(request.param)


def of_kind(sent, kind):
    return [each.payload for each in sent if isinstance(each.payload, kind)]


def shares_for(sent, party):
    """The long arrays that it is sent in the circuit."""
    steps = of_kind([each for each in sent if each.receiver == party], TakeStep | TakeTurn)
    arrays = (s.arrays if isinstance(s, TakeStep) else sum(s.flights, ()) for s in steps)
    return [array for each in arrays for array in each if array.size > 64]


def is_uniform(array):
    return chisquare(np.bincount(np.ravel(array) >> 4, minlength=16)).pvalue > 1e-6


def test_scores_are_the_models_and_a_partner_sees_the_same_whoever_is_asked_about(trained):
    views, shares = [], []
    for rows in ASKED.values():
        scores, sent = trained.score(rows)
        np.testing.assert_array_equal(scores.score, trained.plain(rows))
        assert not of_kind(sent, IndexParts)
        theirs = [s for s in sent if {s.sender, s.receiver} & set(KNOWN)]
        views.append([(s.sender, s.receiver, s.payload.kind, len(s.data)) for s in theirs])
        shares.append(shares_for(sent, "insurer"))
    assert views[0] == views[1] == views[2]
    cuts = 1 + trained.model.parts["bank"].joint.layout.cuts
    for arrays in shares:  # the blinded choices, or the half of the table's bits, a word a cut
        [table] = [a for a in arrays if a.size == (24 * DIMENSION if trained.two else 4 * cuts)]
        by_row = table.reshape(12, -1) if trained.two else table.reshape(-1, 4).T
        assert is_uniform(by_row) and is_uniform(np.diff(by_row, axis=0))


def test_the_index_holds_only_uniform_rows_blank_ones_too(trained):
    for own in trained.store.get("linked-trees").partners.values():
        whole = own.bits.rows[:, :-1]
        assert is_uniform(whole[: own.rows])
        assert trained.two or is_uniform(whole[own.rows :])


@pytest.mark.parametrize("padded", [True, False])
def test_the_coordinator_cannot_read_a_row_that_it_has_looked_up(with_a_third, padded, monkeypatch):
    """Twelve copies of one row look unrelated, once it has added the stored cuts to the lead's."""
    tables, part, masks = [], stored_bits.coordinator_part, stored_bits.masks
    monkeypatch.setattr(
        "strategies.methods.trees.coordinator_part",
        lambda *given: tables.append(part(*given)) or tables[-1],
    )
    if not padded:
        monkeypatch.setattr(
            stored_bits, "masks", lambda key, at, bits: masks(key, at * 0 + at[0], bits)
        )
    with_a_third.score([150] * 12)
    table = unpack(tables[0], 12)
    differing = (table[:, 1:] != table[:, :1]).mean()
    assert differing == (pytest.approx(0.5, abs=0.08) if padded else 0)


def test_a_service_pads_each_batch_afresh_and_makes_base_transfers_once(trained):
    desk, answers = Desk(trained.study, trained.folder), []
    strategy = ServingStrategy(trained.study, "linked-trees", trained.store)

    def client():
        try:
            for row in 150, 150, 399:
                answers.extend(desk.submit(OWN, FRAME.loc[[row], OWN].to_numpy()).result(60))
        finally:
            desk.close("That was all.")

    strategy.on_open = Thread(target=client).start
    federation = trained.federation(ScoringContext(lambda _: trained.folder, desk=desk))
    with pytest.raises(Refusal, match="That was all"):
        federation.run(strategy)
    np.testing.assert_array_equal([a["score"] for a in answers], trained.plain([150, 150, 399]))
    shares = shares_for(federation.sent, "insurer")
    assert len({array.tobytes() for array in shares}) == len(shares)
    if trained.two:
        turns = [t for t in of_kind(federation.sent, TakeTurn) if t.number == 3]
        assert [turn.flights[0][0].size for turn in turns] == [BASE * POINT, 0, 0]
    else:
        first, again, _ = (reply.value for reply in of_kind(federation.sent, PadCuts.Reply))
        assert (first != again).mean() > 0.5


def straying(change):
    class Straying(ScoringStrategy):
        def protocol(self, run):
            steps, replies = super().protocol(run), None
            while True:
                replies = yield [(name, change(request)) for name, request in steps.send(replies)]

    return Straying


def test_a_partner_computes_on_no_row_that_it_has_not_charged_for(between_two):
    def one_more(request):
        if not (isinstance(request, TakeTurn) and request.number % 2):
            return request
        flights = [[np.tile(a, 1 + (a.size == 2 * DIMENSION)) for a in f] for f in request.flights]
        return request.model_copy(update={"flights": tuple(map(tuple, flights))})

    with pytest.raises(FedvrlError, match=r"insurer.*arrays that this step needs"):
        between_two.score([0], straying(one_more))


def test_the_lead_refuses_links_to_rows_that_it_did_not_bring(with_a_third):
    def elsewhere(request):
        moved = isinstance(request, PadCuts)
        return request.model_copy(update={"linked": request.linked + 1}) if moved else request

    with pytest.raises(FedvrlError, match="not those of its batch"):
        with_a_third.score([0], straying(elsewhere))
