"""Sorting more rows than fit in memory, by DuckDB, and cutting rows into batches."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from fedvrl.errors import InputError
from fedvrl.files import DISK_FULL
from fedvrl.machine import means
from fedvrl.scratch import disk_full, private_folder
from fedvrl.workers import worker_count

T = TypeVar("T")

_OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_ROWS_FETCHED = 1 << 16
_NO_ROOM = (*map(os.strerror, DISK_FULL), "max_temp_directory_size")


def sorted_by(columns: Sequence[str], tables: Iterable["pa.Table"]) -> Iterator["pa.Table"]:
    """By those ``columns`` that they have. There must be a table, and all have one schema."""
    import duckdb

    rest, failures, context = iter(tables), list[BaseException](), copy_context()
    first = [next(rest)]
    schema, stopped = first[0].schema, threading.Event()

    def source() -> Iterator["pa.RecordBatch"]:
        """DuckDB reads this in a thread of its own, and would keep only the text of an error."""
        try:
            while (table := first.pop() if first else context.run(next, rest, None)) is not None:
                yield from table.to_batches()
                if stopped.is_set():
                    raise InterruptedError
        except Exception as error:
            failures.append(error)
            raise RuntimeError from None

    def ordered() -> Iterator["pa.RecordBatch"]:
        stream = pa.RecordBatchReader.from_batches(schema, source()).__arrow_c_stream__()
        keys = ", ".join(f'"{name}"' for name in columns if name in schema.names)
        yield from engine.from_arrow(stream).order(keys).to_arrow_reader(_ROWS_FETCHED)

    own: dict[str, Any] = {"memory_limit": f"{means().for_one_step}B", "threads": worker_count()}
    with (
        private_folder() as folder,
        closing(duckdb.connect(config=_OFFLINE | own | {"temp_directory": str(folder)})) as engine,
        ThreadPoolExecutor(1) as apart,
    ):
        engine.execute("SET enable_progress_bar = false")
        try:
            for batch in _hearing_signals(ordered(), apart):
                yield pa.Table.from_batches([batch]).rename_columns(schema.names).cast(schema)
        except (duckdb.Error, OSError) as error:
            raise failures[0] if failures else _explained(error) from None
        finally:
            stopped.set()
            engine.interrupt()


def _hearing_signals(items: Iterator[T], apart: Executor) -> Iterator[T]:
    """The main thread must wait outside DuckDB, or Ctrl-C would wait for the whole sort."""
    if threading.current_thread() is not threading.main_thread():
        yield from items
        return
    while (item := apart.submit(next, items, None).result()) is not None:
        yield item


def _explained(error: Exception) -> Exception:
    """Once it is fetching, DuckDB tells what it has run out of only in words."""
    if any(words in str(error) for words in _NO_ROOM):
        return disk_full()
    if "Out of Memory" in str(error):
        more = -(-2 * means().memory // 10**9)
        return InputError(
            f"There is too little memory to sort the rows. Give --memory {more}GB or more."
        )
    return error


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
