"""Reading CSV and its relatives: pyarrow for regular files, the csv module for the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fedvrl.errors import InputError
from fedvrl.tables.io.decoding import as_utf8
from fedvrl.tables.io.header import (
    HEAD_ROWS,
    Header,
    check_size,
    find_header,
    fixed_header,
    hits,
    tidy,
)
from fedvrl.tables.io.sheet import Sheet, counted
from fedvrl.tables.parsing import cells

_SEPARATORS = "\t;|,"  # of two that fit equally well, the first is less likely inside a cell
_HEAD_BYTES = 2**20
_LONGEST_CELL = 2**24
_CHUNK_ROWS = 50_000


@dataclass(frozen=True)
class _Dialect:
    """With ``apart``, each record is cut off before it is parsed, so none can spoil the next."""

    separator: str
    quote: str = '"'
    escape: str | None = None
    apart: bool = False

    def records(self, content: bytes) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        if self.apart:
            return map(self._cells, self._cut(content))
        lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", errors="replace", newline="\n")
        return self._reader(lines)

    def _cut(self, content: bytes) -> Iterator[str]:
        """A record that is quoted as RFC 4180 says may span lines. Any other ends with its line."""
        q, s = self.quote, re.escape(self.separator)
        cell = rf"(?: *+{q}(?:[^{q}]++|{q}{q})*+{q} *?|[^{q}{s}\n]*+)"
        record = rf"(?!\Z)([^{q}\n]*+|{cell}(?:{s}{cell})*|.*)(?:\n|\Z)"
        return (found[1].decode() for found in re.finditer(record.encode(), content))

    def _cells(self, record: str) -> list[str]:
        try:
            return next(self._reader([record]), [])
        except csv.Error:  # a cell past the limit: the row is read up to there
            return next(self._reader([record[:_LONGEST_CELL]]), [])

    def _reader(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
        )


def read_delimited(content: bytes, sheet: Sheet, expected: Collection[str]) -> None:
    """Fill ``sheet`` from the bytes of a text file."""
    content = as_utf8(content, sheet)
    if re.match(rb'\s*(<[!?]|<(html|table)|\[\s*[\[{]|\{\s*"|%PDF)', content[:200], re.IGNORECASE):
        raise InputError(f"{sheet.name} is a web page, JSON or PDF. Save it as CSV or .xlsx.")
    separator = sheet.layout.separator
    if announced := re.match(rb'"?sep=([\t -~])"?[,;\t]*(?=\n)', content, re.IGNORECASE):
        separator, content = separator or announced[1].decode(), content[announced.end() :]
    if separator and (not separator.isascii() or separator in '"\r\n'):
        raise InputError(f"{separator!r} cannot separate the columns of {sheet.name}.")
    check_size(sheet, rows=content.count(b"\n") - 1)
    try:
        head = content[: content.find(b"\n", _HEAD_BYTES) + 1 or None]
        dialect = fixed = _of_header(head, separator, sheet, expected)
        if not sheet.per_cell and (dialect := _sniff(head, separator)).separator != fixed.separator:
            sheet.pinned["separator"] = dialect.separator
        sheet.separator = dialect.separator
        rows = list(islice(dialect.records(head), HEAD_ROWS + (sheet.layout.header_row or 0)))
        header = find_header(rows, sheet, expected)
        # pyarrow reads odd quotes in its own way, and one row could decide whether it is used.
        quick = not (dialect.apart and dialect.quote.encode() in content)
        table = _read_regular(content, dialect, header, rows) if quick else None
        if table is None:
            table = _read_irregular(content, dialect, header, sheet)
    except csv.Error:
        raise InputError(
            f"{sheet.name} has a cell of over {_LONGEST_CELL:,} characters. "
            "Look for a quotation mark that is never closed."
        ) from None
    frame = pd.DataFrame({i: cells.series(c) for i, c in enumerate(table.columns)}, copy=False)
    sheet.frame = frame.set_axis(pd.RangeIndex(len(frame)) + header.start + 1)
    tidy(sheet, header.names)


def _of_header(
    head: bytes, separator: str | None, sheet: Sheet, expected: Collection[str]
) -> _Dialect:
    """The dialect that the header alone shows: the earliest, with most known names and cells."""

    def merit(dialect: _Dialect) -> tuple[bool, int, int, int]:
        rows = list(islice(dialect.records(head), sheet.layout.header_row or HEAD_ROWS))
        at = fixed_header(rows, sheet, expected)
        names = rows[at] if at < len(rows) else []
        known = hits(names, expected)
        return bool(known), -at, known, len(names)

    quote = "'" if re.match(rb"\s*'[^\n]*'\n", head) else '"'
    return max((_Dialect(s, quote, apart=True) for s in separator or _SEPARATORS), key=merit)


def _sniff(head: bytes, separator: str | None) -> _Dialect:
    """The dialect under which most rows have the same number of cells, and more than one."""

    def fit(dialect: _Dialect) -> float:
        rows = [row for row in islice(dialect.records(head), HEAD_ROWS) if "".join(row).strip()]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            return 0
        width, even = widths.most_common(1)[0]
        body = rows[[len(row) for row in rows].index(width) :]
        split, covered = sum(len(row) > 1 for row in body), len(body) / len(rows)
        # Cut at its decimal commas, a table is even too, but starts with digits and not a header.
        words = sum(not cell[:1].isdigit() for cell in body[0]) / width
        return (even + split) / len(body) * min(1, 3 * covered) + words / 2 + covered / 10

    best = max(map(_Dialect, separator or _SEPARATORS), key=fit)
    if not separator and fit(best) < 1 and fit(_Dialect(" ")) > 2.5:
        best = _Dialect(" ")
    others = []
    if b'\\"' in head:
        others.append(replace(best, escape="\\"))
    if re.match(rb"\s*'[^\n]*'\n", head):
        return replace(best, quote="'")
    return max([best, *others], key=fit)


def _read_regular(
    content: bytes, dialect: _Dialect, header: Header, rows: list[list[str]]
) -> "pa.Table | None":
    """The rows below the header if each is one line with the header's number of cells."""
    quote = dialect.quote.encode()
    if dialect.separator == " " or dialect.separator.encode() + b" " + quote in content:
        return None
    offset = 0
    for _ in range(sum(1 + "".join(row).count("\n") for row in rows[: header.start])):
        offset = content.find(b"\n", offset) + 1 or len(content)
    names = [str(position) for position in range(len(header.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[offset:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.quote,
                escape_char=dialect.escape or False,
                newlines_in_values=quote in content,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = content.count(b"\n", offset) + (not content.endswith(b"\n"))
    return table if len(table) == lines else None


def _read_irregular(content: bytes, dialect: _Dialect, header: Header, sheet: Sheet) -> "pa.Table":
    """Short rows are filled with blanks. Long rows, and rows lost in a quotation, are refused.

    A private read refuses no row: its party gets the first such fault as a note.
    """
    width = len(header.names)
    records = enumerate(islice(dialect.records(content), header.start, None), header.start + 1)
    chunks: list[list[cells.Text]] = [[] for _ in range(width)]
    short: list[int] = []
    faults: list[str] = []

    def fault(text: str) -> None:
        if not sheet.per_cell:
            raise InputError(text)
        faults.append(text)

    number = 0
    while chunk := list(islice(records, _CHUNK_ROWS)):
        for number, row in chunk:
            if "\n" in "".join(row) and _swallows_rows(row, width, dialect):
                fault(
                    f"Row {number} of {sheet.name} opens a quotation that runs on into the next "
                    "rows. Close it, or remove the quotation mark."
                )
            if len(row) > width and "".join(row[width:]).strip():
                fault(
                    f"Row {number} of {sheet.name} has {len(row)} cells, but the header (row "
                    f"{header.start}) has {width}. Put quotes around cells that hold "
                    f"{dialect.separator!r}; if the header is another row, "
                    f"{sheet.setting('header_row = N')}."
                )
            if len(row) < width and "".join(row).strip():
                short.append(number)
            row[len(row) :] = [""] * (width - len(row))
        for column, values in zip(
            chunks, zip(*(row for _, row in chunk), strict=False), strict=False
        ):
            column.append(pa.array(values, pa.large_string()))
    if short == [number] and not content.endswith(b"\n") and sum(map(bool, row)) > 1:
        fault(
            f"{sheet.name} ends in the middle of row {number}, so it may be cut short. "
            "Copy it again, or complete or remove that row."
        )
    sheet.notes += faults[:1]
    if short:
        sheet.note(
            f"{counted(len(short), 'row')} with fewer cells than the header (the first is row "
            f"{short[0]}); their last columns are read as blank."
        )
    columns = [pa.chunked_array(column, pa.large_string()) for column in chunks]
    return pa.table(columns, names=[str(position) for position in range(width)])


def _swallows_rows(row: list[str], width: int, dialect: _Dialect) -> bool:
    """A cell of several lines that has a whole row's separators began with a stray quote."""
    for cell in row:
        lines, separators = cell.count("\n") + 1, cell.count(dialect.separator)
        holds_rows = lines > 1 and separators >= max(1, (width - 1) * max(1, lines - 2))
        could_be_an_address = len(row) == width <= 4 and lines <= 3 and not cell.endswith("\n")
        if holds_rows and not could_be_an_address:
            return True
    return False
