"""Partners with labels, and differentially private ones, are read in batches too."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study
from fedvrl.errors import InputError
from fedvrl.linkage.loading import load_party
from fedvrl.rados.dp_release import Design
from fedvrl.tables.batches import BatchedTable
from simulations.federation import simulated_party
from tests.large.cases import in_batches
from tests.large.test_loading import ROWS, partner

COLUMNS = {"spend": {"bounds": [-4, 4]}, "plan": {"categories": ["Gold", "basic"]}}


def study_of(data, **settings):
    lead = pd.DataFrame({"code": ["a", "b"], "y": [0, 1]})
    own = {"data": data, "id": "no", "labels": True}
    parties = {"bank": {"data": lead, "labels": True}, "telco": own}
    return Study(label="y", linkage={"identifiers": ["code"]}, parties=parties, **settings)


def labels_of(table):
    table = table.in_memory()
    return dict(zip(table.ids, table.labels.tolist(), strict=True)), table.classes


@pytest.mark.parametrize(
    ("values", "settings"),
    [
        (["no", "", "no", "yes"], {}),
        (["kept", "kept", "", "left"], {"positive": "left"}),
        (["c", "a", "", "b"], {"task": "multiclass"}),
        (["1,5", "", "1.250", "7"], {"task": "regression"}),
    ],
)
def test_a_file_that_is_sorted_by_its_label_has_the_labels_of_the_whole(values, settings):
    study = study_of(partner().assign(y=np.repeat(values, ROWS // 4)), **settings)
    due = labels_of(load_party(study, "telco"))
    for batch in 150, 401:
        with in_batches(batch=batch):
            table = load_party(study, "telco")
        assert isinstance(table, BatchedTable) and labels_of(table) == due
    assert len(table) == ROWS * 3 // 4 and any("no label" in note for note in table.notes)


def test_a_strange_label_is_refused_though_the_sample_lacks_it():
    labels = np.resize(np.array(["yes", "no"], object), ROWS)
    labels[700] = "perhaps"
    with in_batches(sample=20), pytest.raises(InputError, match="perhaps"):
        load_party(study_of(partner().assign(y=labels)), "telco")


def private_lines():
    rows = partner(450).assign(y=np.resize(["1", "0", ""], 450)).drop(columns="since")
    return rows.to_csv(index=False).encode().splitlines()


def private(lines, path, batch):
    path.write_bytes(b"\n".join(lines) + b"\n")
    with in_batches(batch=batch):
        table = load_party(study := study_of(path, columns=COLUMNS), "telco", public=True)
    return study, table, Design.of(study, "telco", list(COLUMNS)).exact(table)


@pytest.mark.parametrize(
    "added", [b"9,X,1e99,Gold,1", b'9,X,"1,5,new,perhaps', b"9,X,\xff2.000,\xe9,0,extra", b"9"]
)
def test_a_row_that_shifts_every_later_batch_moves_the_sums_by_its_own_share(added, tmp_path):
    lines, path = private_lines(), tmp_path / "telco.csv"
    _, table, before = private(lines, path, 150)
    after = private([*lines[:150], added, *lines[150:]], path, 150)[2]
    own = private([lines[0], added], path, 150)[2]
    assert isinstance(table, BatchedTable) and np.linalg.norm(own) <= 1 + 1e-9 < before.max()
    np.testing.assert_allclose(after - before, own, atol=1e-9)


def test_private_batches_give_the_sums_and_the_people_of_the_whole(tmp_path):
    found = []
    for batch in 150, 1000:
        study, table, sums = private(private_lines(), tmp_path / "telco.csv", batch)
        assert isinstance(table, BatchedTable) == (batch == 150) and len(table) == 300
        found.append((sums, simulated_party(study, table, tmp_path).training_people(bytes(32))))
    (sums, people), (due, everybody) = found
    np.testing.assert_allclose(sums, due, atol=1e-9)
    people, everybody = (t.take(np.argsort(t.ids)) for t in (people, everybody))
    assert people.per_cell and people.ids.tolist() == everybody.ids.tolist() and len(people) == 450
    pd.testing.assert_frame_equal(people.features, everybody.features)


def test_a_private_row_does_not_decide_whether_two_files_types_are_mixed(tmp_path):
    rows = partner(450).assign(y=1).drop(columns="since")
    rows[200:].assign(rate=0.3).to_parquet(tmp_path / "b.parquet", index=False)
    study = study_of(tmp_path, columns=COLUMNS | {"rate": {"categories": ["0.1", "0.3"]}})
    for count, batch in (150, 150), (151, 150), (150, 400), (151, 400):
        rows[:count].assign(rate=np.float32(0.1)).to_parquet(tmp_path / "a.parquet", index=False)
        with in_batches(batch=batch):
            table = load_party(study, "telco", public=True).in_memory()
        assert table.features["rate"].tolist() == ["0.1"] * count + ["0.3"] * 250
