"""Finding the table among a file's rows: its header, and the rows that are not data."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedvrl.arrays import Bools, Integers
from fedvrl.errors import InputError
from fedvrl.names import skeleton
from fedvrl.tables.io.sheet import MAX_COLUMNS, MAX_ROWS, Sheet, counted, listing, quote
from fedvrl.tables.parsing import cells, dates, numbers

HEAD_ROWS = 200
"""How many of a file's first rows are searched for the header."""

Row = Sequence[str]
Frames = Callable[[], Iterable[pd.DataFrame]]
_TITLE_ROWS = 30
_TOTAL = re.compile(r"(grand |sub-?)?(totals?|sum|summe|gesamt|totale|totaal)\b.{0,20}", re.I)
_REMARK = re.compile(r"[#*(`]|(notes?|sources?|end of|exported|generated|printed|page)\b|.*©", re.I)
_WHOLE_NUMBER, _NO_DIGIT = re.compile(r"[0-9]{1,15}"), re.compile(r"[ -/:-~]*")
_UNNAMED = re.compile(r"(Unnamed: \d+)?")


@dataclass(frozen=True)
class Header:
    """The names, and the number of rows before the first row of data."""

    names: list[str]
    start: int


def check_size(sheet: Sheet, rows: int = 0, columns: int = 0) -> None:
    for count, limit, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if count > limit:
            raise InputError(
                f"{sheet.name} has {count:,} {what}, and the limit is {limit:,}. Export fewer."
            )


def hits(row: Row, expected: Collection[str]) -> int:
    """How many of the ``expected`` column names a row holds."""
    return len(set(map(skeleton, row)) & set(map(skeleton, expected))) if expected else 0


def find_header(rows: Sequence[Row], sheet: Sheet, expected: Collection[str]) -> Header:
    """Pick the header among a file's first rows, past titles, group names and export details."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise InputError(f"{sheet.name} is empty. Check how it was exported.")
    if sheet.layout.header_row or sheet.per_cell:
        at = fixed_header(rows, sheet, expected)
        if at >= len(rows) or not filled[at]:
            raise InputError(f"Row {at + 1} of {sheet.name} is empty. Correct header_row.")
        check_size(sheet, columns=filled[at])
        return Header(list(rows[at]), at + 1)
    check_size(sheet, columns=max(filled))
    at = _first_full_row(rows, filled)
    scores = [hits(row, expected) for row in rows[: at + _TITLE_ROWS]]
    if max(scores) > scores[at] and filled[best := scores.index(max(scores))] >= min(2, filled[at]):
        at = best
    start = at + 1
    below = rows[start + 1 : start + 41]
    if below and _is_second_header(rows[start], below):
        if not scores[at] and _is_better_header(rows[start], rows[at]):
            at = start
        else:
            sheet.note(f"skipped row {start + 1}, which has words where the others have numbers.")
        start += 1
    names = list(rows[at])
    if at and filled[at - 1] > 1:  # a name may stand in the upper of two merged header cells
        upper = rows[at - 1][: len(names)]
        names = [b if b.strip() else a for a, b in zip_longest(upper, names, fillvalue="")]
    if above := sum(map(bool, filled[:at])):
        sheet.note(f"skipped {counted(above, 'row')} above the header, which is row {at + 1}.")
    if not scores[at] and _numeric(names).mean() > 0.5:
        sheet.note(f"row {at + 1} is taken for the header but looks like data. Add a header row.")
    if at != fixed_header(rows, sheet, expected) or (at and not expected):
        sheet.pinned["header_row"] = at + 1
    return Header(names, start)


def names_columns(row: Row, expected: Collection[str]) -> bool:
    """Whether a row, judged on its own, is a header: a title has one cell, or no known name."""
    return bool(hits(row, expected)) and (len(row) == 1 or sum(map(bool, row)) > 1)


def fixed_header(rows: Sequence[Row], sheet: Sheet, expected: Collection[str]) -> int:
    """The header's place by a rule that looks at no row below it, as a private read must."""
    if sheet.layout.header_row:
        return sheet.layout.header_row - 1
    first = next((at for at, row in enumerate(rows) if "".join(row).strip()), 0)
    return next((at for at, row in enumerate(rows) if names_columns(row, expected)), first)


def _first_full_row(rows: Sequence[Row], filled: Sequence[int]) -> int:
    """A header names every column that has data, but for an index; the lines above seldom do."""
    widest = int(np.percentile([count for count in filled if count], 75, method="higher"))
    fullest = filled.index(max(filled))
    is_alone = sum(len(row) >= filled[fullest] for row in rows) == 1  # as with a stray separator
    if fullest < _TITLE_ROWS and not is_alone and _holds_only_words(rows[fullest]):
        widest = filled[fullest]
    wide = [i for i, count in enumerate(filled) if count > widest / 2]
    wide = [i for i in wide if not rows[i][0].startswith("# ")] or wide
    at = next((i for i in wide if filled[i] >= widest - (not rows[i][0].strip())), wide[0])
    if _holds_only_words(rows[at]):
        return at
    # That row is data, or a header with years in it. Data may lie under a header with gaps.
    near = [i for i in wide if i < at and (filled[i] > 2 or all(filled[i:at]))]
    above = [i for i in near if _holds_only_words(rows[i])]
    return max(above, key=filled.__getitem__, default=at)


