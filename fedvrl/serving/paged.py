"""A record in a file of pages, so that its ``Tall`` arrays can be read a few rows at a time.

    magic, with the format | salt | each tall array's pages | the other fields' pages | their place

Each page is encrypted and authenticated by AES-GCM, with its number as the nonce. The salt gives
every file a key of its own. Under an empty key this shows damage, and hides nothing.
"""

import math
import os
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from fedvrl.crypto.randomness import derive_key, fresh_key
from fedvrl.messages.payload import S, decode, encode
from fedvrl.records import Record
from fedvrl.tall import ROWS_AT_ONCE, Tall

_MAGIC, _SALT, _PAGE, _TAG = b"fedvrl pages 1\n", 32, 8192, 16
_HEAD, _FOOT, _FOOT_PAGE = len(_MAGIC) + _SALT, 16 + _TAG, 2**64
_TALL = "\0tall"


class _Fields(Record):
    fields: Any


def write_paged(file: BinaryIO, record: Record, key: bytes) -> None:
    cipher, pages = _cipher(key, salt := fresh_key()), 0
    file.write(_MAGIC + salt)

    def written(blocks: Iterable[bytes]) -> int:
        """The number of their first page. The last one is filled with zeros."""
        nonlocal pages
        first, left = pages, b""
        for block in blocks:
            data = memoryview(left + block)
            for start in range(0, len(data) - _PAGE + 1, _PAGE):
                file.write(cipher.encrypt(_nonce(pages), data[start : start + _PAGE], None))
                pages += 1
            left = bytes(data[len(data) - len(data) % _PAGE :])
        if left:
            written([left.ljust(_PAGE, b"\0")])
        return first

    def shelved(node: Any) -> Any:
        if isinstance(node, Tall):
            starts = range(0, len(node), ROWS_AT_ONCE)
            first = written(node[at : at + ROWS_AT_ONCE].tobytes() for at in starts)
            return {_TALL: [first, node.shape, node.dtype.str]}
        return (
            {name: shelved(own) for name, own in node.items()} if isinstance(node, dict) else node
        )

    rest = encode(_Fields(fields=shelved(record.model_dump())))
    place = np.array([written([rest]), len(rest)], "<u8")
    file.write(cipher.encrypt(_nonce(_FOOT_PAGE), place.tobytes(), None))


def read_paged(path: Path, kind: type[S], key: bytes, damaged: Callable[[], Exception]) -> S:
    """What ``damaged`` gives is raised for a page that fails its check, now or when it is read."""
    pages = _Pages(path, key, damaged)

    def bound(node: Any) -> Any:
        if isinstance(node, dict) and _TALL in node:
            first, shape, dtype = node[_TALL]
            return Tall(_Array(pages, first * _PAGE, tuple(shape), np.dtype(dtype)))
        return {name: bound(own) for name, own in node.items()} if isinstance(node, dict) else node

    return kind.model_validate(bound(decode(pages.rest(), _Fields).fields))


class _Pages:
    """It holds the file open, and so reads the same one if another takes its name."""

    def __init__(self, path: Path, key: bytes, damaged: Callable[[], Exception]) -> None:
        self._file, self._damaged = os.open(path, os.O_RDONLY), damaged
        weakref.finalize(self, os.close, self._file)
        if not (head := os.pread(self._file, _HEAD, 0)).startswith(_MAGIC):
            raise ValueError("another format")
        self._cipher = _cipher(key, head[len(_MAGIC) :])

    def rest(self) -> bytes:
        foot = os.pread(self._file, _FOOT, os.fstat(self._file).st_size - _FOOT)
        first, size = np.frombuffer(self._opened(_FOOT_PAGE, foot), "<u8").tolist()
        return bytes(self.read(first * _PAGE, size))

    def read(self, start: int, size: int) -> memoryview:
        numbers = range(start // _PAGE, -(-(start + size) // _PAGE) if size else 0)
        sealed = _PAGE + _TAG
        pages = (self._opened(n, os.pread(self._file, sealed, _HEAD + n * sealed)) for n in numbers)
        return memoryview(b"".join(pages))[start % _PAGE :][:size]

    def _opened(self, number: int, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(_nonce(number), sealed, None)
        except InvalidTag:
            raise self._damaged() from None


@dataclass(frozen=True)
class _Array:
    pages: _Pages
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        start, stop, _ = rows.indices(self.shape[0])
        count, width = max(0, stop - start), math.prod(self.shape[1:]) * self.dtype.itemsize
        data = self.pages.read(self.offset + start * width, count * width)
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


def _cipher(key: bytes, salt: bytes) -> AESGCM:
    return AESGCM(derive_key(key + salt, "pages"))


def _nonce(page: int) -> bytes:
    return page.to_bytes(12, "little")
