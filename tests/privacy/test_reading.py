"""The sensitivity assumes that each row is read on its own. This tries it on untidy files."""

import csv

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedvrl.rados.dp.design import Design
from fedvrl.rados.dp.release import SENSITIVITY
from fedvrl.study import Study
from fedvrl.tables.party import load_party

COLUMNS = {
    "size": {"bounds": [0, 3000], "cuts": [2, 100]},
    "opened": {"bounds": [np.datetime64("2020-01-01").item(), np.datetime64("2026-01-01").item()]},
    "kind": {"categories": [1, 2.5, "none", "true", "a"]},
}
CELLS = [
    *["", "1", "01", "1.0", "2.5", "2,5", "1.234", "1,234", "1.230", "1 000", "1e3", "1e0003"],
    *[
        "-1",
        "0",
        "inf",
        "Infinity",
        "NA",
        "none",
        "TRUE",
        "yes",
        "no",
        "a",
        " A ",
        "'1",
        "$5",
        "5%",
    ],
    *["01/02/2024", "13/02/2024", "02/13/2024", "2024-02-01", "20240201", "45000", "a;b", "size"],
]
rows = st.tuples(*[st.sampled_from(CELLS)] * 4)


def exact_sums(table, path, **settings):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([[*COLUMNS, "label"], *table])
    party = {"data": path, "labels": True}
    study = Study(
        label="label",
        shared=["size"],
        columns=COLUMNS,
        parties={"a": party, "b": party},
        **settings,
    )
    read = load_party(study, "a", public=True)
    return Design.of(study, "a", list(read.features.columns)).exact(read.take(~read.held_out))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rows") / "rows.csv"


@given(st.lists(rows, max_size=4), rows, st.booleans(), st.sampled_from([None, "1", "a"]))
@example([("1", "", "", "yes"), ("1e0003", "", "", "yes")], ("a", "", "", "no"), False, None)
@example([("1", "01/02/2024", "1", "0")], ("1", "02/13/2024", "a", "-1"), True, None)
def test_one_more_row_never_changes_how_the_others_are_read(path, kinds, extra, first, positive):
    table = [row for row in kinds for _ in range(600)]
    larger = [extra, *table] if first else [*table, extra]
    before, after = (exact_sums(t, path, positive=positive, holdout=0.01) for t in (table, larger))
    assert np.linalg.norm(after - before) <= SENSITIVITY + 1e-6
