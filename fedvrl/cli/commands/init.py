"""``fedvrl init``."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedvrl.cli import console
from fedvrl.errors import InputError
from fedvrl.files import write_file


def command(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One table a party.")],
    label: Annotated[
        str | None, typer.Option(metavar="COL", help="The column to predict. Linking needs none.")
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="V", help="The label's value that means yes.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="KIND", help="binary, regression or multiclass. Default: by the label."
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The study file to write, or its folder.")
    ] = Path("study.toml"),
    force: Annotated[bool, typer.Option("--force", help="Replace the study file.")] = False,
) -> None:
    """Look at the parties' files and write a commented study."""
    from fedvrl.advice.draft import draft, summary
    from fedvrl.advice.proposing import propose

    if out.is_dir() or not out.suffix:
        out /= "study.toml"
    if out.resolve() in {file.resolve() for file in files}:
        raise InputError(f"{out} is one of the tables. Give --out the name of a .toml file.")
    if out.exists() and not force:
        raise InputError(f"{out} exists. Choose another with --out, or replace it with --force.")
    if not label and (positive or task):
        raise InputError("--positive and --task describe a label. Name it with --label.")
    proposal = propose(files, label, positive, task)
    write_file(out, draft(proposal, out.parent))
    for note in proposal.notes:
        console.tell(note, "Note: ", "yellow")
    closing = f"Wrote {out}. Read it over, then run: fedvrl check {shlex.quote(str(out))}"
    for line in (*summary(proposal), closing):
        console.out.print(console.plain(line), soft_wrap=True)
