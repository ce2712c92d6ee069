"""``fedvrl check``."""

from typing import Annotated

import typer

from fedvrl.cli import console
from fedvrl.cli.options import StudyFile


def command(
    study: StudyFile,
    party: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read only this party's file.")
    ] = None,
) -> None:
    """Say how the files are understood, what would spoil the result, and what a run will cost."""
    from fedvrl.advice.display import render
    from fedvrl.advice.review import review
    from fedvrl.study import Study

    console.out.print(render(review(Study.load(study), party)))
