"""Progress of long steps. The library reports it; a command chooses whether to show it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import timedelta

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

log = logging.getLogger("fedvrl.progress")

_SECONDS_A_LINE, _PARTS = 30, 10_000

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def step(description: str, total: int | None = None) -> Iterator[Advance]:
    """Announce a step of ``total`` units. Call the result with each number of units done."""
    display = _display.get()
    if display is None:
        yield in_lines(description, total, log.info)
    else:
        with display(description, total) as advance:
            yield advance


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


def in_lines(description: str, total: int | None, say: Callable[[str], None]) -> Advance:
    """Progress for a log: twice a minute, the share done and the time left."""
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
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
