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


def csv_file(path: Path) -> Path:
    """Refuse a name under which other programs would not open a CSV file."""
    if path.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise InputError(f"--out is written as CSV. Name it {path.with_suffix('.csv')}.")
    return path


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
