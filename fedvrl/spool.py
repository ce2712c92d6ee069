"""Arrays that wait for a later step: in memory while they fit, and otherwise on disk.

A spool's file has no name. No other user can open it, and it goes when the process does.
"""

import math
import os
import threading
import weakref
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fedvrl.files import DISK_FULL
from fedvrl.machine import means
from fedvrl.scratch import disk_full, scratch_folder

_lock, _in_memory = threading.RLock(), [0]


@dataclass(frozen=True)
class OnDisk:
    """An array in a spool's file. It can be indexed along its first axis, with no step."""

    spool: "Spool"
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice) -> NDArray[Any]:
        if not isinstance(rows, slice):
            return np.asarray(self[rows : rows + 1][0])
        start, stop, _ = rows.indices(len(self))
        found = np.empty((max(0, stop - start), *self.shape[1:]), self.dtype)
        width = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.spool.read_into(_bytes_of(found), self.offset + start * width)
        return found


Kept = NDArray[Any] | OnDisk
"""``kept[:]`` is the array, which must not be changed."""


class Spool:
    """Threads may share one. Its file lasts until all that it kept has been dropped."""

    def __init__(self) -> None:
        self._file: BinaryIO | None = None
        self._size = 0

    def keep(self, array: NDArray[Any]) -> Kept:
        with _lock:
            if _in_memory[0] + array.nbytes <= means().for_spools or not array.nbytes:
                _count(array.nbytes)
                weakref.finalize(array, _count, -array.nbytes)
                return array
        try:
            return self._write(array)
        except OSError as error:
            if error.errno in DISK_FULL:
                raise disk_full() from None
            raise

    def _write(self, array: NDArray[Any]) -> OnDisk:
        with _lock:
            if self._file is None:
                self._file = TemporaryFile(dir=scratch_folder(), buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset, self._size = self._size, self._size + array.nbytes
        data, done = _bytes_of(np.ascontiguousarray(array)), 0
        while done < len(data):
            done += os.pwrite(self._file.fileno(), data[done:], offset + done)
        return OnDisk(self, offset, array.shape, array.dtype)

    def read_into(self, room: memoryview, offset: int) -> None:
        assert self._file is not None
        done = 0
        while done < len(room):
            done += os.preadv(self._file.fileno(), [room[done:]], offset + done)


def _count(size: int) -> None:
    with _lock:
        _in_memory[0] += size


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
