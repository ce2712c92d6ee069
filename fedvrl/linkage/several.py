"""Identifiers with several values a person, such as a list of phone numbers. Any one may link."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedvrl.linkage.identifiers import MOST_VALUES, CleanCells
from fedvrl.linkage.kinds import NEVER_REAL, kind_of
from fedvrl.tables.parsing import lists, normalise

_DELIMITERS = r"[;|,/\n]"
_SPACED = r"\d{9} +\+?\d{9}|@\S+ +\S+@"
_MARKED = re.compile(f"{_DELIMITERS}|{_SPACED}")
_ONE_VALUE = re.compile(r".*\w@\w.*|(\D*\d){6}.*")
_WHOLE_NUMBER = re.compile(r".*\w@\w.*|(\D*\d){9}.*")
_SHORT_CODE = re.compile(r"(?=\S*\d)\S{4,}")
_SOME = 0.005


def values_in(cell: str) -> list[str]:
    """Delimited text is a list only if each piece is a whole number, address or code."""
    found = lists.items(cell, _DELIMITERS + "| " * bool(re.search(_SPACED, cell)))
    if not re.match(lists.BRACKETED, cell):
        codes = not re.search("[,/]", cell) and all(map(_SHORT_CODE.fullmatch, found))
        one = _WHOLE_NUMBER if "/" in cell else _ONE_VALUE  # a slash may follow an area's code
        if not (codes or all(map(one.fullmatch, found))):
            return [cell]
    return [value for value in found if not NEVER_REAL.fullmatch(normalise.text(value))]


def may_be_a_list(cell: str) -> bool:
    return bool(re.match(lists.BRACKETED, cell) or (_MARKED.search(cell) and values_in(cell)[1:]))


def most_in(column: "pd.Series[str]") -> int:
    """The length of the column's longest list, up to a limit; or 0 if it holds no lists.

    Codes that always have the same number of pieces are one code each, such as branch|account.
    """
    distinct = column.drop_duplicates()
    signs = distinct.str.contains(f"{_DELIMITERS}|{_SPACED}|{lists.BRACKETED}")
    marked = column[column.isin(distinct[signs])]
    filled = int((column != "").sum())
    if len(marked) <= _SOME * filled:
        return 0
    bracketed = 2 * marked.str.contains(lists.BRACKETED).sum() > filled
    some = marked.iloc[:: 1 + len(marked) // 200]
    if not bracketed and np.mean([len(values_in(cell)) > 1 for cell in some]) < 0.5:
        return 0
    lengths = np.array([len(values_in(cell)) for cell in marked.tolist()])
    most = int(np.clip(lengths.max(), 1, MOST_VALUES))
    if bracketed:
        return most
    varied = len(marked) < 0.95 * filled or (lengths != np.median(lengths)).mean() > 0.05
    return most if varied or kind_of(apart(marked[:1000], 1)[0]) in ("phone", "email") else 0


def apart(column: "pd.Series[str]", most: int) -> list["pd.Series[str]"]:
    """The first value of each cell, the second, and so on. A cell with fewer has blanks."""
    cells = CleanCells.of(column)
    padded = np.array([(values_in(cell) + [""] * most)[:most] for cell in cells.values], object)
    return [
        pd.Series(nth[cells.index], column.index, "str", column.name)
        for nth in padded.reshape(-1, most).T
    ]


def together(columns: Sequence[CleanCells]) -> CleanCells:
    """The first column, with the others as its ``more``. No row has a value twice."""
    places, values = pd.factorize(np.array(["", *(v for c in columns for v in c.values)], object))
    starts = np.cumsum([1, *(len(cells.values) for cells in columns)])
    index = np.array([places[at + c.index] for at, c in zip(starts, columns, strict=False)])
    for nth in range(1, len(index)):
        index[nth, (index[:nth] == index[nth]).any(axis=0)] = 0
    return CleanCells(values.tolist(), index[0], tuple(index[1:]))
