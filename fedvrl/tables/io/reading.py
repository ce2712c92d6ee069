"""Reading a table from a file, a folder or a DataFrame. The content decides the format.

A folder's files are one table, as Spark, Hive and Arrow write them.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from fedvrl.errors import InputError, did_you_mean
from fedvrl.names import find
from fedvrl.study.sections import FileLayout
from fedvrl.tables.io.decoding import is_archive, unpacked, unpacked_pieces
from fedvrl.tables.io.delimited import read_delimited
from fedvrl.tables.io.header import check_size, clean_names, name_columns
from fedvrl.tables.io.parquet import Unread, read_parquet
from fedvrl.tables.io.sheet import (
    MAX_BATCHED_ROWS,
    MAX_BYTES,
    Sheet,
    batch_rows,
    listing,
    too_large,
)
from fedvrl.tables.io.workbook import read_workbook
from fedvrl.tables.parsing import cells, lists
from fedvrl.tables.parsing.columns import ColumnReader

Source = str | os.PathLike[str] | pd.DataFrame

_MOST_NOTES = 10
_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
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


def read_sheet(source: Source, layout: FileLayout | None = None, **how: Any) -> Sheet:
    """All the cells below the header, untyped. The options are those of ``scan_sheet``."""
    return next(scan_sheet(source, layout, whole=True, **how))


def scan_sheet(
    source: Source,
    layout: FileLayout | None = None,
    *,
    whole: bool = False,
    party: str | None = None,
    expected: Collection[str] = (),
    per_cell: bool = False,
    released: bool = False,
    unused: Callable[[str], bool] = lambda header: False,
) -> Iterator[Sheet]:
    """The table in batches, of which the last may be short; or in one, if it is wanted ``whole``.

    ``party`` is named in the remedies that are offered. A column that is ``unused`` may be left
    blank.
    """
    own = f"{party}'s table" if party else "The table"
    sheet = Sheet(
        own if isinstance(source, pd.DataFrame) else Path(source).name, layout or FileLayout()
    )
    sheet.per_cell, sheet.released = per_cell, released
    if party:
        sheet.section = f"[parties.{party}]"
    reading = _Reading(expected, Unread() if released else Unread(unused), whole)
    if isinstance(source, pd.DataFrame):
        check_size(sheet, len(source) * whole)
        parts: Iterable[Sheet] = [_adopted(source, sheet)]
    else:
        path = Path(source)
        parts = reading.folder(path, sheet) if path.is_dir() else reading.file(path, sheet)
    return _in_batches(parts, whole)


def _in_batches(parts: Iterable[Sheet], whole: bool) -> Iterator[Sheet]:
    """``per_cell``, types are not mixed: where a batch ends would decide how its cells are read."""
    held, rows, done, types = list[Sheet](), 0, 0, list[Any]()
    for part in parts:
        if part.per_cell and not whole and len(part.frame):
            if rows and [*part.frame.dtypes] != types:
                yield replace(stacked(held), before=done)
                held, rows, done = [], 0, done + rows
            types = [*part.frame.dtypes]
        held.append(part)
        rows += len(part.frame)
        check_size(part, rows * whole)
        if done + rows > MAX_BATCHED_ROWS:
            raise InputError(f"{part.name} has over {MAX_BATCHED_ROWS:,} rows. Export fewer.")
        while not whole and rows > (size := batch_rows(part.frame.shape[1])):
            sheet = stacked(held)
            share = sheet.share_read * (done + size) / (done + rows)
            yield replace(sheet, frame=sheet.frame.iloc[:size], before=done, share_read=share)
            held = [replace(sheet, frame=sheet.frame.iloc[size:], notes=[])]
            rows, done = rows - size, done + size
    yield replace(stacked(held), before=done)


def stacked(parts: Sequence[Sheet]) -> Sheet:
    """Parts of one table as one. Their rows keep their numbers."""
    if len(parts) == 1:
        return parts[0]
    frames = [part.frame for part in parts if len(part.frame)] or [parts[0].frame]
    columns = {name: _stacked([frame[name] for frame in frames]) for name in frames[0]}
    index = frames[0].index.append([frame.index for frame in frames[1:]])
    return replace(
        parts[-1],
        frame=pd.DataFrame(columns, copy=False).set_axis(index),
        notes=list(dict.fromkeys(note for part in parts for note in part.notes))[:_MOST_NOTES],
        pinned={key: value for part in parts for key, value in part.pinned.items()},
        repeated={name for part in parts for name in part.repeated},
    )


@dataclass(frozen=True)
class _Reading:
    """Each method gives some parts of a table, in order, and leaves its ``sheet`` as it is."""

    expected: Collection[str]
    unread: Unread
    whole: bool

    def file(self, path: Path, sheet: Sheet) -> Iterator[Sheet]:
        sheet = replace(sheet, notes=[], pinned={})
        with _opened(path) as file:
            if _is_parquet(start := file.read(8)) and file.seekable():
                yield from self._parquet(pa.PythonFile(file), sheet)
                return
            if not self.whole and file.seekable() and _is_text(path, sheet):
                yield from read_delimited(partial(_pieces, path), sheet, self.expected)
                return
            if path.stat().st_size > MAX_BYTES:
                raise too_large(sheet)
            content = unpacked(start + file.read(), sheet)
        if _is_parquet(content):
            yield from self._parquet(pa.BufferReader(content), sheet)
        elif content.startswith(_WORKBOOKS):
            read_workbook(content, sheet, self.expected)
            yield sheet
        else:
            parts = list(read_delimited(lambda _: iter([content]), sheet, self.expected))
            content = b""
            yield from parts

    def folder(self, folder: Path, sheet: Sheet) -> Iterator[Sheet]:
        """Each file is read as it would be alone. The rows are numbered through all of them."""
        first, done, read = None, 0, 0.0
        sizes = {file: file.stat().st_size for file in _parts_of(folder)}
        total = sum(sizes.values())
        for file, size in sizes.items():
            name = f"{sheet.name}/{file.relative_to(folder).as_posix()}"
            for part in self.file(file, replace(sheet, name=name)):
                for column, value in _partition_of(file, folder).items():
                    if not find(column, map(str, part.frame)):
                        part.frame[column] = pd.Series(value, part.frame.index, "str")
                first = first or replace(part, frame=part.frame.iloc[:0].copy())
                frame = _headed_as(first, part).frame
                frame = _as_objects(frame) if self.whole and sheet.per_cell else frame
                share = (read + size * part.share_read) / total
                yield replace(part, name=sheet.name, frame=_numbered(frame, done), share_read=share)
                done += len(frame)
            read += size

    def _parquet(self, source: pa.NativeFile, sheet: Sheet) -> Iterator[Sheet]:
        done = 0
        for frame in read_parquet(source, sheet, self.unread, whole=self.whole):
            yield _adopted(frame, replace(sheet, notes=[*sheet.notes]), done)
            done += len(frame)


def files_of(path: Path) -> list[Path]:
    """The file itself, or a folder's in natural order. Hidden names are not data."""
    if not path.is_dir():
        return [path]
    found = []
    for file in path.rglob("*"):
        names = file.relative_to(path).parts
        hidden = any(name[0] in "._~" and "=" not in name for name in names)
        if file.is_file() and not hidden and not file.name.endswith("_$folder$"):
            found.append(file)
    return sorted(found, key=lambda file: (_naturally(file.relative_to(path).as_posix()), file))


