"""What dp-rados keeps of the true join's gain over the lead alone, for epsilon from 0.1 to 10.

python -m benchmarks.privacy_budget [--tables four|others|a,b] [--splits N] [--plot FILE]

A table's share is (dp-rados - local) / (ideal - local) in AUC, each averaged over the splits.
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.weak_labels import LEAST_GAIN, TABLES, mean_aucs, set_up
from fedvrl.files import replacing
from fedvrl.study import Column, Study
from simulations.plotting import COLOURS, legend_below, panels

EPSILONS = "0.1,0.3,1,3,10"
TARGET = 0.75
LABELS = {"all": "Labels at every party", "lead": "Labels at the lead alone"}

Aucs = Mapping[str | float, float]
"""Of ``local``, of ``ideal``, and of dp-rados at each epsilon."""


def with_full_range(study: Study) -> Study:
    columns = dict(study.columns)
    for party in study.parties.values():
        for name in party.data.columns.intersection(list(columns)):
            if columns[name].bounds:
                bounds = float(party.data[name].min()), float(party.data[name].max())
                columns[name] = Column(bounds=bounds, cuts=columns[name].cuts)
    return study.replace(columns=columns)


def measure(studies: Sequence[Study], epsilons: Sequence[float]) -> Aucs:
    aucs: dict[str | float, float] = {**mean_aucs(studies, ["local", "ideal"])}
    for epsilon in epsilons:
        private = [study.replace(privacy={"epsilon": epsilon}) for study in studies]
        aucs[epsilon] = mean_aucs(private, ["dp-rados"])["dp-rados"]
    return aucs


def shares(aucs: Aucs, epsilons: Sequence[float]) -> np.ndarray:
    return (np.array([aucs[e] for e in epsilons]) - aucs["local"]) / (aucs["ideal"] - aucs["local"])


def draw(measured: Mapping[str, Mapping[str, Aucs]], epsilons: Sequence[float], path: Path) -> None:
    import matplotlib as mpl

    figure, places = panels(len(measured), 2)
    for axes, (labels, tables) in zip(places, measured.items(), strict=True):
        lines = {table: 100 * shares(aucs, epsilons) for table, aucs in tables.items()}
        for (table, line), colour in zip(lines.items(), COLOURS, strict=False):
            axes.plot(epsilons, line, color=colour, linewidth=1, label=table)
        axes.plot(epsilons, np.mean(list(lines.values()), axis=0), "ko-", label="mean")
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.set(title=LABELS[labels], xscale="log")
        axes.set_xticks(epsilons, [f"{epsilon:g}" for epsilon in epsilons])
        axes.minorticks_off()
    limits = [axes.get_ylim() for axes in places]
    for axes in places:
        axes.set_ylim(np.min(limits), max(np.max(limits), 100))
    legend_below(figure, "epsilon for each party", "share of the true join's gain (%)")
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), replacing(path) as stream:
        figure.savefig(stream, format=path.suffix[1:], metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", default="four", help="four, others, or names with commas")
    parser.add_argument("--splits", type=int, default=5, help="random column splits of each table")
    parser.add_argument("--epsilons", default=EPSILONS)
    parser.add_argument("--labels", choices=list(LABELS), help="only one of the two cases")
    parser.add_argument(
        "--full-range", action="store_true", help="bounds that hold every value, not 99%% of them"
    )
    parser.add_argument("--plot", type=Path, help="write the figure here, as SVG or PNG")
    given = parser.parse_args()
    epsilons = [float(epsilon) for epsilon in given.epsilons.split(",")]
    measured: dict[str, dict[str, Aucs]] = {}
    for labels in [given.labels] if given.labels else LABELS:
        print(f"\n{LABELS[labels]}: AUC, then dp-rados at each epsilon")
        print(f"{'':24}{'local':>7}{'ideal':>7}", *(f"{epsilon:6g}" for epsilon in epsilons))
        tables = measured[labels] = {}
        for table in TABLES.get(given.tables, given.tables).split(","):
            studies = [set_up(table, labels, 1, seed) for seed in range(given.splits)]
            if given.full_range:
                studies = [with_full_range(study) for study in studies]
            aucs = tables[table] = measure(studies, epsilons)
            row = (f"{aucs[key]:6.3f}" for key in ("local", "ideal", *epsilons))
            print(f"{table:24}", *row, flush=True)
        counted = [aucs for aucs in tables.values() if aucs["ideal"] - aucs["local"] >= LEAST_GAIN]
        if not counted:
            continue
        mean = np.mean([shares(aucs, epsilons) for aucs in counted], axis=0)
        print(f"{'share':38}", *(f"{share:6.0%}" for share in mean))
        if labels == "all" and 1 in epsilons and given.tables == "four":
            print(f"At epsilon = 1: {mean[epsilons.index(1)]:.0%}; target at least {TARGET:.0%}")
    if given.plot:
        draw(measured, epsilons, given.plot)


if __name__ == "__main__":
    main()
