"""``--ray``: a role's heavy steps on a cluster give what they give on its own cores."""

import os
import signal
import socket
import time

import numpy as np
import pandas as pd
import pytest

import fedvrl
from benchmarks import linkage_cases as cases
from benchmarks.local_cluster import local_cluster
from clients.hosting.worker import note_failure
from fedvrl import cluster
from fedvrl.errors import InputError
from fedvrl.learning.parts import ModelPart
from fedvrl.machine import means
from fedvrl.two_party import alignment
from fedvrl.workers import on_workers
from simulations.training import train_into
from tests.large.cases import in_batches
from tests.large.test_linking import linked

CELL = "Alice Zebedee"


def test_a_missing_extra_and_a_wrong_address_are_told_at_once(cli, monkeypatch):
    monkeypatch.setattr(cluster, "find_spec", lambda _: None)
    assert "pip install" in cli("compare", "--ray", "127.0.0.1:1").err
    monkeypatch.setattr(cluster, "find_spec", lambda _: True)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        done = cli("compare", "--ray", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert (done.status, "Nothing answers" in done.err) == (1, True)
    assert note_failure(lost := cluster.ClusterError("It has no node.")) is lost  # at a party


def study():
    lead, partner = cases.generated(700)
    ours, theirs = (pd.util.hash_array(t["entity"].to_numpy(object)) for t in (lead, partner))
    lead, partner = lead.assign(x=ours % 5, y=ours % 3 == 0)[::2], partner.assign(z=theirs % 15)
    return fedvrl.Study(
        label="y",
        linkage={"identifiers": ["given_name", "surname", "date_of_birth"]},
        parties={
            "a": {"data": lead, "labels": True, "truth": "entity", "features": ["x"]},
            "b": {"data": partner, "truth": "entity", "features": ["z"]},
        },
    )


def model(folder):
    with in_batches(batch=400):
        train_into(study(), "linked", "shares", folder)
    return [ModelPart.load(folder, name).joint for name in "ab"]


def dying_once(work, mark):
    def run(item):
        if not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return work(item)

    return run


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="kills processes")
def test_two_nodes_give_the_local_links_and_model_and_outlast_a_worker(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    links, weights = linked(study(), batch=400), model(tmp_path / "local")
    keys = np.arange(1, 91, dtype=np.uint64).reshape(-1, 3)
    words = alignment.key_words(keys, bytes(range(32)), "")
    submit, mark, sent = cluster.Cluster.submit, tmp_path / "killed", []

    def fatal(self, work, item):
        sent.append(work)
        return submit(self, dying_once(work, mark) if len(sent) == 2 else work, item)

    def chatty(cell):
        print(cell, flush=True)
        return float(cell)

    with local_cluster() as head:
        head.add_node()
        kill_node = head.add_node()
        with fedvrl.limits(ray=head.address), monkeypatch.context() as patch:
            assert means().cluster.cpus() == 2
            patch.setattr(cluster.Cluster, "submit", fatal)
            assert linked(study(), batch=400) == links
            assert mark.exists() and len(sent) > 2
            assert model(tmp_path / "on-ray") == weights
            with monkeypatch.context() as here:
                here.setattr(alignment, "_WORTH_WORKERS", 0)
                here.setattr(alignment, "_A_TASK", 21)
                here.setattr(alignment.curve, "blind", None)  # in this process
                assert (alignment.key_words(keys, bytes(range(32)), "") == words).all()
            squares = on_workers(lambda n: time.sleep(0.1) or n * n, range(9))
            assert next(squares) == 0
            kill_node()
            assert list(squares) == [n * n for n in range(1, 9)]
            with pytest.raises(ValueError, match=CELL):
                list(on_workers(chatty, ["1", CELL]))
            patch.setattr(cluster, "source_hash", lambda: "another")
            with pytest.raises(InputError, match="another version"):
                cluster.Cluster(head.address).require_this_fedvrl()
        logs = [file for file in head.home.rglob("logs/**/*") if file.is_file()]
        assert logs and not any(CELL.encode() in file.read_bytes() for file in logs)
