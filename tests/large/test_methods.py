"""A partner in batches trains the model that its rows give whole, and is never held whole."""

from dataclasses import replace

import numpy as np
import pytest

from fedvrl.join import shares
from fedvrl.learning.model import Model
from fedvrl.learning.trees.design import coarse_features, common_cuts, cut_matrix, packed_cuts
from fedvrl.tables.batches import BatchedTable
from fedvrl.tables.party import PartyTable
from simulations.federation import Federation, load_tables
from strategies import strategy_for
from tests import studies
from tests.large.cases import in_batches

JOINED = studies.table(900)


def scores(study, tables, method, engine, folder, *, resident=True):
    federation = Federation(study, folder, tables)
    for party in federation.parties.values():
        party.workspace = {} if resident else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchedTable, "in_memory", None)
        federation.run(strategy_for(study, method, engine))
    return Model.load(folder).decision_function(JOINED)


def assert_as_whole(study, method, engine, folder, within=1e-6, **how):
    """The sample is made the whole table, and the rows are not shuffled, so that all is equal."""
    with in_batches(batch=170), pytest.MonkeyPatch.context() as patch:
        patch.setattr(shares, "PIECE_BYTES", 4000)
        tables = load_tables(study)
        for name in study.names[1:]:
            assert len(tables[name].stored) > 2
            tables[name] = replace(tables[name], sample_size=len(tables[name]))
        whole = {name: table.in_memory() for name, table in tables.items()}
        for kind in BatchedTable, PartyTable:
            patch.setattr(kind, "shuffled", lambda table, key: table)
        found = scores(study, tables, method, engine, folder / "batches", **how)
        due = scores(study, whole, method, engine, folder / "whole")
    assert np.corrcoef(due, JOINED["x2"])[0, 1] > 0.2
    np.testing.assert_allclose(found, due, atol=within)


def test_packed_cuts_are_the_cuts():
    study = studies.study(6000)
    table = load_tables(study)["insurer"]
    wide = table.features.join([table.features.add_suffix(n).shift(3) for n in "abc"])
    features = coarse_features(replace(table, features=wide), study)
    halves, turned = (wide[:2500], wide[2500:]), common_cuts(features, wide)
    for own in turned, None:
        cuts = np.vstack([cut_matrix(features, half, own) for half in halves])
        np.testing.assert_array_equal(packed_cuts(features, wide, own), np.packbits(cuts, axis=1))
    assert len(cuts) > 4096 and cuts.shape[1] > 64
    assert turned == tuple(np.flatnonzero(cuts.mean(axis=0) > 0.5))


def test_trees(tmp_path):
    study = studies.study(900)
    study = study.model_copy(update={"trees": study.trees.model_copy(update={"count": 3})})
    assert_as_whole(study, "linked-trees", "shares", tmp_path, 0.02)
