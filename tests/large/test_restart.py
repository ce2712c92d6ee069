"""A partner keeps its large table and its match keys until a run ends well."""

import errno
import shutil
from dataclasses import fields
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest

from benchmarks import linkage_cases as cases
from clients.hosting import node
from clients.protocols.matching import match_keys
from fedvrl.deployment.network import Status
from fedvrl.errors import InputError, RunError
from fedvrl.files import is_private
from fedvrl.learning.parts import ModelPart
from fedvrl.linkage import loading, row_keys
from fedvrl.linkage.plain import link_tables
from fedvrl.linkage.sending import encode_in_pieces
from fedvrl.serving import checkpoint, paged
from fedvrl.serving.checkpoint import Checkpoint, KeptKeys
from fedvrl.study import Study
from fedvrl.tables.batches import mixed
from simulations import restart, training
from simulations.federation import load_tables
from simulations.runtimes.rehearsal import prepare_roles
from strategies.hosting.run_plan import RunPlan
from tests.deployment.stage import staged, write_study
from tests.deployment.test_reporting import connected
from tests.large.cases import in_batches

KEPT = "insurer/out/.insurer.store/checkpoint"


@pytest.fixture(autouse=True)
def _large():
    with in_batches(batch=200):
        yield


@pytest.fixture
def study(tmp_path):
    return staged(tmp_path, rows=600)


@pytest.fixture
def done(monkeypatch):
    """The slow steps that a partner has taken."""
    steps = []

    def noting(module, name, step, counts):
        real = getattr(module, name)

        def noted(*args, **options):
            steps.extend([step] * counts(*args))
            return real(*args, **options)

        monkeypatch.setattr(module, name, noted)

    noting(loading, "scan_party", "read", lambda study, name, *_: name == "insurer")
    noting(row_keys, "of_batches", "keys", lambda batches, *_: batches is not None)
    return steps


def start(study, root):
    return node.open_worker(study, "insurer", root / "insurer", out=root / "insurer/out")


def on_a_full_disk(file, *_):
    file.write(b"a part")
    raise OSError(errno.ENOSPC, "No space left on device")


def files(root):
    return sorted(path.name for path in (root / KEPT).glob("*"))


def test_a_second_start_neither_reads_nor_chooses_and_gives_the_same_model(tmp_path, done):
    write_study(tmp_path, rows=600)
    text = (tmp_path / "study.toml").read_text()
    (tmp_path / "study.toml").write_text(text.replace('method = "exact"', 'method = "keys"'))
    prepare_roles(study := Study.load(tmp_path), tmp_path, ["linked"], "shares")

    def trained():
        done.clear()
        shutil.rmtree(tmp_path / "bank/out", ignore_errors=True)  # a finished method is not rerun
        RunPlan.of(study, "linked", "shares").follow(connected(study, tmp_path))
        return ModelPart.load(tmp_path / "insurer/out/linked", "insurer"), set(done)

    (first, at_first), (second, later) = trained(), trained()
    assert (at_first, later) == ({"read", "keys"}, set()) and first.model != second.model
    one, other = ([term.value for term in part.joint.coefficients] for part in (first, second))
    assert np.abs(one).max() > 0.3 and np.allclose(one, other, atol=1e-3)
    assert files(tmp_path) == ["keys", "table"]
    for file in (tmp_path / KEPT).iterdir():
        assert is_private(file)
        assert not any(cell in file.read_bytes() for cell in (b"P000", b"p000", b"claims"))


@pytest.mark.slow
def test_a_simulation_goes_on_from_its_finished_stages(tmp_path, done, monkeypatch):
    write_study(tmp_path, rows=600)
    study = Study.load(tmp_path).replace(linkage={"method": "keys"})
    expected = training.train(study, engine="shares").coefficients()
    monkeypatch.setattr(restart, "_WORTH_KEEPING", 0)
    with monkeypatch.context() as failing, pytest.raises(KeyboardInterrupt):
        failing.setattr(training, "keep_version", MagicMock(side_effect=KeyboardInterrupt))
        training.train(study, engine="shares", out=tmp_path / "model")
    left = [file for file in (tmp_path / "model").rglob("*") if file.is_file()]
    assert len(left) == 2 and not any(b"P000" in file.read_bytes() for file in left)
    done.clear()
    model = training.train(study, engine="shares", out=tmp_path / "model")
    assert done == [] and not list((tmp_path / "model").glob(".*"))
    pd.testing.assert_frame_equal(model.coefficients(), expected)