def bytes_of(source: object) -> int:
    """The size of a source's files. A DataFrame, or a path with nothing at it, has none."""
    if not (isinstance(source, str | os.PathLike) and Path(source).exists()):
        return 0
    return sum(file.stat().st_size for file in files_of(Path(source)))


def _parts_of(folder: Path) -> list[Path]:
    """The files that hold a folder's rows, if all its files together are the table."""
    for name, kind in _LOGS.items():
        if (folder / name).is_dir():
            raise InputError(
                f"{folder} is {kind} table, whose files also hold rows that were deleted. Export "
                "its present rows as plain Parquet."
            )
    if (folder / "_temporary").is_dir():
        raise InputError(f"{folder} has a _temporary folder. Wait until it has been written.")
    if not (files := [file for file in files_of(folder) if file.stat().st_size]):
        raise InputError(f"The folder {folder} holds no file with a table. Check the path.")
    return files


def _partition_of(file: Path, folder: Path) -> dict[str, str | None]:
    """The cells that all a file's rows have, from folders named COLUMN=VALUE."""
    pairs = (name.partition("=") for name in file.relative_to(folder).parts[:-1])
    return {unquote(key): None if v == _NULL else unquote(v) for key, mark, v in pairs if mark}


def _naturally(name: str) -> list[str | int]:
    """So that part-2 comes before part-10."""
    return [int(p) if at % 2 else p for at, p in enumerate(re.split(r"([0-9]+)", name))]


def _numbered(frame: pd.DataFrame, before: int) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(before + 1, before + len(frame) + 1))


def _as_objects(frame: pd.DataFrame) -> pd.DataFrame:
    """Each cell keeps its own type, which then no other file's can change when they are stacked."""
    held = {name: c.to_numpy() if c.dtype == np.float32 else c for name, c in frame.items()}
    return pd.DataFrame({n: pd.Series([*c], frame.index, object) for n, c in held.items()})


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


def _is_text(path: Path, sheet: Sheet) -> bool:
    with _opened(path) as file:
        start = next(unpacked_pieces(file, sheet, 16), b"")
    return not (_is_parquet(start) or is_archive(start) or start.startswith(_WORKBOOKS))


def _pieces(path: Path, sheet: Sheet) -> Iterator[bytes]:
    with _opened(path) as file:
        size = os.fstat(file.fileno()).st_size
        for piece in unpacked_pieces(file, sheet):
            sheet.share_read = file.tell() / max(1, size, file.tell())
            yield piece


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


def _adopted(frame: pd.DataFrame, sheet: Sheet, before: int = 0) -> Sheet:
    """Take a DataFrame's rows as they are. A named index counts as a column."""
    check_size(sheet, columns=frame.shape[1])
    if named := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(named)
    sheet.frame = _numbered(frame, before)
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
    return sheet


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
