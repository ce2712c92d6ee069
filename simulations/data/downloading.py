"""Fetching a public table from its publisher, and keeping it as a plain CSV file."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Literal
from urllib.request import urlopen

from fedvrl.errors import InputError, RunError
from fedvrl.files import write_file

PUBLISHER = "https://archive.ics.uci.edu"
MOST_BYTES = 50_000_000

log = logging.getLogger("fedvrl.datasets")


@dataclass(frozen=True)
class PublishedFile:
    """Where a table is published, and how to know it."""

    name: str
    authors: str
    source: str
    header: bool
    rows: int
    columns: tuple[str, ...]
    label: str
    positive: tuple[str, ...]
    """The label's values that count as yes."""
    sha256: str
    sha256_of: Literal["cells", "file"] = "cells"
    """What was hashed: the cells, by ``checksum``, or the file's bytes."""

    @property
    def credit(self) -> str:
        """One line to show wherever the table is used."""
        return f"{self.name}: {self.authors}, UCI Machine Learning Repository"


def cache_folder() -> Path:
    """Where downloaded tables are kept. The last part is the version of the layout."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "fedvrl" / "tables-1"


def download(table: PublishedFile) -> Path:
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


def _rows(text: str, table: PublishedFile) -> list[list[str]]:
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
