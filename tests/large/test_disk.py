"""The temporary folder: checked beforehand, private, and left empty however a command ends."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest

from clients.hosting.worker import note_failure
from fedvrl import scratch
from fedvrl.errors import InputError
from fedvrl.linkage.loading import load_party
from fedvrl.machine import Means, using
from fedvrl.spool import Spool
from fedvrl.tables.sorting import sorted_by
from tests.full_disk import files_of_at_most
from tests.large.cases import in_batches
from tests.large.test_loading import partner, study_of

resource = pytest.importorskip("resource")

ENDLESS_SORT = """
import itertools, pyarrow as pa
from fedvrl import workers
from fedvrl.resources import unwinding_on_sigterm
from fedvrl.tables.sorting import sorted_by

def tables():
    for n in workers.on_workers(abs, itertools.count()):
        if n == 5:
            print("sorting", flush=True)
        yield pa.table({"n": [n]})

workers.worker_count = lambda: 2
with unwinding_on_sigterm():
    list(sorted_by(["n"], tables()))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def sort(memory):
    rng = np.random.default_rng(0)
    tables = (pa.table({name: rng.random(100_000) for name in "abcd"}) for _ in range(30))
    with using(Means(memory)):
        return sum(map(len, sorted_by(["a"], tables)))


def mounted_in_memory(monkeypatch, folder):
    mounts = [SimpleNamespace(mountpoint=at, fstype=kind) for at, kind in [(folder, "tmpfs")]]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)


def test_a_table_is_refused_before_it_is_loaded_if_the_disk_lacks_room(folder, monkeypatch):
    monkeypatch.setattr(scratch.shutil, "disk_usage", lambda _: SimpleNamespace(free=50_000))
    with in_batches(on_disk=False):
        load_party(study_of(partner()), "telco")
    with in_batches(), pytest.raises(InputError, match=r"900 rows of telco's .* set TMPDIR"):
        load_party(study_of(partner()), "telco")


def test_a_tmpfs_counts_as_memory_and_is_avoided_unless_it_was_chosen(folder, monkeypatch):
    mounted_in_memory(monkeypatch, folder)
    with using(Means(8000)):
        scratch.require_room(3000, "They")
        with pytest.raises(InputError, match=r"held in memory .* --memory 1GB"):
            scratch.require_room(3001, "They")
    monkeypatch.delenv("TMPDIR")
    monkeypatch.setattr(scratch, "_ON_DISK", folder.parent)
    assert scratch.scratch_folder() == folder.parent


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda: Spool().keep(np.zeros(10**6)), "is full. Free some space, or set TMPDIR"),
        (lambda: sort(240_000_000), "is full. Free some space, or set TMPDIR"),
        (lambda: sort(8_000_000), "too little memory to sort the rows. Give --memory"),
    ],
    ids=["spool", "sort", "memory"],
)
def test_a_shortage_gets_one_message_at_a_party_too_and_leaves_nothing(folder, step, reason):
    size = 100_000 if "full" in reason else resource.RLIM_INFINITY
    with using(Means(8)), pytest.raises(InputError, match=reason) as told, files_of_at_most(size):
        step()
    assert note_failure(told.value) is told.value
    assert not list(folder.iterdir())


def test_a_folder_is_private_and_is_swept_only_once_its_owner_has_gone(folder):
    (folder / "fedvrl-rows-left/files").mkdir(parents=True)
    with scratch.private_folder() as own:
        assert own.parent.stat().st_mode & 0o077 == 0
        scratch.require_room(0, "They")
        assert list(folder.iterdir()) == [own.parent]
    assert not list(folder.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_folder_or_worker_outlives_a_command_that_is_stopped_in_a_sort(folder, ending):
    command = [sys.executable, "-c", ENDLESS_SORT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout.readline() == b"sorting\n"
            children = psutil.Process(process.pid).children(recursive=True)
            assert len(children) >= 3 and list(folder.glob("fedvrl-*"))
            os.kill(process.pid, ending)
            assert process.wait(60) == (143 if ending == signal.SIGTERM else -ending)
        finally:
            process.kill()
    deadline = time.monotonic() + 60
    while list(folder.glob("fedvrl-*")) or any(map(is_alive, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
