"""Arguments and options that several commands take."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from fedvrl.errors import InputError
from fedvrl.files import make_folder

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
Engine = Annotated[
    str,
    typer.Option(
        metavar="E", help="How the join is hidden: paillier, shares, or clear (unprotected)."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Positive = Annotated[
    str | None, typer.Option(metavar="V", help="The label's value that means yes.")
]
TaskName = Annotated[
    str | None,
    typer.Option(metavar="KIND", help="binary, regression or multiclass. Default: by the label."),
]
PublicTables = Annotated[
    Path | None,
    typer.Option(help="The folder of public tables. Default: FEDVRL_DATA, else download them."),
]


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def prepare_csv(out: Path, inputs: Iterable[object]) -> None:
    """Make the folder of ``--out``, unless it would replace an input or not open as CSV."""
    if out.is_dir() or out.resolve() in [p.resolve() for p in inputs if isinstance(p, Path)]:
        raise InputError(f"--out {out} is a folder or an input. Name a new file.")
    if out.suffix.lower() in (".xlsx", ".xls", ".parquet"):
        raise InputError(f"--out is written as CSV. Name it {out.with_suffix('.csv')}.")
    make_folder(out.parent)


def party_files(pairs: list[str]) -> dict[str, Path]:
    """Parse the values of ``--data PARTY=FILE``."""
    files = {}
    for pair in pairs:
        party, _, file = pair.partition("=")
        if not (party and file):
            raise InputError(f'--data takes PARTY=FILE, as in --data bank=new.csv, not "{pair}".')
        if party in files:
            raise InputError(f"--data names {party} twice. Give each party one file.")
        files[party] = Path(file)
    return files
