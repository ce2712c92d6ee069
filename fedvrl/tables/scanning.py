"""Reading a partner's file a batch at a time, with the types that a sample of it shows."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.scratch import require_room
from fedvrl.tables.choosing import Hashes
from fedvrl.tables.io.reading import stacked
from fedvrl.tables.io.sheet import Sheet
from fedvrl.tables.parsing import cells
from fedvrl.workers import in_threads

_MOST_NOTES = 20
_ANY, _SELDOM = np.uint64(2**64 - 1), 256
"""The greatest hash. A column is seldom filled if fewer than one row in so many has it."""

_COPIES, _ADDED_BYTES = 2, 40
"""The rows lie on disk as sorted runs and then as batches, each with its lot and its number."""


@dataclass(frozen=True)
class Sampled:
    """A ``sheet`` with some of a file's so many ``rows``. They keep their numbers."""

    sheet: Sheet
    rows: int

    @classmethod
    def of(cls, sheets: Iterable[Sheet], size: int) -> Self:
        """The rows with the least hashes, in the order of those. So file order plays no part.

        The sample decides each column's type, so a column that is seldom filled adds the first
        rows in which it is.
        """
        parts, lots, rows, held = list[Sheet](), np.empty(0, np.uint64), 0, size
        most, most_filled = _ANY, dict[Hashable, np.uint64]()

        def least() -> tuple[Sheet, Hashes]:
            order, sheet = np.argsort(lots, kind="stable"), stacked(parts)
            kept, wanted = np.arange(len(order)) < size, max(1, size // max(_SELDOM, width))
            for name, column in sheet.frame.items():
                found = _filled(column.take(order[: 4 * wanted]))
                found = (found if len(found) >= wanted else _filled(column.take(order)))[:wanted]
                kept[found] = True
                most_filled[name] = lots[order[found[-1]]] if len(found) == wanted else _ANY
            return replace(sheet, frame=sheet.frame.take(order[kept])), lots[order[kept]]

        with progress.step_by_share("Sampling the rows") as reach:
            for sheet, hashes in in_threads(lambda sheet: (sheet, _hashes(sheet.frame)), sheets):
                reach(sheet.share_read)
                rows, chosen, width = rows + len(hashes), hashes <= most, sheet.frame.shape[1]
                for name in (name for name, own in most_filled.items() if own > most):
                    found = _filled(sheet.frame[name])
                    chosen[found[hashes[found] <= most_filled[name]]] = True
                parts.append(replace(sheet, frame=sheet.frame[chosen]))
                if len(lots := np.append(lots, hashes[chosen])) > held + size:
                    sheet, lots = least()
                    parts, most, held = [sheet], lots[size - 1], len(lots)
        sheet = least()[0]
        sampled = cls(replace(sheet, name=f"A sample of {sheet.name}"), rows)
        sampled.require_room()
        return sampled

    def require_room(self, for_keys: int = 0) -> None:
        """In the temporary folder, for all the rows, and later so many bytes ``for_keys`` each."""
        frame, name = self.sheet.frame, self.sheet.name.removeprefix("A sample of ")
        row = int(frame.memory_usage(index=False).sum()) // len(frame) + _ADDED_BYTES
        size = self.rows * max(_COPIES * row, row + for_keys)
        require_room(size, f"The {self.rows:,} rows of {name}")


def _filled(column: "pd.Series[Any]") -> Int64s:
    filled = column.notna().to_numpy()
    if cells.holds_text(column) and filled.any():
        filled = cells.flags(cells.present(cells.written(column)).is_valid())
    return np.flatnonzero(filled)


def _hashes(frame: pd.DataFrame) -> Hashes:
    """Of each row's cells. Equal rows are told apart, or they would all be drawn or none."""
    columns = {
        name: column.astype(np.float64) if cells.holds_numbers(column) else column
        for name, column in sorted(frame.items(), key=lambda item: str(item[0]))
    }
    own = pd.util.hash_pandas_object(pd.DataFrame(columns, copy=False), False, categorize=False)
    if (np.diff(np.sort(own)) == 0).any():
        return pd.util.hash_array(own.to_numpy() + own.groupby(own).cumcount().to_numpy(np.uint64))
    return pd.util.hash_array(own.to_numpy())


class Notes:
    """What was noted of a file's batches: the first note of each kind."""

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}

    def add(self, sheet: Sheet, notes: Iterable[str]) -> None:
        for note in notes:
            if len(self._kinds) < _MOST_NOTES:
                kind = re.sub(
                    r"[\d,]+ \w+|such as .*?(?= in |$)", "", note.removeprefix(sheet.name)
                )
                self._kinds.setdefault(kind, note)

    def said(self) -> tuple[str, ...]:
        return tuple(self._kinds.values())
