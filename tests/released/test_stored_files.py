"""Studies, results, keys, consents, ledgers and sweeps that a release wrote open whole."""

import json
import logging
import os
import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from clients import run_party
from clients.policy.consent import load_consent
from fedvrl import InputError, Results, Study
from simulations import sweep
from tests.released.observed import run_roles, sheet_entries

pytestmark = pytest.mark.slow  # whole runs, from tables to results

GOLDEN = Path(__file__).with_name("golden")
FIRST = GOLDEN / "84c2cc9"
RESULTS = [f"{path.parents[1].name}/{path.name}" for path in sorted(GOLDEN.glob("*/results/*"))]
SHEET_ENTRIES = json.loads((GOLDEN / "3e56b28/sheet_entries.json").read_text())
SETTINGS = json.loads((FIRST / "studies/settings.json").read_text())


def assert_holds(found, released, place):
    """``found`` may have more keys or attributes than were released, and no other value."""
    if isinstance(released, dict):
        for key, value in released.items():
            inner = found[key] if isinstance(found, Mapping) else getattr(found, key)
            assert_holds(inner, value, f"{place}.{key}")
    elif isinstance(released, list):
        assert len(found) == len(released), place
        for index, value in enumerate(released):
            assert_holds(found[index], value, f"{place}[{index}]")
    elif isinstance(found, Path):
        assert os.path.relpath(found, FIRST) == released, place
    else:
        assert (str(found) if isinstance(found, date) else found) == released, place


@pytest.mark.parametrize("name", SETTINGS)
def test_a_study_keeps_every_setting(name):
    """One that it leaves out takes today's default, and the changelog lists those that moved."""
    study = Study.load(FIRST / name)
    if "blind_solve" not in (FIRST / name).read_text():
        assert study.privacy.blind_solve
        study = study.replace(privacy={"blind_solve": False})
    if not re.search(r"^basis =", (FIRST / name).read_text(), re.MULTILINE):
        assert study.basis == "auto"
        study = study.replace(basis="linear")
    assert_holds(study.replace(linkage={"method": study.released_linker}), SETTINGS[name], name)


@pytest.mark.parametrize("name", ["init.toml", "split"])
def test_a_study_that_the_release_wrote_passes_the_check(first, cli, name):
    done = cli("check", first / "studies" / name)
    assert done.status == 0, done.err


@pytest.mark.parametrize("name", RESULTS)
def test_results_open_whole_and_make_a_report(name, tmp_path):
    folder = GOLDEN / name.replace("/", "/results/")
    released = json.loads((folder / "results.json").read_text())
    del released["format"]
    results = Results.load(folder)
    assert_holds(results, released, "results")
    aucs = {method: result["auc"] for method, result in released["methods"].items()}
    aucs = {method: auc for method, auc in aucs.items() if auc is not None}
    assert results.to_frame()["auc"].dropna().to_dict() == aucs
    assert released["verdict"]["answer"] in str(results).lower()

    results.save(tmp_path)
    assert_holds(json.loads((tmp_path / "results.json").read_text()), released, "saved again")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"{auc:.3f}" in page for auc in aucs.values())


@pytest.mark.parametrize("name", RESULTS)
def test_a_transcript_gives_the_released_privacy_sheet(name):
    released = {
        (place, entry) for entry, places in SHEET_ENTRIES.items() for place in places.get(name, ())
    }
    assert released
    assert set(sheet_entries(Results.load(GOLDEN / name.replace("/", "/results/")))) == released


@pytest.mark.parametrize(
    ("party", "told"),
    [
        ("bank", ["It allows: linked, scoring.", "bank.ledger", "Runs in the ledger: 1."]),
        (
            "insurer",
            [
                "It allows: dp-rados, drl, linked, linked-labels, radoboost, rados, scoring.",
                "all-studies.ledger",
                "Runs in the ledger: 4.",
                "epsilon 2.5 of 3; delta 2e-06 of 1e-05; scored_rows 120 of 1,000",
                "have served linked, scoring",
            ],
        ),
    ],
)
def test_a_party_starts_with_its_keys_consent_and_ledger(first, caplog, monkeypatch, party, told):
    """A party says what it has read before it makes ``out``. A file there stops it, unconnected."""
    keys, study = first / "deployment", first / "models/linked-clk/study.toml"
    logger = logging.getLogger("fedvrl.party")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    with (
        caplog.at_level(logging.INFO, logger.name),
        pytest.raises(InputError, match="Cannot write"),
    ):
        run_party(study, party, connect="127.0.0.1", keys=keys, out=study)
    prints = json.loads((keys / "fingerprints.json").read_text())
    for text in prints[party], prints["coordinator"], *told:
        assert text in caplog.text


