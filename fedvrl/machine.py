"""What a command may use: so much memory, and any Ray cluster of its role's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import psutil

_IN_SPOOLS, _FOR_ONE_STEP = 8, 4


@dataclass(frozen=True)
class Means:
    """``memory`` is in bytes, for all the command's processes together."""

    memory: int
    ray: str | None = None

    @property
    def for_spools(self) -> int:
        """What all spools together may keep in memory."""
        return self.memory // _IN_SPOOLS

    @property
    def for_one_step(self) -> int:
        """What one sort, or one table that is needed whole, may take."""
        return self.memory // _FOR_ONE_STEP


_given: list[Means] = []  # for the whole process, since a role works in several threads


def means() -> Means:
    return _given[-1] if _given else _default()


@contextmanager
def using(given: Means) -> Iterator[None]:
    _given.append(given)
    try:
        yield
    finally:
        _given.remove(given)


@cache
def _default() -> Means:
    return Means(psutil.virtual_memory().total // 2)
