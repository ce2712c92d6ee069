"""Encoding beside clkhash, and comparing beside anonlink: python -m benchmarks.linkage_speed

Both encoders start from one CSV file, and set as many bits. Both comparisons get the same
filters of 1024 bits, and keep six neighbours a row.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks import linkage_cases as cases
from benchmarks.environments import Peer
from fedvrl.linkage import schema, search
from fedvrl.linkage.cleaning import standardise
from fedvrl.linkage.clk import BloomLinker
from fedvrl.linkage.encodings import BITS, Codes
from simulations.data.people import IDENTIFIERS

ANONLINK = Peer("anonlink", ("anonlink==0.15.3", "clkhash==0.18.3"))
REPEATS = 3


def encode(path: Path) -> Codes:
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    identifiers, _ = schema.agree_on_columns(
        IDENTIFIERS, {"a": [schema.describe_column(table[c]) for c in table]}
    )
    columns = [standardise(table[found.column], found, "a") for found in identifiers]
    return BloomLinker().encode(columns, identifiers, cases.KEY)


def fastest(work: Callable[[], object]) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(REPEATS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="to encode; a fifth are compared")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder, side = Path(name), rows // 5
        people = folder / "people.csv"
        cases.generated(rows)[1][list(IDENTIFIERS)].to_csv(people, index=False)
        filters = encode(people)
        left, right = filters[:side], filters[side : 2 * side]
        left.tofile(folder / "a.bin")
        right.tofile(folder / "b.bin")
        ours = {
            "encode": fastest(lambda: encode(people)),
            "compare": fastest(lambda: search.nearest(left, right)),
        }
        script = Path(__file__).with_name("peers") / "anonlink_rates.py"
        theirs = ANONLINK.run(script, folder, round(schema.FILL * BITS / len(IDENTIFIERS)), REPEATS)
    for task, peer, count, unit, target in (
        ("encode", "clkhash", rows, "rows", 3),
        ("compare", "anonlink", side**2, "pairs", 1.5),
    ):
        print(
            f"{task}: fedvrl {count / ours[task]:,.0f} {unit}/s, "
            f"{peer} {count / theirs[task]:,.0f}: "
            f"{theirs[task] / ours[task]:.1f} times (target {target})"
        )


if __name__ == "__main__":
    main()
