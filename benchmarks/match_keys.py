"""How well ``keys`` links with no truth and no tuning, beside ``clk``."""

import argparse
import os
from pathlib import Path

from benchmarks import linkage_cases as cases

TARGETS = {"febrl-full": 0.998, "febrl-hard": 0.975, "three-party": 0.92, "historical": 0.82}
ROWS = 1400


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEDVRL_DATA"))
    options = parser.parse_args()
    sets = {name: cases.public(options.data, name) for name in TARGETS if options.data}
    sets["generated"] = cases.generated(3000, typos=0.3)
    print("F1. With 15% duplicates febrl-hard should reach 0.93, and of none 0.5% may link.")
    print(f"{'':14}    keys  target     clk  duplicates  relatives  of none")
    for name, files in sets.items():
        spoiled = (spoil(files) for spoil in (cases.with_duplicates, cases.with_relatives))
        plain, twice, kin = (cases.f1(each, method="keys") for each in (files, *spoiled))
        strays = len(cases.link(cases.subsample(files, ROWS, 0, 0), method="keys")) / ROWS
        print(
            f"{name:14}{plain:8.4f}{TARGETS.get(name, ''):8}{cases.f1(files):8.4f}{twice:12.4f}"
            f"{kin:11.4f}{strays:9.2%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
