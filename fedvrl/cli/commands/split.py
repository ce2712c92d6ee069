"""``fedvrl split``."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli import console
from fedvrl.cli.options import comma_list
from fedvrl.errors import InputError


def command(
    table: Annotated[str, typer.Argument(help="A table's file, or a public table's name.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files and the study go.")],
    label: Annotated[str | None, typer.Option(metavar="COL", help="The column to predict.")] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="V", help="The label's value that means yes.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="KIND", help="binary, regression or multiclass. Default: by the label."
        ),
    ] = None,
    shared: Annotated[str, typer.Option(metavar="A,B", help="Columns for every party.")] = "",
    ignore: Annotated[str, typer.Option(metavar="A,B", help="Columns for no party.")] = "",
    parties: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Deal the other columns at random to N parties (default 2)."
        ),
    ] = None,
    party: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B", help="Or name each party and its columns, the lead first."
        ),
    ] = None,
    overlap: Annotated[
        float, typer.Option(metavar="F", help="The share of a party's rows that all parties have.")
    ] = 0.8,
    typos: Annotated[
        float, typer.Option(metavar="F", help="The share of a partner's identifier cells in error.")
    ] = 0.1,
    labels: Annotated[str, typer.Option(metavar="lead|all", help="Who has the label.")] = "lead",
    identifiers: Annotated[
        bool, typer.Option(help="Invent names, birth dates and postcodes to link on.")
    ] = True,
    seed: Annotated[int, typer.Option(metavar="N", help="Fixes every random choice.")] = 0,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder that holds the public tables.")
    ] = None,
) -> None:
    """Split one table among parties, with invented people, and write their study."""
    from simulations import split

    if party and parties is not None:
        raise InputError("--parties and --party both choose the parties. Give only one of them.")
    console.show_log(logging.INFO)
    study = split(
        table,
        label,
        positive=positive,
        task=task,
        shared=comma_list(shared),
        ignore=comma_list(ignore),
        parties=_named(party) if party else 2 if parties is None else parties,
        overlap=overlap,
        typos=typos,
        labels=labels,
        identifiers=identifiers,
        seed=seed,
        data=data,
        out=out,
    )
    written = shlex.quote(str(out / "study.toml"))
    summary = f"Wrote a file for each of {', '.join(study.names)}. Next: fedvrl compare {written}"
    console.out.print(console.plain(summary), soft_wrap=True)


def _named(arguments: list[str]) -> dict[str, list[str]]:
    parties = {}
    for argument in arguments:
        name, equals, columns = argument.partition("=")
        if not equals or name.strip() in parties:
            raise InputError(
                f'Cannot use --party "{argument}". Give each party once, as NAME=COLUMN,COLUMN.'
            )
        parties[name.strip()] = comma_list(columns)
    return parties
