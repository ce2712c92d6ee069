"""What the commands that run on real nodes have in common."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvrl.cli import console
from fedvrl.errors import FedvrlError, RunError
from fedvrl.methods import names
from fedvrl.resources import shortage

if TYPE_CHECKING:
    from fedvrl.results import Results

DEPLOYED_METHODS = names(lambda method: not method.ideal)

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
    from fedvrl.deployment.processes import exit_without_waiting, interruptible

    console.show_log(logging.INFO)
    try:
        with interruptible():
            yield
    except KeyboardInterrupt:
        exit_without_waiting(RunError.exit_status)
        raise RunError("Stopped before the run had finished.") from None
    except Exception as error:
        known = error if isinstance(error, FedvrlError) else shortage(error)
        exit_without_waiting((known or RunError).exit_status)
        raise
    finally:
        console.show_log()
        console.err.show_cursor()  # an abandoned step leaves its progress bar open


def show(results: "Results", as_json: bool) -> None:
    from fedvrl.report.terminal import render

    if as_json:
        print(results.model_dump_json(indent=2))
    elif results.methods or results.skipped:
        console.out.print(render(results))
    else:
        console.out.print(console.plain("\n".join(results.notes)), soft_wrap=True)
