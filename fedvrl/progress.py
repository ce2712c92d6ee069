"""Progress of long steps. The library reports it; a command chooses whether to show it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta

Advance = Callable[[int], None]
Display = Callable[[str, int | None, int], AbstractContextManager[Advance]]
"""Shows a step, given its description, its total, and how many steps it lies within."""

log = logging.getLogger("fedvrl.progress")

_SECONDS_A_LINE, _PARTS = 30, 10_000

_shown: ContextVar[tuple[Display, list[str]] | None] = ContextVar("shown", default=None)
"""The display, and the steps under way on it in any thread."""
_depth = ContextVar("depth", default=0)
"""A thread's steps stay inner ones even if it outlives the step that started it."""


@contextmanager
def step(description: str, total: int | None = None) -> Iterator[Advance]:
    """Announce a step of ``total`` units. Call the result with each number of units done."""
    if (shown := _shown.get()) is None:
        yield _time_left(description, total, log.info)
        return
    (display, under_way), outer = shown, _depth.get()
    depth = max(len(under_way), outer)
    under_way.append(description)
    _depth.set(depth + 1)
    try:
        with display(description, total, depth) as advance:
            yield advance
    finally:
        _depth.set(outer)  # not by a token: a generator's step may end in another thread
        under_way.remove(description)


@contextmanager
def step_by_share(description: str) -> Iterator[Callable[[float], None]]:
    """A step whose units are not known beforehand. Call the result with the share done so far."""
    done = 0

    def reach(share: float) -> None:
        nonlocal done
        advance(more := max(0, int(share * _PARTS) - done))
        done += more

    with step(description, _PARTS) as advance:
        yield reach


def in_lines(say: Callable[[str], None]) -> Display:
    """A display for a log: the outermost steps, and the long ones' time left."""

    def display(description: str, total: int | None, depth: int) -> AbstractContextManager[Advance]:
        if depth == 0:
            say(f"{description} ...")
        return nullcontext(_time_left(description, total, say))

    return display


def _time_left(description: str, total: int | None, say: Callable[[str], None]) -> Advance:
    """Twice a minute, say the share done and the time left."""
    done, began, said = 0, (now := time.monotonic()), now

    def advance(more: int) -> None:
        nonlocal done, said
        done += more
        if total and 0 < done < total and (now := time.monotonic()) >= said + _SECONDS_A_LINE:
            said, left = now, timedelta(seconds=round((now - began) * (total - done) / done))
            say(f"{description}: {100 * done // total}% done, about {left} left.")

    return advance


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send the steps taken inside the block to ``display``."""
    token = _shown.set((display, []))
    _depth.set(0)
    try:
        yield
    finally:
        _shown.reset(token)
