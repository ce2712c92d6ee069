"""Two one-core Ray workers against one, on the steps that they share.

    python -m benchmarks.ray_workers

The steps are those that ``on_workers`` runs for a partner that links on names: recognising its
people, and making its match keys. Their batches are recorded from a real linkage, and then timed
alone, with sending and receiving. Each node is held to one core, and has a worker that is warm.
"""

import argparse
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import fedvrl
from benchmarks.large_partner import write_files
from benchmarks.local_cluster import local_cluster
from fedvrl import workers
from fedvrl.linkage.plain import link_tables
from fedvrl.tables.io import sheet
from simulations.federation import load_tables, simulated_encoding_key


def shared_steps(rows: int, batch: int) -> list:
    """Each call of ``on_workers`` in a linkage: its work, and its items."""
    steps, real = [], workers.on_workers

    def recorded(work, items):
        steps.append((work, items := list(items)))
        return real(work, items)

    with (
        TemporaryDirectory() as folder,
        patch.multiple(sheet, _BATCH_ROWS=batch, _SAMPLE_ROWS=batch),
    ):
        write_files(Path(folder), 2000, rows, clean_id=False)
        users = [m for m in list(sys.modules.values()) if vars(m).get("on_workers") is real]
        for module in users:
            module.on_workers = recorded
        study = fedvrl.Study.load(Path(folder, "study.toml"))
        link_tables(load_tables(study), study, simulated_encoding_key(study))
        for module in users:
            module.on_workers = real
    return steps


def seconds(work, items) -> float:
    began = time.perf_counter()
    for _ in workers.on_workers(work, items):
        pass
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=480_000, help="of the partner")
    parser.add_argument("--batches", type=int, default=8)
    asked, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("This needs two cores.")
    steps, times = shared_steps(asked.rows, -(-asked.rows // asked.batches)), []
    with local_cluster() as cluster:
        for count, core in enumerate(cores[:2], 1):
            os.sched_setaffinity(0, [core])
            cluster.add_node(object_store_memory=10**9)
            os.sched_setaffinity(0, cores)
            with fedvrl.limits(ray=cluster.address):
                for work, items in steps:
                    seconds(work, items[:1] * count)
                times.append([seconds(work, items) for work, items in steps])
    names = [getattr(work, "func", work).__name__ for work, _ in steps]
    print(f"{asked.rows:,} rows in {asked.batches} batches: one worker, two, and the ratio")
    for name, one, two in (*zip(names, *times, strict=True), ("all", *map(sum, times))):
        print(f"  {name:12} {one:6.1f} s {two:6.1f} s {one / two:5.2f}")


if __name__ == "__main__":
    main()
