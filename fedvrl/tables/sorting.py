"""Sorting more rows than fit in memory, by DuckDB, and cutting rows into batches."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from contextvars import copy_context
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from fedvrl.machine import means
from fedvrl.workers import worker_count

_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_ROWS_FETCHED = 1 << 16


def sorted_by(columns: Sequence[str], tables: Iterable["pa.Table"]) -> Iterator["pa.Table"]:
    """By those ``columns`` that they have. There must be a table, and all have one schema."""
    import duckdb

    rest, failures, context = iter(tables), list[BaseException](), copy_context()
    first = [next(rest)]
    schema = first[0].schema

    def source() -> Iterator["pa.RecordBatch"]:
        """DuckDB reads this in a thread of its own, and would keep only the text of an error."""
        try:
            while (table := first.pop() if first else context.run(next, rest, None)) is not None:
                yield from table.to_batches()
        except BaseException as error:
            failures.append(error)
            raise RuntimeError from None

    limits: dict[str, Any] = {"memory_limit": f"{means().for_one_step}B", "threads": worker_count()}
    with (
        TemporaryDirectory(prefix="fedvrl-") as folder,
        closing(duckdb.connect(config=_OFFLINE | limits | {"temp_directory": folder})) as engine,
    ):
        engine.execute("SET enable_progress_bar = false")
        stream = pa.RecordBatchReader.from_batches(schema, source()).__arrow_c_stream__()
        try:
            ordered = engine.from_arrow(stream).order(
                ", ".join(f'"{name}"' for name in columns if name in schema.names)
            )
            for batch in ordered.to_arrow_reader(_ROWS_FETCHED):
                yield pa.Table.from_batches([batch]).rename_columns(schema.names).cast(schema)
        except (duckdb.Error, OSError):
            if failures:
                raise failures[0] from None
            raise


def rebatched(tables: Iterable["pa.Table"], rows: int, by: str = "") -> Iterator["pa.Table"]:
    """In batches of so many ``rows``; or more, lest they part a run of equal values ``by``."""
    held: pa.Table | None = None
    for table in tables:
        held = table if held is None else pa.concat_tables([held, table])
        while len(held) > (end := _end_of_run(held, rows, by)):
            yield held.slice(0, end)
            held = held.slice(end)
    if held is not None:
        yield held


def _end_of_run(table: "pa.Table", rows: int, by: str) -> int:
    if not by or len(table) <= rows:
        return rows
    values = table[by].slice(rows - 1).to_numpy()
    return rows - 1 + int(np.searchsorted(values, values[0], "right"))
