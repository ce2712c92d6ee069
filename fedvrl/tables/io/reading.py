"""Reading a table from a file, a folder or a DataFrame. The content decides the format."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from fedvrl.errors import InputError, did_you_mean
from fedvrl.names import find
from fedvrl.study.sections import FileLayout
from fedvrl.tables.io.decoding import unpacked
from fedvrl.tables.io.delimited import read_delimited
from fedvrl.tables.io.folders import partition_of, parts_of
from fedvrl.tables.io.header import check_size, clean_names, name_columns
from fedvrl.tables.io.parquet import Unread, read_parquet
from fedvrl.tables.io.sheet import MAX_BYTES, Sheet, listing, too_large
from fedvrl.tables.io.workbook import read_workbook
from fedvrl.tables.parsing import cells, lists
from fedvrl.tables.parsing.columns import ColumnReader

Source = str | os.PathLike[str] | pd.DataFrame

_MOST_NOTES = 10
_CODE = r"^0\d+$|^\d{16,}$"  # as a number it would lose its zeros or its last digits


def read_table(
    source: Source, *, expected: Collection[str] = (), notes: list[str] | None = None
) -> pd.DataFrame:
    """A table with clean headers and typed columns, however it was saved.

    A column of nothing but numbers is int64, or float64 with NaN. Any other, dates and codes with
    leading zeros included, is text as written, with NA for a missing cell. ``expected`` column
    names help to find the header row. What was skipped or assumed is appended to ``notes``.
    """
    sheet = read_sheet(source, expected=expected)
    reader = ColumnReader(sheet)
    columns = {name: _tidied(reader, name) for name in sheet.frame.columns}
    if notes is not None:
        notes.extend(sheet.notes)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(sheet.frame)), copy=False)


def read_sheet(
    source: Source,
    layout: FileLayout | None = None,
    *,
    party: str | None = None,
    expected: Collection[str] = (),
    per_cell: bool = False,
    released: bool = False,
    unused: Callable[[str], bool] = lambda header: False,
) -> Sheet:
    """The cells below the header, untyped. ``party`` is named in the remedies that are offered.

    A column that is ``unused`` may be left blank.
    """
    own = f"{party}'s table" if party else "The table"
    sheet = Sheet(
        own if isinstance(source, pd.DataFrame) else Path(source).name, layout or FileLayout()
    )
    sheet.per_cell, sheet.released = per_cell, released
    if party:
        sheet.section = f"[parties.{party}]"
    if isinstance(source, pd.DataFrame):
        _adopt(source, sheet)
        return sheet
    unread = Unread() if released else Unread(unused)
    if Path(source).is_dir():
        _read_folder(Path(source), sheet, expected, unread)
    else:
        _read_file(Path(source), sheet, expected, unread)
    return sheet


def _read_file(path: Path, sheet: Sheet, expected: Collection[str], unread: Unread) -> None:
    with _opened(path) as file:
        if _is_parquet(start := file.read(8)) and file.seekable():
            return _adopt(read_parquet(pa.PythonFile(file), sheet, unread), sheet)
        if path.stat().st_size > MAX_BYTES:
            raise too_large(sheet)
        content = unpacked(start + file.read(), sheet)
    if _is_parquet(content):
        return _adopt(read_parquet(pa.BufferReader(content), sheet, unread), sheet)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return read_workbook(content, sheet, expected)
    return read_delimited(content, sheet, expected)


def _read_folder(folder: Path, sheet: Sheet, expected: Collection[str], unread: Unread) -> None:
    """Each file is read as it would be alone. The rows are numbered through all of them."""
    parts: list[Sheet] = []
    for file in parts_of(folder):
        name = f"{sheet.name}/{file.relative_to(folder).as_posix()}"
        part = replace(sheet, name=name, notes=[], pinned={})
        _read_file(file, part, expected, unread)
        for column, value in partition_of(file, folder).items():
            if not find(column, map(str, part.frame)):
                part.frame[column] = pd.Series(value, part.frame.index, "str")
        parts.append(part := _headed_as(parts[0], part) if parts else part)
        check_size(sheet, sum(len(each.frame) for each in parts))
        sheet.notes += part.notes[: max(0, _MOST_NOTES - len(sheet.notes))]
        sheet.pinned |= part.pinned
        sheet.repeated |= part.repeated
    frames = [part.frame for part in parts if len(part.frame)] or [parts[0].frame]
    frame = pd.DataFrame(
        {name: _stacked([f[name] for f in frames]) for name in frames[0]}, copy=False
    )
    sheet.frame, sheet.separator = frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), part.separator


def _headed_as(first: Sheet, part: Sheet) -> Sheet:
    ours, theirs = [*map(str, first.frame)], [*map(str, part.frame)]
    found = [find(header, theirs) for header in ours]
    if odd := [h for h, its in zip(ours, found, strict=True) if not its] or {*theirs} - {*found}:
        raise InputError(
            f"{first.name} and {part.name} differ in the columns {listing(sorted(odd))}. A folder "
            "must hold one table, and each file its header. Move any other file out."
        )
    return replace(part, frame=part.frame[found].set_axis(ours, axis=1))


def _stacked(columns: list["pd.Series[Any]"]) -> "pd.Series[Any]":
    """A file in which the column is all blank has no say in its type."""
    types = {column.dtype for column in columns if column.count()}
    if len(types) == 1 and (common := types.pop()).kind not in "iub":
        columns = [c if c.dtype == common else c.astype(object).astype(common) for c in columns]
    return pd.concat(columns, ignore_index=True)


def _is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1") and b"\x15" in content[:8]


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.is_char_device():
            raise InputError(f"{path} is a device. Give the path of a table.")
        file = path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        beside = [other.name for other in path.parent.glob("*")]
        hint = did_you_mean(path.name, beside) or " Check the path."
        raise InputError(f"There is no file {path}.{hint}") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {reason}. Check the path and its rights.") from None
    with file:
        yield file


def _adopt(frame: pd.DataFrame, sheet: Sheet) -> None:
    """Take a DataFrame's rows as they are. A named index counts as a column."""
    check_size(sheet, *frame.shape)
    if named := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(named)
    sheet.frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    for position, (_, column) in enumerate(sheet.frame.items()):
        if column.dtype == object or isinstance(column.dtype, pd.ArrowDtype):
            kinds = set(map(type, column.tolist()))
            if sheet.released and Decimal in kinds:
                rounded = [float(c) if isinstance(c, Decimal) else c for c in column]
                sheet.frame.isetitem(position, np.array(rounded, object))
            elif not sheet.released and kinds & {list, tuple, set, np.ndarray}:
                listed = [lists.as_json(cell) for cell in column]
                sheet.frame.isetitem(position, np.array(listed, object))
    names = [" ".join(map(str, n)) if isinstance(n, tuple) else n for n in frame.columns]
    name_columns(sheet, clean_names(names))


def _tidied(reader: ColumnReader, name: str) -> Any:
    column = reader.sheet.frame[name]
    if isinstance(column.dtype, np.dtype) and cells.holds_numbers(column):
        return column.to_numpy()
    text = cells.present(cells.written(column), ("none", "nil", "-"), names=True)
    values = None if cells.matches(text, _CODE).any() else reader.only_numbers(name)
    if values is None:
        return cells.series(text)
    whole = (values % 1 == 0).all() and np.abs(values).max(initial=0) < 2**53
    return values.astype(np.int64) if whole else values
