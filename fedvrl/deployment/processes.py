"""Child processes that never outlive their parent, and threads that nothing waits for."""

import atexit
import contextvars
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar

from fedvrl.offline import SETTINGS

T = TypeVar("T")

GRACE_SECONDS = 3.0

_unfinished: set[Future[Any]] = set()


def child(
    module: str, arguments: Sequence[str] = ()
) -> AbstractContextManager[tuple["subprocess.Popen[str]", Iterator[str]]]:
    """Run ``python -m module`` for the block, and give the process and the lines that it prints.

    However this process ends, even by SIGKILL, the child stops within ``GRACE_SECONDS``.
    """
    return piped_child(__name__, [module, *arguments])


@contextmanager
def piped_child(
    module: str, arguments: Sequence[str] = ()
) -> Iterator[tuple["subprocess.Popen[str]", Iterator[str]]]:
    """As ``child``, for a module that itself stops at the end of its input.

    That input is a pipe which only this process holds, so the system closes it if this one dies.
    """
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    bypass = ",".join(filter(None, [no_proxy, "localhost,127.0.0.1"]))
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        env=os.environ | SETTINGS | {"no_proxy": bypass, "PYTHONIOENCODING": "utf-8"},
        start_new_session=True,  # Ctrl-C reaches the parent alone, which stops things in order
    )
    assert process.stdin and process.stdout
    try:
        yield process, _lines(process)
    finally:
        with suppress(OSError):
            process.stdin.close()
        try:
            process.wait(GRACE_SECONDS + 1)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start ``work`` on a thread that the program will not wait for when it ends."""
    future: Future[T] = Future()
    _unfinished.add(future)
    future.add_done_callback(_unfinished.discard)

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future


def exit_without_waiting(status: int) -> None:
    """When the program ends, do so at once if background work is still going.

    That work may be inside compiled code, which is not safe while Python shuts down around it.
    """
    abandoned = _unfinished.copy()

    def leave() -> None:
        if abandoned & _unfinished:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    if abandoned:
        atexit.register(leave)


def _lines(process: "subprocess.Popen[str]") -> Iterator[str]:
    assert process.stdout
    with process.stdout as output:
        for line in output:
            yield line.rstrip("\n")


def _stop_with_parent() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
