"""A large partner with ``time`` makes its snapshots in batches, and is never held whole."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import Model, predict
from fedvrl.learning.joint import GRID
from fedvrl.linkage.loading import load_party
from fedvrl.serving.checkpoint import Checkpoint
from fedvrl.tables.batches import BatchedTable
from simulations.federation import linked_rows
from tests.as_of.panel import FEATURES, Panel
from tests.as_of.test_joins import TWO, trained
from tests.large.cases import in_batches


@pytest.mark.parametrize("window", [None, 3])
def test_the_snapshots_are_those_of_the_whole_and_can_be_kept(window, tmp_path):
    panel = Panel.of(200, window=window)
    panel.statements.iloc[-300:, panel.statements.columns.get_loc("day")] = pd.NaT
    whole = load_party(study := panel.study(), "telco")
    with in_batches(batch=250):
        (kept := Checkpoint.of(tmp_path, bytes(32), "")).keep(load_party(study, "telco"))
    found = kept.table().in_memory()
    assert (found.calendar, found.notes[-1]) == (whole.calendar, whole.notes[-1])
    assert (
        len({*zip(found.people, found.identifiers["key"], strict=True)}) == found.people.max() + 1
    )
    both = (t.identifiers.join(t.features).assign(month=t.months) for t in (found, whole))
    pd.testing.assert_frame_equal(
        *(t.sort_values(["key", "month"], ignore_index=True) for t in both)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"linker": "exact"}, pytest.param(TWO, marks=pytest.mark.slow)]
)
def test_training_and_scoring_join_as_pandas_does(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(BatchedTable, "in_memory", None)
    panel = Panel.of(400)
    study, joined = panel.study(**settings), panel.joined
    with in_batches(sample=1000, batch=500):
        federation, strategy, _ = trained(study, tmp_path)
        scores = predict(study, tmp_path).set_index("id")
    tables = {name: party.table for name, party in federation.parties.items()}
    assert isinstance(tables["telco"], BatchedTable)
    rows = linked_rows(study, tables, strategy)
    used = tables["telco"].take(rows["telco"]).features.set_index(tables["bank"].ids[rows["bank"]])
    due = joined.set_index("loan")[FEATURES]
    pd.testing.assert_frame_equal(used.sort_index(), due.sort_index(), check_names=False)
    assert set(scores.index[scores.linked]) == set(joined.loan)
    plain = Model.load(tmp_path).decision_function(joined)
    assert scores.score[joined.loan].to_numpy() == pytest.approx(plain, abs=2 * GRID)
    assert np.corrcoef(plain, joined.spend_last)[0, 1] > 0.5
