"""Reading a table from a file or a DataFrame. The content decides the format, not the name."""

import os
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedvrl.errors import InputError, did_you_mean
from fedvrl.study.sections import FileLayout
from fedvrl.tables.io.decoding import unpacked
from fedvrl.tables.io.delimited import read_delimited
from fedvrl.tables.io.header import check_size, clean_names, name_columns
from fedvrl.tables.io.sheet import MAX_BYTES, Sheet, too_large
from fedvrl.tables.io.workbook import read_workbook
from fedvrl.tables.parsing import cells, lists
from fedvrl.tables.parsing.columns import ColumnReader

Source = str | os.PathLike[str] | pd.DataFrame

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
) -> Sheet:
    """The cells below the header, untyped. ``party`` is named in the remedies that are offered."""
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
    content = unpacked(_content(Path(source), sheet), sheet)
    if content.startswith(b"PAR1") and b"\x15" in content[:8]:
        _adopt(_parquet(content, sheet), sheet)
    elif content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        read_workbook(content, sheet, expected)
    else:
        read_delimited(content, sheet, expected)
    return sheet


def _content(path: Path, sheet: Sheet) -> bytes:
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the path of a table in it.")
        if path.stat().st_size > MAX_BYTES:
            raise too_large(sheet)
        if path.is_char_device():
            raise InputError(f"{path} is a device. Give the path of a table.")
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        beside = [other.name for other in path.parent.glob("*")]
        hint = did_you_mean(path.name, beside) or " Check the path."
        raise InputError(f"There is no file {path}.{hint}") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {reason}. Check the path and its rights.") from None


def _parquet(content: bytes, sheet: Sheet) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        unit = "ns" if sheet.released else "us"  # nanoseconds end in 2262, and then wrap round
        file = pyarrow.parquet.ParquetFile(
            pa.BufferReader(content), coerce_int96_timestamp_unit=unit
        )
        check_size(sheet, file.metadata.num_rows, file.metadata.num_columns)
        about = file.metadata
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        if max(size, about.num_rows * about.num_columns * 4) > MAX_BYTES:
            raise too_large(sheet)
        # Whole numbers with gaps must not pass through floats, which would round long codes.
        whole = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        table = file.read()
        frame: pd.DataFrame = table.to_pandas(types_mapper=whole.get)
        for column in () if sheet.released else table.schema:
            if pa.types.is_list(column.type) and column.name in frame:
                frame[column.name] = pd.Series(table[column.name].to_pylist(), frame.index, object)
    except (pa.ArrowException, OSError, ValueError):
        raise InputError(
            f"{sheet.name} is a Parquet file that is damaged or cut short. Copy it again."
        ) from None
    return frame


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
