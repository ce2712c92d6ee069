"""What the linkage-free methods keep of the true join's gain over the lead alone.

python -m benchmarks.weak_labels [--tables four|others|a,b] [--splits N] [--methods a,b]

A table's share is (method - local) / (ideal - local) in AUC, each averaged over random column
splits. ``ideal`` comes from the same column split at full overlap, scored on the same rows.
"""

import argparse
from collections.abc import Sequence

import numpy as np

from fedvrl.study import Column, Study
from simulations import compare, split
from simulations.data.datasets import public_table

TABLES = {
    "four": "phishing,credit_default,adult,firm_teacher_clave",
    "others": "magic_gamma,page_blocks,wine_quality_white,wine_quality_red,qsar_biodegradation,"
    "splice,banknote,breast_cancer_wisconsin,blood_transfusion,ionosphere,sonar",
}
TARGETS = {("all", 1.0): 0.85, ("all", 0.0): 0.85, ("lead", 1.0): 0.20, ("lead", 0.0): 0.20}
"""The share that ``rados`` should reach on the four tables, by who has labels and by overlap."""
MOST_LOSS = 0.005
LEAST_GAIN = 0.01  # a table on which the true join gains less has no share


def set_up(table: str, labels: str, overlap: float, seed: int, shared: Sequence[str] = ()) -> Study:
    shared = shared or public_table(table).shared
    return split(table, shared=shared, overlap=overlap, labels=labels, identifiers=False, seed=seed)


def mean_aucs(studies: Sequence[Study], methods: Sequence[str]) -> dict[str, float]:
    found = [compare(study, methods, engine="clear") for study in studies]
    for results in found:
        if results.skipped:
            raise SystemExit(str(results.skipped))
    return {name: float(np.mean([r.methods[name].auc for r in found])) for name in methods}


def without_cuts(study: Study) -> Study:
    columns = {
        name: Column(bounds=column.bounds) if column.cuts else column
        for name, column in study.columns.items()
    }
    return study.replace(columns=columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", default="four")
    parser.add_argument("--splits", type=int, default=5, help="random column splits of each table")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--methods", default="rados", help="for drl, name --proportions")
    parser.add_argument("--labels", choices=["all", "lead"], help="only one of the two cases")
    parser.add_argument("--overlaps", default="1,0")
    parser.add_argument("--shared", default="", help="other shared columns, for a single table")
    parser.add_argument("--proportions", default="auto")
    parser.add_argument("--ridge", type=float, help="for the linkage-free methods")
    parser.add_argument("--no-cuts", action="store_true", help="let the lead choose the cuts")
    given = parser.parse_args()
    tables, methods = TABLES.get(given.tables, given.tables).split(","), given.methods.split(",")
    seeds = range(given.first_seed, given.first_seed + given.splits)
    shared = [name for name in given.shared.split(",") if name]
    settings = {"proportions": given.proportions, "ridge": given.ridge or "auto"}

    def studies(table: str, labels: str, overlap: float) -> list[Study]:
        made = [set_up(table, labels, overlap, seed, shared) for seed in seeds]
        return [without_cuts(study) for study in made] if given.no_cuts else made

    ideals = {table: mean_aucs(studies(table, "lead", 1), ["ideal"])["ideal"] for table in tables}
    for labels in [given.labels] if given.labels else ["all", "lead"]:
        for overlap in map(float, given.overlaps.split(",")):
            print(f"\nLabels: {labels}. Overlap: {overlap:g}. AUC, and share in brackets.")
            print(f"{'':24}{'local':>7}{'ideal':>7}" + "".join(f"{m:>16}" for m in methods))
            gains, possible = [], []
            for table in tables:
                made = studies(table, labels, overlap)
                local = mean_aucs(made, ["local"])["local"]
                aucs = mean_aucs([study.replace(**settings) for study in made], methods)
                gains.append([aucs[method] - local for method in methods])
                possible.append(ideals[table] - local)
                cells = (
                    f"{auc:9.3f}" + f"({(auc - local) / possible[-1]:.0%})".rjust(7)
                    if possible[-1] >= LEAST_GAIN
                    else f"{auc:9.3f}{'':7}"
                    for auc in aucs.values()
                )
                print(f"{table:24}{local:7.3f}{ideals[table]:7.3f}{''.join(cells)}", flush=True)
            report(np.array(gains), np.array(possible), TARGETS.get((labels, overlap)))


def report(gains: np.ndarray, possible: np.ndarray, target: float | None) -> None:
    """``gains`` is (tables, methods), and ``possible`` the true join's gain on each table."""
    counted = possible >= LEAST_GAIN
    if counted.any():
        shares = (gains[counted] / possible[counted, None]).mean(axis=0)
        wanted = f"   target for rados: {target:.0%}" if target else ""
        print(f"{'mean share':38}" + "".join(f"{share:16.0%}" for share in shares) + wanted)
    least = "".join(f"{gain:+16.3f}" for gain in gains.min(axis=0))
    print(f"{'least gain':38}{least}   target for rados: {-MOST_LOSS}")


if __name__ == "__main__":
    main()