def test_a_consent_keeps_its_limits_and_allows_nothing_new(first):
    """Only a whole run would show these from outside, so this test reads the file directly."""
    keys, study = first / "deployment", Study.load(first / "models/linked-clk/study.toml")
    prints = json.loads((keys / "fingerprints.json").read_text())
    for party, peer, engines, links, bits, reveals in (
        ("bank", "insurer", {"paillier"}, 100, 2048, False),
        ("insurer", "bank", {"paillier", "shares"}, 150, 3072, True),
    ):
        consent = load_consent(keys / f"{party}.consent.toml", study, party)
        assert (consent.engines, consent.pinned) == (engines, {peer: prints[peer]})
        assert (consent.min_links, consent.min_key_bits) == (links, bits)
        assert consent.reveal_proportions is reveals


def test_a_coordinator_listens_with_its_certificate_and_the_parties_public_keys(first, cli):
    study, keys = first / "models/linked-clk/study.toml", first / "deployment"
    done = cli("coordinator", study, "--keys", keys, "--listen", "127.0.0.1:0", "--wait", "0")
    assert done.status == 1
    assert "did not connect" in " ".join(done.err.split())


@pytest.mark.parametrize(
    ("release", "made_by"), [("84c2cc9", r"0\.1\.0"), ("3e56b28", r"0\.1\.0\+\w{8}")]
)
def test_a_half_finished_sweep_keeps_its_runs_and_does_the_rest(golden, release, made_by):
    folder = golden / release / "sweep"
    # An error that no run could measure tells a kept run from one that was made again.
    for path in (folder / "runs").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"error": 0.987654}))
    table = sweep(folder / "sweep.toml", folder, workers=1)

    released = pd.read_csv(folder / "finished.csv")
    assert set(released.columns) <= set(table.columns)
    kept, rest = table[table["wrong_links"] == 0], table[table["wrong_links"] == 0.5]
    assert kept["error"].tolist() == [0.987654] * 3
    assert kept["made_by"].str.fullmatch(made_by).all()
    for column in "auc", "gain", "auc_deployed":
        assert kept[column].tolist() == pytest.approx(released[column][:3].tolist())
    assert rest["method"].tolist() == ["local", "linked", "dp-rados"]
    assert rest["error"].between(0, 0.5).all()


@pytest.mark.parametrize(
    ("stopped", "still_to_do"), [("in-training", ["rados", "evaluation"]), ("in-scoring", [])]
)
def test_an_unfinished_run_goes_on_and_repeats_nothing(
    golden, cli, monkeypatch, stopped, still_to_do
):
    """It had stopped at its third method, or after its evaluation, for want of rows to score."""
    folder = golden / "3e56b28/unfinished" / stopped
    # On 65 rows the evaluation's noise would hide whether the stored models still work.
    monkeypatch.setattr("clients.protocols.evaluation.draw_noise", lambda program, key: {})
    for consent in folder.glob("*.consent.toml"):
        allowed = consent.read_text().replace('"dp-linked"]', '"dp-linked", "rados"]')
        consent.write_text(f'linkers = ["clk"]\nreveal_moments = true\n{allowed}')
    study = folder / "study.toml"
    study.write_text(study.read_text().replace("[privacy]", "[privacy]\nblind_solve = false"))

    def charged():
        ledger = json.loads((folder / "insurer.ledger").read_text())
        return [use["method"] for use in ledger["uses"]]

    before, parts = charged(), {path: path.read_bytes() for path in folder.rglob("*.part.json")}
    done = run_roles(folder, cli, rows_to_score=golden / "3e56b28/tables/bank_new.csv")
    assert done.status == 0, done.err
    assert charged() == [*before, *still_to_do, "scoring"]
    assert {path: path.read_bytes() for path in parts} == parts
    results = Results.load(folder / "bank")
    assert all(results.methods[name].auc > 0.6 for name in ("linked", "dp-linked", "rados"))
    assert len(pd.read_csv(folder / "bank/scores.csv")) == 96
    assert not (folder / "unfinished.json").exists()
