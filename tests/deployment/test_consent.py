"""Real parties, asked for more than the run that they allowed."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from clients import registry
from clients.hosting.worker import Worker
from clients.party import ScoringContext
from fedvrl.errors import InputError, Refusal
from fedvrl.learning.parts import ModelPart
from fedvrl.messages.index import CheckIndex
from fedvrl.messages.join import BeginJoin
from fedvrl.messages.linkage import DescribeIdentifiers, EncodeIdentifiers
from fedvrl.messages.models import DeliverModel
from fedvrl.messages.scoring import OpenScoring
from fedvrl.methods import DP_RADOS, EVALUATION, SCORING
from fedvrl.plan import plan
from simulations import train
from simulations.federation import InProcessGrid
from strategies import strategy_for
from strategies.base import ProtocolStrategy
from strategies.protocols.opening import share_secret
from strategies.protocols.rados import form_blocks
from strategies.rounds import ask_all, ask_one
from strategies.scoring import EvaluationStrategy, ScoringStrategy
from tests import studies
from tests.deployment.stage import amend_consent, model_files, real_party, staged

HELD_OUT = OpenScoring(models=("linked",), rows="held-out")


class Nodes:
    def __init__(self, root, methods=("linked",), holdout=0.25, budget=None):
        self.root, self.study = root, staged(root, methods, holdout=holdout)
        self.parties, self.workers = {}, []
        generous = {"epsilon": 9, "delta": 1e-3, "scored_rows": 999}
        for name in self.study.names:
            amend_consent(root, name, budget=budget or generous)
            party = self.parties[name] = real_party(self.study, root, name)
            party.scoring = ScoringContext(party.model_dir.joinpath)
            self.workers.append(Worker(party))
        self.grid = InProcessGrid({n: w.answer for n, w in enumerate(self.workers, 2)})

    def run(self, strategy):
        outcome = strategy.run(self.grid)
        for worker in self.workers:
            worker.store.keep(worker.store.holdings().pending)
        return outcome

    def train(self, method="linked"):
        return self.run(strategy_for(self.study, method, "shares"))

    def follow(self, method, script):
        class Scripted(ProtocolStrategy):
            def protocol(self, run):
                return script(run)

        return self.run(Scripted(self.study, method, "shares"))

    def uses(self, name):
        return [(use.method, use.scored_rows) for use in self.parties[name].consent.ledger.uses()]


def test_a_dp_rados_run_has_no_request_but_its_own():
    registry.load_handlers()
    made = plan(studies.study(100), DP_RADOS)
    served = {step.kind for step in registry._handlers if step.serving.is_part_of(made)}
    opening = {"hello", "seal-secret", "accept-secret"}
    assert served == {*opening, "name-columns", "release-sums", "deliver-weights"}


@pytest.mark.parametrize("weights", [1, 2])
def test_a_model_with_no_release_before_it_tests_nothing_about_the_rows(tmp_path, weights):
    """How many terms the rows would give is a fact about them, and nothing is charged for it."""

    def probe(run):
        yield from share_secret(run)
        yield from ask_one("insurer", DeliverModel(weights=np.zeros(weights), intercept=0.0))

    with pytest.raises(Refusal, match="out of order"):
        Nodes(tmp_path, ["dp-rados"]).follow("dp-rados", probe)


def test_radoboost_serves_no_join(tmp_path):
    """A join of one block would open a block that its lock keeps shut."""

    def join(run):
        yield from form_blocks(run)
        yield from ask_all(run, BeginJoin(links=1, merge_small=False))

    with pytest.raises(Refusal, match="no part of a radoboost run"):
        Nodes(tmp_path, ["radoboost"]).follow("radoboost", join)


@pytest.mark.parametrize("encodings", [False, True])
def test_a_partners_rows_stay_shut_until_its_cap_is_charged(tmp_path, encodings):
    nodes = Nodes(tmp_path)
    nodes.train()
    settings = ModelPart.load(tmp_path / "bank/out/linked", "bank").linkage

    def link_only(run):
        yield from share_secret(run)
        yield from ask_all(run, HELD_OUT)
        request = EncodeIdentifiers(settings=settings) if encodings else DescribeIdentifiers()
        yield from ask_one("insurer", request)

    with pytest.raises(Refusal, match="out of order"):
        nodes.follow(EVALUATION.name, link_only)


def test_scoring_no_rows_is_not_free(tmp_path):
    nodes = Nodes(tmp_path, holdout=0)
    nodes.train()
    bank = nodes.parties["bank"]
    nobody = bank.table.take(bank.table.held_out)
    bank.scoring = ScoringContext(bank.scoring.models, lambda _: nobody, print)

    nodes.follow(SCORING.name, ScoringStrategy(nodes.study).protocol)
    assert nodes.uses("insurer")[1:] == [(SCORING.name, 1)]


@pytest.mark.parametrize(
    ("method", "rows", "why"),
    [
        (SCORING, "held-out", "Held-out rows are measured in an evaluation"),
        (EVALUATION, "new", "and new ones in a scoring"),
        (EVALUATION, "held-out", '"check-index" is no part of'),
    ],
)
def test_an_evaluation_cannot_be_turned_into_a_scoring(tmp_path, method, rows, why):
    def straying(run):
        yield from share_secret(run)
        yield from ask_one("insurer", OpenScoring(models=("linked",) * (rows == "new"), rows=rows))
        yield from ask_one("insurer", CheckIndex(ticket=b""))

    with pytest.raises(Refusal, match=why):
        Nodes(tmp_path).follow(method.name, straying)


def test_evaluations_need_no_scored_rows_and_are_capped_whatever_their_id(tmp_path, monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)
    nodes = Nodes(tmp_path, budget={"evaluations": 1})
    nodes.train()
    assert nodes.run(EvaluationStrategy(nodes.study, "linked")).value.evaluation.on_shares
    assert nodes.uses("bank") == nodes.uses("insurer") == [("linked", 0), (EVALUATION.name, 0)]
    again = EvaluationStrategy(nodes.study, "linked")
    with pytest.raises(Refusal, match=r"insurer declined: .* needs evaluations = 1, and 0 is left"):
        nodes.run(again)
    sent = {entry.kind for entry in again.transcript if entry.sender == "insurer"}
    assert sent == {"greeting", "scoring-terms", "done", "declined"}


def test_a_consent_that_does_not_name_evaluation_pays_for_it_as_for_scoring(tmp_path):
    nodes = Nodes(tmp_path)
    nodes.train()
    insurer = nodes.parties["insurer"]
    insurer.consent = replace(insurer.consent, evaluation=None, engines=frozenset({"paillier"}))
    nodes.run(EvaluationStrategy(nodes.study, "linked"))
    held_out = nodes.parties["bank"].table.held_out.sum()
    assert nodes.uses("insurer") == [("linked", 0), (EVALUATION.name, held_out)]


@pytest.mark.parametrize("private", ["bank", "insurer"])
def test_no_rows_are_held_out_where_a_party_allows_only_private_methods(tmp_path, private):
    nodes = Nodes(tmp_path, ["dp-linked"])
    party, everyone = nodes.parties[private], len(nodes.parties["bank"].table)
    assert nodes.train("dp-linked").facts["rows"]["bank"] < everyone
    party.consent = replace(party.consent, methods=frozenset({"dp-linked"}))
    assert nodes.train("dp-linked").facts["rows"]["bank"] == everyone


def test_the_leads_exact_row_count_is_a_use_of_its_rows(tmp_path):
    nodes = Nodes(tmp_path, ["dp-rados"])
    nodes.train("dp-rados")

    def count(run):
        yield from share_secret(run)
        return (yield from ask_all(run, OpenScoring(models=("dp-rados",), rows="held-out")))

    assert nodes.follow(EVALUATION.name, count).value["bank"].rows > 0
    assert nodes.uses("bank") == [("dp-rados", 0), (EVALUATION.name, 0)]
    assert nodes.uses("insurer") == [("dp-rados", 0)]


def test_a_real_party_does_not_score_with_a_simulations_key(tmp_path):
    nodes = Nodes(tmp_path)
    train(nodes.study, "linked", engine="clear", out=tmp_path / "simulated")
    for name in nodes.study.names:
        shutil.copytree(tmp_path / "simulated", tmp_path / name / "out/linked")
    strategy = EvaluationStrategy(nodes.study, "linked")
    with pytest.raises(InputError, match="from a simulation"):
        nodes.run(strategy)
    assert "encoded-rows" not in {entry.kind for entry in strategy.transcript}


def test_a_part_and_its_key_are_readable_by_their_owner_alone(tmp_path):
    Nodes(tmp_path).train()
    files = [tmp_path / file for file in model_files(tmp_path)]
    assert [file.stat().st_mode & 0o077 for file in files] == [0] * 4


def test_one_evaluation_cannot_measure_a_model_twice(tmp_path):
    """Each copy would have noise of its own, for one charge."""
    nodes = Nodes(tmp_path)
    nodes.train()

    def twice(run):
        yield from share_secret(run)
        yield from ask_one("insurer", HELD_OUT.model_copy(update={"models": ("linked",) * 2}))

    with pytest.raises(Refusal, match="twice"):
        nodes.follow(EVALUATION.name, twice)


def test_a_party_that_withdrew_shares_deals_no_rows_to_evaluate_trees(tmp_path):
    nodes = Nodes(tmp_path, ["linked-trees"])
    nodes.train("linked-trees")
    insurer = nodes.parties["insurer"]
    insurer.consent = replace(insurer.consent, engines=frozenset({"paillier"}))
    with pytest.raises(Refusal, match='consent to the "shares" engine'):
        nodes.run(EvaluationStrategy(nodes.study, "linked-trees"))
    assert nodes.uses("insurer") == [("linked-trees", 0)]


@pytest.mark.parametrize("method", ["rados", "radoboost"])
def test_a_study_that_sets_blind_solve_opens_no_sums_without_consent(tmp_path, method):
    nodes = Nodes(tmp_path, [method])
    parties = {name: party.model_dump() for name, party in nodes.study.parties.items()}
    parties["insurer"]["labels"] = False
    nodes.study = nodes.study.replace(privacy={"blind_solve": True}, parties=parties)
    for party in nodes.parties.values():
        party.study = nodes.study
    with pytest.raises(Refusal, match="reveal_moments = true"):
        nodes.train(method)
