"""From CSV files to a model with the ``shares`` engine: python -m benchmarks.scale

Each figure is one ``fedvrl train`` in a process of its own, start-up and reading included.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.numeric_study import write_study

TYPOS = {"exact": 0.0, "keys": 0.2}
TARGET_SECONDS = {"exact": 90, "keys": 300}
TARGET_GB = 8
TARGET_GROWTH = 12


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float
    printed: str


def measure(*arguments: object) -> Measured:
    began = time.perf_counter()
    command = [sys.executable, "-m", "fedvrl", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        printed = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(printed)
    return Measured(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9, printed)


def train(
    rows: int, columns: int, linkage: str, basis: str = "auto", *, with_link: bool = False
) -> Measured:
    settings = {"basis": basis, "linkage": {"method": linkage}}
    with TemporaryDirectory() as scratch:
        # In another process: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            study = pool.submit(
                write_study, Path(scratch), rows, columns, 1, TYPOS[linkage], **settings
            ).result()
        run = measure("train", study, "--engine", "shares", "--out", Path(scratch) / "model")
        linked = ""
        if linkage == "keys" and with_link:
            linked = measure("link", study, "--out", Path(scratch) / "links.csv").printed
    print(f"{linkage}, {rows:,} rows of {columns} + {columns} {basis} columns:", end=" ")
    print(f"{run.seconds:.1f} s, {run.gigabytes:.1f} GB")
    for line in run.printed.splitlines():
        if "traffic" in line or "linked," in line:
            print(f"  {line}", flush=True)
    for line in linked.splitlines():
        if "F1" in line:
            print(f"  fedvrl link: {line.strip()}", flush=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="at each of two parties")
    parser.add_argument("--only", choices=["exact", "keys", "wide"])
    parser.add_argument("--link", action="store_true", help="also show the F1 of fedvrl link")
    options = parser.parse_args()
    if options.only in (None, "exact"):
        train(2000, 12, "exact")  # compiles the kernels, which are then cached
        small, large = (train(rows, 12, "exact") for rows in (options.rows // 10, options.rows))
        growth = large.seconds / small.seconds
        print(f"Ten times the rows: {growth:.1f} times the time (at most {TARGET_GROWTH})")
    if options.only in (None, "keys"):
        train(options.rows, 12, "keys", with_link=options.link)
    if options.only in (None, "wide"):
        train(options.rows // 10, 32, "exact", "binned")
    print(f"Targets at a million rows: {TARGET_SECONDS} seconds, under {TARGET_GB} GB")


if __name__ == "__main__":
    main()
