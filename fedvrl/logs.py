"""Warnings that several steps of one command would each give."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_READING = "fedvrl.tables"


def log_notes(notes: Iterable[str]) -> None:
    """Tell the user what reading skipped or assumed, where no results carry it."""
    for note in notes:
        logging.getLogger(_READING).warning("%s", note)


@contextmanager
def each_once(name: str = _READING) -> Iterator[None]:
    """Inside the block, the logger of that ``name`` repeats no message."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = len(seen)
        seen.add(record.getMessage())
        return len(seen) > known

    logger = logging.getLogger(name)
    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
