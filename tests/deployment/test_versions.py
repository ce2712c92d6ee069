"""Retraining, promoting and rolling back, with real parties' workers and folders."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest

from clients import run_party
from clients.party import ScoringContext
from fedvrl import ChangedData, Model
from fedvrl.deployment.processes import in_background
from fedvrl.errors import InputError, Refusal, RunError
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.messages.scoring import OpenScoring
from fedvrl.study import Study
from fedvrl.versions import Versions
from simulations import predict, train
from simulations.runtimes.rehearsal import prepare_roles
from strategies import strategy_for
from strategies.hosting.reporting import for_sheet
from strategies.hosting.run_plan import RunPlan
from strategies.scoring import EvaluationStrategy
from tests.deployment.stage import amend_consent, free_ports, write_study
from tests.deployment.test_any_round import FailingGrid, Killed, generous, runs_in_use, uses

pytestmark = pytest.mark.slow  # whole runs, from tables to results


def misalign(path, column):
    table = pd.read_csv(path)
    table.assign(**{column: np.roll(table[column], 1)}).to_csv(path, index=False)


def trained(study, root, method="linked", **options):
    return FailingGrid(study, root).follow(method, **options).methods[method]


def version_of(result):
    return result.facts["version"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = tmp_path_factory.mktemp("first")
    study = generous(root, ["linked", "linked-trees"], rows=1600, holdout=0.25)
    results = FailingGrid(study, root).follow("linked")
    return root, results


@pytest.fixture
def in_use(first, tmp_path):
    """A study whose parties use a good model, and that model's id."""
    shutil.copytree(first[0], tmp_path, dirs_exist_ok=True)
    return Study.load(tmp_path), version_of(first[1].methods["linked"])


@pytest.mark.parametrize("party, column", [("insurer", "claims"), ("bank", "default")])
def test_a_misaligned_export_leaves_the_good_model_in_use(in_use, tmp_path, cli, party, column):
    study, good = in_use
    misalign(tmp_path / f"{party}.csv", column)
    results = FailingGrid(study, tmp_path).follow("linked")
    bad = version_of(results.methods["linked"])
    assert runs_in_use(tmp_path, "linked") == {good} != {bad}
    assert f"fedvrl coordinator STUDY --use {bad}" in results.methods["linked"].warnings[-1]
    assert "AUC" not in for_sheet(study, results, "insurer").model_dump_json()

    lead, partner = (
        json.loads(cli("models", "--out", tmp_path / name / "out", "--json").out)
        for name in study.names
    )
    for listed in lead, partner:
        assert [(v["id"], v["in_use"]) for v in listed] == [(good, True), (bad, False)]
    assert lead[0]["figures"]["value"] > lead[1]["figures"]["value"] + 0.1
    assert [v["figures"] for v in partner] == [None, None]

    FailingGrid(study, tmp_path).follow("", use=bad[:8])
    assert runs_in_use(tmp_path, "linked") == {bad}


def test_an_equally_good_model_goes_into_use_for_one_evaluation(in_use, tmp_path):
    study, _ = in_use
    before = len(uses(study, tmp_path, "insurer"))
    for method in "linked", "linked-trees", "linked-trees":
        again = trained(study, tmp_path, method)
        assert runs_in_use(tmp_path, method) == {version_of(again)} and again.facts["in_use"]
    assert sum(use.evaluations for use in uses(study, tmp_path, "insurer")[before:]) == 3


def test_a_model_that_is_worse_on_the_same_people_is_not_used(in_use, tmp_path):
    study, good = in_use
    bank, held_out = pd.read_csv(tmp_path / "bank.csv"), load_party(study, "bank").held_out
    bank.loc[~held_out, "income"] *= -1
    bank.to_csv(tmp_path / "bank.csv", index=False)
    result = trained(study, tmp_path)
    assert runs_in_use(tmp_path, "linked") == {good}
    assert "worse than the model in use on the same held-out people" in result.warnings[-1]


