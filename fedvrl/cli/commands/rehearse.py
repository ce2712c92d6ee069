"""``fedvrl rehearse``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli.deployed import Methods, RealEngine, Score, attended, show
from fedvrl.cli.options import AsJson, StudyFile, party_files
from fedvrl.deployment.defaults import DEFAULT_METHODS
from fedvrl.files import UnsavedResult


def command(
    study: StudyFile,
    methods: Methods = DEFAULT_METHODS,
    engine: RealEngine = "paillier",
    score: Score = None,
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="PARTY=FILE", help="For `--score`, in place of the study's file."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the results, the models and the parties' logs."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Try a real deployment on this machine: separate processes, TLS and throw-away keys."""
    with attended():
        from simulations.runtimes.rehearsal import rehearse

        try:
            results = rehearse(study, methods, engine, out, score, party_files(data or []))
        except UnsavedResult as error:
            show(error.result, as_json)
            raise
    show(results, as_json)
