"""The terminal: results on standard output; progress, warnings and errors on standard error.

Neither console reads markup, so a user's text is shown as it is. Style with ``rich.text.Text``.
"""

import codecs
import io
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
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
from fedvrl.report.words import plain

__all__ = [
    "err",
    "escape_unencodable",
    "flush_output",
    "out",
    "plain",
    "progress_bars",
    "show_log",
    "tell",
]

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def tell(message: str, prefix: str = "", style: str = "") -> None:
    """One unwrapped message on standard error."""
    err.print(Text.assemble((prefix, style), plain(message)), soft_wrap=True)


def flush_output() -> None:
    """Meet a full disk here, and not again when Python exits, which would add its own message."""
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
            tell(record.getMessage(), "Warning: ", "yellow")
        else:
            tell(record.getMessage())


def show_log(level: int = logging.WARNING) -> None:
    """Show what the ``fedvrl`` loggers say at ``level`` and above."""
    logger = logging.getLogger("fedvrl")
    logger.setLevel(level)
    if not any(isinstance(handler, _LogLines) for handler in logger.handlers):
        logger.addHandler(_LogLines())


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the steps under way as bars; away from a terminal, the outermost ones as lines."""
    bars = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=err,
        transient=True,
        redirect_stdout=False,
        disable=not err.is_terminal,
    )
    # A thread's steps stay inner ones even if it outlives the step that started it.
    inside = ContextVar("inside", default=0)

    @contextmanager
    def display(description: str, total: int | None) -> Iterator[progress.Advance]:
        depth = max(len(bars.tasks), inside.get())
        if depth == 0 and bars.disable:
            tell(f"{description} ...")
        task = bars.add_task("  " * depth + plain(description), total=total)
        if depth == 0 and not bars.disable:
            bars.start()
        token = inside.set(depth + 1)
        try:
            yield lambda done: bars.advance(task, done)
        finally:
            inside.reset(token)
            bars.remove_task(task)
            if depth == 0 and not bars.disable:
                bars.stop()

    with progress.shown_by(display):
        yield
