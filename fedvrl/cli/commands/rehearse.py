"""``fedvrl rehearse``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli.deployed import Methods, RealEngine, Score, attended, show
from fedvrl.cli.options import AsJson, StudyFile, party_files


def command(
    study: StudyFile,
    methods: Methods = "local,linked",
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

        results = rehearse(study, methods, engine, out, score, party_files(data or []))
    show(results, as_json)
