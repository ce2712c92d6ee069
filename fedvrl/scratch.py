"""The temporary folder, in which the rows that do not fit in memory wait."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import gettempdir, mkdtemp

from fedvrl.errors import InputError
from fedvrl.machine import means

_PREFIX, _ON_DISK = "fedvrl-rows-", Path("/var/tmp")
_JANITOR = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"
_REMEDY = "Free some space, or set TMPDIR to a folder on a larger disk."


def scratch_folder() -> Path:
    """The system's. But if that is memory and the user did not choose it, the one on disk."""
    usual = Path(gettempdir())
    if "TMPDIR" in os.environ or not _is_memory(usual):
        return usual
    return _ON_DISK if os.access(_ON_DISK, os.W_OK) and not _is_memory(_ON_DISK) else usual


def require_room(size: int, what: str) -> None:
    """Refuse at once unless there is room for ``what`` to keep so many bytes."""
    folder, room = scratch_folder(), means()
    _remove_abandoned(folder)
    if (needed := size - room.for_spools) <= 0:
        return
    said = f"{what} need about {needed / 1e9:,.2f} GB in the temporary folder {folder}, which"
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(f"{said} has {free / 1e9:,.2f} GB free. {_REMEDY}")
    if needed > room.for_one_step and _is_memory(folder):
        enough = size * room.memory // (room.for_spools + room.for_one_step)
        raise InputError(
            f"{said} is held in memory (a tmpfs). Set TMPDIR to a folder on disk, or give --memory "
            f"{enough // 10**9 + 1}GB or more."
        )


def disk_full() -> InputError:
    return InputError(f"The temporary folder {scratch_folder()} is full. {_REMEDY}")


@contextmanager
def private_folder() -> Iterator[Path]:
    """A folder for the block that no other user can open, for files that must have names.

    If this process is killed, a child that sees its input end removes the folder. If the child dies
    too, as in a power cut, the next ``require_room`` finds the folder unlocked and removes it.
    """
    from filelock import FileLock

    folder = Path(mkdtemp(prefix=_PREFIX, dir=scratch_folder()))
    janitor = [sys.executable, "-I", "-S", "-c", _JANITOR, str(folder)]
    try:
        with (
            subprocess.Popen(janitor, stdin=subprocess.PIPE, start_new_session=True) as child,
            FileLock(folder / "lock", thread_local=False),
        ):
            try:
                (folder / "files").mkdir()
                yield folder / "files"
            finally:
                shutil.rmtree(folder / "files", ignore_errors=True)
                child.kill()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(within: Path) -> None:
    from filelock import FileLock

    for folder in within.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # such as a lock that is held
            if folder.lstat().st_uid == os.getuid() and (folder / "files").is_dir():
                with FileLock(folder / "lock", timeout=0):
                    shutil.rmtree(folder)


def _is_memory(folder: Path) -> bool:
    import psutil

    kinds = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    mounts = (kinds[at] for at in (folder.resolve(), *folder.resolve().parents) if at in kinds)
    return next(mounts, "") in ("tmpfs", "ramfs")
