"""Reading CSV and its relatives: pyarrow for regular files, the csv module for the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from fedvrl.errors import InputError
from fedvrl.tables.io.decoding import Pieces, as_utf8, encoding_of, looked_through
from fedvrl.tables.io.header import (
    HEAD_ROWS,
    Header,
    check_size,
    find_header,
    fixed_header,
    hits,
    tidied,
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

    def records(self, content: bytes, rest: list[bytes] | None = None) -> Iterator[list[str]]:
        """Give ``rest`` if more text follows. It gets the end, where that may still change it."""
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        if self.apart:
            return map(self._cells, self._cut(content, rest))
        lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", errors="replace", newline="\n")
        reader = self._reader(lines)
        return reader if rest is None else _but_the_last(reader, content, rest)

    def _cut(self, content: bytes, rest: list[bytes] | None) -> Iterator[str]:
        """A record that is quoted as RFC 4180 says may span lines. Any other ends with its line."""
        q, s = self.quote, re.escape(self.separator)
        begun = rf" *+{q}(?:[^{q}]++|{q}{q})*+"
        cell = rf"(?:{begun}{q} *?|[^{q}{s}\n]*+)"
        record = rf"(?!\Z)([^{q}\n]*+|{cell}(?:{s}{cell})*|(.*))(?:\n|\Z)"
        is_open = re.compile(rf"(?:{cell}{s})*{begun}\Z".encode()).match
        for found in re.finditer(record.encode(), content):
            may_close = rest is not None and found[2] and is_open(content, found.start())
            if rest is not None and may_close and len(content) - found.start() < 4 * _LONGEST_CELL:
                rest.append(content[found.start() :])
                return
            yield found[1].decode()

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


def _but_the_last(reader: Any, content: bytes, rest: list[bytes]) -> Iterator[list[str]]:
    held, start, end = list[list[str]](), 0, 0
    for row in reader:
        yield from held
        held, start, end = [row], end, reader.line_num
    rest.append(b"\n".join(content.rsplit(b"\n", end - start + 1)[start - end - 1 :]))


def read_delimited(raw: Pieces, sheet: Sheet, expected: Collection[str]) -> Iterator[Sheet]:
    """The parts of a text file's table. How its bytes are cut into pieces makes no difference."""
    encoding = encoding_of(raw, sheet)
    content = _start(text := as_utf8(raw(sheet), encoding, sheet))
    if re.match(rb'\s*(<[!?]|<(html|table)|\[\s*[\[{]|\{\s*"|%PDF)', content[:200], re.IGNORECASE):
        raise InputError(f"{sheet.name} is a web page, JSON or PDF. Save it as CSV or .xlsx.")
    separator, skipped = sheet.layout.separator, 0
    if announced := re.match(rb'"?sep=([\t -~])"?[,;\t]*(?=\n)', content, re.IGNORECASE):
        separator, skipped = separator or announced[1].decode(), announced.end()
        content = content[skipped:]
    if separator and (not separator.isascii() or separator in '"\r\n'):
        raise InputError(f"{separator!r} cannot separate the columns of {sheet.name}.")
    check_size(sheet, rows=content.count(b"\n") - 1)

    def again() -> Iterator[pd.DataFrame]:
        aside = replace(sheet, notes=[])
        pieces = as_utf8(looked_through(raw, sheet), encoding, aside)
        return _Body(dialect, header, rows, aside).frames(chain([_start(pieces)[skipped:]], pieces))

    with _refusing_long_cells(sheet):
        head = content[: content.find(b"\n", _HEAD_BYTES) + 1 or None]
        dialect = fixed = _of_header(head, separator, sheet, expected)
        if not sheet.per_cell and (dialect := _sniff(head, separator)).separator != fixed.separator:
            sheet.pinned["separator"] = dialect.separator
        sheet.separator = dialect.separator
        rows = list(islice(dialect.records(head), HEAD_ROWS + (sheet.layout.header_row or 0)))
        header = find_header(rows, sheet, expected)
        frames = _Body(dialect, header, rows, sheet).frames(chain([content], text))
        yield from tidied(sheet, header.names, frames, again)


def _start(pieces: Iterator[bytes]) -> bytes:
    """The first pieces, as far as the header is looked for."""
    content = next(pieces)
    while len(content) <= 2 * _HEAD_BYTES and (piece := next(pieces, None)) is not None:
        content += piece
    return content


@contextmanager
def _refusing_long_cells(sheet: Sheet) -> Iterator[None]:
    try:
        yield
    except csv.Error:
        raise InputError(
            f"{sheet.name} has a cell of over {_LONGEST_CELL:,} characters. "
            "Look for a quotation mark that is never closed."
        ) from None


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


