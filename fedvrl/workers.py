"""Running a step on each batch of a large table, in order, with only a few under way at once."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TypeVar

from fedvrl.cluster import Task
from fedvrl.crypto.cores import core_count
from fedvrl.errors import InputError
from fedvrl.machine import means

T = TypeVar("T")
R = TypeVar("R")

_MEMORY_A_WORKER = 3 << 29
_MEMORY_A_TASK = 1 << 26
"""What this process holds of a task on Ray: its batch, and then its result."""

_IDLE_SECONDS = 10


def worker_count() -> int:
    """One for each core, as far as the memory allows."""
    return max(1, min(core_count(), means().memory // _MEMORY_A_WORKER))


def on_workers(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """``map(work, items)`` in other processes of this role's, for work that is mostly Python.

    They are on its Ray cluster, if it has one. ``work`` must depend on nothing but its argument,
    since it may be run again, and should take and give little.
    """
    if cluster := means().cluster:
        ahead = max(1, min(2 * cluster.cpus(), means().for_one_step // _MEMORY_A_TASK))
        return _in_order(partial(cluster.submit, work), items, ahead)
    return map(work, items) if (count := worker_count()) == 1 else _on_cores(work, items, count)


def start_workers(module: str) -> None:
    """Let the local workers start and import a ``module``, while this process does other work."""
    if not means().cluster and (count := worker_count()) > 1:
        with suppress(BrokenExecutor):
            for _ in range(count):
                _pool(count).submit(_import, module)


def _import(module: str) -> None:
    import_module(module)


def _pool(count: int) -> Executor:
    from joblib.externals.loky import get_reusable_executor

    pool: Executor = get_reusable_executor(
        count, timeout=_IDLE_SECONDS, initializer=end_with, initargs=(os.getpid(),)
    )
    return pool


def _on_cores(work: Callable[[T], R], items: Iterable[T], count: int) -> Iterator[R]:
    pool = _pool(count)
    try:
        yield from _in_order(lambda item: pool.submit(work, item), items, count)
    except BrokenExecutor:
        raise InputError(
            "A worker process was killed, perhaps for want of memory. Give a --memory that this "
            "machine has free."
        ) from None


def end_with(parent: int) -> None:
    """Let this worker end with its ``parent``, even if that is killed, and leave Ctrl-C to it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """``map(work, items)``, for work on arrays, which would cost more to send than to do."""
    with ThreadPoolExecutor(count := worker_count()) as pool:
        yield from _in_order(lambda item: pool.submit(work, item), items, count)


def _in_order(
    submit: Callable[[T], Future[R] | Task[R]], items: Iterable[T], ahead: int
) -> Iterator[R]:
    pending = deque[Future[R] | Task[R]]()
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
