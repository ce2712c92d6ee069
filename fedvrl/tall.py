"""Arrays that may be too tall for the memory, of which only the rows asked for are read."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Annotated, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

from fedvrl.arrays import Int64s
from fedvrl.spool import Spool

ROWS_AT_ONCE = 1 << 18

_READ_THROUGH = 8192
"""So many bytes between two wanted rows cost less than another read."""


class Part(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, rows: slice, /) -> NDArray[Any]: ...


class Tall:
    """Its ``parts`` stacked. Index it by a slice with no step, or by an array of rows."""

    def __init__(self, *parts: Part) -> None:
        self._parts, self._spool = [*parts], Spool()
        self._starts: list[int] = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()

    @classmethod
    def of(cls, blocks: Iterable[NDArray[Any]]) -> Self:
        """Spooled as they come. There must be one."""
        tall = cls()
        for block in blocks:
            tall.add(block)
        return tall

    def add(self, rows: NDArray[Any]) -> None:
        self._parts.append(self._spool.keep(rows))
        self._starts.append(len(self) + len(rows))

    def simplest(self) -> "NDArray[Any] | Tall":
        """What came as one part, and is in memory, is a plain array."""
        [first, *others] = self._parts
        return first if isinstance(first, np.ndarray) and not others else self

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self._parts[0].shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._parts[0].dtype

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        """Its parts."""
        return (part[:] for part in self._parts)

    def __getitem__(self, rows: slice | Int64s) -> NDArray[Any]:
        if not isinstance(rows, slice):
            wanted, places = np.unique(rows, return_inverse=True)
            return np.concatenate(
                [self[:0], *(own for [own] in between(wanted, wanted + 1, self))]
            )[places]
        start, stop, _ = rows.indices(len(self))
        found, at = [], bisect_right(self._starts, start) - 1
        while at < len(self._parts) and (first := self._starts[at]) < stop:
            found.append(self._parts[at][max(0, start - first) : stop - first])
            at += 1
        return found[0] if len(found) == 1 else np.concatenate([self._parts[0][:0], *found])


def _checked(value: object) -> object:
    if not isinstance(value, np.ndarray | Tall):
        raise ValueError("must be an array")
    return value


Rows = Annotated[NDArray[Any] | Tall, PlainValidator(_checked)]
"""A record's field that is never sent."""


def between(starts: Int64s, ends: Int64s, *arrays: Rows) -> Iterator[list[NDArray[Any]]]:
    """Each array's rows in these spans, which ascend and do not overlap, some at a time."""
    near = _READ_THROUGH // max(1, arrays[0].dtype.itemsize * math.prod(arrays[0].shape[1:]))
    apart = (starts[1:] - ends[:-1] > near) | (np.diff(starts // ROWS_AT_ONCE) > 0)
    cuts = [0, *(np.flatnonzero(apart) + 1).tolist(), len(starts)] if len(starts) else []
    edges, found, count = np.column_stack([starts, ends]).ravel(), [], 0
    for first, last in pairwise(cuts):
        blocks = [array[int(starts[first]) : int(ends[last - 1])] for array in arrays]
        if last > first + 1 and (runs := np.diff(edges[2 * first : 2 * last]))[1::2].any():
            wanted = np.repeat(np.arange(len(runs)) % 2 == 0, runs)
            blocks = [block[wanted] for block in blocks]
        found.append(blocks)
        if (count := count + len(blocks[0])) >= ROWS_AT_ONCE or last == len(starts):
            yield [np.concatenate(own) for own in zip(*found, strict=True)]
            found, count = [], 0
