"""What the commands that run on real nodes have in common."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvrl.cli import console
from fedvrl.errors import RunError
from fedvrl.methods import FEDERATED

if TYPE_CHECKING:
    from fedvrl.evaluation.results import Results

DEPLOYED_METHODS = ("local", "local-trees", *FEDERATED)

Methods = Annotated[
    str, typer.Option(metavar="A,B", help=f"Any of: {', '.join(DEPLOYED_METHODS)}.")
]
RealEngine = Annotated[
    str, typer.Option(metavar="E", help="How the join is hidden: paillier or shares.")
]
Score = Annotated[
    str | None,
    typer.Option(metavar="M", help="Score the lead's new rows with this method's model."),
]
Keys = Annotated[Path, typer.Option(metavar="DIR", help="The folder with this role's key files.")]
Timeout = Annotated[
    float, typer.Option(min=1, metavar="SECONDS", help="The silence after which a role is missing.")
]
Wait = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the others to start.")
]


@contextmanager
def attended() -> Iterator[None]:
    """Say what is happening, and end with one message on Ctrl-C or SIGTERM."""
    from fedvrl.deployment.processes import interruptible

    console.show_log(logging.INFO)
    try:
        with interruptible():
            yield
    except KeyboardInterrupt:
        raise RunError("Stopped before the run had finished.") from None
    finally:
        console.show_log()


def show(results: "Results", as_json: bool) -> None:
    from fedvrl.report.terminal import render

    if as_json:
        print(results.model_dump_json(indent=2))
    else:
        console.out.print(render(results))
