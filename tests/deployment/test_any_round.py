"""Real parties' workers, ledgers and model folders, on a grid that fails in a chosen round."""

import pandas as pd
import pytest

from clients.hosting import models
from clients.hosting.worker import Worker
from fedvrl.errors import InputError, Refusal, RunError
from fedvrl.learning.parts import ModelPart
from fedvrl.messages.models import RollCall
from fedvrl.report.page import party_sheet
from fedvrl.report.sheet import promises, run_sheets
from simulations.federation import InProcessGrid
from strategies import strategy_for
from strategies.hosting.parties import Parties
from strategies.hosting.reporting import for_sheet
from strategies.hosting.run_plan import RunPlan
from tests.deployment.stage import amend_consent, model_files, real_party, staged

pytestmark = pytest.mark.slow  # whole runs, from tables to results


class Killed(BaseException):
    pass


class FailingGrid(InProcessGrid):
    """In round ``when`` the victim dies: having done its work, or with ``early`` before it.

    A failure gets no clean-up, as after SIGKILL.
    """

    def __init__(self, study, root, victim=None, when=None, early=False):
        self.workers = {name: Worker(real_party(study, root, name)) for name in study.names}
        self.nodes = {name: node for node, name in enumerate(study.names, 2)}
        self.victim, self.when, self.early, self.round = victim, when, early, 0
        self.study, self.parties = study, Parties(self, self.nodes)
        super().__init__({self.nodes[name]: w.answer for name, w in self.workers.items()})

    def send_and_receive(self, messages, *, timeout=None):
        self.round += 1
        if self.victim is None or self.round < self.when:
            return super().send_and_receive(messages)
        lost = self.nodes.get(self.victim, self.nodes["insurer"])
        sent = [m for m in messages if not (self.early and m.metadata.dst_node_id == lost)]
        replies = super().send_and_receive(sent)
        if self.victim == "coordinator":
            raise Killed
        return [reply for reply in replies if reply.metadata.src_node_id != lost]

    def sit(self, strategy):
        return self.parties.run(strategy)

    def follow(self, methods, journal=None, **options):
        plan = RunPlan(self.study, tuple(filter(None, methods.split(","))), "shares", **options)
        return plan.follow(self.parties, plan.journal(journal))


def uses(study, root, name):
    return real_party(study, root, name).consent.ledger.uses()


def runs_in_use(root, method):
    return {
        ModelPart.load(root / name / "out" / method, name).model for name in ("bank", "insurer")
    }


def generous(root, methods, **options):
    study = staged(root, methods, **options)
    for name in study.names:
        amend_consent(root, name, budget={"epsilon": 100, "delta": 1e-3, "scored_rows": 10**6})
    return study


@pytest.mark.parametrize("victim", ["bank", "insurer", "coordinator"])
@pytest.mark.parametrize("method", ["linked", "dp-rados"])
def test_a_death_in_any_round_keeps_the_last_model_and_the_ledger(tmp_path, method, victim):
    study = generous(tmp_path, [method])
    first = FailingGrid(study, tmp_path).follow(method).methods[method]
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

    earlier = runs_in_use(tmp_path, method)
    FailingGrid(study, tmp_path).follow("")  # every party has a new part, but none was told so
    assert runs_in_use(tmp_path, method) == earlier
    assert not list(tmp_path.glob("*/out/.*/pending/*"))
    FailingGrid(study, tmp_path).follow(method, outright=(method,))
    assert len(runs_in_use(tmp_path, method) - earlier) == 1


@pytest.mark.parametrize("victim", ["bank", "coordinator"])
def test_a_death_at_the_last_confirmation_is_mended_by_whatever_runs_next(tmp_path, victim):
    study = generous(tmp_path, ["linked"])
    (whole := FailingGrid(study, tmp_path)).follow("linked")
    old = runs_in_use(tmp_path, "linked")
    with pytest.raises((Killed, RunError)):
        FailingGrid(study, tmp_path, victim, whole.round, early=True).follow(
            "linked", outright=("linked",)
        )
    [new] = runs_in_use(tmp_path, "linked") - old
    assert runs_in_use(tmp_path, "linked") == {new, *old}
    FailingGrid(study, tmp_path).follow("")
    assert runs_in_use(tmp_path, "linked") == {new}


def test_a_party_that_dies_between_two_files_of_its_part_finishes_on_starting(
    tmp_path, monkeypatch
):
    study = generous(tmp_path, ["linked"])
    FailingGrid(study, tmp_path).follow("linked")
    old, move = runs_in_use(tmp_path, "linked"), models._move

    def dying(file, folder):
        if folder == tmp_path / "bank/out/linked" and file.suffix == ".json":
            raise Killed
        move(file, folder)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(models, "_move", dying)
        FailingGrid(study, tmp_path).follow("linked", outright=("linked",))
    FailingGrid(study, tmp_path).follow("")
    [new] = runs_in_use(tmp_path, "linked")
    assert new not in old
    assert new in (tmp_path / "bank/out/linked/bank.key").read_text()


