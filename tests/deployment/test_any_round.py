"""Real parties' workers, ledgers and model folders, on a grid that fails in a chosen round."""

from types import SimpleNamespace

import pytest

from clients.hosting.worker import Worker
from fedvrl.errors import InputError, Refusal, RunError
from simulations.runtimes.grid import InProcessGrid
from strategies import strategy_for
from strategies.hosting.run_plan import RunPlan
from tests.deployment.stage import amend_consent, model_files, real_party, staged


class Killed(BaseException):
    pass


class FailingGrid(InProcessGrid):
    """In round ``when`` the victim does its work and dies, so that its reply is lost."""

    def __init__(self, study, root, victim=None, when=None):
        self.workers = {name: Worker(real_party(study, root, name)) for name in study.names}
        self.nodes = {name: node for node, name in enumerate(study.names, 2)}
        self.victim, self.when, self.round = victim, when, 0
        super().__init__({self.nodes[name]: w.answer for name, w in self.workers.items()})

    def send_and_receive(self, messages, *, timeout=None):
        replies = super().send_and_receive(messages, timeout=timeout)
        self.round += 1
        if self.victim is None or self.round < self.when:
            return replies
        if self.victim == "coordinator":
            raise Killed
        return [r for r in replies if r.metadata.src_node_id != self.nodes[self.victim]]

    def sit(self, strategy):
        """A failure gets no clean-up, as after SIGKILL."""
        outcome = strategy.run(self, nodes=self.nodes)
        for worker in self.workers.values():
            worker.store.keep()
        return outcome


def uses(study, root, name):
    return real_party(study, root, name).consent.ledger.uses()


@pytest.mark.parametrize("victim", ["bank", "insurer", "coordinator"])
@pytest.mark.parametrize("method", ["linked", "dp-rados"])
def test_a_death_in_any_round_keeps_the_last_model_and_the_ledger(tmp_path, method, victim):
    study = staged(tmp_path, [method])
    for name in study.names:
        amend_consent(tmp_path, name, budget={"epsilon": 100, "delta": 1e-3})
    first = FailingGrid(study, tmp_path).sit(strategy_for(study, method, "shares"))
    kept = {file: (tmp_path / file).read_bytes() for file in model_files(tmp_path)}
    assert len(kept) == 4
    released_in = min(
        entry.round
        for entry in first.transcript
        if entry.sender == "insurer" and entry.kind not in ("greeting", "column-names", "done")
    )

    for when in range(1, first.rounds + 1):
        before, strategy = uses(study, tmp_path, "insurer"), strategy_for(study, method, "shares")
        with pytest.raises(Killed if victim == "coordinator" else RunError) as failure:
            FailingGrid(study, tmp_path, victim, when).sit(strategy)
        if victim != "coordinator":
            assert f"No answer from {victim} in round" in str(failure.value)
        assert {file: (tmp_path / file).read_bytes() for file in model_files(tmp_path)} == kept
        after = uses(study, tmp_path, "insurer")
        assert after[: len(before)] == before
        assert len(after) - len(before) == (strategy.transcript[-1].round >= released_in)

    again = FailingGrid(study, tmp_path).sit(strategy_for(study, method, "shares"))
    assert again.run_id in (tmp_path / f"bank/out/{method}/bank.part.json").read_text()


def test_a_release_does_not_leave_if_the_budget_went_since_the_greeting(tmp_path):
    study = staged(tmp_path, ["dp-rados"])
    grid, strategy = FailingGrid(study, tmp_path), strategy_for(study, "dp-rados")
    protocol = strategy.protocol

    def overtaken(run):
        FailingGrid(study, tmp_path).sit(strategy_for(study, "dp-rados"))
        return protocol(run)

    strategy.protocol = overtaken
    with pytest.raises(Refusal, match="budget is spent"):
        grid.sit(strategy)
    for name in study.names:
        assert len(uses(study, tmp_path, name)) == 1
        assert (tmp_path / f"{name}/out/{name}.sent.log").read_text().count("noisy-release") == 1


def test_a_run_under_an_old_id_is_charged_again(tmp_path, monkeypatch):
    study = staged(tmp_path, ["dp-rados"])
    for name in study.names:
        amend_consent(tmp_path, name, budget={"epsilon": 8, "delta": 1e-3})
    monkeypatch.setattr("secrets.token_hex", lambda size: "ab" * size)
    grid = FailingGrid(study, tmp_path)
    for _ in range(2):
        outcome = strategy_for(study, "dp-rados").run(grid)
    with pytest.raises(Refusal, match="budget is spent"):
        strategy_for(study, "dp-rados").run(grid)
    assert [use.run for use in uses(study, tmp_path, "bank")] == [outcome.run_id] * 2


def test_too_few_links_are_refused(tmp_path):
    study = staged(tmp_path)
    amend_consent(tmp_path, "insurer", min_links=161)
    with pytest.raises(Refusal, match="insurer declined: 160 links are too few"):
        FailingGrid(study, tmp_path).sit(strategy_for(study, "linked", "shares"))


def follow_agenda(study, root, methods):
    grid = FailingGrid(study, root)
    coordinator = SimpleNamespace(run=lambda strategy: strategy.run(grid, nodes=grid.nodes))
    return RunPlan.of(study, methods, "shares").follow(coordinator)


def test_parties_that_allow_only_dp_rados_get_a_guarantee_and_no_evaluation(tmp_path):
    study = staged(tmp_path, ["dp-rados"], holdout=0.25)
    for name in study.names:
        amend_consent(tmp_path, name, budget={"epsilon": 4, "delta": 1e-6})
    results = follow_agenda(study, tmp_path, "local,dp-rados")
    assert results.methods["dp-rados"].auc is None
    assert 'not consented to "scoring"' in results.verdict.reason
    assert [party["holds"] for party in results.methods["dp-rados"].facts["privacy"].values()] == [
        True,
        True,
    ]
    assert len(model_files(tmp_path)) == 4
    assert [use.method for use in uses(study, tmp_path, "bank")] == ["dp-rados"]


def test_a_method_that_the_study_cannot_support_is_skipped_and_costs_nothing(tmp_path):
    study = staged(tmp_path, ["linked", "dp-rados"]).replace(columns={})
    with pytest.raises(InputError, match="columns"):
        follow_agenda(study, tmp_path, "dp-rados")
    results = follow_agenda(study, tmp_path, "linked,dp-rados")
    assert (list(results.methods), list(results.skipped)) == (["linked"], ["dp-rados"])
    assert [use.method for use in uses(study, tmp_path, "bank")] == ["linked"]


def test_a_party_that_declines_the_next_method_still_keeps_its_part_of_the_last(tmp_path):
    study = staged(tmp_path, ["linked", "rados"])
    amend_consent(tmp_path, "insurer", methods=["linked"])
    with pytest.raises(Refusal, match='insurer declined: It has not consented to "rados"'):
        follow_agenda(study, tmp_path, "linked,rados")
    assert len(model_files(tmp_path)) == 4