def _numeric(row: Row) -> Bools:
    text = pa.array([cell.strip() for cell in row], pa.large_string())
    return numbers.NumberReadings.of(text).readable | dates.DateReadings.of(text).readable


def _words(row: Row) -> Bools:
    missing: Bools = np.array([cell.strip().lower() in cells.MISSING for cell in row], dtype=bool)
    return ~(_numeric(row) | missing)


def _holds_only_words(row: Row) -> bool:
    """Most rows show it at a glance, which spares the parsers' fixed cost."""
    if any(map(_WHOLE_NUMBER.fullmatch, row)):
        return False
    return bool(_NO_DIGIT.fullmatch("".join(row))) or not _numeric(row).any()


def _is_second_header(row: Row, below: Sequence[Row]) -> bool:
    """Whether ``row`` has no number, and words above several columns of nothing but numbers."""
    if not row or not _holds_only_words(row):
        return False
    flat = [cell for other in below for cell in [*other, *[""] * len(row)][: len(row)]]
    numeric, words = (kind(flat).reshape(-1, len(row)) for kind in (_numeric, _words))
    of_numbers = numeric.any(axis=0) & ~words.any(axis=0)
    named = _words(row)
    return int((of_numbers & named).sum()) >= (2 if (named & ~of_numbers).any() else 1)


def _is_better_header(lower: Row, upper: Row) -> bool:
    """Of two header rows, names differ from each other; units, groups and X1, X2 do not."""

    def variety(row: Row) -> int:
        return len({re.sub(r"\d+", "", cell).strip() for cell in row} - {""})

    return variety(lower) > variety(upper)


def tidy(sheet: Sheet, names: Sequence[str]) -> None:
    """Name the columns of ``sheet.frame``, and take out the rows and columns that are not data."""
    whole = [sheet.frame]
    names = _all_names(names, sheet.frame)
    sheet.frame = next(_data_rows(sheet, names, whole, lambda: whole))
    name_columns(sheet, names)


def tidied(
    sheet: Sheet, names: Sequence[str], frames: Iterator[pd.DataFrame], again: Frames
) -> Iterator[Sheet]:
    """``tidy`` for a table that comes as ``frames``. Its last part has all the notes.

    A column with no name, or a last row that may be a total, has them all read ``again``.
    """
    if len(first := list(islice(frames, 2))) == 1:
        sheet.frame = first[0]
        tidy(sheet, names)
        yield sheet
        return
    names = _all_names(names, first[0])
    named, aside = replace(sheet, notes=[]), replace(sheet, notes=[])
    kept = _kept_columns(named, names, lambda: _data_rows(aside, names, again(), again))
    for frame in _data_rows(sheet, names, chain(first, frames), again):
        frame = frame.iloc[:, list(kept.values())].set_axis(list(kept), axis=1)
        yield (part := replace(sheet, frame=frame, notes=[*sheet.notes], repeated=named.repeated))
    yield replace(part, frame=frame.iloc[:0].copy(), notes=[*sheet.notes, *named.notes])


def _all_names(names: Sequence[str], frame: pd.DataFrame) -> list[str]:
    return clean_names([*names, *[""] * (frame.shape[1] - len(names))])


def _data_rows(
    sheet: Sheet, names: Sequence[str], frames: Iterable[pd.DataFrame], again: Frames
) -> Iterator[pd.DataFrame]:
    """As many frames. The last rows of each wait for the next, since they may be the footer."""
    held: pd.DataFrame | None = None
    blank = inside = repeated = 0
    for frame in frames:
        check_size(sheet, len(frame))
        empty = _rows_where(frame, lambda _, text: cells.present(text).is_null())
        headers = _rows_where(frame, lambda at, text: pc.equal(pc.fill_null(text, ""), names[at]))
        keep = np.ones(len(frame), dtype=bool)
        keep[empty] = keep[headers] = False
        if keep.any():
            inside = blank + int((empty < np.flatnonzero(keep)[-1]).sum())
        blank, repeated = blank + len(empty), repeated + len(np.setdiff1d(headers, empty))
        frame = frame if keep.all() else frame[keep]
        if held is not None:
            yield held.iloc[:-HEAD_ROWS]
            frame = pd.concat([held.iloc[-HEAD_ROWS:], frame])
        held = frame
    assert held is not None
    if inside:
        sheet.note(f"skipped {counted(inside, 'empty row')}.")
    if repeated:
        sheet.note(f"skipped {counted(repeated, 'repeated header row')}.")
    for row, first in (footer := _footer(held.iloc[-HEAD_ROWS:], again)):
        place = f"row {row}, {quote(first)},"
        sheet.note(
            f"{place} is read as data. If it is a total, remove it: it is not one person's."
            if sheet.per_cell  # a footer is known by the rows around it
            else f"skipped {place} below the data."
        )
    yield held.iloc[: -len(footer)] if footer and not sheet.per_cell else held