@pytest.mark.parametrize("merged", [False, True])
def test_the_table_comes_back_as_it_was(merged, tmp_path):
    rows = write_study(tmp_path, rows=1200).drop(columns="income")
    rows["day"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(rows.index, "D")).astype(str)
    rows["kind"] = rows["band"].where(rows.index % 7 > 0)
    rows["person"] = rows["person"].to_numpy()[rows.index // (1 + merged)]
    rows.to_csv(tmp_path / "insurer.csv", index=False)
    table = loading.load_party(Study.load(tmp_path), "insurer")
    (kept := Checkpoint.of(tmp_path / "kept", bytes(32), "source")).keep(table)
    again = kept.table()
    assert again.starts == table.starts and len(table) == 1200 // (1 + merged)
    for one, other in (again.like, table.like), (again.in_memory(), table.in_memory()):
        for name in (own.name for own in fields(one)):
            if isinstance(due := getattr(other, name), pd.DataFrame):
                pd.testing.assert_frame_equal(getattr(one, name), due, check_column_type=False)
            else:
                np.testing.assert_equal(getattr(one, name), due, name)
    assert Checkpoint.of(kept.folder, bytes([1]) * 32, "source").table() is None


def test_kept_keys_are_sent_as_fresh_ones_under_any_key_and_shuffle(tmp_path, done, monkeypatch):
    monkeypatch.setattr(paged, "ROWS_AT_ONCE", 3000)
    lead, partner = cases.generated(700)
    partner.loc[::10, ["surname", "date_of_birth", "postcode"]] = ""
    tables = load_tables(study := cases.study_of((lead[::2], partner)))
    settings = link_tables(tables, study, cases.KEY).settings
    (kept := Checkpoint.of(tmp_path, bytes(32), "")).keep(tables["b"])
    for run in 1, 2:
        table, key = kept.table(), bytes([run]) * 32
        rows, keys = table.shuffled(key), KeptKeys(table, kept)
        done.clear()
        sent = encode_in_pieces(
            rows, settings, key, within_classes=False, kept=keys.of(rows, settings)
        ).whole()
        assert done == ["keys"] * (run == 1) and sent.thin
        due = encode_in_pieces(rows, settings, key, within_classes=False).whole()
        np.testing.assert_equal(sent.model_dump(), due.model_dump())
    done.clear()
    monkeypatch.setattr(checkpoint, "write_paged", on_a_full_disk)
    assert keys.of(rows, settings.model_copy(update={"lead": "another"})) is None
    assert done == ["keys"] and [path.name for path in tmp_path.iterdir()] == ["table"]


@pytest.mark.slow
def test_between_two_parties_kept_keys_follow_the_rows_into_any_order(tmp_path, done):
    lead, partner = cases.generated(700)
    tables = load_tables(study := cases.study_of((lead[::2], partner)))
    settings = link_tables(tables, study, cases.KEY).settings
    (kept := Checkpoint.of(tmp_path, bytes(32), "")).keep(tables["b"])
    for run in 1, 2:
        rows = mixed(table := kept.table(), bytes([run]) * 32)
        done.clear()
        sent = match_keys(rows, settings, kept=KeptKeys(table, kept).of(rows, settings))
        assert done == ["keys"] * (run == 1)
        due = match_keys(rows, settings)
        np.testing.assert_equal(np.vstack([*sent.pieces]), np.vstack([*due.pieces]))
        assert sent.strangers == due.strangers


@pytest.mark.parametrize(
    "what",
    [
        pytest.param("source", marks=pytest.mark.slow),
        "erasure",
        pytest.param("damage", marks=pytest.mark.slow),
        pytest.param("cut", marks=pytest.mark.slow),
        pytest.param("version", marks=pytest.mark.slow),
    ],
)
def test_a_change_causes_a_fresh_load(what, study, tmp_path, done, cli, monkeypatch):
    start(study, tmp_path)
    kept, source = tmp_path / KEPT / "table", tmp_path / "insurer.csv"
    before = kept.read_bytes()
    (tmp_path / KEPT / ".keys.0.part").touch()
    if what == "source":
        source.write_text(source.read_text().replace("P000001", "Q000001"))
    elif what == "erasure":
        options = "--name", "insurer", "--where", "person=P000001", "--out", kept.parents[2]
        assert cli("erase", tmp_path / "study.toml", *options).status == 0
        assert not files(tmp_path)
    elif what == "version":
        monkeypatch.setattr(checkpoint, "source_hash", lambda: "another")
    else:
        flipped = before[:99] + bytes([before[99] ^ 1]) + before[100:]
        kept.write_bytes(flipped if what == "damage" else before[:20])
    done.clear()
    people = set(start(study, tmp_path)._party.table.in_memory().identifiers["person"])
    assert "read" in done and ("P000001" in people) == (what not in ("source", "erasure"))
    assert files(tmp_path) == ["table"] and kept.read_bytes() != before


def test_damage_during_a_run_is_an_error_that_a_restart_mends(study, tmp_path):
    start(study, tmp_path)
    table = start(study, tmp_path)._party.table
    (tmp_path / KEPT / "table").write_bytes(b"")
    with pytest.raises(InputError, match="was damaged"):
        table.in_memory()
    assert not files(tmp_path)


@pytest.mark.parametrize("foreseen", [True, False])
def test_a_full_disk_only_means_that_nothing_is_kept(foreseen, study, tmp_path, monkeypatch):
    if foreseen:
        room = SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=10**5), rmtree=MagicMock())
        monkeypatch.setattr(checkpoint, "shutil", room)
    else:
        monkeypatch.setattr(checkpoint, "write_paged", on_a_full_disk)
    assert len(start(study, tmp_path)._party.table.in_memory()) == 540 and not files(tmp_path)


def test_only_success_or_a_service_leaves_nothing(study, tmp_path):
    connection = MagicMock(has_served=False, last_status=Status(phase="failed"))
    connection.follow.return_value = connection.last_status
    with pytest.raises(RunError):
        node.take_part(start(study, tmp_path), connection, 1)
    assert files(tmp_path) == ["table"]
    connection.follow.return_value = Status(phase="finished")
    node.take_part(start(study, tmp_path), connection, 1)
    assert not (tmp_path / KEPT).exists()
    start(study, tmp_path).hear(Status(phase="serving"))
    assert not (tmp_path / KEPT).exists()
