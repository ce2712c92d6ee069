"""The evaluation on shares where the lead coordinates."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.evaluation import Trained, gaps, made_up
from clients.hosting.worker import Worker
from fedvrl import Study
from fedvrl.errors import Refusal
from fedvrl.evaluation.on_shares.between_two import distinct_queries
from fedvrl.evaluation.on_shares.inputs import LeadView
from fedvrl.messages.evaluation import PlanEvaluation
from fedvrl.messages.index import IndexParts
from fedvrl.messages.oblivious import TakeTurn
from fedvrl.messages.scoring import AnswerQueries, OpenPads
from fedvrl.methods import EVALUATION, PAILLIER, choose_methods
from fedvrl.privacy import cautions
from fedvrl.report.forecast import Forecast
from fedvrl.study.sections import Linkage
from simulations.federation import InProcessGrid
from simulations.runtimes.rehearsal import prepare_roles
from strategies import EvaluationStrategy, strategy_for
from tests.deployment.stage import amend_consent, real_party, write_study


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    study = made_up("binary", 300, repeats=True, two=True)
    return Trained.of(study, ("linked",), tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def evaluated(trained):
    federation = trained.federation(record=True)
    return federation.run(EvaluationStrategy(trained.study, "local,linked")), federation.sent


def test_the_figures_are_near_the_plain_ones(trained, evaluated):
    found, exact = evaluated[0].value, trained.plain()
    assert found.evaluation.on_shares
    assert gaps(found, exact)["headline"] < exact.qualities["linked"].gains["local"].standard_error


def test_no_score_is_sent_and_the_partner_is_told_nothing_of_the_links(evaluated):
    outcome, sent = evaluated
    to_partner = {m.payload.kind: m.payload for m in sent if m.receiver == "partner"}
    assert set(to_partner) == {
        *("hello", "accept-secret", "open-scoring", "prepare-columns", "shuffle-held-out"),
        *("plan-evaluation", "take-turn", "name-leaks", "seal-history", "close-scoring"),
    }
    lists = to_partner["plan-evaluation"].design.lists
    assert (lists.linked, lists.padded) == (0, 0) and lists.rows > lists.people
    points = np.frombuffer(to_partner["shuffle-held-out"].asked.points, "V32")
    assert len(np.unique(points)) == len(points)
    assert not outcome.warnings and not outcome.linkage
    for receiver in "lead", "partner":
        turns = [m.payload for m in sent if (m.receiver, m.payload.kind) == (receiver, "take-turn")]
        large = [a for turn in turns for f in turn.flights for a in f if a.size >= 1 << 14]
        assert max(abs(np.bitwise_count(a).mean() - 4) for a in large) < 0.1


def test_each_distinct_person_asks_once_and_no_key_twice():
    keys = np.array([[0, 7], [5, 7], [8, 9], [7, 6], [8, 9], [0, 0]], np.uint64)
    asked, people = distinct_queries(keys, np.array([4, 4, 2, 0, 9, 1]))
    assert asked.tolist() == [[5, 7], [8, 9], [0, 6], [0, 0]]
    assert people.tolist() == [0, 0, 1, 2, 1, 3]


def straying(study, kind, change):
    """An evaluation in which the partner's request of this kind is changed."""

    class Straying(EvaluationStrategy):
        def protocol(self, run):
            steps, replies = super().protocol(run), None
            while True:
                asked = steps.send(replies)
                replies = yield [
                    (name, change(r) if name == "partner" and isinstance(r, kind) else r)
                    for name, r in asked
                ]

    return Straying(study, "linked")


@pytest.mark.parametrize(
    "step",
    [
        IndexParts(),
        AnswerQueries.model_construct(points=b""),
        OpenPads(points=b""),
    ],
    ids=lambda step: step.kind,
)
def test_it_cannot_be_turned_into_a_scoring(trained, evaluated, step):
    settings = next(m.payload.settings for m in evaluated[1] if hasattr(m.payload, "settings"))
    step = step.model_copy(update={"settings": settings} if step.kind == "answer-queries" else {})
    with pytest.raises(Refusal, match=f'"{step.kind}" is no part of'):
        trained.federation().run(straying(trained.study, PlanEvaluation, lambda _: step))


def test_the_partner_refuses_a_plan_for_other_lists(trained):
    def fewer(request):
        lists = request.design.lists.model_copy(update={"people": 20})
        return PlanEvaluation(design=request.design.model_copy(update={"lists": lists}))

    with pytest.raises(Refusal, match="not that of the table which was joined"):
        trained.federation().run(straying(trained.study, PlanEvaluation, fewer))