def _rows_where(frame: pd.DataFrame, test: Callable[[int, cells.Text], Any]) -> Integers:
    """The rows whose cells all pass. Few are left after the first columns, so this is quick."""
    rows = np.arange(len(frame))
    for position in range(frame.shape[1]):
        if len(rows):
            column = frame.iloc[:, position]
            text = cells.written(column.take(rows) if position else column)
            rows = rows[cells.flags(test(position, text))]
    return rows


def _footer(last: pd.DataFrame, frames: Frames) -> list[tuple[int, str]]:
    """The totals and remarks that end the ``last`` rows that are not empty, with their numbers."""
    if len(rows := last.index) < 2:
        return []
    tail = last.to_numpy(dtype=object)
    spelled = [[(cells.spell(cell) or "").strip() for cell in row] for row in tail]
    filled = np.array([sum(map(bool, values)) for values in spelled])
    usual = np.median(filled)
    last_full = int(np.flatnonzero(filled > min(2, usual - 1)).max(initial=0))
    found = []
    for at in range(len(rows) - 1, 0, -1):
        position, first = next(((i, v) for i, v in enumerate(spelled[at]) if v), (0, ""))
        past_a_gap = at > last_full and rows[at] - rows[last_full] > at - last_full
        prose = filled[at] == 1 < filled.max() and (_REMARK.match(first) or len(first.split()) > 3)
        if not (past_a_gap or prose or _is_total(last.iloc[at], position, spelled[at], frames)):
            break
        found.append((int(rows[at]), first))
    return found


def _is_total(row: "pd.Series[Any]", position: int, values: list[str], frames: Frames) -> bool:
    """A row that says Total, holds nothing else but numbers, and is not one of many such."""
    if not _TOTAL.fullmatch(values[position]) or _words(values[position + 1 :]).any():
        return False
    above = (frame.iloc[:, position][frame.index < row.name] for frame in frames())
    return not any((column == row.iloc[position]).any() for column in above)


def clean_names(names: Sequence[object]) -> list[str]:
    """Headers as text on one line, without padding; "" where there is none."""
    text = cells.written(pd.Series(list(names), dtype=object)).to_pylist()
    cleaned = [" ".join((name or "").split()) for name in text]
    return ["" if _UNNAMED.fullmatch(name) else name for name in cleaned]


def name_columns(sheet: Sheet, names: Sequence[str]) -> None:
    """Give every column a name of its own. Nameless ones go if empty, or a saved row index.

    In a private read they always go, or one cell could add a column.
    """
    kept = _kept_columns(sheet, names, lambda: [sheet.frame])
    if list(kept) != sheet.frame.columns.tolist():
        sheet.frame = sheet.frame.iloc[:, list(kept.values())].set_axis(list(kept), axis=1)


def _kept_columns(sheet: Sheet, names: Sequence[str], frames: Frames) -> dict[str, int]:
    """The position of each, by its name."""
    kept: dict[str, int] = {}
    seen: Counter[str] = Counter()
    filled, is_numbered = _survey([at for at, name in enumerate(names) if not name], frames)
    for position, name in enumerate(names):
        if not name:
            if position not in filled:
                continue
            if sheet.per_cell:
                sheet.note(f"column {position + 1} has no header, and is left out. Give it one.")
                continue
            if not position and is_numbered:
                sheet.note("skipped the first column, which has no name and numbers the rows.")
                continue
            name = f"column {position + 1}"
            sheet.note(f"a column has no header, and is called {quote(name)}.")
        seen[name] += 1
        unique, number = name, 1
        while unique in kept or (number > 1 and unique in names):
            number += 1
            unique = f"{name} ({number})"
        kept[unique] = position
    sheet.repeated = {name for name, count in seen.items() if count > 1}
    if sheet.repeated:
        sheet.note(
            f"several columns are called {listing(sorted(sheet.repeated))}; the later get (2)."
        )
    return kept


def _survey(nameless: list[int], frames: Frames) -> tuple[set[int], bool]:
    """Which of these columns have a cell, and whether the table's first numbers its rows."""
    filled, hashes, is_numbered = set(), [np.empty(0, np.uint64)], 0 in nameless
    for frame in frames() if nameless else ():
        for position in nameless:
            text = cells.present(cells.written(frame.iloc[:, position]))
            if text.null_count < len(text):
                filled.add(position)
            if not position and is_numbered:
                is_numbered = bool(cells.matches(text, r"^\d+$").all())
                own = text.to_numpy(zero_copy_only=False)
                hashes.append(pd.util.hash_array(own, categorize=False))
    (ordered := np.concatenate(hashes)).sort()
    return filled, is_numbered and not (ordered[1:] == ordered[:-1]).any()