@dataclass
class _Body:
    """Reads the rows below the header. ``top`` are the file's first, and so many are ``done``."""

    dialect: _Dialect
    header: Header
    top: list[list[str]]
    sheet: Sheet
    done: int = 0
    short: int = 0
    first_short: int = 0
    first_fault: str = ""

    def frames(self, pieces: Iterable[bytes]) -> Iterator[pd.DataFrame]:
        """One for each piece, indexed by the rows' numbers."""
        dialect, rest = self.dialect, list[bytes]()
        for piece, following in pairwise(chain(pieces, [None])):
            content, rest = b"".join([*rest, piece] if piece else rest), []
            first, more = max(self.done, self.header.start) + 1, following is not None
            # pyarrow reads odd quotes in its own way, and one row could decide whether it is used.
            quick = not (dialect.apart and dialect.quote.encode() in content)
            if quick and (table := self._regular(content, more)) is not None:
                self.done = first - 1 + len(table)
            else:
                table = self._irregular(content, rest if more else None)
            columns = {at: cells.series(column) for at, column in enumerate(table.columns)}
            yield pd.DataFrame(columns, copy=False).set_axis(pd.RangeIndex(len(table)) + first)
        self.sheet.notes += [self.first_fault] * bool(self.first_fault)
        if self.short:
            self.sheet.note(
                f"{counted(self.short, 'row')} with fewer cells than the header (the first is row "
                f"{self.first_short}); their last columns are read as blank."
            )

    def _regular(self, content: bytes, more: bool) -> "pa.Table | None":
        """The rows if each is one line with the header's number of cells."""
        dialect, quote = self.dialect, self.dialect.quote.encode()
        if dialect.separator == " " or dialect.separator.encode() + b" " + quote in content:
            return None
        offset, above = 0, self.top[self.done : self.header.start]
        for _ in range(sum(1 + "".join(row).count("\n") for row in above)):
            offset = content.find(b"\n", offset) + 1 or len(content)
        names = [str(position) for position in range(len(self.header.names))]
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
        if len(table) != content.count(b"\n", offset) + (not content.endswith(b"\n")):
            return None
        runs_on = more and len(table) and "\n" in table[names[-1]][-1].as_py()
        return None if runs_on else table

    def _irregular(self, content: bytes, rest: list[bytes] | None) -> "pa.Table":
        """Short rows are filled with blanks. Long rows, and rows lost in a quotation, are refused.

        A private read refuses no row: its party gets the first such fault as a note.
        """
        width, records = len(self.header.names), self.dialect.records(content, rest)
        self.done += len(list(islice(records, max(0, self.header.start - self.done))))
        chunks: list[list[cells.Text]] = [[] for _ in range(width)]
        row: list[str] = []
        while chunk := list(islice(records, _CHUNK_ROWS)):
            for row in chunk:
                self.done += 1
                if len(row) != width or "\n" in "".join(row):
                    self._mend(row, width)
            for column, values in zip(chunks, zip(*chunk, strict=False), strict=False):
                column.append(pa.array(values, pa.large_string()))
        ends_short = self.short == 1 and self.first_short == self.done
        if ends_short and not content.endswith(b"\n") and sum(map(bool, row)) > 1:
            self._fault(
                f"{self.sheet.name} ends in the middle of row {self.done}, so it may be cut short. "
                "Copy it again, or complete or remove that row."
            )
        columns = [pa.chunked_array(column, pa.large_string()) for column in chunks]
        return pa.table(columns, names=[str(position) for position in range(width)])

    def _mend(self, row: list[str], width: int) -> None:
        sheet, number = self.sheet, self.done
        if _swallows_rows(row, width, self.dialect):
            self._fault(
                f"Row {number} of {sheet.name} opens a quotation that runs on into the next "
                "rows. Close it, or remove the quotation mark."
            )
        if len(row) > width and "".join(row[width:]).strip():
            self._fault(
                f"Row {number} of {sheet.name} has {len(row)} cells, but the header (row "
                f"{self.header.start}) has {width}. Put quotes around cells that hold "
                f"{self.dialect.separator!r}; if the header is another row, "
                f"{sheet.setting('header_row = N')}."
            )
        if len(row) < width and "".join(row).strip():
            self.short, self.first_short = self.short + 1, self.first_short or number
        row[len(row) :] = [""] * (width - len(row))

    def _fault(self, text: str) -> None:
        if not self.sheet.per_cell:
            raise InputError(text)
        self.first_fault = self.first_fault or text


def _swallows_rows(row: list[str], width: int, dialect: _Dialect) -> bool:
    """A cell of several lines that has a whole row's separators began with a stray quote."""
    for cell in row:
        lines, separators = cell.count("\n") + 1, cell.count(dialect.separator)
        holds_rows = lines > 1 and separators >= max(1, (width - 1) * max(1, lines - 2))
        could_be_an_address = len(row) == width <= 4 and lines <= 3 and not cell.endswith("\n")
        if holds_rows and not could_be_an_address:
            return True
    return False
