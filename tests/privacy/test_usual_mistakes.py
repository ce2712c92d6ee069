"""The usual ways to lose differential privacy, each sought in the messages really sent.

A simulation repeats its noise, so two releases differ by exactly what their tables do.
"""

import secrets
from dataclasses import replace

import numpy as np
import pytest

from clients.policy.accounts import Accounts
from clients.policy.consent import Consent
from fedvrl.errors import Refusal
from fedvrl.learning.model import Model
from fedvrl.learning.scorer import Scorer
from fedvrl.linkage.loading import load_party
from fedvrl.messages.opening import NameColumns, SealSecret
from fedvrl.messages.rados import ReleaseSums
from fedvrl.privacy.gaussian import SENSITIVITY, noise_scale
from fedvrl.privacy.ledger import Budget, Ledger
from fedvrl.rados.dp_release import Design
from strategies.base import ProtocolStrategy
from strategies.rounds import ask_all
from tests.privacy.studies import federation_of, people, run, study_of, train

FINE = {"epsilon": 500}  # little noise, and so next to no rounding to hide behind
ROUNDING = 0.01
RANDOM_FIELDS = {"values", "public_key", "nonce", "sealed"}
HEADER = "age,region,income,claims,cover,calls,default"


def study_from_lines(lines, folder, **settings):
    """Both parties read the same CSV file, so that the real reader is part of the test."""
    folder.mkdir()
    path = folder / "rows.csv"
    path.write_text("\n".join([HEADER, *lines, ""]))
    study = study_of(people(1), **{"privacy": FINE} | settings)
    parties = {
        "bank": {"data": path, "labels": True, "features": ["income"]},
        "insurer": {"data": path, "labels": True, "features": ["claims", "cover"]},
    }
    return study.replace(parties=parties)


def lines_of(frame):
    return frame.to_csv(index=False, header=False).splitlines()


def random_fields(payload):
    return {"value"} if isinstance(payload, SealSecret.Reply) else RANDOM_FIELDS


def besides_the_release(result):
    """All that the parties sent, but for the noisy values and what is drawn afresh each run."""
    return [
        (sent.sender, len(sent.data), sent.payload.model_dump(exclude=random_fields(sent.payload)))
        for sent in result.sent
        if sent.sender != "coordinator"
    ]


def distances(lines, extra, tmp_path, **settings):
    """How far one more line, at the top, moves each party's release. Nothing else may move."""
    before, after = (
        run(study_from_lines(rows, tmp_path / name, **settings), tmp_path / name)
        for name, rows in (("before", lines), ("after", [extra, *lines]))
    )
    assert besides_the_release(before) == besides_the_release(after)
    return [np.linalg.norm(after.releases[p] - before.releases[p]) for p in before.releases]


def assert_neighbours(lines, extra, tmp_path, **settings):
    assert max(distances(lines, extra, tmp_path, **settings)) <= SENSITIVITY + ROUNDING


def test_an_extreme_row_moves_the_sent_release_by_the_stated_sensitivity(tmp_path):
    moved = distances(lines_of(people(200)), "90,west,3,-3,full,0,yes", tmp_path)
    assert moved == pytest.approx([SENSITIVITY] * 2, abs=ROUNDING)


@pytest.mark.parametrize("basis", ["linear", "binned"])
@pytest.mark.parametrize(
    "extra",
    [
        "1e9,north,1e300,-1e12,basic,0,yes",
        "40,atlantis,0,0,platinum,0,no",
        "89,west,0,0,premium,0,yes",
    ],
    ids=["beyond the bounds", "new categories", "the only row of its block and level"],
)
def test_bounds_categories_cuts_means_and_blocks_are_not_taken_from_the_data(
    extra, basis, tmp_path
):
    frame = people(300).query("region != 'west' and cover != 'premium' and age < 60")
    assert_neighbours(lines_of(frame), extra, tmp_path, basis=basis)


@pytest.mark.parametrize(
    "extra",
    [
        "old,7,plenty,2024-01-31,1.5,0,yes",
        ",,,,,,no",
        '40,north,"1,5","2,25",full,0,yes',
        "40,north,1,1,full,0,maybe",
        "40,north,1,1,full,0,",
    ],
    ids=["other types", "the first blanks", "decimal commas", "a third class", "no label"],
)
def test_types_missing_values_and_the_positive_class_do_not_depend_on_the_data(extra, tmp_path):
    frame = people(200).assign(income="1.234", claims="2.125")  # readable as thousands too
    assert_neighbours(lines_of(frame), extra, tmp_path)


@pytest.mark.parametrize(
    "frame",
    [people(0), people(1), people(99).assign(default="no"), people(99).assign(income=None, age=40)],
    ids=["no rows", "one row", "one class", "blank and constant columns"],
)
def test_no_error_depends_on_the_data(frame, tmp_path):
    assert_neighbours(lines_of(frame), "50,east,1,1,full,0,yes", tmp_path)


def test_a_failure_of_the_leads_local_model_stays_with_the_lead(tmp_path, monkeypatch, caplog):
    study = study_of(people(100))
    usual = run(study, tmp_path)
    monkeypatch.setattr(Scorer, "train", lambda *_: 1 / 0)
    assert besides_the_release(run(study, tmp_path)) == besides_the_release(usual)
    assert not Model.load(tmp_path).parts["bank"].local.score(people(3)).any()
    assert "No local model" in caplog.text