def test_starting_again_repeats_nothing_that_had_finished_unless_something_changed(tmp_path):
    study = generous(tmp_path, ["linked", "dp-rados"], rows=600, holdout=0.25)

    def charged(methods, source=""):
        before, grid = len(uses(study, tmp_path, "insurer")), FailingGrid(study, tmp_path)
        grid.workers["insurer"].store.source = source
        results = grid.follow(methods, tmp_path)  # the journal stays, as after a late failure
        return [use.method for use in uses(study, tmp_path, "insurer")[before:]], results

    both = "linked,dp-rados"
    used, first = charged(both)
    assert used == ["linked", "dp-rados", "evaluation"]
    assert charged(both) == ([], first)
    for part in (tmp_path / "insurer/out").rglob("*.part.json"):
        if ModelPart.read(part).method == "linked":
            part.unlink()
    assert charged(both)[0] == ["linked", "evaluation"]
    assert charged(both, "another file")[0] == used
    assert charged("dp-rados", "another file")[0] == used[1:]  # or linked's use would go untold
    journal, ledger = tmp_path / "unfinished.json", tmp_path / "insurer/insurer.ledger"
    whole, spent = journal.read_text(), ledger.read_text()
    for damaged in "{", whole[:-40], whole.replace('"run": "', '"run": "0', 1):
        journal.write_text(damaged)
        with pytest.raises(InputError, match="already paid"):
            charged("dp-rados", "another file")
    assert ledger.read_text() == spent


def test_housekeeping_ends_an_open_run_so_that_nothing_leaves_uncharged(tmp_path):
    study = staged(tmp_path)
    grid, strategy = FailingGrid(study, tmp_path), strategy_for(study, "linked", "shares")
    protocol = strategy.protocol

    def interrupted(run):
        grid.parties.ask_all(RollCall(study=study.digest()))
        return protocol(run)

    strategy.protocol = interrupted
    with pytest.raises(Refusal, match="out of order"):
        grid.sit(strategy)
    assert uses(study, tmp_path, "bank") == ()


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
    with pytest.raises(Refusal, match=r"insurer declined.* 160 links"):
        FailingGrid(study, tmp_path).sit(strategy_for(study, "linked", "shares"))


def follow_plan(study, root, methods):
    return FailingGrid(study, root).follow(methods)


def test_parties_that_allow_only_dp_rados_get_a_guarantee_and_no_evaluation(tmp_path):
    study = staged(tmp_path, ["dp-rados"], holdout=0.25)
    for name in study.names:
        amend_consent(tmp_path, name, budget={"epsilon": 4, "delta": 1e-6})
    results = follow_plan(study, tmp_path, "local,dp-rados")
    assert results.methods["dp-rados"].auc is None
    assert "only differentially private methods" in results.verdict.reason
    assert [party["holds"] for party in results.methods["dp-rados"].facts["privacy"].values()] == [
        True,
        True,
    ]
    assert len(model_files(tmp_path)) == 4
    assert [use.method for use in uses(study, tmp_path, "bank")] == ["dp-rados"]


def test_no_guarantee_is_claimed_for_rows_that_served_a_method_which_was_then_skipped(tmp_path):
    study = staged(tmp_path, ["linked", "dp-rados"])
    table = pd.read_csv(tmp_path / "insurer.csv")
    table.assign(person="Q" + table["person"]).to_csv(tmp_path / "insurer.csv", index=False)
    results = follow_plan(study, tmp_path, "dp-rados,linked")
    assert "No rows could be linked" in results.skipped["linked"]
    assert [use.method for use in uses(study, tmp_path, "insurer")] == ["dp-rados", "linked"]
    assert [promise.holds for promise in promises(results)] == [False, False]
    [own] = promises(for_sheet(study, results, "insurer"))
    assert not own.holds and "also have served linked" in own.text


def test_an_evaluation_that_is_refused_part_way_is_on_the_privacy_sheet(tmp_path):
    study = staged(tmp_path, ["dp-rados"], rows=600, holdout=0.25)
    budget = {"epsilon": 4, "delta": 1e-6, "scored_rows": 1, "evaluations": 0}
    amend_consent(tmp_path, "insurer", budget=budget)
    results = follow_plan(study, tmp_path, "local,dp-rados")
    assert results.evaluation is None
    assert [use.method for use in uses(study, tmp_path, "bank")] == ["dp-rados", "evaluation"]
    assert [sheet.method for sheet in run_sheets(results)] == ["dp-rados", "evaluation"]
    assert not promises(results)[0].holds
    assert "Guarantee holds" not in party_sheet(for_sheet(study, results, "bank"), "bank")


def test_a_method_that_the_study_cannot_support_is_skipped_and_costs_nothing(tmp_path):
    study = staged(tmp_path, ["linked", "dp-rados"]).replace(columns={})
    with pytest.raises(InputError, match="columns"):
        follow_plan(study, tmp_path, "dp-rados")
    results = follow_plan(study, tmp_path, "linked,dp-rados")
    assert (list(results.methods), list(results.skipped)) == (["linked"], ["dp-rados"])
    assert [use.method for use in uses(study, tmp_path, "bank")] == ["linked"]


def test_a_party_that_declines_the_next_method_still_keeps_its_part_of_the_last(tmp_path):
    study = staged(tmp_path, ["linked", "rados"])
    amend_consent(tmp_path, "insurer", methods=["linked"])
    with pytest.raises(Refusal, match=r'insurer declined.*not consented to "rados"'):
        follow_plan(study, tmp_path, "linked,rados")
    assert len(model_files(tmp_path)) == 4