def test_a_model_that_cannot_be_compared_waits_to_be_chosen(in_use, tmp_path):
    study, good = in_use
    bank = study.parties["bank"].model_copy(update={"ignore": ("income",)})
    fewer = trained(study.replace(parties={**study.parties, "bank": bank}), tmp_path)
    assert fewer.auc > 0.7 and "cannot be measured beside it" in fewer.warnings[-1]
    whole = study.replace(holdout=0)
    assert "was not measured" in trained(whole, tmp_path).warnings[-1]
    assert runs_in_use(tmp_path, "linked") == {good}
    plan = RunPlan.asked(whole, "linked", "shares", None, use="new")
    chosen = plan.follow(FailingGrid(whole, tmp_path).parties).methods["linked"]
    assert runs_in_use(tmp_path, "linked") == {version_of(chosen)}
    assert len(Versions(tmp_path / "insurer/out", "insurer").all()) == 4


def test_scores_in_the_same_run_are_from_the_model_in_use_and_name_it(in_use, tmp_path):
    study, good = in_use
    whole, scores = study.replace(holdout=0), []
    grid = FailingGrid(whole, tmp_path)
    bank = grid.workers["bank"]._party
    rows = open_for_scoring(whole, "bank")
    bank.scoring = ScoringContext(bank.scoring.models, rows, scores.append)
    results = grid.follow("linked", score="linked")
    assert set(scores[0]["model"]) == {good}
    assert "not from the new one" in results.notes[-1]


def test_a_released_model_becomes_a_version_with_its_reported_figure(first, in_use, tmp_path, cli):
    study, good = in_use
    for name in study.names:
        shutil.rmtree(tmp_path / name / "out/versions")
    first[1].save(tmp_path / "bank/out")
    assert f"{good}  linked" in cli("models", "--out", tmp_path / "bank/out").out
    misalign(tmp_path / "insurer.csv", "claims")
    result = trained(study, tmp_path)
    assert "clearly below" in result.warnings[-1]
    for run in version_of(result), good:
        FailingGrid(study, tmp_path).follow("", use=run)
        assert runs_in_use(tmp_path, "linked") == {run}


@pytest.mark.parametrize("victim", ["bank", "insurer", "coordinator"])
def test_an_interrupted_rollback_leaves_all_parties_on_one_version(in_use, tmp_path, cli, victim):
    study, old = in_use
    new = version_of(trained(study.replace(holdout=0), tmp_path, outright=("linked",)))
    (whole := FailingGrid(study, tmp_path)).follow("", use=new)
    ended = set()
    for when in range(1, whole.round + 1):
        for early in False, True:
            with pytest.raises((Killed, RunError)):
                FailingGrid(study, tmp_path, victim, when, early).follow("", use=old)
            if len(runs_in_use(tmp_path, "linked")) > 1:  # nobody may remove what some now use
                for name in study.names:
                    assert cli("models", "--out", tmp_path / name / "out", "--remove", old).status
            FailingGrid(study, tmp_path).follow("")
            [run] = runs_in_use(tmp_path, "linked")
            assert run == (old if when == whole.round else new)
            ended.add(run)
            FailingGrid(study, tmp_path).follow("", use=new)
    assert ended == {old, new}


def test_an_interrupted_promotion_is_finished_without_another_evaluation(in_use, tmp_path):
    study, _ = in_use
    (whole := FailingGrid(study, tmp_path)).follow("linked")
    before = runs_in_use(tmp_path, "linked")
    with pytest.raises(Killed):
        FailingGrid(study, tmp_path, "coordinator", whole.round - 1).follow("linked", tmp_path)
    assert runs_in_use(tmp_path, "linked") == before
    spent = uses(study, tmp_path, "insurer")
    result = FailingGrid(study, tmp_path).follow("linked", tmp_path).methods["linked"]
    assert runs_in_use(tmp_path, "linked") == {version_of(result)} != before
    assert uses(study, tmp_path, "insurer") == spent


