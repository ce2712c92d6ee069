"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
Engine = Annotated[
    str,
    typer.Option(
        metavar="E", help="How the join is hidden: paillier, shares, or clear (unprotected)."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
