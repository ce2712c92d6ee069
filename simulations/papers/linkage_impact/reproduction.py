"""``fedvrl reproduce linkage-impact``: the experiments of Nock et al. (2021)."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from fedvrl import progress
from fedvrl.crypto.cores import on_all_cores
from fedvrl.errors import InputError
from fedvrl.methods import choose
from fedvrl.stored import Stored
from simulations.data.datasets import data_folder
from simulations.papers.linkage_impact import figures
from simulations.papers.linkage_impact.experiment import (
    CREDIT,
    FOLDS,
    LINKAGES,
    NOISE_LEVELS,
    Domain,
    paper_domains,
    run_fold,
)
from simulations.papers.linkage_impact.findings import Row, findings

_TABLES = {
    "Test error %, by linkage": LINKAGES[:7],
    "Test error %, with noise on the known labels": LINKAGES[7:],
}
_LEGEND = (
    "Stars mark a difference from greedy by a paired t-test over the folds: * p <= 0.01, "
    "** p <= 0.000001. knnK: labels learned from K neighbours. known: true labels."
)


class Reproduction(Stored):
    """The table, what it says of the paper's findings, and the domains left out of it."""

    what: ClassVar[str] = "reproduction"

    seed: int
    rows: tuple[Row, ...]
    findings: dict[str, str]
    skipped: dict[str, str]
    credits: tuple[str, ...]

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def show(self) -> RenderableType:
        left_out = [f"Left out {name}: {reason}" for name, reason in self.skipped.items()]
        return Group(
            *(self._table(title, linkages) for title, linkages in _TABLES.items()),
            Text(_LEGEND + "\n", "dim"),
            *(Text(f"- {line}") for line in [*self.findings.values(), *left_out]),
            Text("\n" + "\n".join(self.credits), "dim"),
        )

    def draw(self, folder: Path) -> list[Path]:
        return figures.draw(self.rows, folder)

    def _table(self, title: str, linkages: Sequence[str]) -> Table:
        heads = (name.replace("true_labels", "known").replace("n.", "0.") for name in linkages)
        table = Table("", *heads, title=title, box=box.SIMPLE_HEAD, padding=0)
        for domain, rows in groupby(self.rows, lambda row: row.domain):
            table.add_row(domain, style="bold")
            for row in rows:
                table.add_row(f"  p = {row.p:g}", *(_cell(row, name) for name in linkages))
                if row.published:
                    theirs = (f"{row.published[name]:5.2f}" for name in linkages)
                    table.add_row("  published", *theirs, style="dim")
        return table


def reproduce(
    data: Path | None = None,
    *,
    domains: Sequence[str] | None = None,
    noise: Sequence[float] | None = None,
    seed: int = 0,
) -> Reproduction:
    """Run ten folds of each domain at each level of noise on the shared columns, on all cores.

    With no ``domains`` named, those whose tables the data folder lacks are left out.
    """
    levels = list(dict.fromkeys(noise or NOISE_LEVELS))
    if bad := [p for p in levels if not 0 <= p <= 1]:
        raise InputError(f"Noise is a probability from 0 to 1, such as 0.3; {bad[0]:g} is not.")
    chosen, skipped = _choose(domains, data)
    tables = {domain.name: domain.load(data) for domain in chosen}
    for domain in chosen:
        if len(tables[domain.name][1]) < 2 * FOLDS:
            raise InputError(f"{domain.table.locate(data)} has too few rows. Replace it.")
    jobs = [(domain, fold) for domain in chosen for fold in range(FOLDS)]
    folds = []
    with progress.step("Linking and boosting", len(jobs)) as advance:
        for done in on_all_cores(
            lambda job: run_fold(job[0], *tables[job[0].name], job[1], levels, seed), jobs
        ):
            folds.append(done)
            advance(1)
    rows = tuple(
        Row.of(domain, p, folds[place * FOLDS : (place + 1) * FOLDS])
        for place, domain in enumerate(chosen)
        for p in levels
    )
    return Reproduction(
        seed=seed,
        rows=rows,
        findings=findings(rows),
        skipped=skipped,
        credits=(CREDIT, *dict.fromkeys(domain.table.credit for domain in chosen)),
    )


def _choose(names: Sequence[str] | None, data: Path | None) -> tuple[list[Domain], dict[str, str]]:
    known, folder = paper_domains(), data_folder(data)
    if names:
        return [known[choose(name, list(known), "domain")] for name in dict.fromkeys(names)], {}
    skipped = {
        name: f"the data folder has no {domain.table.name}.csv"
        for name, domain in known.items()
        if folder and not domain.table.found_in(folder)
    }
    if len(skipped) == len(known):
        raise InputError(
            f"{folder} holds none of the paper's tables, such as phishing.csv. Name another "
            "folder, or leave out --data and FEDVRL_DATA to download them."
        )
    return [domain for name, domain in known.items() if name not in skipped], skipped


def _cell(row: Row, linkage: str) -> Text:
    stars, better = row.stars(linkage), row.errors[linkage] < row.errors["greedy"]
    colour = ("green" if better else "red") if stars else ""
    return Text(f"{row.errors[linkage]:5.2f}{stars:<2}", colour)
