"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from fedvrl.errors import InputError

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


def party_files(pairs: list[str]) -> dict[str, Path]:
    files = {}
    for pair in pairs:
        party, _, file = pair.partition("=")
        if not (party and file):
            raise InputError(f'--data takes PARTY=FILE, as in --data bank=new.csv, not "{pair}".')
        if party in files:
            raise InputError(f"--data names {party} twice. Give each party one file.")
        files[party] = Path(file)
    return files
