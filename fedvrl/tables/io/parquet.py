"""Reading a Parquet file, without the columns that nothing needs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedvrl.errors import InputError
from fedvrl.tables.io.header import check_size
from fedvrl.tables.io.sheet import MAX_BYTES, Sheet, batch_rows, too_large
from fedvrl.tables.parsing.dates import HAS_A_YEAR

_TRIED_ROWS = 2000
_BUFFER_BYTES = 1 << 20


@dataclass
class Unread:
    """Which columns are left blank: those that are ``unused``, unless they may be dates.

    The checks for rows from the future look at every column of dates. The first file decides for
    all of a folder's.
    """

    unused: Callable[[str], bool] = lambda header: False
    names: set[str] | None = field(default=None, init=False)


def read_parquet(
    source: pa.NativeFile, sheet: Sheet, unread: Unread, *, whole: bool
) -> Iterator[pd.DataFrame]:
    """A batch at a time, unless it is wanted ``whole``. An empty file gives one frame."""
    import pyarrow.parquet

    try:
        unit = "ns" if sheet.released else "us"  # nanoseconds end in 2262, and then wrap round
        file = pyarrow.parquet.ParquetFile(
            source, coerce_int96_timestamp_unit=unit, pre_buffer=False, buffer_size=_BUFFER_BYTES
        )
        about, names = file.metadata, file.schema_arrow.names
        check_size(sheet, about.num_rows * whole, about.num_columns)
        if unread.names is None and about.num_rows:
            unused = [name for name in names if unread.unused(name) and names.count(name) == 1]
            tried = next(file.iter_batches(_TRIED_ROWS, columns=unused))
            unread.names = {name for name in unused if not _may_be_dates(tried[name])}
        blank = [name for name in names if name in (unread.names or ())]
        groups = map(about.row_group, range(about.num_row_groups))
        chunks = (group.column(at) for group in groups for at in range(group.num_columns))
        size = sum(c.total_uncompressed_size for c in chunks if c.path_in_schema not in blank)
        rows = about.num_rows if whole else min(about.num_rows, batch_rows(len(names)))
        size = max(size // max(1, about.num_rows), (len(names) - len(blank)) * 4) * rows
        if size > MAX_BYTES:
            raise too_large(sheet)
        read, done = [name for name in names if name not in blank] if blank else None, 0
        if rows == about.num_rows:
            tables: Iterable[pa.Table] = [file.read(read)]
        else:
            tables = map(pa.table, file.iter_batches(rows, columns=read))
        for table in tables:
            for name in blank:
                nothing = pa.nulls(len(table), pa.dictionary(pa.int8(), pa.string()))
                table = table.add_column(names.index(name), name, nothing)
            sheet.share_read = (done + len(table)) / max(1, about.num_rows)
            yield _with_index(_as_frame(table, sheet), file.schema_arrow, done)
            done += len(table)
    except MemoryError:  # pyarrow's is an ArrowException too
        raise
    except (pa.ArrowException, OSError, ValueError):
        raise InputError(
            f"{sheet.name} is a Parquet file that is damaged or cut short. Copy it again."
        ) from None


def _as_frame(table: pa.Table, sheet: Sheet) -> pd.DataFrame:
    # Whole numbers with gaps must not pass through floats, which would round long codes.
    whole = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    frame: pd.DataFrame = table.to_pandas(types_mapper=whole.get)
    for column in () if sheet.released else table.schema:
        if pa.types.is_list(column.type) and column.name in frame:
            frame[column.name] = pd.Series(table[column.name].to_pylist(), frame.index, object)
    return frame


def _with_index(frame: pd.DataFrame, schema: pa.Schema, before: int) -> pd.DataFrame:
    """pandas saves a named index that counts evenly as its ends, which a batch would lose."""
    match (schema.pandas_metadata or {}).get("index_columns"):
        case [{"name": str(name), "start": start, "stop": stop, "step": step}]:
            own = pd.RangeIndex(start, stop, step, name=name)[before : before + len(frame)]
            return frame.set_axis(own) if len(own) == len(frame) else frame
    return frame


def _may_be_dates(cells: pa.Array) -> bool:
    if pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type):
        return False
    text = cells.drop_null().cast(pa.string(), safe=False)
    if pa.types.is_floating(cells.type):  # whole numbers with gaps are often saved so
        text = pc.if_else(pc.match_substring(text, "."), "", text)
    return not len(text) or bool(np.mean(pc.match_substring_regex(text, HAS_A_YEAR)) > 0.25)
