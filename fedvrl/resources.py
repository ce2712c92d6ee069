"""Ending cleanly when the machine runs out of something, or stops the program."""

import errno
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from fedvrl.cluster import ClusterError
from fedvrl.errors import FedvrlError, InputError, RunError
from fedvrl.files import DISK_FULL

_NO_MEMORY = ("can't start new thread", "failed to map segment", "cannot allocate memory")


def shortage(error: BaseException) -> FedvrlError | None:
    """The message for a failure that the machine caused, if this is one. It quotes no cell."""
    if isinstance(error, ClusterError):
        return error
    if isinstance(error, MemoryError) or (
        isinstance(error, OSError | ImportError | RuntimeError)
        and any(words in str(error).lower() for words in _NO_MEMORY)
    ):
        return RunError(
            "This machine has run out of memory. Use fewer rows or columns, or give fedvrl more "
            "memory, and no --memory above what is free. fedvrl check estimates what a study needs."
        )
    if isinstance(error, OSError) and error.errno in (*DISK_FULL, errno.EROFS):
        return InputError(
            f"Cannot write {error.filename or 'the output or a temporary file'}: {error.strerror}. "
            "Free some space, or choose another place with --out or TMPDIR."
        )
    if isinstance(error, FileNotFoundError) and "usable temporary directory" in str(error):
        return InputError("No temporary folder can be written. Free some space, or set TMPDIR.")
    return None


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM remove drafts and temporary folders, as an exception would, before the exit."""
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
