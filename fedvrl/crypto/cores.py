"""Spread work over the cores that this process may use.

Threads, not processes: they share the tables, need no main guard and leave nothing behind. The work
must release the interpreter lock for long stretches, as NumPy, BLAS, ``gmpy2.powmod`` and the
kernel in :mod:`fedvrl.crypto.paillier.modular` do.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import gmpy2

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    """The cores that this process may run on, honouring its CPU affinity."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def spans(count: int, most: int) -> list[slice]:
    """Cut ``range(count)`` into near-equal slices of at most ``most``, some for every core."""
    cores = core_count()
    pieces = min(count, -(-count // (most * cores)) * cores)
    return [slice(i * count // pieces, (i + 1) * count // pieces) for i in range(pieces)]


def on_all_cores(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """``map(work, items)``, in order. An error or an interrupt cancels what has not started."""
    tasks = list(items)
    threads = min(core_count(), len(tasks))
    if threads <= 1:
        yield from map(work, tasks)
        return
    pool = ThreadPoolExecutor(threads, "fedvrl", _let_gmpy2_release_the_lock)
    try:
        yield from pool.map(work, tasks)
    finally:
        pool.shutdown(cancel_futures=True)


def _let_gmpy2_release_the_lock() -> None:
    gmpy2.set_context(gmpy2.context(allow_release_gil=True))
