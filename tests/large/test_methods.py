"""A partner in batches trains the model that its rows give whole, and is never held whole."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from fedvrl.advice.review import review
from fedvrl.errors import FedvrlError, InputError
from fedvrl.features.encoding import Features
from fedvrl.features.terms import Term, ungrouped
from fedvrl.join import clear, shares
from fedvrl.join.lone_rows import without_lone_rows
from fedvrl.join.small_groups import Check, needed_checks
from fedvrl.learning.logistic_table import require_no_wild_value, unclipped
from fedvrl.learning.model import Model
from fedvrl.learning.trees.design import (
    _passes,
    coarse_features,
    common_cuts,
    cut_matrix,
    packed_cuts,
)
from fedvrl.machine import Means
from fedvrl.rados import own_parts
from fedvrl.rados.bag_model import BaggedTable, coarse_codes
from fedvrl.tables.batches import Batch, BatchedTable, to_arrow
from fedvrl.tables.party import PartyTable
from fedvrl.tall import Tall
from simulations.federation import Federation, load_tables
from strategies import strategy_for
from strategies.scoring import EvaluationStrategy
from tests import studies
from tests.large.cases import in_batches

JOINED = studies.table(900)


def study_of(**settings):
    """One that links and boosts quickly."""
    study = studies.study(900, typos=0, **settings)
    linkage = study.linkage.model_copy(update={"method": "exact"})
    trees = study.trees.model_copy(update={"count": 3})
    return study.model_copy(update={"linkage": linkage, "trees": trees})


def scores(study, tables, method, engine, folder, *, resident=True):
    federation = Federation(study, folder, tables)
    for party in federation.parties.values():
        party.workspace = {} if resident else None
    federation.run(strategy_for(study, method, engine))
    return Model.load(folder).decision_function(JOINED)


@contextmanager
def both_ways(study):
    """The sample is made the whole table, and the rows are not shuffled, so that all is equal."""
    with in_batches(batch=170), pytest.MonkeyPatch.context() as patch:
        patch.setattr(shares, "PIECE_BYTES", 16_000)
        tables = load_tables(study)
        for name in study.names[1:]:
            assert len(tables[name].stored) > 2
            tables[name] = replace(tables[name], sample_size=len(tables[name]))
        whole = {name: table.in_memory() for name, table in tables.items()}
        for kind in BatchedTable, PartyTable:
            patch.setattr(kind, "shuffled", lambda table, key: table)
        patch.setattr(BatchedTable, "in_memory", None)
        yield tables, whole


def assert_as_whole(study, method, engine, folder, within=1e-6, **how):
    with both_ways(study) as (tables, whole):
        found = scores(study, tables, method, engine, folder / method, **how)
        due = scores(study, whole, method, engine, folder / "whole")
    assert np.corrcoef(due, JOINED["x2"])[0, 1] > 0.2
    np.testing.assert_allclose(found, due, atol=within)


def test_packed_cuts_are_the_cuts():
    study = studies.study(6000)
    table = load_tables(study)["insurer"]
    wide = table.features.join([table.features.add_suffix(n).shift(3) for n in "abc"])
    features = coarse_features(replace(table, features=wide), study)
    turned, coded = (
        common_cuts(features, wide),
        zip(features.codings, features.codes(wide).T, strict=True),
    )
    cuts = np.hstack([_passes(coding).T[codes] for coding, codes in coded])
    np.testing.assert_array_equal(cut_matrix(features, wide), cuts)
    with_presence = np.c_[
        cuts ^ np.isin(np.arange(cuts.shape[1]), turned), np.ones(len(cuts), bool)
    ]
    np.testing.assert_array_equal(
        packed_cuts(features, wide, turned), np.packbits(with_presence, 1)
    )
    assert len(cuts) > 4096 and cuts.shape[1] > 64
    assert turned == tuple(np.flatnonzero(cuts.mean(axis=0) > 0.5))


@pytest.mark.slow
def test_trees_and_their_evaluation(tmp_path):
    study = study_of()
    assert_as_whole(study, "linked-trees", "shares", tmp_path, 0.02)
    with both_ways(study) as both:
        runs = [Federation(study, tmp_path / "whole", tables) for tables in both]
        found, due = (run.run(EvaluationStrategy(study, "linked-trees", "columns")) for run in runs)
    assert found.value.qualities == due.value.qualities
    assert due.value.qualities["linked-trees"].auc > 0.6


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linked", "rados"])
def test_a_model_from_a_sample_does_not_depend_on_the_batches(method, tmp_path, monkeypatch):
    monkeypatch.setattr(BatchedTable, "in_memory", None)
    study, found = study_of(labels="all"), []
    for batch in 170, 401:
        with in_batches(sample=150, batch=batch):
            found.append(scores(study, load_tables(study), method, "clear", tmp_path / str(batch)))
    assert np.corrcoef(found[0], JOINED["x2"])[0, 1] > 0.2
    np.testing.assert_allclose(*found, atol=0.01)


@pytest.mark.parametrize(
    ("method", "engine", "parties", "resident"),
    [
        ("linked", "shares", 3, True),
        pytest.param("linked-logistic", "clear", 2, True, marks=pytest.mark.slow),
        pytest.param("linked-labels", "clear", 2, False, marks=pytest.mark.slow),
        pytest.param("rados-trees", "paillier", 2, False, marks=pytest.mark.slow),
    ],
)
def test_linear_models(method, engine, parties, resident, tmp_path, monkeypatch):
    monkeypatch.setattr(clear, "_CELLS_A_PIECE", 2000)
    study = study_of(parties=parties, labels="lead" if resident else "all")
    assert_as_whole(study, method, engine, tmp_path, 0.01, resident=resident)


def test_bags_count_the_rows_beyond_the_sample():
    with in_batches(sample=200):
        tables = load_tables(study := study_of())
    terms = own_parts.Terms.of(tables["bank"].in_memory(), study, np.random.default_rng(0))
    rows, shares = tables["insurer"], np.full(len(terms.bags), 0.5)
    found, due = (
        own_parts.from_proportions(t, study, terms, shares)[1] for t in (rows, rows.in_memory())
    )
    assert found.outline.overlap == due.outline.overlap
    features, codes = coarse_codes(rows, study)
    members = terms.bags.members(rows.in_memory().shared)
    found, due = (BaggedTable.of(features, own, terms.bags, members) for own in (codes, codes[:]))
    assert found.counts.sum() == len(rows) > 200 and np.array_equal(found.means, due.means)


def in_blocks(matrix):
    return Tall.of(np.split(matrix, [130, 131, 400]))


def test_small_groups_and_lone_rows_are_those_of_all_the_rows():
    rng = np.random.default_rng(0)
    flag, number = rng.integers(2, size=600), rng.integers(-99, 100, size=600)
    number[380:] = 7
    matrix = np.column_stack([flag, flag, number]).astype(np.int16)
    matrix[550, 1] ^= 1
    terms = [Term(column="f", kind="indicator", bound=1)] * 2
    terms += [Term(column="n", kind="numeric", bound=99)]
    assert needed_checks(in_blocks(matrix), terms, 200, 10)[-1] == Check(2, 7)
    found = without_lone_rows(in_blocks(matrix), ungrouped(terms), 3, 10)[:]
    assert np.flatnonzero((found != matrix).any(axis=1)).tolist() == [550]
    np.testing.assert_array_equal(found[550], matrix[0])
    matrix[599, 2] = 100
    with pytest.raises(ValueError, match="exceeds the bound"):
        clear.check_bounds(in_blocks(matrix), terms)


def test_a_wild_value_outside_the_sample_is_found():
    with in_batches():
        table = load_tables(study := study_of())["insurer"]
    study = study.model_copy(update={"basis": "linear", "columns": {}})
    whole, features = table.in_memory(), Features.of(table.sample, study)
    require_no_wild_value(unclipped(features, table, study), table, 10)
    wild = whole.features.assign(x3=np.append(whole.features["x3"][:-1], 1e5))
    rows = to_arrow(replace(whole, features=wild))
    table = replace(table, stored=Batch.all_of([rows[:450], rows[450:]]))
    with pytest.raises(InputError, match='variance of "x3"'):
        require_no_wild_value(unclipped(features, table, study), table, 10)


@pytest.mark.slow
def test_check_and_the_run_refuse_more_rows_than_paillier_can_encrypt(tmp_path, monkeypatch):
    monkeypatch.setattr("fedvrl.plan.means", lambda: Means(10**6))
    monkeypatch.setattr("fedvrl.linkage.sending.batch_codes", None)
    with in_batches():
        tables = load_tables(study := study_of())
        outlooks = [
            review(study, None, "linked", e).methods["linked"] for e in ("paillier", "shares")
        ]
    with pytest.raises(FedvrlError, match=r"too many rows to encrypt.*--engine shares") as refused:
        scores(study, tables, "linked", "paillier", tmp_path)
    assert str(outlooks[0].refusal) in str(refused.value) and not outlooks[1].refusal


def test_a_node_that_holds_nothing_back_refuses_too_large_a_table_at_once(tmp_path, monkeypatch):
    with in_batches():
        tables = load_tables(study := study_of())
    monkeypatch.setattr("fedvrl.tables.batches.means", lambda: Means(10**4))
    with pytest.raises(FedvrlError, match="rows in memory at once"):
        scores(study, tables, "linked", "shares", tmp_path, resident=False)
