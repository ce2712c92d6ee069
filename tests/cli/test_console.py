import io
import logging
import time
from contextvars import copy_context
from types import SimpleNamespace

import pyarrow as pa
from rich.console import Console

from fedvrl import progress
from fedvrl.cli import console
from fedvrl.cli.console import progress_bars
from fedvrl.tables.sorting import sorted_by


def test_a_log_gets_only_outermost_steps_even_from_work_that_outlives_its_step(capsys):
    def take(description):
        with progress.step(description):
            pass

    with progress_bars():
        with progress.step("Outer"):
            take("Inner")
            background = copy_context()
        background.run(take, "Late")
        take("Next")
    assert capsys.readouterr().err.splitlines() == ["Outer ...", "Next ..."]


def test_a_terminal_shows_a_lasting_step_with_its_time_left_and_no_brief_one(monkeypatch):
    screen, clock = io.StringIO(), [0.0]
    terminal = Console(file=screen, force_terminal=True, width=100, get_time=lambda: clock[0])
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "err", terminal)
    with progress_bars(), progress.step("Training"), progress.step("Growing", 600) as advance:
        for _ in range(200):
            with progress.step("Round"):
                clock[0] += 0.125
            advance(1)
        with progress.step("Round"):
            deadline = time.monotonic() + 30
            while "0:00:50" not in screen.getvalue() and time.monotonic() < deadline:
                time.sleep(0.02)
    assert "Growing" in screen.getvalue() and "0:00:50" in screen.getvalue()
    assert "Round" not in screen.getvalue()


def test_a_log_gets_the_time_left_of_a_long_step_twice_a_minute(capsys, caplog, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def sort():
        def tables():  # which DuckDB reads in a thread of its own
            for number in range(1, 9):
                clock[0] += 10
                reach(number / 8)
                yield pa.table({"n": [number]})

        with progress.step("Reading"), progress.step_by_share("Sorting") as reach:
            list(sorted_by(["n"], tables()))

    lines = ["Sorting: 37% done, about 0:00:50 left.", "Sorting: 75% done, about 0:00:20 left."]
    with progress_bars():
        sort()
    assert capsys.readouterr().err.splitlines() == ["Reading ...", *lines]
    with caplog.at_level(logging.INFO, "fedvrl"):
        sort()
    assert caplog.messages == lines
