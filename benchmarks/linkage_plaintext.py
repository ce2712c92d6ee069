"""What privacy costs: F1 of the default linkage beside Splink, which sees the identifiers.

Splink's pairs are made one to one, the best first, as ours are. It is scored at a match
probability of 0.5, and at the threshold that the truth shows to be its best.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import linkage_cases as cases
from benchmarks.environments import Peer
from benchmarks.linkage_cases import Files
from benchmarks.linkage_quality import FREE_TEXT, TARGETS
from fedvrl.linkage import search
from fedvrl.linkage.links import Links

SPLINK = Peer("splink", ("splink==5.0.0", "pandas"))


def splink_f1(files: Files, ours: Links) -> tuple[float, float]:
    kinds = {i.column.replace(" ", "_"): i.kind for i in ours.settings.identifiers}
    with tempfile.TemporaryDirectory() as folder:
        for name, file in zip("ab", files, strict=True):
            plain = file.drop(columns="entity").apply(lambda column: column.str.lower())
            plain.columns = plain.columns.str.replace(" ", "_")
            plain.to_csv(Path(folder, f"{name}.csv"), index=False)
        script = Path(__file__).parent / "peers" / "splink_pairs.py"
        pairs = np.array(SPLINK.run(script, folder, json.dumps(kinds)))
    pairs = pairs[np.random.default_rng(0).permutation(len(pairs))]  # the files may be in one order
    pairs = pairs[np.argsort(-pairs[:, 2], kind="stable")]
    left, right = pairs[:, :2].T.astype(np.int64, order="C")
    kept = search.greedy(left, right + len(files[0]), sum(map(len, files)))
    links = Links({"a": left[kept], "b": right[kept]}, pairs[kept, 2], ours.settings)
    f1 = cases.accuracy(files, links)[1]
    return float(f1[np.sum(links.scores >= 0)]), float(f1.max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEDVRL_DATA"))
    parser.add_argument("names", nargs="*", help="the sets to link; by default all")
    options = parser.parse_args()
    data = options.data
    sets = {"generated": cases.generated(3000, typos=0.3)}
    if data:
        sets |= {name: cases.public(data, name) for name in TARGETS | FREE_TEXT}
        sets["counties"] = cases.counties(data)
    print(f"{'':14}{'fedvrl':>8}{'Splink':>8}{'at best':>9}{'gap':>8}{'to best':>9}")
    for name in options.names or sets:
        files = sets[name]
        links = cases.link(files)
        ours, (plain, best) = cases.accuracy(files, links)[1][-1], splink_f1(files, links)
        print(
            f"{name:14}{ours:8.3f}{plain:8.3f}{best:9.3f}{ours - plain:+8.3f}{ours - best:+9.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
