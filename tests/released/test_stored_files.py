"""Studies, results, keys, consents, ledgers and sweeps that the release wrote open whole."""

import json
import logging
import os
from collections.abc import Mapping
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from clients import run_party
from clients.policy.consent_file import load_consent
from fedvrl import InputError, Results, Study
from simulations import sweep

GOLDEN = Path(__file__).with_name("golden")
SETTINGS = json.loads((GOLDEN / "studies/settings.json").read_text())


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
        assert os.path.relpath(found, GOLDEN) == released, place
    else:
        assert (str(found) if isinstance(found, date) else found) == released, place


@pytest.mark.parametrize("name", SETTINGS)
def test_a_study_keeps_every_setting(name):
    assert_holds(Study.load(GOLDEN / name), SETTINGS[name], name)


@pytest.mark.parametrize("name", ["init.toml", "split"])
def test_a_study_that_the_release_wrote_passes_the_check(golden, cli, name):
    done = cli("check", golden / "studies" / name)
    assert done.status == 0, done.err


@pytest.mark.parametrize("name", ["every-method", "blind-with-skips", "shares", "nodes"])
def test_results_open_whole_and_make_a_report(name, tmp_path):
    released = json.loads((GOLDEN / "results" / name / "results.json").read_text())
    del released["format"]
    results = Results.load(GOLDEN / "results" / name)
    assert_holds(results, released, "results")
    aucs = {method: result["auc"] for method, result in released["methods"].items()}
    assert results.to_frame()["auc"].to_dict() == aucs
    assert released["verdict"]["answer"] in str(results).lower()

    results.save(tmp_path)
    assert_holds(json.loads((tmp_path / "results.json").read_text()), released, "saved again")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"{auc:.3f}" in page for auc in aucs.values())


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
def test_a_party_starts_with_its_keys_consent_and_ledger(golden, caplog, monkeypatch, party, told):
    """A party says what it has read before it makes ``out``. A file there stops it, unconnected."""
    keys, study = golden / "deployment", golden / "models/linked-clk/study.toml"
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


def test_a_consent_keeps_its_limits_and_allows_nothing_new(golden):
    """Only a whole run would show these from outside, so this test reads the file directly."""
    keys, study = golden / "deployment", Study.load(golden / "models/linked-clk/study.toml")
    prints = json.loads((keys / "fingerprints.json").read_text())
    for party, peer, engines, links, bits, reveals in (
        ("bank", "insurer", {"paillier"}, 100, 2048, False),
        ("insurer", "bank", {"paillier", "shares"}, 150, 3072, True),
    ):
        consent = load_consent(keys / f"{party}.consent.toml", study, party)
        assert (consent.engines, consent.pinned) == (engines, {peer: prints[peer]})
        assert (consent.min_links, consent.min_key_bits) == (links, bits)
        assert consent.reveal_proportions is reveals


def test_a_coordinator_listens_with_its_certificate_and_the_parties_public_keys(golden, cli):
    study, keys = golden / "models/linked-clk/study.toml", golden / "deployment"
    done = cli("coordinator", study, "--keys", keys, "--listen", "127.0.0.1:0", "--wait", "0")
    assert done.status == 1
    assert "did not connect" in " ".join(done.err.split())


def test_a_half_finished_sweep_keeps_its_runs_and_does_the_rest(golden):
    folder = golden / "sweep"
    # An error that no run could measure tells a kept run from one that was made again.
    for path in (folder / "runs").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"error": 0.987654}))
    table = sweep(folder / "sweep.toml", folder, workers=1)

    released = pd.read_csv(folder / "finished.csv")
    assert set(released.columns) <= set(table.columns)
    kept, rest = table[table["wrong_links"] == 0], table[table["wrong_links"] == 0.5]
    assert kept["error"].tolist() == [0.987654] * 3
    for column in "auc", "gain", "auc_deployed":
        assert kept[column].tolist() == pytest.approx(released[column][:3].tolist())
    assert rest["method"].tolist() == ["local", "linked", "dp-rados"]
    assert rest["error"].between(0, 0.5).all()
