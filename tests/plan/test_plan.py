"""What the plan decides, and the two disagreements between check and a run that it ended."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import InputError, train
from fedvrl.advice.review import review
from fedvrl.learning.ridge import fit
from fedvrl.methods import CLEAR, OBLIVIOUS, PAILLIER, SHARES, BackEnd, Solver, method_named
from fedvrl.plan import plan
from strategies import LinkedStrategy
from tests.plan.test_agreement import study_of

USUAL = {
    "task": "binary",
    "weight": False,
    "lead hosts": False,
    "linker": "keys",
    "width": "usual",
    "parties": 2,
    "blind solve": True,
    "rows": 120,
    "labels everywhere": True,
    "public columns": True,
}
THREE, TWO = BackEnd.THREE_ROLES, BackEnd.TWO_PARTIES


def study(**changes):
    return study_of(USUAL | {key.replace("_", " "): value for key, value in changes.items()}, 0)


@pytest.mark.parametrize(
    ("method", "asked", "changes", "planned"),
    [
        ("linked", PAILLIER, {}, (PAILLIER, THREE, Solver.BLIND)),
        ("linked", CLEAR, {}, (CLEAR, BackEnd.PLAIN, Solver.BLIND)),
        ("linked", PAILLIER, {"weight": True}, (SHARES, THREE, Solver.BLIND)),
        ("linked", PAILLIER, {"blind_solve": False}, (PAILLIER, THREE, Solver.OPEN)),
        ("linked", PAILLIER, {"lead_hosts": True, "weight": True}, (OBLIVIOUS, TWO, Solver.MIXED)),
        ("rados", PAILLIER, {}, (PAILLIER, THREE, Solver.BLIND)),
        ("rados", PAILLIER, {"labels_everywhere": False}, (PAILLIER, THREE, Solver.OPEN)),
        ("linked-trees", PAILLIER, {}, (SHARES, THREE, Solver.CIRCUIT)),
        ("dp-linked", SHARES, {}, (SHARES, THREE, Solver.NOISY)),
        ("dp-rados", PAILLIER, {"lead_hosts": True}, (PAILLIER, TWO, Solver.SUMS)),
        ("local", PAILLIER, {}, (PAILLIER, THREE, Solver.NONE)),
    ],
)
def test_the_engine_the_back_end_and_the_solver(method, asked, changes, planned):
    made = plan(study(**changes), method_named(method), asked)
    assert (made.engine, made.back_end, made.solver) == planned
    assert made.noise == ((1.0, 1e-6) if method.startswith("dp-") else None)


@pytest.mark.parametrize(
    ("method", "changes", "code"),
    [
        ("linked-logistic", {"width": "wide", "rows": 600}, "too-wide"),
        ("linked", {"lead_hosts": True, "width": "narrow"}, "too-narrow"),
        pytest.param(
            "linked", {"linker": "cosine", "rows": 6000}, "too-many-rows", marks=pytest.mark.slow
        ),
    ],
)
def test_check_and_train_refuse_with_the_same_code(method, changes, code):
    refused = study(**changes)
    with pytest.raises(InputError) as refusal:
        train(refused, method)
    assert review(refused).methods[method].refusal.code == refusal.value.code == code


def test_check_of_one_file_does_not_judge_another_by_it():
    """The lead's two columns say nothing of whether the partner has the three that it needs."""
    whole = study(lead_hosts=True)
    bank = whole.parties["bank"].data.drop(columns=["bank0", "bank1", "bank2", "bank3"])
    parties = {"bank": {"data": bank, "labels": True}, "insurer": whole.parties["insurer"]}
    assert review(whole.replace(parties=parties), "bank").methods["linked"].refusal is None


def test_check_takes_the_methods_and_the_engine_of_the_run(cli, tmp_path):
    hosted = study().replace(proportions="alternating")
    for name, party in hosted.parties.items():
        party.data.to_csv(tmp_path / f"{name}.csv", index=False)
    parties = {
        name: {"data": tmp_path / f"{name}.csv", "labels": name == "bank"} for name in hosted.names
    }
    (tmp_path / "study.toml").write_text(hosted.replace(parties=parties).to_toml(tmp_path))
    said = {
        engine: " ".join(cli("check", tmp_path, "--methods", "drl", "--engine", engine).out.split())
        for engine in ("clear", "shares")
    }
    assert "Methods drl can run" in said["clear"]
    assert "Methods drl cannot run" in said["shares"]


def with_rows(whole, bank, insurer):
    parties = {"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}}
    return whole.replace(parties=parties)


@pytest.mark.slow
def test_check_only_doubts_a_run_that_depends_on_who_is_linked():
    """A small partner knows most of the lead's rare class, which neither file shows."""
    whole = study(rows=1000, labels_everywhere=False)
    bank = whole.parties["bank"].data.assign(y=np.arange(1000) < 40)
    partner = whole.parties["insurer"].data
    knows_them, typical = (with_rows(whole, bank, rows) for rows in (partner[:100], partner[::10]))
    outlook = review(knows_them).methods["linked"]
    assert (outlook.refusal, outlook.doubt.code) == (None, "small-group")
    train(knows_them, "linked", engine="clear")
    with pytest.raises(InputError) as refusal:
        train(typical, "linked", engine="clear")
    assert refusal.value.code == "small-group"


def test_check_counts_a_rare_class_in_any_of_a_persons_rows():
    whole = study(labels_everywhere=False)
    first = whole.parties["bank"].data.assign(y=0)
    bank = pd.concat([first, first[:40].assign(y=1, bank0=0.5)], ignore_index=True)
    several = with_rows(whole, bank, whole.parties["insurer"].data)
    outlook = review(several).methods["linked"]
    assert outlook.refusal is outlook.doubt is None
    train(several, "linked", engine="clear")


def test_two_parties_alone_refuse_a_learner_of_the_users_own():
    class OwnLearner(LinkedStrategy):
        def learn(self, run, table):
            return fit((yield from table.moments()), ridge=5.0)

    with pytest.raises(InputError) as refusal:
        OwnLearner(study(lead_hosts=True))
    assert refusal.value.code == "two-parties"
