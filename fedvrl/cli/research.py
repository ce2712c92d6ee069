"""The commands for research: ``sweep`` and ``reproduce``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table

from fedvrl.cli import console
from fedvrl.cli.console import AsJson, PublicTables, comma_list
from fedvrl.errors import InputError
from fedvrl.files import make_folder, write_file
from fedvrl.methods import choose

if TYPE_CHECKING:
    import pandas as pd

    from simulations.papers.linkage_impact.reproduction import Reproduction
    from simulations.papers.weak_labels import WeakLabels

EXPERIMENTS = ("linkage-impact", "weak-labels")

_MOST_LINES = 40


def sweep_command(
    plan: Annotated[Path, typer.Argument(metavar="SWEEP", help="The sweep file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A folder for the tables and plots.")],
    data: PublicTables = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes to use. Default: one for each core.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Run on this Ray cluster instead.")
    ] = None,
) -> None:
    """Compare the methods over a grid of linkage error, overlap, noise, epsilon and parties.

    After an interruption, the same command goes on where it stopped. A sweep file can be as
    short as this:

    ```toml
    [sweep]
    table = "phishing"

    [grid]
    wrong_links = [0, 0.3, 0.6]
    epsilon = [0.1, 1]
    seeds = 5
    ```
    """
    from simulations import sweep

    console.run_and_show(lambda: sweep(plan, out, data=data, workers=workers, ray=ray), _show_best)
    console.tell(f"Wrote results.csv, summary.csv, best.csv and the plots to {out}.")


def _show_best(runs: "pd.DataFrame") -> None:
    from simulations.sweeps.plan import AXES
    from simulations.sweeps.summary import best_methods

    best = best_methods(runs)
    varied = [axis for axis in AXES if best[axis].nunique() > 1]
    table = Table(*varied, "best", "net gain", "next", box=box.SIMPLE_HEAD)
    for row in best.head(_MOST_LINES).to_dict("records"):
        behind = row["next"] and f"{row['next']}, {'behind' if row['clear'] else 'cannot tell'}"
        gain = f"{row['net_gain']:+.3f}"
        table.add_row(*(f"{row[axis]:g}" for axis in varied), row["best"], gain, behind)
    if len(best) > _MOST_LINES:
        table.caption = f"{len(best) - _MOST_LINES} more lines are in best.csv"
    console.out.print(table)


def reproduce_command(
    name: Annotated[str, typer.Argument(help=" or ".join(EXPERIMENTS) + ".")],
    data: PublicTables = None,
    domains: Annotated[
        str | None, typer.Option(help="Which tables to run, with commas between. Default: all.")
    ] = None,
    noise: Annotated[
        str | None,
        typer.Option(help="linkage-impact: noise on the shared columns. Default: 0.05,0.1,0.3."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the folds, splits and noise.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the results and their figures.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Repeat a published experiment on public tables.

    **linkage-impact** is Nock et al. (2021): what wrong links do to a model. **weak-labels** is
    Hardy, Henecka and Nock: learning with no linkage, where one party has no labels.
    """
    choose(name, EXPERIMENTS, "experiment")
    names, levels = _items(domains, "--domains"), _numbers(_items(noise, "--noise"))
    if levels and name != "linkage-impact":
        raise InputError("--noise belongs to linkage-impact. Leave it out.")
    if out:
        make_folder(out)

    if name == "linkage-impact":
        from simulations.papers.linkage_impact import reproduction

        found: Reproduction | WeakLabels = reproduction.reproduce(
            data, domains=names, noise=levels, seed=seed
        )
    else:
        from simulations.papers import weak_labels

        found = weak_labels.reproduce(data, domains=names, seed=seed)

    text = json.dumps(found.document(), allow_nan=False)
    if as_json:
        print(text)
    else:
        console.out.print(found.show())
    if out:
        write_file(out / f"{name}.json", text + "\n")
        found.draw(out)
        console.tell(f"Wrote the results to {out}.")
    elif name == "linkage-impact" and not as_json:
        console.tell("Add --out FOLDER for the figures of margins and immunity.")


def _items(text: str | None, option: str) -> list[str] | None:
    if text is None:
        return None
    if items := comma_list(text):
        return items
    raise InputError(f"{option} is empty. List its values with commas between, or leave it out.")


def _numbers(items: list[str] | None) -> list[float] | None:
    try:
        return None if items is None else [float(item) for item in items]
    except ValueError:
        raise InputError("--noise takes numbers with commas between, such as 0.1,0.3.") from None
