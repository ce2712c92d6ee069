"""A run says its answer first, and only the caveats, stages and settings that apply to it."""

import logging

import pytest

from fedvrl import compare, train
from fedvrl.messages.knowledge import disclosures, stage_of
from fedvrl.messages.steps import DONE, Step
from fedvrl.report.findings import Findings
from tests import studies
from tests.two_party import pair


@pytest.fixture(scope="module")
def linked():
    return compare(studies.study(2000), "local,linked,rados", engine="shares")


@pytest.mark.slow
def test_the_answer_comes_first(linked):
    assert str(linked).startswith(f"{linked.verdict.answer.capitalize()}. ")


@pytest.mark.slow
def test_a_plain_run_has_no_caveat(linked):
    assert (linked.verdict.method, linked.notes) == ("linked", ())


@pytest.mark.slow
def test_the_report_shows_only_the_settings_that_were_used(linked):
    shown = set(Findings(linked).settings)
    assert {"linkage.method", "engine", "privacy.blind_solve", "proportions"} <= shown
    assert not shown & {"privacy.epsilon", "privacy.delta"}
    private = set(Findings(compare(studies.study(), "local,dp-rados")).settings)
    assert {"privacy.epsilon", "privacy.delta"} <= private
    assert not private & {"linkage.method", "engine", "privacy.blind_solve"}


def test_the_log_names_each_stage_once_and_no_message(caplog):
    with caplog.at_level(logging.INFO, "fedvrl.coordinator"):
        train(studies.study(), "linked", engine="shares")
    said = [r.getMessage() for r in caplog.records if r.name == "fedvrl.coordinator"]
    assert len(said) == len(set(said)) < 8
    assert said.index("linked: linking the records.") < said.index("linked: solving for the model.")


def test_every_step_has_a_stage():
    ours = [Step.kinds[kind] for kind in disclosures() if kind != DONE.kind]
    assert [m for m in ours if m.__module__.startswith("fedvrl.") and not stage_of(m.kind)] == []


@pytest.mark.slow
def test_the_report_names_the_engine_that_ran_and_not_the_one_asked_for(linked):
    trees = {"methods": {"linked-trees": linked.methods["linked"]}, "engine": "paillier"}
    assert Findings(linked.model_copy(update=trees)).settings["engine"] == "shares"
    hosted = trees | {"study": {**linked.study, "coordinator": linked.lead}}
    assert Findings(linked.model_copy(update=hosted)).settings["engine"] == "shares"


@pytest.mark.slow
def test_the_verdict_does_not_speak_of_methods_that_were_not_asked_for():
    verdict = compare(studies.study(2000), "local,linked", engine="clear").verdict
    assert verdict.answer == "worth it" and "linkage" not in verdict.reason


def test_an_evaluation_and_a_scoring_name_no_stage_of_training():
    def stages(method):
        return {stage_of(kind, method) for kind in disclosures()} - {"", "agreeing on the run"}

    assert stages("evaluation") == {"measuring the models"}
    assert stages("scoring") == {"indexing the partners' tables"}


@pytest.mark.slow
def test_two_parties_link_before_they_are_said_to_train(caplog):
    study = pair.study(trees={"count": 1, "depth": 1})
    with caplog.at_level(logging.INFO, "fedvrl.coordinator"):
        train(study, "linked-trees")
    said = [message.removeprefix("linked-trees: ") for message in caplog.messages]
    assert said.index("linking the records.") < said.index("training on secret shares.")