def test_nobody_changes_to_a_version_that_one_party_lacks(in_use, tmp_path, cli):
    study, good = in_use
    whole, out = study.replace(holdout=0), tmp_path / "insurer/out"
    removed, damaged = (version_of(trained(whole, tmp_path)) for _ in range(2))
    assert "is in use" in cli("models", "--out", out, "--remove", good).err
    assert cli("models", "--out", out, "--use", removed).status == 2
    assert removed not in cli("models", "--out", out, "--remove", removed[:6]).out
    assert not (out / "versions" / removed).exists()
    with pytest.raises(InputError, match="not at insurer"):
        FailingGrid(study, tmp_path).follow("", use=removed)
    (out / "versions" / damaged / "insurer.key").write_text("{")
    with pytest.raises(Refusal, match="missing or damaged"):
        FailingGrid(study, tmp_path).follow("", use=damaged)
    FailingGrid(study, tmp_path).follow("")
    assert runs_in_use(tmp_path, "linked") == {good}


def test_the_model_in_use_is_charged_as_one_more_and_never_measured_twice(in_use, tmp_path):
    study, good = in_use
    amend_consent(tmp_path, "insurer", evaluation=True)
    twice = EvaluationStrategy(study, "linked", "parties", {"linked": good}, ["linked"])
    with pytest.raises(Refusal, match="one model twice"):
        FailingGrid(study, tmp_path).sit(twice)
    with pytest.raises(ValueError, match="compares versions only"):
        OpenScoring(models=("linked",), rows="new", challengers={"linked": good})
    consent = tmp_path / "insurer/insurer.consent.toml"
    consent.write_text(consent.read_text().replace("evaluation = true\n", ""))
    results = FailingGrid(study, tmp_path).follow("linked")
    assert uses(study, tmp_path, "insurer")[-1].scored_rows == 2 * results.evaluation.held_out


def test_flowers_entry_point_replaces_a_model_only_if_told_to(in_use, tmp_path, monkeypatch):
    study, good = in_use
    monkeypatch.setattr("strategies.base.StandaloneGrid", type(None))
    strategy = strategy_for(study, "linked", "shares")
    strategy.start(FailingGrid(study, tmp_path))
    assert runs_in_use(tmp_path, "linked") == {good}
    strategy.use_new = True
    run = strategy.start(FailingGrid(study, tmp_path)).outcome.run_id
    assert runs_in_use(tmp_path, "linked") == {run}


def test_a_third_party_needs_a_choice_and_its_broken_export_is_then_caught(in_use, tmp_path):
    study, of_two = in_use
    bank = pd.read_csv(tmp_path / "bank.csv")
    calls = 2 * bank["default"] + np.random.default_rng(2).normal(size=len(bank)).round(2)
    bank[["person", "band"]].assign(calls=calls).to_csv(tmp_path / "telco.csv", index=False)
    three = study.replace(parties={**study.parties, "telco": {"data": tmp_path / "telco.csv"}})
    for file in tmp_path.glob("*/*.secret"):
        file.unlink()
    prepare_roles(three, tmp_path, ["linked"], "shares")
    first = trained(three, tmp_path)
    assert "cannot be measured beside it" in first.warnings[-1]
    with pytest.raises(InputError, match="not at telco"):
        FailingGrid(three, tmp_path).follow("", use=of_two)
    FailingGrid(three, tmp_path).follow("", use=version_of(first))
    good = version_of(trained(three, tmp_path))
    misalign(tmp_path / "telco.csv", "calls")
    assert "clearly below" in trained(three, tmp_path).warnings[-1]
    assert runs_in_use(tmp_path, "linked") == {good}


