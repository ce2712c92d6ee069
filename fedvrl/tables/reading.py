"""Reading a table from a file or a DataFrame."""

import os
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from fedvrl.errors import InputError
from fedvrl.settings import Layout
from fedvrl.tables.sheet import Sheet

Source = str | os.PathLike[str] | pd.DataFrame


def read_sheet(
    source: Source,
    layout: Layout | None = None,
    *,
    party: str | None = None,
    expected: Collection[str] = (),
) -> Sheet:
    if isinstance(source, pd.DataFrame):
        return Sheet(f"{party}'s table", frame=source.reset_index(drop=True))
    if not Path(source).is_file():
        raise InputError(f"There is no file {source}.")
    return Sheet(
        Path(source).name,
        frame=pd.read_csv(source, dtype="str", keep_default_na=False),
        separator=",",
    )


def read_table(source: Source) -> pd.DataFrame:
    return source if isinstance(source, pd.DataFrame) else pd.read_csv(source, na_values=["?"])
