import numpy as np
import pandas as pd
import pytest

from fedvrl.errors import InputError
from fedvrl.linkage.loading import load_party
from fedvrl.tables.io.sheet import Sheet
from fedvrl.tables.outcomes import choose_task
from fedvrl.tables.party_file import load_evaluation
from tests.tables.customers import load, study_of


def frame(**columns):
    return pd.DataFrame({"x": range(len(next(iter(columns.values())))), **columns})


def test_a_number_is_read_as_people_write_it():
    rows = frame(default=["€1.250,50", "n/a", "3,5", "-9", "(20)"])
    table = load(rows, task="regression", columns={"default": {"missing": [-9]}})
    assert (table.labels.tolist(), table.classes) == ([1250.5, 3.5, -20], None)
    assert "left out 2 rows with no label" in table.notes[-1]


def test_classes_are_in_order_whatever_their_spelling():
    table = load(frame(default=["10", "none", "9", "", "9.0", "None", "b"]), task="multiclass")
    assert table.classes == ("9", "10", "b", "None")
    assert table.labels.tolist() == [1, 3, 0, 0, 3, 2]


def test_an_evaluation_table_takes_the_classes_of_training():
    rows = frame(default=list("abc"), w=[1, 2, 3])
    study = study_of(rows, rows[[]].assign(z=1), task="multiclass", weight="w")
    study = study.replace(evaluation=frame(default=list("cd"), w=[5, 6], z=1))
    tables = {name: load_party(study, name) for name in study.names}
    found = load_evaluation(study, tables)["bank"]
    assert (found.labels.tolist(), found.weights.tolist()) == ([2], [5])


def test_weight_and_baseline_are_never_features():
    rows = frame(default=[0, 1, 0, 1, 1], w=[1, 2, 0, None, 3], now=[0.2, None, 0.5, 0.1, 0.9])
    table = load(rows, weight="W", baseline="now")
    assert list(table.features) == ["x"]
    assert table.weights.tolist() == [1, 2, 3]
    np.testing.assert_allclose(table.baseline, [0.2, 0.35, 0.9])
    assert table.take([2]).weights.tolist() == [3]
    study = study_of(rows, weight="w", baseline="now")
    assert len(load_party(study, "bank", data=rows[["x"]], need_label=False)) == 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weight": "minus"}, "is negative in row 2"),
        ({"baseline": "grade"}, "does not hold numbers"),
        ({"weight": "wieght"}, r"which weight under \[study\] names"),
        ({"label": "grade", "task": "regression"}, "does not hold numbers"),
        ({"label": "grade"}, 'add task = "multiclass"'),
        ({"baseline": "x", "bank": {"features": ["x"]}}, "is the baseline, so it cannot be a f"),
    ],
)
def test_an_unusable_column_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        load(frame(default=[0, 1, 1], minus=[1, -1, 1], grade=list("abc")), **settings)


@pytest.mark.parametrize(
    ("values", "task"),
    [
        (["yes", "No", "Y", "0", ""], "binary"),
        (["good", "bad", "n/a"], "binary"),
        (["none", "mild", "severe"], "multiclass"),
        ([-1, 0, 1], "multiclass"),
        ([1.5, 2, 2.5], "regression"),
        (range(30), "regression"),
        (list("abcdefghijklmnop"), "multiclass"),
    ],
)
def test_the_task_is_told_from_the_values(values, task):
    assert choose_task(Sheet("t", frame=frame(y=values)), "y") == task
