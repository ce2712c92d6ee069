"""Spread work over the cores that this process may use, and compile loops for that.

Threads, not processes: they share the tables, need no main guard and leave nothing behind. The work
must release the interpreter lock for long stretches, as NumPy, BLAS, ``gmpy2.powmod`` and the
loops from :func:`compiled` do.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, TypeVar, cast

import gmpy2
import joblib
from threadpoolctl import ThreadpoolController

from fedvrl import progress

T = TypeVar("T")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

_lock = threading.Lock()
_blocks: list[ThreadpoolController] = []  # the OpenMP of each open ``without_native_threads``
_blas_limit = ExitStack()


def core_count() -> int:
    """The cores that this process may use, honouring its CPU affinity and a container's quota."""
    return int(joblib.cpu_count())


def spans(count: int, most: int) -> list[slice]:
    """Cut ``range(count)`` into near-equal slices of at most ``most``, some for every core."""
    cores = core_count()
    pieces = min(count, -(-count // (most * cores)) * cores)
    return [slice(i * count // pieces, (i + 1) * count // pieces) for i in range(pieces)]


def on_all_cores(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """``map(work, items)``, in order. An error or an interrupt cancels what has not started.

    The threads are daemons. Those of a ``ThreadPoolExecutor`` would keep a program that has failed
    from ending until all their work was done, which can take hours.
    """
    tasks = list(items)
    if len(tasks) <= 1 or (count := min(core_count(), len(tasks))) == 1:
        yield from map(work, tasks)
        return
    results = deque(Future[R]() for _ in tasks)
    waiting = deque(zip(tasks, results, strict=True))
    threads = [
        threading.Thread(target=_serve, args=(work, waiting), name=f"fedvrl_{k}", daemon=True)
        for k in range(count)
    ]
    try:
        for thread in threads:
            thread.start()
        while results:
            yield results.popleft().result()
    finally:
        waiting.clear()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


def in_batches(work: Callable[[slice], R], count: int, most: int, doing: str) -> list[R]:
    """``work`` on each of the ``spans``, on all cores, with its progress shown as ``doing``."""
    batches, results = spans(count, most), []
    with progress.step(doing, count) as advance:
        for span, result in zip(batches, on_all_cores(work, batches), strict=True):
            results.append(result)
            advance(span.stop - span.start)
    return results


def _serve(work: Callable[[T], R], waiting: deque[tuple[T, Future[R]]]) -> None:
    gmpy2.set_context(gmpy2.context(allow_release_gil=True))
    for openmp in _blocks[-1:]:
        openmp.limit(limits=1)  # for this thread alone
    while True:
        try:
            task, result = waiting.popleft()
        except IndexError:
            return
        try:
            result.set_result(work(task))
        except BaseException as error:
            result.set_exception(error)


@contextmanager
def without_native_threads() -> Iterator[None]:
    """Keep OpenMP and BLAS to one thread in the block, for work of many short parallel steps.

    Their threads spin while they wait for each other after every step. On a busy machine the one
    that they wait for is often not running, and the work takes ten times as long. Spread such
    work with :func:`on_all_cores` instead, which passes the limit on to its threads. Only the
    libraries that are already imported are limited.

    OpenMP's limit is a thread's own. That of BLAS is the process's, so where blocks overlap in
    several threads, the first sets it and the last restores it.
    """
    pools = ThreadpoolController()
    with _lock:
        if not _blocks:
            _blas_limit.enter_context(pools.select(user_api="blas").limit(limits=1))
        _blocks.append(openmp := pools.select(user_api="openmp"))
    try:
        with openmp.limit(limits=1):
            yield
    finally:
        with _lock:
            _blocks.remove(openmp)
            if not _blocks:
                _blas_limit.close()


def compiled(function: F, *signature: object, **options: object) -> F:
    """Compile a loop with numba, once, to run without the interpreter lock.

    Call ``compiled(loop)(...)`` where the loop is needed: numba is slow to import.
    """
    return cast(F, _dispatcher(function, *signature, **options))


@cache
def _dispatcher(function: Callable[..., Any], *signature: object, **options: object) -> object:
    """Cached on disk where a folder can be written, and compiled afresh elsewhere."""
    import numba

    from fedvrl.crypto.compile_cache import MendingCache

    dispatcher: Any = numba.njit(nogil=True, **options)(function)
    with suppress(RuntimeError):
        dispatcher._cache = MendingCache(function)
    for types in signature:
        dispatcher.compile(types)
        dispatcher.disable_compile()
    return dispatcher
