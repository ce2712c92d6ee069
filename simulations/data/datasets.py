"""Public tables by name: from a folder, from ``FEDVRL_DATA``, or downloaded once and cached."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import pandas as pd

from fedvrl.errors import InputError, did_you_mean
from simulations.data.downloading import PublishedFile, cache_folder, download


@dataclass(frozen=True, kw_only=True)
class PublicTable(PublishedFile):
    """What is known of a public table before it is read."""

    shared: tuple[str, ...]
    """Columns that all parties might plausibly hold."""
    ignore: tuple[str, ...] = ()
    """Columns that are no features: row numbers, weights, constants, other labels."""
    aliases: tuple[str, ...] = ()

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
        """The table's file in a folder, if it is there."""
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


@cache
def catalogue() -> Mapping[str, PublicTable]:
    """Every public table, by its name."""
    entries = tomllib.loads(files("simulations.data").joinpath("datasets.toml").read_text("utf-8"))
    for entry in entries.values():
        entry.update({key: tuple(value) for key, value in entry.items() if isinstance(value, list)})
    return {name: PublicTable(name, **entry) for name, entry in entries.items()}


def is_public(name: str) -> bool:
    """Whether ``public_table`` knows this name."""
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
