"""Running a step on each batch of a large table, in order, with only a few under way at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from fedvrl.crypto.cores import core_count
from fedvrl.machine import means

T = TypeVar("T")
R = TypeVar("R")

_MEMORY_A_WORKER = 3 << 29
_IDLE_SECONDS = 10


def worker_count() -> int:
    """One for each core, as far as the memory allows."""
    return max(1, min(core_count(), means().memory // _MEMORY_A_WORKER))


def on_workers(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """``map(work, items)`` in other processes of this role's, for work that is mostly Python.

    ``work`` must depend on nothing but its argument, and should take and give little.
    """
    if (count := worker_count()) == 1:
        return map(work, items)
    from joblib.externals.loky import get_reusable_executor

    pool = get_reusable_executor(count, timeout=_IDLE_SECONDS)
    return _in_order(lambda item: pool.submit(work, item), items, count)


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """``map(work, items)``, for work on arrays, which would cost more to send than to do."""
    with ThreadPoolExecutor(count := worker_count()) as pool:
        yield from _in_order(lambda item: pool.submit(work, item), items, count)


def _in_order(submit: Callable[[T], Future[R]], items: Iterable[T], ahead: int) -> Iterator[R]:
    pending = deque[Future[R]]()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
