"""Writing CSV files that are safe to open in a spreadsheet."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from fedvrl.files import replacing

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str], *, private: bool = False) -> None:
    """Write UTF-8 CSV atomically, without the index; gzip it if the name ends in .gz.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, in cells and in the
    header. Reading the file with this package takes the apostrophe off again.
    """
    path = Path(path)
    safe = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OSU":
            safe.isetitem(position, _defused(frame.iloc[:, position]).array)
    header = _defused(pd.Series(frame.columns)).tolist()
    with replacing(path, private=private) as stream:
        safe.to_csv(
            stream,
            index=False,
            header=header,
            lineterminator="\n",
            compression={"method": "gzip", "mtime": 0} if path.suffix == ".gz" else None,
        )


def _defused(column: "pd.Series[Any]") -> "pd.Series[str]":
    text = column.astype("str")
    if text.str.contains("\r", regex=False).any():
        # A lone carriage return is written unquoted, and would start a row of its own.
        text = text.str.replace(r"\r\n?", "\n", regex=True)
    risky = text.str.match(f"(?:{_FORMULA})")
    if not risky.any():
        return text
    return text.mask(risky & ~text.str.fullmatch(_NUMBER), "'" + text)
