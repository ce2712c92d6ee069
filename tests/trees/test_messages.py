"""What each role receives while trees are grown and used, on the messages really sent."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chisquare

from fedvrl import Model
from fedvrl.crypto.sharing.program import Lane
from fedvrl.crypto.sharing.roles import CoordinatorEvaluator, HelperEvaluator, Purpose, Streams
from fedvrl.crypto.sharing.steps import Operation
from fedvrl.errors import Refusal
from fedvrl.learning.trees import cross_validation
from fedvrl.messages.circuit import DrawCircuitKey, FinishCircuit, KeepTrees, PlanTrees, TakeStep
from fedvrl.messages.join import PrepareRows, ShowRows
from fedvrl.messages.join.shares import MultiplyShares, SeededShare
from fedvrl.messages.models import DeliverModel
from fedvrl.privacy.disclosure import COORDINATOR
from simulations.federation import Federation, load_tables
from simulations.prediction import scoring_federation
from strategies.methods.trees import TreesStrategy
from strategies.scoring import ScoringStrategy
from tests.trees.tables import people, study_of

FRAME = people(400)


@pytest.fixture(autouse=True)
def brief_start(monkeypatch):
    """The lead's own trees are in no message's size."""
    monkeypatch.setattr(cross_validation, "_FIRST_ROUNDS", 1)
    monkeypatch.setattr(cross_validation, "MOST_ROUNDS", 1)


def small_study(label=FRAME.a + FRAME.c + FRAME.noise > 0, known=280):
    return study_of(FRAME, label, parties=3, known=slice(known), trees={"count": 4, "depth": 2})


def trained(folder, study=None, strategy=TreesStrategy):
    federation = Federation(study := study or small_study(), folder, record=True)
    federation.run(strategy(study))
    return federation


def scored(folder, change=lambda federation: None):
    study = small_study()
    federation = scoring_federation(study, folder, load_tables(study), lambda _: None, record=True)
    change(federation)
    federation.run(ScoringStrategy(study, "linked-trees"))
    return federation


def after_the_join(federation):
    kinds = [type(sent.payload) for sent in federation.sent]
    return federation.sent[kinds.index(DrawCircuitKey) :]


@pytest.fixture
def worked_out(monkeypatch):
    """What a role gets by putting a message together with what it holds."""
    found, keep = defaultdict(list), HelperEvaluator._set

    def at_helper(self, step, lane, words):
        keep(self, step, lane, words)
        if lane is Lane.HALF and step.operation not in (Operation.LINEAR, Operation.CONSTANT):
            found["a helper's two shares added"].append(
                self._to_send(step, self.part(step) + words)
            )

    def at_coordinator(self, step, lane, words):
        keep(self, step, lane, words)
        if step.operation is Operation.INPUT and words.max() == 1:  # a table of bits
            found["the coordinator's part"].append(np.packbits(words))
        elif step.operation.takes_a_round or step.operation is Operation.INPUT:
            found["the coordinator's part"].append(self._to_send(step, words))

    monkeypatch.setattr(HelperEvaluator, "_set", at_helper)
    monkeypatch.setattr(CoordinatorEvaluator, "_set", at_coordinator)
    return found


def leaks(federation, worked_out):
    """The views that are not uniform bytes, or in which any sixteen bytes come twice."""
    views, answers = defaultdict(list, worked_out), defaultdict(list)
    for sent in after_the_join(federation):
        if isinstance(payload := sent.payload, TakeStep.Reply | TakeStep):
            arrays = payload.arrays if isinstance(payload, TakeStep) else payload.value
            views[f"{sent.sender} to {sent.receiver}"] += arrays
            views["all that the coordinator sends and gets"] += arrays
            answers[sent.sender] += arrays
    pairs = zip(answers["bank"], answers["insurer"], strict=True)
    words = [[a[: len(a) // 4 * 4].view(np.uint32) for a in pair] for pair in pairs]
    for combine in np.add, np.subtract, np.bitwise_xor:
        views[f"the two answers' {combine.__name__}"] = [combine(a, b) for a, b in words]
    assert not views.pop(f"{COORDINATOR} to bank")
    assert len(views) == 9
    return [name for name, arrays in views.items() if not is_uniform(arrays)]


def is_uniform(arrays):
    arrays = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
    blocks = np.concatenate([a[: len(a) // 16 * 16].view(np.uint64)[::2] for a in arrays])
    counts = np.bincount(np.concatenate(arrays), minlength=256)
    assert len(blocks) > 1000
    return chisquare(counts).pvalue > 1e-7 and np.diff(np.sort(blocks)).all()


def test_every_role_receives_only_uniform_words_in_training_and_scoring(tmp_path, worked_out):
    assert leaks(trained(tmp_path), worked_out) == []
    worked_out.clear()
    assert leaks(scored(tmp_path), worked_out) == []


@pytest.mark.parametrize("fault", [Purpose.MASK, Purpose.PAD, Purpose.HALF, Purpose.QUERY, "reuse"])
def test_a_mask_that_is_left_out_or_used_twice_is_found(tmp_path, worked_out, monkeypatch, fault):
    draw = Streams.draw

    def faulty(self, step, purpose, shape, dtype):
        if fault == "reuse":
            return draw(self, replace(step, number=0), purpose, shape, dtype)
        return (
            np.zeros(shape, dtype) if purpose is fault else draw(self, step, purpose, shape, dtype)
        )

    monkeypatch.setattr(Streams, "draw", faulty)
    assert leaks(trained(tmp_path), worked_out)


@pytest.mark.parametrize("left_out", [False, True])
def test_what_a_helper_keeps_is_nothing_that_the_coordinator_sent(tmp_path, monkeypatch, left_out):
    draw = Streams.draw

    def faulty(self, step, purpose, shape, dtype):
        kept = purpose is Purpose.KEPT
        return np.zeros(shape, dtype) if kept else draw(self, step, purpose, shape, dtype)

    if left_out:
        monkeypatch.setattr(Streams, "draw", faulty)
    sent = b"".join(each.data for each in after_the_join(trained(tmp_path)))
    leaves = Model.load(tmp_path).parts["insurer"].joint.words()["leaves"]
    assert (leaves.ravel()[:4].tobytes() in sent) == left_out


def test_real_parties_mask_each_scoring_afresh(tmp_path, monkeypatch):
    keys, begin = [], HelperEvaluator.__init__

    def noting(self, program, inputs, key, with_coordinator):
        keys.append(key)
        begin(self, program, inputs, key, with_coordinator)

    def unseed(federation):
        for party in federation.parties.values():
            party.seed = None

    federation = Federation(study := small_study(), tmp_path)
    unseed(federation)
    monkeypatch.setattr(HelperEvaluator, "__init__", noting)
    federation.run(TreesStrategy(study))
    for _ in range(2):
        scored(tmp_path, unseed)
    assert keys[::2] == keys[1::2] and len(set(keys)) == 3


def opened(federation):
    """The bytes that each party gets at the end, and the kinds of message since the join."""
    sent = after_the_join(federation)
    ends = (each for each in sent if isinstance(each.payload, FinishCircuit))
    sizes = {each.receiver: sum(map(len, each.payload.arrays)) for each in ends}
    return sizes, {each.payload.kind for each in sent}


def test_only_the_lead_is_opened_anything_and_only_what_is_declared(tmp_path):
    circuit = {"draw-circuit-key", "circuit-key", "begin-circuit", "take-step", "step-answers"}
    circuit |= {"finish-circuit", "done"}
    sizes, kinds = opened(trained(tmp_path, small_study(known=400)))
    assert (sizes, kinds) == ({"bank": 0, "insurer": 0, "telco": 0}, circuit | {"keep-trees"})
    assert opened(trained(tmp_path))[0] == {"bank": 0, "insurer": 0, "telco": 0}
    sizes, kinds = opened(scored(tmp_path))
    assert sizes == {
        "bank": 4 * len(FRAME) + 4,
        "insurer": 0,
        "telco": 0,
    }  # and whether shares are damaged
    assert kinds == circuit | {"padded-cuts", "deliver-scores-and-matches", "close-scoring"}


def test_no_messages_size_depends_on_a_label(tmp_path):
    runs = (trained(tmp_path, small_study(label)) for label in (FRAME.c > 0, FRAME.noise > 1.5))
    first, second = ([len(sent.data) for sent in after_the_join(run)] for run in runs)
    assert first == second


def replacing(kind, instead):
    class Straying(TreesStrategy):
        def protocol(self, run):
            steps, replies = super().protocol(run), None
            while True:
                asked = steps.send(replies)
                replies = yield [(n, instead(r) if isinstance(r, kind) else r) for n, r in asked]

    return Straying


@pytest.mark.parametrize(
    ("kind", "instead", "reason"),
    [
        (DrawCircuitKey, MultiplyShares(rest=SeededShare(seed=bytes(32)), piece=0), "no part of"),
        (DrawCircuitKey, ShowRows(), "no part of"),
        (DrawCircuitKey, PrepareRows(), "no part of"),
        (DrawCircuitKey, DrawCircuitKey(learner="scoring with trees"), "out of order"),
        (KeepTrees, DeliverModel(weights=np.zeros(3)), "no part of"),
        (PlanTrees, PlanTrees(widths=((3,), (3,), (3,)), outputs=1), "not that of"),
    ],
)
def test_a_party_serves_nothing_else_on_the_joined_cuts(tmp_path, kind, instead, reason):
    with pytest.raises(Refusal, match=reason):
        trained(tmp_path, strategy=replacing(kind, lambda _: instead))
    assert not list(tmp_path.iterdir())


def test_a_third_party_must_consent_to_the_helpers_in_scoring_too(tmp_path):
    def withdraw(federation):
        telco = federation.parties["telco"]
        telco.consent = replace(telco.consent, engines=frozenset({"paillier"}))

    trained(tmp_path)
    assert Model.load(tmp_path).method == "linked-trees"
    with pytest.raises(Refusal, match=r"telco declined.*shares"):
        scored(tmp_path, withdraw)
