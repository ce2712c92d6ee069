"""Writing files so that a reader finds the old content or the new, never a part."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from fedvrl.errors import InputError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UnsavedResult(InputError):
    """The work is done, but could not be written. ``result`` is what would have been returned."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


@contextmanager
def saving(result: object) -> Iterator[None]:
    """If the block cannot write ``result``, hand it on with the error, to be printed."""
    try:
        yield
    except InputError as error:
        raise UnsavedResult(str(error), result) from None


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a stream whose content becomes ``path`` if the block ends without an error.

    A ``private`` file is readable by its owner alone from the moment that it exists.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        with os.fdopen(os.open(draft, flags, 0o600 if private else 0o666), "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        raise _unwritable(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_file(path: Path, content: str | bytes, *, private: bool = False) -> None:
    """Write ``content`` atomically; text as UTF-8."""
    with replacing(path, private=private) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def copy_file(file: Path, to: Path) -> None:
    """Atomically, and as private as it is."""
    write_file(to, file.read_bytes(), private=is_private(file))


def set_aside(path: Path) -> Path | None:
    """Make way for a new ``path``: an earlier one gets its time (UTC) put into its name."""
    try:
        written = f"{datetime.fromtimestamp(path.stat().st_mtime, UTC):%Y%m%dT%H%M%SZ}"
        names = (path.with_stem(f"{path.stem}.{written}{f'-{n}' * (n > 1)}") for n in count(1))
        return path.rename(next(name for name in names if not name.exists()))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unwritable(path, error) from error


def make_folder(path: Path) -> Path:
    """Create an output folder and try it before long work starts, so a bad one costs nothing."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        with TemporaryFile(dir=path, buffering=0) as probe:
            probe.write(bytes(1))
    except OSError as error:
        raise _unwritable(path, error) from error
    return path


def _sync_folder(folder: Path) -> None:
    """Make a rename outlive a power cut, on systems that can open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _unwritable(path: Path, error: OSError) -> InputError:
    remedy = "Free some space, or choose" if error.errno in DISK_FULL else "Choose"
    return InputError(
        f"Cannot write {path}: {error.strerror or error}. {remedy} another place for the output."
    )


def is_private(file: Path) -> bool:
    """Whether only its owner may open it."""
    return not file.stat().st_mode & 0o077
