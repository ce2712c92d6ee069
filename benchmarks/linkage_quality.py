"""The default linkage, with no truth and no tuning: python -m benchmarks.linkage_quality

The public files are FEBRL 4 (Christen), anonlink's tutorial data (CSIRO Data61), a cut of Splink's
historical figures (UK Ministry of Justice) and abt-buy (Koepcke, Thor and Rahm). The defaults were
chosen with them in view. The generated people and firms are from a seed that was not.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import linkage_cases as cases
from benchmarks.linkage_cases import Files

TARGETS = {"febrl-full": 0.998, "febrl-hard": 0.984, "three-party": 0.94, "historical": 0.867}
FREE_TEXT = {"abt-buy": 0.92, "counties": 0.945}
OVERLAPS = (0.05, 0.1, 0.25, 0.5, 0.75, 1.0)
ROWS = 1400
SEED = 11
"""No constant was chosen on the people or the firms of this seed."""

SPOILERS = (
    cases.respelled,
    cases.with_duplicates,
    cases.with_relatives,
    cases.with_households,
    partial(cases.with_households, scattered=True),
)


def thresholds(name: str, files: Files, seeds: int) -> None:
    losses, errors, strays = [], [], []
    for seed in range(seeds):
        strays.append(len(cases.link(cases.subsample(files, ROWS, 0, seed))) / ROWS)
        for overlap in OVERLAPS:
            sample = cases.subsample(files, ROWS, overlap, seed)
            links = cases.link(sample)
            precision, f1 = (curve[-1] for curve in cases.accuracy(sample, links))
            losses.append(
                cases.accuracy(sample, cases.link(sample, method="keys", threshold=0))[1].max() - f1
            )
            if overlap >= 0.25:
                errors.append(abs((links.estimated_precision or 0) - precision))
    print(f"{name:26}{np.mean(losses):12.4f}{max(errors):18.4f}{max(strays):18.2%}", flush=True)


def others(files: Files) -> str:
    """F1 under ``clk``, and with the keys that two parties alone would send."""
    study = cases.study_of(files).replace(coordinator="a")
    between_two = cases.accuracy(files, cases.link_study(study))[1][-1]
    return f"{cases.f1(files, method='clk'):8.4f}{between_two:8.4f}"


def show(name: str, files: Files) -> None:
    links = cases.link(files)
    precision, f1 = (curve[-1] for curve in cases.accuracy(files, links))
    known = files[0]["entity"].isin(files[1]["entity"]).sum()
    print(
        f"{name:26}F1 {f1:.4f}, precision {precision:.3f} (estimated "
        f"{links.estimated_precision or 0:.3f}), {len(links):,} links for {known:,} rows",
        flush=True,
    )


def free_text(sets: dict[str, Files]) -> None:
    print(f"\nOne column of free text. Targets: {FREE_TEXT}.")
    for name, files in sets.items():
        show(name, files)
        print(f"  clk, and between two parties:{others(files)}")
        for overlap in 0.75, 0.5, 0.25, 0:
            show(f"  overlap {overlap:.0%}", cases.subsample(files, 500, overlap, 0))


def repeats(files: Files) -> None:
    print("\nfebrl-hard, each row 1 to 5 times. Targets: F1 0.96, the estimate within 0.03.")
    for typos in 0.1, 0.2, 0.3:
        show(f"  errors in {typos:.0%} of cells", cases.repeated(files, typos))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("FEDVRL_DATA"))
    parser.add_argument("--seeds", type=int, default=3, help="subsamples at each overlap")
    options = parser.parse_args()
    sets = {name: cases.public(options.data, name) for name in TARGETS if options.data}
    if sets:
        sets["febrl-hard, no postcode"] = tuple(
            f.drop(columns="postcode") for f in sets["febrl-hard"]
        )
    else:
        print("Without --data or FEDVRL_DATA, only generated people are linked.")
    sets["firms"] = cases.organisations(3000, seed=SEED)
    sets["generated"] = cases.generated(3000, typos=0.3, seed=SEED)
    sets["generated, no birth date"] = tuple(
        f.drop(columns="date_of_birth") for f in sets["generated"]
    )

    print("F1, and its change. Targets: respelled within 0.01; the others within 0.05.")
    print(
        f"{'':26}{'F1':>8}{'target':>8}{'clk':>8}{'two':>8}{'respelled':>11}{'duplicates':>12}{'relatives':>11}"
        f"{'households':>12}{'scattered':>11}"
    )
    for name, files in sets.items():
        base = cases.f1(files)
        people = name != "firms"  # which have no relatives
        a, b, c, d, e = (
            cases.f1(spoil(files)) - base if people or place < 2 else np.nan
            for place, spoil in enumerate(SPOILERS)
        )
        print(
            f"{name:26}{base:8.4f}{TARGETS.get(name, ''):8}{others(files)}"
            f"{a:+11.4f}{b:+12.4f}{c:+11.4f}{d:+12.4f}{e:+11.4f}",
            flush=True,
        )
    change = cases.f1(cases.generated(3000, typos=0.3, seed=SEED, households=0.5)) - cases.f1(
        sets["generated"]
    )
    print(f"Generated, with half the people in households that span the files: {change:+.4f}")
    if options.data:
        three = cases.public(options.data, "three-party", "abc")
        print(f"three-party, all three: {cases.f1(three):.4f}")

        titles, counties = cases.public(options.data, "abt-buy"), cases.counties(options.data)
        firms = cases.only(sets["firms"], ["company"])
        free_text({"abt-buy": titles, "counties": counties, "names of firms": firms})
        repeats(sets["febrl-hard"])

    few, many = cases.generated(300_000, seed=SEED)
    show("\n1,000 against 300,000", (few.sample(1000, random_state=0), many))

    print(f"\nSubsamples of {ROWS} rows a side, at overlaps from 5% to 100%, and with none.")
    print(f"{'':26}{'mean F1 lost':>12}{'precision off by':>18}{'linked of none':>18}")
    print(f"{'target':26}{'0.02':>12}{'0.05':>18}{'0.3%':>18}")
    for name, files in sets.items():
        thresholds(name, files, options.seeds)


if __name__ == "__main__":
    main()
