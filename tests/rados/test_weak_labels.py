"""The reproduction of the weak-label experiments, and the defaults on a public table."""

import json

import pytest
from rich.console import Console

from fedvrl.errors import InputError
from simulations import compare, split
from simulations.data.datasets import public_table
from simulations.papers import weak_labels
from simulations.papers.weak_labels import Learner, WeakLabels


@pytest.mark.slow
def test_a_small_mixture_gives_curves_a_table_and_a_figure(tmp_path):
    curves = weak_labels.run(weak_labels.gaussians(0, train=1200, test=1500), 0, key_bits=512)
    aucs = {curve.learner: curve.auc for curve in curves}
    alone = max(auc for learner, auc in aucs.items() if learner.columns.endswith("alone"))
    assert aucs[Learner("rados", "rados", "unlinked", "both")] > alone + 0.02
    drl = "DRL", "rados", "unlinked", "A"
    assert aucs[Learner(*drl, encrypted=True)] == aucs[Learner(*drl)]
    results, console = WeakLabels(tuple(curves), 0), Console(record=True, width=100)
    rows = json.loads(json.dumps(results.document(), allow_nan=False))["rows"]
    assert all(row["true_positive_rates"] == sorted(row["true_positive_rates"]) for row in rows)
    console.print(results.show())
    assert f"{alone:.3f}" in console.export_text()
    assert results.draw(tmp_path).read_bytes().startswith(b"\x89PNG")


def test_splice_shares_ten_positions_and_deals_the_rest_evenly(public_data):
    experiment = weak_labels.splice(public_data, 0)
    assert [len(experiment.shared), *map(len, experiment.own.values())] == [10, 25, 25]
    assert not set(experiment.train.index) & set(experiment.test.index)


def test_an_unknown_experiment_is_named():
    with pytest.raises(InputError, match='Did you mean "splice"'):
        weak_labels.reproduce(domains=["splices"])


@pytest.mark.parametrize(("labels", "least"), [("all", 0.85), ("lead", 0.2)])
def test_rados_keeps_its_share_of_the_gain_on_phishing(public_data, labels, least):
    shared = public_table("phishing").shared
    study = split("phishing", shared=shared, labels=labels, identifiers=False, data=public_data)
    results = compare(study, "local,ideal,rados", engine="clear").methods
    local, ideal, rados = (result.auc for result in results.values())
    assert rados - local > least * (ideal - local)