def test_between_two_parties_the_rule_is_the_same(tmp_path):
    write_study(tmp_path, rows=1000, holdout=0.25)
    insurer = pd.read_csv(tmp_path / "insurer.csv")
    insurer[["age", "cars"]] = np.random.default_rng(1).normal(size=(len(insurer), 2)).round(2)
    insurer.to_csv(tmp_path / "insurer.csv", index=False)
    study = Study.load(tmp_path).replace(coordinator="bank", linkage={"method": "keys"})
    prepare_roles(study, tmp_path, ["linked"], "shares")
    trained(study, tmp_path)
    good = version_of(trained(study, tmp_path))
    misalign(tmp_path / "insurer.csv", "claims")
    assert "--name bank --listen HOST --use" in trained(study, tmp_path).warnings[-1]
    assert runs_in_use(tmp_path, "linked") == {good}


@pytest.mark.parametrize("lead_hosts", [False, True])
def test_the_commands_change_over_and_leave_the_reports(in_use, tmp_path, cli, lead_hosts):
    study, old = in_use
    trained(study.replace(holdout=0), tmp_path, outright=("linked",))
    file, address = tmp_path / "study.toml", f"127.0.0.1:{free_ports(1)[0]}"
    command = ["coordinator", file, "--keys", tmp_path / "coordinator", "--out", tmp_path / "out"]
    if lead_hosts:
        file.write_text(file.read_text().replace("[study]", '[study]\ncoordinator = "bank"'))
        shutil.copytree(tmp_path / "coordinator", bank := tmp_path / "bank", dirs_exist_ok=True)
        amend_consent(tmp_path, "insurer", two_party=True)
        command = ["party", file, "--name", "bank", "--keys", bank, "--out", bank / "out"]
    nodes = [
        in_background(
            partial(run_party, file, own.name, connect=address, keys=own, out=own / "out", wait=120)
        )
        for own in (tmp_path / name for name in study.names[lead_hosts:])
    ]
    ran = cli(*command, "--listen", address, "--use", old[:8], "--wait", 120)
    assert (ran.status, ran.out) == (0, f"Version {old} of linked is in use at every party.\n")
    assert [[folder.name for folder in node.result(120)] for node in nodes][-1] == ["linked"]
    assert runs_in_use(tmp_path, "linked") == {old}
    assert not [*tmp_path.rglob("results.json"), *tmp_path.rglob("*.html")]


def test_a_simulation_keeps_every_model_and_uses_a_retraining_only_if_it_is_good(tmp_path, cli):
    write_study(tmp_path, rows=1600, holdout=0.25)
    study, out = Study.load(tmp_path), tmp_path / "model"

    def run_of(model):
        return model.parts["bank"].model

    train(study, engine="clear", out=out)
    good = run_of(train(study, engine="clear", out=out))
    misalign(tmp_path / "insurer.csv", "claims")
    ran = cli("train", tmp_path / "study.toml", "--engine", "clear", "--out", out)
    bad = Versions(out, "bank").all()[-1].id
    assert f"fedvrl models --out {out} --use {bad}" in ran.err
    with pytest.raises(ChangedData, match='"claims" are out of step'):
        predict(study, out)
    assert set(predict(study, out, accept_changes=True)["model"]) == {good}
    assert cli("models", "--out", out, "--use", bad).status == 0
    assert run_of(Model.load(out)) == bad
    chosen = train(study.replace(holdout=0), "rados", engine="clear", out=out)
    assert run_of(Model.load(out)) == run_of(chosen)
    assert cli("models", "--out", out).out.count("AUC 0.") == 3


def test_a_second_rehearsal_on_a_broken_export_keeps_the_first_model(tmp_path, cli):
    write_study(tmp_path, rows=1600, holdout=0.25)
    out = tmp_path / "out"
    command = "rehearse", tmp_path / "study.toml", "--engine", "shares", "--out", out, "--json"
    good = json.loads(cli(*command).out)["methods"]["linked"]["facts"]["version"]
    misalign(tmp_path / "insurer.csv", "claims")
    bad = json.loads(cli(*command).out)["methods"]["linked"]["facts"]["version"]
    assert {part.model for part in Model.load(out / "linked").parts.values()} == {good}
    cli("models", "--out", out, "--use", bad)
    assert {part.model for part in Model.load(out / "linked").parts.values()} == {bad}
