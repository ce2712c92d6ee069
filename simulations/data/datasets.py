"""Public tables by name: from a folder, from ``FEDVRL_DATA``, or downloaded once and cached."""

import hashlib
import logging
import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException
from importlib.resources import files
from pathlib import Path
from typing import Literal
from urllib.request import urlopen

import pandas as pd

from fedvrl.errors import InputError, RunError, did_you_mean
from fedvrl.files import write_file
from fedvrl.names import find
from fedvrl.tables.io.reading import read_table

PUBLISHER = "https://archive.ics.uci.edu"
MOST_BYTES = 50_000_000

log = logging.getLogger("fedvrl.datasets")


@dataclass(frozen=True)
class PublicTable:
    """What is known of a public table before it is read: where it is published, and its shape."""

    name: str
    authors: str
    source: str
    header: bool
    rows: int
    columns: tuple[str, ...]
    label: str
    positive: tuple[str, ...]
    """The label's values that count as yes."""
    shared: tuple[str, ...]
    """Columns that all parties might plausibly hold."""
    sha256: str
    sha256_of: Literal["cells", "file"] = "cells"
    """What was hashed: the cells, by ``checksum``, or the file's bytes."""
    ignore: tuple[str, ...] = ()
    """Columns that are no features: row numbers, weights, constants, other labels."""
    aliases: tuple[str, ...] = ()

    @property
    def credit(self) -> str:
        """One line to show wherever the table is used."""
        return f"{self.name}: {self.authors}, UCI Machine Learning Repository"

    def locate(self, data: Path | None = None) -> Path:
        """The table's CSV file, with all of its columns and its label as published.

        ``data``, or else ``FEDVRL_DATA``, names a folder that holds ``NAME.csv`` or
        ``NAME.csv.gz``, itself or under ``uci/``. Whoever names a folder is taken to want no
        download. With neither, the file comes from the cache, or else from the publisher.
        """
        folder = data_folder(data)
        if found := self.found_in(folder or cache_folder()):
            return found
        if folder:
            raise InputError(
                f"{folder} holds no {self.name}.csv or {self.name}.csv.gz. Put the table there, "
                "or leave out --data and FEDVRL_DATA to download it from its publisher."
            )
        return download(self)

    def found_in(self, folder: Path) -> Path | None:
        places = (folder, folder / "uci")
        paths = (place / f"{self.name}{end}" for place in places for end in (".csv", ".csv.gz"))
        return next((path for path in paths if path.is_file()), None)

    def load(self, data: Path | None = None) -> pd.DataFrame:
        """The table ready to learn from: no ignored columns, "?" as missing, the label 0 or 1."""
        path = self.locate(data)
        try:
            frame = pd.read_csv(path, na_values="?", dtype={self.label: str})
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path}: {error}. Replace or delete it.") from error
        wanted = [column for column in self.columns if column not in self.ignore]
        if missing := [column for column in wanted if column not in frame]:
            raise InputError(
                f'{path} has no column "{missing[0]}", so it is not the table "{self.name}" '
                "under the names that fedvrl knows. Replace or delete it."
            )
        positive = frame[self.label].str.strip().isin(self.positive)
        if positive.nunique() < 2:
            raise InputError(f'{path} has only one class in "{self.label}". Replace or delete it.')
        return frame[wanted].assign(**{self.label: positive.astype("int8")})

    def open_for(
        self, label: str, ignore: Sequence[str], data: Path | None, *, as_published: bool
    ) -> tuple[pd.DataFrame, list[str]]:
        """The table for predicting ``label``, and which of its columns are still to be ignored.

        Its usual label becomes 0 or 1, as in ``load``, unless it is wanted ``as_published``.
        """
        log.info("%s", self.credit)
        if find(label, [self.label]) and not as_published:
            return self.load(data), [name for name in ignore if not find(name, self.ignore)]
        unusable = [name for name in self.ignore if not find(name, [label])]
        return read_table(self.locate(data)), [*ignore, *unusable]


@cache
def catalogue() -> Mapping[str, PublicTable]:
    entries = tomllib.loads(files("simulations.data").joinpath("datasets.toml").read_text("utf-8"))
    for entry in entries.values():
        entry.update({key: tuple(value) for key, value in entry.items() if isinstance(value, list)})
    return {name: PublicTable(name, **entry) for name, entry in entries.items()}


