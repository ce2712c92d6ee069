"""The files of a table that is kept as a folder, as Spark, Hive and Arrow write them."""

import re
from pathlib import Path
from urllib.parse import unquote

from fedvrl.errors import InputError

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}


def files_of(path: Path) -> list[Path]:
    """The file itself, or a folder's in natural order. Hidden names are not data."""
    if not path.is_dir():
        return [path]
    found = []
    for file in path.rglob("*"):
        names = file.relative_to(path).parts
        hidden = any(name[0] in "._~" and "=" not in name for name in names)
        if file.is_file() and not hidden and not file.name.endswith("_$folder$"):
            found.append(file)
    return sorted(found, key=lambda file: (_naturally(file.relative_to(path).as_posix()), file))


def parts_of(folder: Path) -> list[Path]:
    """The files that hold a folder's rows, if all its files together are the table."""
    for name, kind in _LOGS.items():
        if (folder / name).is_dir():
            raise InputError(
                f"{folder} is {kind} table, whose files also hold rows that were deleted. Export "
                "its present rows as plain Parquet."
            )
    if (folder / "_temporary").is_dir():
        raise InputError(f"{folder} has a _temporary folder. Wait until it has been written.")
    if not (files := [file for file in files_of(folder) if file.stat().st_size]):
        raise InputError(f"The folder {folder} holds no file with a table. Check the path.")
    return files


def partition_of(file: Path, folder: Path) -> dict[str, str | None]:
    """The cells that all a file's rows have, from folders named COLUMN=VALUE."""
    pairs = (name.partition("=") for name in file.relative_to(folder).parts[:-1])
    return {unquote(key): None if v == _NULL else unquote(v) for key, mark, v in pairs if mark}


def _naturally(name: str) -> list[str | int]:
    """So that part-2 comes before part-10."""
    return [int(p) if at % 2 else p for at, p in enumerate(re.split(r"([0-9]+)", name))]
