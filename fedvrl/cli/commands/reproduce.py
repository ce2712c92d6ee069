"""``fedvrl reproduce``."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli import console
from fedvrl.cli.options import AsJson, comma_list
from fedvrl.errors import InputError
from fedvrl.files import make_folder, write_file
from fedvrl.methods import choose

EXPERIMENTS = ("linkage-impact", "weak-labels")


def command(
    name: Annotated[str, typer.Argument(help=" or ".join(EXPERIMENTS) + ".")],
    data: Annotated[
        Path | None,
        typer.Option(help="The folder of public tables. Default: FEDVRL_DATA, else download them."),
    ] = None,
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
        from simulations.papers.linkage_impact import impact
        from simulations.papers.linkage_impact.figures import draw

        table = impact.reproduce(data, domains=names, noise=levels, seed=seed)
        document, shown = table.document(), table.show()
        draw_figures: Callable[[Path], object] = partial(draw, table.rows)
    else:
        from simulations.papers import weak_labels

        weak = weak_labels.reproduce(data, domains=names, seed=seed)
        document, shown = weak.document(), weak.show()
        draw_figures = weak.draw

    text = json.dumps(document, allow_nan=False)
    if as_json:
        typer.echo(text)
    else:
        console.out.print(shown)
    if out:
        write_file(out / f"{name}.json", text + "\n")
        draw_figures(out)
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
