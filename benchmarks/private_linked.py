"""What dp-linked and dp-rados keep of linked's gain over the lead alone, with labels at the lead.
python -m benchmarks.private_linked [--tables large|small|a,b] [--splits N] [--epsilons 0.5,1,3]

A table's share is (method - local) / (linked - local) in AUC, each averaged over random column
splits. The last line sums the gains over the tables before it divides. The parties have 80% of
their people in common, and link them exactly.
"""

import argparse

import numpy as np

from benchmarks.weak_labels import LEAST_GAIN, TABLES, mean_aucs
from fedvrl.study import Study
from simulations import split
from simulations.data.datasets import public_table

SIZES = {
    "large": f"{TABLES['four']},magic_gamma",
    "small": TABLES["others"]
    .removeprefix("magic_gamma,")
    .removesuffix(",sonar"),  # too few to link
}
PRIVATE = ("dp-linked", "dp-rados")
TARGET = 0.9


def set_up(table: str, seed: int, basis: str) -> Study:
    study = split(table, shared=public_table(table).shared, typos=0, seed=seed)
    return study.replace(basis=basis, linkage={"method": "exact"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", default="large", help="large, small, or names with commas")
    parser.add_argument("--splits", type=int, default=3, help="random column splits of each table")
    parser.add_argument("--epsilons", default="1")
    parser.add_argument("--basis", default="linear", choices=["linear", "binned"])
    given = parser.parse_args()
    cases = [(name, float(e)) for name in PRIVATE for e in given.epsilons.split(",")]
    print(f"{'AUC':24}{'local':>7}{'linked':>7}", *(f"{f'{n} {e:g}':>16}" for n, e in cases))
    total = np.zeros(1 + len(cases))
    for table in SIZES.get(given.tables, given.tables).split(","):
        studies = [set_up(table, seed, given.basis) for seed in range(given.splits)]
        aucs = {}
        for epsilon in dict.fromkeys(epsilon for _, epsilon in cases):
            private = [study.replace(privacy={"epsilon": epsilon}) for study in studies]
            found = mean_aucs(private, [*PRIVATE, *([] if aucs else ["local", "linked"])])
            aucs |= {(name, epsilon if name in PRIVATE else 0.0): x for name, x in found.items()}
        local, linked = aucs["local", 0], aucs["linked", 0]
        gains = np.array([linked, *(aucs[case] for case in cases)]) - local
        total += gains
        kept = [f"({gain / gains[0]:5.0%})" * (linked - local >= LEAST_GAIN) for gain in gains[1:]]
        cells = (f"{aucs[case]:8.3f} {share:7}" for case, share in zip(cases, kept, strict=True))
        print(f"{table:24}{local:7.3f}{linked:7.3f}", *cells, flush=True)
    print(f"{'share':38}", *(f"{gain / total[0]:16.0%}" for gain in total[1:]))
    if given.tables == "large":
        print(f"The target for dp-linked at epsilon 1 is at least {TARGET:.0%}.")


if __name__ == "__main__":
    main()
