"""``fedvrl link`` on large generated files, from CSV to CSV, and what blocking loses.

Half of each file has a partner, and a fifth of the second file's cells have an error.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks import linkage_cases as cases
from fedvrl.linkage import register_linker
from fedvrl.linkage.clk import BloomLinker

STUDY = """
[study]
label = "y"
[linkage]
method = "{method}"
identifiers = ["given_name", "surname", "date_of_birth", "postcode"]
[parties.a]
data = "a.csv"
labels = true
id = "entity"
[parties.b]
data = "b.csv"
id = "entity"
"""


def run_command(folder: Path, rows: int, method: str) -> float:
    """Print the time, peak memory and F1 of the command in a process of its own. Returns F1."""
    (folder / "study.toml").write_text(STUDY.format(method=method))
    command = [
        sys.executable,
        "-m",
        "fedvrl",
        "link",
        folder / "study.toml",
        "--out",
        folder / "links.csv",
    ]
    start = time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - start, status
    if status:
        sys.exit((folder / "log").read_text())
    links = pd.read_csv(folder / "links.csv")
    f1 = 2 * float((links["a"] == links["b"]).sum()) / (len(links) + round(rows / 2))
    print(
        f"{method}, {rows:,} a side: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), "
        f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB, F1 {f1:.4f}",
        flush=True,
    )
    return f1


def measure(rows: int, methods: tuple[str, ...]) -> float:
    with tempfile.TemporaryDirectory() as name:
        for party, file in zip("ab", cases.generated(rows), strict=True):
            file.assign(**{f"x_{party}": 1}).to_csv(Path(name, f"{party}.csv"), index=False)
        scores = [run_command(Path(name), rows, method) for method in methods]
    return scores[0]


def blocking_loss(rows: int) -> None:
    files, found = cases.generated(rows), []
    for blocked in False, True:
        register_linker("forced", BloomLinker(blocked=blocked))
        links = cases.link(files, method="forced")
        a, b = (f["entity"].to_numpy()[r] for f, r in zip(files, links.rows.values(), strict=True))
        found.append(set(a[a == b]))
    lost = len(found[0] - found[1]) / len(found[0])
    print(f"At {rows:,}, blocking loses {lost:.3%} of the true links of all pairs (target 0.5%)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="a tenth is the smaller size")
    rows = parser.parse_args().rows
    print("Target at 1,000,000: keys takes at most 1.5 times as long as clk.")
    small, large = measure(rows // 10, ("keys", "clk")), measure(rows, ("keys", "clk", "exact"))
    print(f"F1 changes by {large - small:+.4f} with ten times the rows (target: within 0.02)")
    blocking_loss(rows // 10)


if __name__ == "__main__":
    main()
