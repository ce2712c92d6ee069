"""Reading Excel workbooks."""

import io
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any

import pandas as pd

from fedvrl.errors import InputError, did_you_mean
from fedvrl.names import find
from fedvrl.tables.io.header import HEAD_ROWS, check_size, find_header, hits, names_columns, tidy
from fedvrl.tables.io.sheet import Sheet, listing, quote
from fedvrl.tables.parsing import cells, numbers

MAX_CELLS = 50_000_000

_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")  # a control character, such as a line break
_Reader = Callable[[Any, str | None], Any]
_Tabs = dict[str, Callable[[], Iterator[list[Any]]]]


def read_workbook(content: bytes, sheet: Sheet, expected: Collection[str]) -> None:
    """Fill ``sheet`` from an .xlsx or .xls file: from the tab named, or the likeliest one."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            read = _cell_as_released if sheet.released else _cell
            tabs = (_xlsx if content.startswith(b"PK") else _xls)(content, read)
            tab, rows, size = tabs[_choose(tabs, sheet, expected)], [], 0
            last = _header_width(tab(), sheet, expected) if sheet.per_cell else None
            for cells_of_row in tab():
                row = cells_of_row[:last]
                while row and row[-1] is None:
                    row.pop()
                rows.append(row)
                check_size(sheet, len(rows), len(row))
                if (size := size + len(row)) > MAX_CELLS:
                    break
    except InputError:
        raise
    except Exception:  # the parsers raise whatever their zip, XML or record reader met
        raise InputError(
            f"{sheet.name} cannot be read as an Excel workbook: it is damaged, locked with a "
            "password or of another format. Save it again as .xlsx or CSV."
        ) from None
    width = max(map(len, rows), default=0)
    if len(rows) * width > MAX_CELLS:
        raise InputError(f"{sheet.name} has over {MAX_CELLS:,} cells. Save it as CSV or Parquet.")
    header = find_header(list(_head(iter(rows), sheet.layout.header_row or 0)), sheet, expected)
    body = [row + [None] * (width - len(row)) for row in rows[header.start :]]
    index = pd.RangeIndex(header.start + 1, len(rows) + 1)
    sheet.frame = pd.DataFrame(body, index=index, columns=range(width), dtype=object)
    tidy(sheet, header.names)
    if len(sheet.frame) and (blank := [n for n, c in sheet.frame.items() if c.isna().all()]):
        sheet.note(
            f"no values under {listing(blank)}. If there are formulas, open the workbook and "
            "save it again, so that their results are stored."
        )


def _spelled(row: list[Any]) -> list[str]:
    return [cells.spell(cell) or "" for cell in row]


def _head(rows: Iterator[list[Any]], more: int = 0) -> Iterator[list[str]]:
    return map(_spelled, islice(rows, HEAD_ROWS + more))


def _header_width(rows: Iterator[list[Any]], sheet: Sheet, expected: Collection[str]) -> int:
    """A private read ends there, so that a cell far to the right cannot break a limit."""
    head = list(_head(rows, sheet.layout.header_row or 0))
    names = find_header(head, sheet, expected).names
    return max(at + 1 for at, name in enumerate(names) if name)


def _choose(tabs: _Tabs, sheet: Sheet, expected: Collection[str]) -> str:
    if wanted := sheet.layout.sheet:
        if found := find(wanted, tabs):
            return found
        raise InputError(
            f"{sheet.name} has no sheet {quote(wanted)}, only {listing(tabs)}."
            + did_you_mean(wanted, tabs)
        )
    named = (
        n for n, rows in tabs.items() if any(names_columns(r, expected) for r in _head(rows()))
    )
    fixed = next(named, next(iter(tabs)))
    merit = {}
    for name, rows in tabs.items():
        head = [_spelled(row) for row in islice(rows(), 50)]
        if filled := sum(map(bool, chain.from_iterable(head))):
            is_table = filled >= 2 * len(head) and len(head) > 2
            merit[name] = (max(hits(row, expected) for row in head), is_table, len(head))
    chosen = fixed if sheet.per_cell else max(merit, key=merit.__getitem__, default=fixed)
    if len(merit) > 1:
        sheet.pinned["sheet"] = chosen
        sheet.note(
            f"read the sheet {quote(chosen)} and not {listing(n for n in merit if n != chosen)}. "
            f"For another, {sheet.setting('sheet = ' + quote('NAME'))}."
        )
    return chosen


def _cell(value: Any, number_format: str | None) -> Any:
    """The stored value. Only a format that makes a code of a whole number changes it."""
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value) if "_x" in value else value
    if isinstance(value, bool) or not isinstance(value, int | float) or not number_format:
        return value
    mask = _mask(number_format)
    if mask == "%":
        return numbers.Shown(value)
    if not (mask and value >= 0 and value % 1 == 0):
        return value
    places = mask.count("\0")
    digits = f"{int(value):0{places}}"
    first, *rest = digits[: len(digits) - places + 1], *digits[len(digits) - places + 1 :]
    return mask.replace("%", "%%").replace("\0", "%s") % (first, *rest)


@lru_cache(maxsize=1024)
def _mask(number_format: str) -> str:
    """A code's format, such as 000-00-0000, with a NUL for each digit; "%" for a percentage."""
    section = re.sub(r"\[[^\]]*\]|[_*].", "", number_format).split(";")[0]
    tokens = re.findall(r'"[^"]*"|\\.|.', section)
    if "%" in tokens:
        return "%"
    mask = "".join(
        "\0" if token == "0" else token.strip('"').removeprefix("\\") for token in tokens
    )
    is_code = tokens.count("0") > 1 and not set(tokens) & set(".,#?Ee") and mask.endswith("\0")
    return mask if is_code else ""


def _cell_as_released(value: Any, number_format: str | None) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float) or not number_format:
        return value
    if re.fullmatch(r"00+", number_format):
        return _cell(value, number_format)
    return float(f"{value * 100:.15g}") if re.search(r"[0#] ?%", number_format) else value


def _xlsx(content: bytes, read: _Reader) -> _Tabs:
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)

    def rows(tab: Any) -> Iterator[list[Any]]:
        tab.reset_dimensions()  # some writers record a wrong size, which would cut rows off
        for row in tab.iter_rows():
            yield [read(cell.value, cell.number_format) for cell in row]

    tabs = sorted(book.worksheets, key=lambda tab: tab.sheet_state != "visible")
    return {tab.title: partial(rows, tab) for tab in tabs}


def _xls(content: bytes, read: _Reader) -> _Tabs:
    import xlrd

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            with suppress(OverflowError):
                return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        if cell.ctype == xlrd.XL_CELL_NUMBER:
            style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
            return read(cell.value, style and style.format_str)
        return cell.value if cell.ctype == xlrd.XL_CELL_TEXT else None

    def rows(tab: Any) -> Iterator[list[Any]]:
        return ([value(cell) for cell in row] for row in tab.get_rows())

    return {tab.name: partial(rows, tab) for tab in book.sheets()}