def test_the_sheet_foretells_it(trained):
    table = trained.federation().parties["partner"].table
    sheet = Forecast.of(trained.study, table, choose_methods("linked"), PAILLIER)
    assert {cautions.EVALUATION, cautions.LATTICE} <= set(sheet.limits)
    assert any("held-out people are linked" in line for line in sheet.knowledge["lead, also"])
    kinds = {entry.kind for entry in sheet.transcripts[EVALUATION.name]}
    assert TakeTurn.kind in kinds and not kinds & {"index-parts", "accept-counts"}


class Nodes:
    """Real parties, whose consents have these lines."""

    def __init__(self, root, **consent):
        write_study(root, rows=300, holdout=0.4)
        self.study = Study.load(root).replace(
            coordinator="bank", linkage=Linkage(method="keys", identifiers=("person",))
        )
        prepare_roles(self.study, root, ["linked-trees"], "paillier")
        self.parties = {}
        for name in self.study.names:
            amend_consent(root, name, **consent)
            self.parties[name] = real_party(self.study, root, name)
        self.workers = [Worker(party) for party in self.parties.values()]
        self.grid = InProcessGrid({n: worker.answer for n, worker in enumerate(self.workers, 2)})
        strategy_for(self.study, "linked-trees").run(self.grid)
        for worker in self.workers:
            worker.store.keep(worker.store.holdings().pending)

    def evaluate(self, **consent):
        insurer = self.parties["insurer"]
        insurer.consent = replace(insurer.consent, **consent)
        self.last = EvaluationStrategy(self.study, "linked-trees")
        return self.last.run(self.grid).value

    @property
    def uses(self):
        return [(u.method, u.scored_rows) for u in self.parties["insurer"].consent.ledger.uses()]

    @property
    def sent(self):
        return {entry.kind for entry in self.last.transcript if entry.sender == "insurer"}


@pytest.mark.slow
def test_real_parties_need_no_scored_rows_and_cap_their_evaluations(tmp_path):
    nodes = Nodes(tmp_path, budget={"evaluations": 1, "scored_rows": 0})
    assert nodes.evaluate().qualities["linked-trees"].auc > 0.6
    assert nodes.uses == [("linked-trees", 0), (EVALUATION.name, 0)]
    with pytest.raises(Refusal, match=r"needs evaluations = 1, and 0 is left"):
        nodes.evaluate()
    assert nodes.sent == {"greeting", "scoring-terms", "done", "declined"}


@pytest.mark.slow
def test_a_consent_that_does_not_name_evaluation_allows_what_it_did(tmp_path):
    nodes = Nodes(tmp_path, budget={"scored_rows": 150})
    nodes.evaluate(evaluation=None, min_links=10**6)
    assert nodes.uses[1:] == [(EVALUATION.name, nodes.parties["bank"].table.held_out.sum())]
    with pytest.raises(Refusal, match="needs scored_rows"):
        nodes.evaluate()
    with pytest.raises(Refusal, match="has not consented to an evaluation"):
        nodes.evaluate(methods=frozenset({"linked-trees"}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("consent", "why"),
    [
        ({"evaluation": False}, "has not consented to an evaluation"),
        ({"two_party": False}, "two_party = true"),
        ({"engines": frozenset({"paillier"})}, 'consent to the "shares" engine'),
        ({"min_links": 200}, "holds out .* people, and it needs 200"),
    ],
)
def test_a_partner_that_does_not_agree_sends_no_key(tmp_path, consent, why):
    nodes = Nodes(tmp_path, budget={})
    with pytest.raises(Refusal, match=why):
        nodes.evaluate(**consent)
    assert "shuffled-held-out" not in nodes.sent


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
@pytest.mark.parametrize("hard", [False, True], ids=["", "weights and repeats"])
def test_lines_and_trees_are_measured_within_the_noise(tmp_path, task, hard):
    study = made_up(task, 4000, weights=hard, repeats=hard, seed=1, two=True)
    trained = Trained.of(study, ("linked", "linked-trees"), tmp_path)
    gap = gaps(trained.on_shares("local,local-trees").value, trained.plain())
    assert gap["headline"] < 0.003
    assert gap["error"] < 0.15


@pytest.mark.slow
def test_bins_that_are_cut_for_crowded_scores_give_the_same_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(LeadView, "ties", 16)
    trained = Trained.of(made_up("binary", 3000, two=True), ("linked",), tmp_path)
    assert gaps(trained.on_shares().value, trained.plain())["headline"] < 0.003
