"""A large export is refused if it has clearly changed, though its rows are not in file order."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study
from fedvrl.linkage.loading import load_party
from fedvrl.tables import in_step
from fedvrl.tables.batches import BatchedTable
from fedvrl.tables.changes import changes
from fedvrl.tables.profile import TableProfile
from tests.large.cases import in_batches

ROWS = 4000
RNG = np.random.default_rng(0)
THEN = pd.DataFrame(
    {
        "code": [f"Customer{n:06}" for n in RNG.permutation(ROWS)],
        "spend": RNG.normal(50, 9, ROWS).round(2),
        "weight": RNG.normal(75, 12, ROWS).round(1),
    }
)
STUDY = Study(
    label="y",
    linkage={"identifiers": ["code"]},
    parties={"bank": {"data": THEN.assign(y=1), "labels": True}, "telco": {"data": THEN}},
)


def loaded(rows, key):
    with in_batches(sample=600, batch=1100), pytest.MonkeyPatch.context() as patch:
        patch.setattr(in_step, "_SAMPLE", 2500)
        table = load_party(STUDY, "telco", data=rows, key=key * 32)
        assert isinstance(table, BatchedTable)
        return table, TableProfile.of(table.shuffled(key * 32), STUDY)


@pytest.fixture(scope="module")
def profile():
    return TableProfile.model_validate_json(loaded(THEN, b"a")[1].model_dump_json())


def test_the_counts_are_of_the_whole_table(profile, monkeypatch):
    twice = loaded(pd.concat([THEN, THEN[:900]]), b"a")[1]
    assert (twice.people, twice.file_rows) == (ROWS, ROWS + 900)
    monkeypatch.setattr(in_step, "_SAMPLE", 2500)
    whole = in_step.Sketch.of(table := load_party(STUDY, "telco"), profile.features)
    assert (whole.people, whole.columns) == (profile.sketch.people, profile.sketch.columns)
    for name, then in profile.features.items():
        assert profile.sketch.tallies[name][:-1] == tuple(
            np.bincount(then.bins(table.features[name]))
        )


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (THEN[::-1], None),
        (THEN.assign(weight=RNG.normal(75, 12, ROWS).round(1)), None),
        (THEN[:1500], "shrunk from 4,000 people to 1,500"),
        (THEN.assign(weight=np.sort(THEN["weight"])), '"weight" are out of step'),
        (THEN.assign(weight=np.roll(THEN["weight"] + 3, 1)), '"weight" are out of step'),
    ],
)
def test_only_a_broken_export_is_refused(profile, rows, said):
    clear = [each.text for each in changes(profile, loaded(rows, b"b")[0], STUDY) if each.clear]
    assert [said in text for text in clear] == [True] * bool(said)
