"""``fedvrl party``."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli.deployed import Keys, Timeout, Wait, attended
from fedvrl.cli.options import StudyFile
from fedvrl.deployment.defaults import DEFAULT_TIMEOUT, DEFAULT_WAIT


def command(
    study: StudyFile,
    name: Annotated[str, typer.Option(metavar="PARTY", help="This party's name in the study.")],
    connect: Annotated[str, typer.Option(metavar="HOST[:PORT]", help="The coordinator.")],
    keys: Keys = Path(),
    consent: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default NAME.consent.toml, beside the keys."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For its model parts and the log of what it sent.")
    ] = Path("out"),
    data: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The lead's rows to score, or a partner's to look up."),
    ] = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Take part in a study, beside your own file. Needs only an outgoing connection."""
    with attended():
        from clients.hosting.node import run_party

        run_party(
            study,
            name,
            connect=connect,
            keys=keys,
            consent=consent,
            out=out,
            data=data,
            timeout=timeout,
            wait=wait,
        )
