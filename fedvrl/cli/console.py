"""The terminal: results on standard output; progress, warnings and errors on standard error.

Neither console reads markup, so a user's text is shown as it is. Style with ``rich.text.Text``.
"""

import codecs
import io
import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from fedvrl import progress
from fedvrl.errors import InputError
from fedvrl.files import UnsavedResult, make_folder
from fedvrl.report.words import plain

if TYPE_CHECKING:
    from fedvrl.results import Results

T = TypeVar("T")

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_BRIEF_SECONDS = 1
_SPEED_SECONDS = 600  # Rich's half a minute may not hold two batches, and then it shows no time


def say(*lines: str) -> None:
    """Print a command's result on standard output, unwrapped."""
    out.print(plain("\n".join(lines)), soft_wrap=True)


def tell(message: str, prefix: str = "", style: str = "") -> None:
    """Print one message on standard error, unwrapped."""
    err.print(Text.assemble((prefix, style), plain(message)), soft_wrap=True)


def warn(message: str) -> None:
    tell(message, "Warning: ", "yellow")


def show_results(results: "Results", as_json: bool) -> None:
    """Print the table and the verdict. A run that only scored rows has just its notes."""
    from fedvrl.report.terminal import render

    if as_json:
        print(results.model_dump_json(indent=2))
    elif results.methods or results.skipped:
        out.print(render(results))
    else:
        say(*results.notes)
    for warning in results.warnings:
        warn(warning)


def run_and_show(work: Callable[[], T], show: Callable[[T], None]) -> None:
    """Show what ``work`` gives, even if it then fails to write that to disk."""
    try:
        result = work()
    except UnsavedResult as error:
        show(error.result)
        raise
    show(result)


def flush_output() -> None:
    """Flush standard output, so that a full disk is reported once and not again at the exit."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def escape_unencodable() -> None:
    """Write what the output's encoding lacks as JSON escapes, which keep ``--json`` valid."""

    def escape(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeEncodeError)
        return json.dumps(error.object[error.start : error.end])[1:-1], error.end

    codecs.register_error("fedvrl-json", escape)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="fedvrl-json")


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            tell(record.getMessage(), "Error: ", "bold red")
        elif record.levelno >= logging.WARNING:
            warn(record.getMessage())
        else:
            tell(record.getMessage())


def show_log(level: int = logging.WARNING) -> None:
    """Show what the ``fedvrl`` loggers say at ``level`` and above."""
    logger = logging.getLogger("fedvrl")
    logger.setLevel(level)
    others = [handler for handler in logger.handlers if not isinstance(handler, _LogLines)]
    logger.handlers = [*others, _LogLines()]


class _Bars(Progress):
    """Inner steps appear only once they have lasted a while, so brief ones cause no flicker."""

    def get_renderables(self) -> Iterable[RenderableType]:
        tasks = self.tasks
        lasting = [task for task in tasks[1:] if (task.elapsed or 0) >= _BRIEF_SECONDS]
        yield self.make_tasks_table([*tasks[:1], *lasting])

    def refresh(self) -> None:
        """Do nothing, and leave drawing to the timer. Rich would draw for every new step."""


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the steps under way as bars; in a log, the outermost and the long ones as lines."""
    bars = _Bars(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=err,
        transient=True,
        speed_estimate_period=_SPEED_SECONDS,
        redirect_stdout=False,
    )

    @contextmanager
    def display(description: str, total: int | None, depth: int) -> Iterator[progress.Advance]:
        task = bars.add_task("  " * depth + plain(description), total=total)
        if depth == 0:
            bars.start()
        try:
            yield lambda done: bars.advance(task, done)
        finally:
            bars.remove_task(task)
            if depth == 0:
                bars.stop()

    with progress.shown_by(display if err.is_terminal else progress.in_lines(tell)):
        yield


# Arguments and options that several commands take.
StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
Engine = Annotated[
    str,
    typer.Option(
        metavar="E", help="How the join is hidden: paillier, shares, or clear (unprotected)."
    ),
]
Valued = Annotated[
    str,
    typer.Option(metavar="parties|columns", help="Value each partner, or each of its columns too."),
]
AcceptChanges = Annotated[
    bool,
    typer.Option(
        "--accept-changes", help="Score even data that has clearly changed since training."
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
    read = {path.resolve() for path in inputs if isinstance(path, Path)}
    tables = {path for path in read if not (path / "study.toml").exists()}
    if out.is_dir() or out.resolve() in read or tables & set(out.resolve().parents):
        raise InputError(f"--out {out} is a folder or an input, or lies in one. Name a new file.")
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
