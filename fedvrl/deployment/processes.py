"""Children that never outlive their parent, and work that does not keep its host from watching."""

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
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from fedvrl.offline import SETTINGS

T = TypeVar("T")

GRACE_SECONDS = 3.0

_unfinished: set[Future[Any]] = set()


@contextmanager
def child(
    module: str, arguments: Sequence[str] = ()
) -> Iterator[tuple["subprocess.Popen[str]", Iterator[str]]]:
    """Run ``python -m module``, and give the process and the lines that it prints.

    The child's input is a pipe that only this process holds. However this process ends, even
    by SIGKILL, the system closes the pipe, and the child stops within ``GRACE_SECONDS``.
    """
    bypass = ",".join(filter(None, [_no_proxy(), "localhost,127.0.0.1"]))
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, module, *arguments],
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


def line_from_parent() -> str:
    """In a child: wait for the one line that its parent may write, such as one with secrets."""
    line: str = sys.modules["__main__"]._first_line.result()
    return line


def wait_for_parent() -> None:
    """In a child: wait until its parent has ended, or has let go of it."""
    sys.modules["__main__"]._orphaned.wait()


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


@contextmanager
def interruptible() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that a command's clean-up runs for both."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _no_proxy() -> str:
    return os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")


def _lines(process: "subprocess.Popen[str]") -> Iterator[str]:
    assert process.stdout
    with process.stdout as output:
        for line in output:
            yield line.rstrip("\n")


def _follow_parent() -> None:
    received = b""
    while data := os.read(0, 1 << 16):
        received += data
        if received.endswith(b"\n") and not _first_line.done():
            _first_line.set_result(received.decode())
    _orphaned.set()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    _first_line: Future[str] = Future()
    _orphaned = threading.Event()
    threading.Thread(target=_follow_parent, daemon=True).start()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
