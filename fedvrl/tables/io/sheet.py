"""A table as it was found, before its columns have types."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fedvrl.errors import InputError
from fedvrl.study.sections import FileLayout

MAX_BYTES = 4 * 2**30
MAX_ROWS = 20_000_000
"""Those two are for a table that is held whole."""

MAX_BATCHED_ROWS = 2**31 - 1
MAX_COLUMNS = 5_000

_SAMPLE_ROWS = _BATCH_ROWS = 1 << 18
_FULL_WIDTH, _MOST_FEWER = 64, 8


@dataclass
class Sheet:
    """The cells under the header, indexed by their row as a spreadsheet would number it.

    ``name`` is what messages call the table, and ``section`` where its settings go. ``notes``
    grows as the table is read; it may quote cells, so it is for the table's owner alone. With
    ``per_cell``, as differential privacy needs, no cell's reading may depend on another row.
    Without it, ``pinned`` gathers the settings that such a read would need in the study.
    A ``released`` sheet is for a model that an earlier release stored, and is read as it was then.
    Each of the ``unrelated`` rows of a scoring is read as it would be if it came alone.
    A ``partial`` sheet is one batch of a table, with so many rows ``before`` it. ``share_read`` is
    about how far through its files the reading has come.
    """

    name: str
    layout: FileLayout = field(default_factory=FileLayout)
    section: str = "its party in the study"
    per_cell: bool = False
    released: bool = False
    unrelated: bool = False
    partial: bool = False
    before: int = 0
    share_read: float = 1
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    separator: str | None = None
    repeated: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    pinned: dict[str, str | int] = field(default_factory=dict)

    def note(self, text: str) -> None:
        if (line := f"{self.name}: {text}") not in self.notes:
            self.notes.append(line)

    def setting(self, line: str) -> str:
        """The remedy of adding ``line`` to the study."""
        return f"add {line} under {self.section}"


def sample_rows(columns: int) -> int:
    """A table of more rows is worked on in batches, and fitted on a sample of so many."""
    return _SAMPLE_ROWS // min(_MOST_FEWER, 1 + columns // _FULL_WIDTH)


def batch_rows(columns: int) -> int:
    return _BATCH_ROWS // min(_MOST_FEWER, 1 + columns // _FULL_WIDTH)


def too_large(sheet: Sheet) -> InputError:
    return InputError(
        f"{sheet.name} holds more than {MAX_BYTES // 2**30} GiB, which is the limit for a table "
        "that is held whole. Export fewer columns or rows, or save it as Parquet."
    )


def quote(value: Any) -> str:
    """A cell or header for a message: in quotes, on one line, and short."""
    text = " ".join(str(value).split())
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def listing(values: Any, most: int = 6) -> str:
    """The first few of ``values``, quoted."""
    values = list(values)
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quote, values[:most])) + more


def counted(count: int, noun: str) -> str:
    """1 row, 2,000 rows."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