@pytest.mark.parametrize("seed", range(2))
def test_one_more_row_changes_no_other_rows_place_in_the_hold_out(seed, tmp_path):
    extra = "90,west,3,-3,full,0,yes"
    assert_neighbours(lines_of(people(1000)), extra, tmp_path, holdout=0.5, seed=seed)


def test_no_exact_count_is_sent_and_min_group_is_not_applied(tmp_path):
    small, large = (run(study_of(people(rows)), tmp_path) for rows in (9, 3000))
    assert besides_the_release(small) == besides_the_release(large)
    assert large.outcome.facts["privacy"]["bank"]["noisy_rows"] != 3000
    strict = run(study_of(people(3000), privacy={"min_group": 1000}), tmp_path)
    np.testing.assert_array_equal(strict.releases["insurer"], large.releases["insurer"])


@pytest.mark.parametrize("proportions", ["auto", "mean-map", "laplacian", "alternating"])
def test_a_party_without_labels_never_labels_its_rows(proportions, tmp_path):
    """Its release is a sum over its own rows, and it is sent nothing to label them with."""
    frame, settings = people(600), {"labelled": ["bank"], "proportions": proportions}
    whole, first, second, none = (
        run(study_of(rows, privacy=FINE, **settings), tmp_path)
        for rows in (frame, frame[:200], frame[200:], frame[:0])
    )
    np.testing.assert_allclose(
        whole.releases["insurer"] + none.releases["insurer"],
        first.releases["insurer"] + second.releases["insurer"],
        atol=ROUNDING,
    )
    asked = [type(sent.payload).__name__ for sent in whole.sent if sent.receiver == "insurer"]
    assert asked[:3] == ["Hello", "NameColumns", "ReleaseSums"]
    assert ReleaseSums.model_fields == NameColumns.model_fields == {}


def real_nodes(study, folder, budget):
    """Parties as on separate machines: no seed, a ledger, and consent to dp-rados alone."""
    federation = federation_of(study, folder)
    for name, party in federation.parties.items():
        ledger = Ledger(folder / f"{name}.ledger", Budget(epsilon=budget, delta=1e-4))
        accounts = Accounts(study, name, ledger, folder / f"{name}.log")
        party.seed, party.on_run, party.on_reply = None, accounts.open_run, accounts.sending
        party.consent = Consent(frozenset({"dp-rados"}), frozenset(), ledger=ledger)
    return federation


def test_a_real_node_draws_noise_of_the_stated_size_from_the_operating_system(
    tmp_path, monkeypatch
):
    draws, normal = [], secrets.SystemRandom.normalvariate
    monkeypatch.setattr(
        secrets.SystemRandom, "normalvariate", lambda *given: draws.append(1) or normal(*given)
    )
    study = study_of(people(500))
    federation = real_nodes(study, tmp_path, budget=2)
    noises = []
    for result in train(federation), train(federation):
        for name, party in federation.parties.items():
            design = Design.of(study, name, list(party.table.features.columns))
            noises.append(result.releases[name] - design.exact(party.table))
    assert len(draws) >= sum(map(len, noises))
    assert np.concatenate(noises).std() == pytest.approx(noise_scale(1.0, 1e-6), rel=0.15)
    assert abs(np.corrcoef(noises[0], noises[2])[0, 1]) < 0.5


def test_a_retry_is_charged_until_the_budget_is_spent(tmp_path):
    federation = real_nodes(study_of(people(100)), tmp_path, budget=2)
    for runs in 1, 2:
        train(federation)
        for party in federation.parties.values():
            assert [use.epsilon for use in party.consent.ledger.uses()] == [1.0] * runs
    with pytest.raises(Refusal, match="budget is spent"):
        train(federation)
    assert not any(b"noisy-release" in sent.data for sent in federation.sent)


def test_a_second_release_within_a_run_is_refused(tmp_path):
    class AsksTwice(ProtocolStrategy):
        def protocol(self, run):
            yield from ask_all(run, ReleaseSums())
            yield from ask_all(run, ReleaseSums())

    study = study_of(people(100))
    federation = real_nodes(study, tmp_path, budget=5)
    with pytest.raises(Refusal, match="only once"):
        federation.run(AsksTwice(study, "dp-rados"))
    assert sum(b"noisy-release" in sent.data for sent in federation.sent) == len(study.names)


def test_the_guarantee_is_claimed_only_where_it_holds(tmp_path):
    study = study_of(people(100))
    simulated = run(study, tmp_path).outcome.facts["privacy"]["bank"]
    assert not simulated["holds"]
    assert "seed" in simulated["statement"]
    federation = real_nodes(study, tmp_path, budget=5)
    insurer = federation.parties["insurer"]
    insurer.consent = replace(insurer.consent, methods=frozenset({"dp-rados", "linked"}))
    stated = train(federation).outcome.facts["privacy"]
    assert stated["bank"]["holds"]
    assert "(1, 1e-06)-differentially private" in stated["bank"]["statement"]
    assert not stated["insurer"]["holds"]
    assert "no guarantee" in stated["insurer"]["statement"]
    bank = federation.parties["bank"]
    bank.table = load_party(study, "bank")  # with guesses that look across its rows
    assert not train(federation).outcome.facts["privacy"]["bank"]["holds"]
