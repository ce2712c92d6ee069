"""Progress of long steps. The library reports it; a command chooses whether to show it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def step(description: str, total: int | None = None) -> Iterator[Advance]:
    """Announce a step of ``total`` units. Call the result with each number of units done."""
    display = _display.get()
    if display is None:
        yield lambda _done: None
    else:
        with display(description, total) as advance:
            yield advance


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send the steps taken inside the block to ``display``."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
