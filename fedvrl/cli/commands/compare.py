"""``fedvrl compare``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli import console
from fedvrl.cli.options import AsJson, Engine
from fedvrl.files import UnsavedResult
from fedvrl.methods import names


def command(
    study: Annotated[
        Path | None,
        typer.Argument(help="The study file. Without one, a synthetic bank and insurer."),
    ] = None,
    methods: Annotated[
        str, typer.Option(metavar="A,B", help=f"Any of: {', '.join(names())}.")
    ] = ",".join(names(lambda method: method.by_default)),
    engine: Engine = "paillier",
    runtime: Annotated[
        str, typer.Option(metavar="local|ray", help="In this process, or on Flower's Ray runtime.")
    ] = "local",
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write results.json, report.html and scores.csv here."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Train each method in a simulation, and say which is worth it."""
    from fedvrl.report.terminal import render
    from simulations import compare

    unsaved = None
    try:
        results = compare(study, methods, engine=engine, runtime=runtime, out=out)
    except UnsavedResult as error:
        results, unsaved = error.result, error
    if as_json:
        print(results.model_dump_json(indent=2))
    else:
        console.out.print(render(results))
    for warning in results.warnings:
        console.tell(warning, "Warning: ", "yellow")
    if unsaved:
        raise unsaved
    if out is not None:
        console.tell(
            f"Wrote {out / 'report.html'}, {out / 'results.json'} and {out / 'scores.csv'}."
        )
