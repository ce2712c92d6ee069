"""Between two parties, a partner in batches is matched in pieces, and as if it were whole."""

import numpy as np
import pytest

from fedvrl import Model, train
from fedvrl.crypto import curve
from fedvrl.errors import FedvrlError
from fedvrl.machine import Means, using
from fedvrl.two_party import alignment, join
from tests.large.cases import in_batches
from tests.two_party import pair

STUDY = pair.study(500, 300)


@pytest.mark.slow
def test_pieces_give_the_links_and_the_model_of_a_plain_join(tmp_path, monkeypatch):
    plain = train(pair.with_a_third(STUDY), engine="clear")
    monkeypatch.setattr(alignment, "KEYS_A_PIECE", 120)
    with in_batches(sample=490, batch=200):
        run = pair.train(STUDY, tmp_path)
    assert [sent.payload.kind for sent in run.federation.sent].count("reblinded-piece") == 4
    assert run.outcome.linkage["links"] == 300
    joined = pair.studies.table(300)
    found = Model.load(tmp_path).decision_function(joined)
    assert np.corrcoef(found, plain.decision_function(joined))[0, 1] > 0.995


def test_a_join_that_cannot_fit_is_refused_before_any_blinding(tmp_path, monkeypatch):
    monkeypatch.setattr(join, "_FOR_THE_RIDGE", (10**7, 0))
    monkeypatch.setattr(curve, "blind", None)
    refusal = pytest.raises(FedvrlError, match=r"insurer's 500 people in memory.* --memory 6GB")
    with in_batches(sample=490, batch=200), using(Means(5 * 10**9)), refusal:
        pair.train(STUDY, tmp_path)


@pytest.mark.slow
def test_workers_do_the_same_curve_work(monkeypatch):
    keys, secret = np.arange(1, 91, dtype=np.uint64).reshape(-1, 3), bytes(range(32))

    def blinded():
        points = alignment.blinded_keys(keys, secret, "")
        pads = alignment.row_pads(np.arange(30), 2, secret)
        return points.tolist(), alignment.reblinded(points, secret, "").tolist(), pads.tolist()

    due = blinded()
    monkeypatch.setattr(alignment, "_WORTH_WORKERS", 0)
    monkeypatch.setattr(alignment, "_A_TASK", 21)
    monkeypatch.setattr(curve, "blind", None)  # in this process
    monkeypatch.setattr("fedvrl.workers.worker_count", lambda: 2)
    assert blinded() == due
