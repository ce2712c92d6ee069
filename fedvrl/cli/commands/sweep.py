"""``fedvrl sweep``."""

from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from fedvrl.cli import console
from fedvrl.files import UnsavedResult

_MOST_LINES = 40


def command(
    plan: Annotated[Path, typer.Argument(metavar="SWEEP", help="The sweep file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A folder for the tables and plots.")],
    data: Annotated[
        Path | None,
        typer.Option(help="The folder of public tables. Default: FEDVRL_DATA, else download them."),
    ] = None,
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
    from simulations.sweeps.plan import AXES
    from simulations.sweeps.running import sweep
    from simulations.sweeps.summary import best_methods

    unsaved = None
    try:
        runs = sweep(plan, out, data=data, workers=workers, ray=ray)
    except UnsavedResult as error:
        runs, unsaved = error.result, error
    best = best_methods(runs)
    varied = [axis for axis in AXES if best[axis].nunique() > 1]
    table = Table(*varied, "best", "AUC gained", "next", box=box.SIMPLE_HEAD)
    for row in best.head(_MOST_LINES).to_dict("records"):
        behind = row["next"] and f"{row['next']}, {'behind' if row['clear'] else 'cannot tell'}"
        table.add_row(*(f"{row[a]:g}" for a in varied), row["best"], f"{row['gain']:+.3f}", behind)
    if len(best) > _MOST_LINES:
        table.caption = f"{len(best) - _MOST_LINES} more lines are in best.csv"
    console.out.print(table)
    if unsaved:
        raise unsaved
    console.tell(f"Wrote results.csv, summary.csv, best.csv and the plots to {out}.")