def is_public(name: str) -> bool:
    return name.casefold() in _by_any_name()


def public_table(name: str) -> PublicTable:
    """The table with this name, or with this name in Nock et al. (2021)."""
    if not is_public(name):
        raise InputError(
            f'There is no public table "{name}".{did_you_mean(name, _by_any_name())} '
            f"The tables are {', '.join(sorted(catalogue()))}."
        )
    return _by_any_name()[name.casefold()]


def data_folder(data: Path | None = None) -> Path | None:
    """The folder of public tables that the user named, if any."""
    named = data or os.environ.get("FEDVRL_DATA")
    if not named:
        return None
    if not Path(named).is_dir():
        raise InputError(
            f"{named}, given as {'--data' if data else 'FEDVRL_DATA'}, is not a folder. "
            "Name the folder that holds the public tables, or leave it out to download them."
        )
    return Path(named)


def _by_any_name() -> dict[str, PublicTable]:
    return {name: table for table in catalogue().values() for name in (table.name, *table.aliases)}


def cache_folder() -> Path:
    """Where downloaded tables are kept. The last part is the version of the layout."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "fedvrl" / "tables-1"


def download(table: PublicTable) -> Path:
    """Fetch a table into the cache, from ``FEDVRL_DATA_URL`` if that names a mirror.

    Nothing is cached unless it has the table's known shape and checksum.
    """
    base = os.environ.get("FEDVRL_DATA_URL") or PUBLISHER
    if not base.startswith(("https://", "http://")):
        raise InputError("FEDVRL_DATA_URL must start with https:// or http://.")
    address = f"{base.rstrip('/')}/{table.source}"
    log.warning("Downloading %s. Please credit %s.", address, table.credit)
    try:
        with urlopen(address, timeout=60) as reply:
            content = reply.read(MOST_BYTES)
        rows = _rows(content.decode("utf-8-sig"), table)
        found = (
            checksum(rows) if table.sha256_of == "cells" else hashlib.sha256(content).hexdigest()
        )
        if found != table.sha256:
            raise ValueError(f"its checksum is {found}, not {table.sha256}, so it has been changed")
    except (OSError, HTTPException, ValueError) as error:
        raise RunError(
            f"Could not get the table from {address}: {error}. Try again, or save a trusted copy "
            f"as {table.name}.csv in a folder and name that folder with --data or FEDVRL_DATA."
        ) from error
    path = cache_folder() / f"{table.name}.csv"
    write_file(path, "".join(",".join(row) + "\n" for row in [list(table.columns), *rows]))
    return path


def checksum(rows: Iterable[Iterable[str]]) -> str:
    """SHA-256 of the cells' values, in order.

    The publisher serves one table in several spellings, so ``.40`` counts as ``0.4``, and every
    missing value alike.
    """

    @cache
    def value(cell: str) -> str:
        try:
            return repr(float("nan" if cell in ("", "?") else cell) + 0.0)  # and -0 as 0
        except ValueError:
            return cell

    text = "".join(",".join(map(value, row)) + "\n" for row in rows)
    return hashlib.sha256(text.encode()).hexdigest()


def _rows(text: str, table: PublicTable) -> list[list[str]]:
    """The cells of a published file, in the order of ``table.columns``.

    The files part their cells by commas, semicolons or spaces, and quote nothing but names.
    A header may spell the names otherwise, so it is trusted only if it is a reordering of ours.
    Lines that start with @ are an ARFF file's header.
    """
    lines = [line.strip() for line in text.splitlines() if line.strip() and line[0] != "@"]
    separator = r"\s*[,;]\s*" if lines and re.search("[,;]", lines[0]) else r"\s+"
    width = len(table.columns)
    rows = [re.split(separator, line)[:width] for line in lines]  # a remark may end a line
    names = [name.strip('"') for name in rows.pop(0)] if table.header and rows else []
    if len(rows) != table.rows or any(len(row) != width for row in rows):
        raise ValueError(f"it is not {table.rows} rows of {width} columns")
    if sorted(names) == sorted(table.columns):
        order = [names.index(column) for column in table.columns]
        rows = [[row[place] for place in order] for row in rows]
    label = table.columns.index(table.label)
    for row in rows:
        row[label] = row[label].removesuffix(".")  # as in adult's test rows
    return rows
