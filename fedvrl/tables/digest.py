"""A digest of all that a party's table is read from."""

import hashlib
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from fedvrl.study import Study
from fedvrl.tables.erased import Erased
from fedvrl.tables.io.reading import Source, files_of


def source_digest(study: Study, name: str, data: Source | None, *, public: bool = False) -> str:
    """Of the file, the settings and the erasures. An unreadable file is left for its reader."""
    spec = study.party(name)
    settings = f"{study.digest()} {public} {spec.model_dump_json(exclude={'data'})}"
    digest = hashlib.sha256((settings + Erased.of(spec).epoch).encode())
    if isinstance(source := spec.data if data is None else data, pd.DataFrame):
        digest.update(source.to_csv().encode(errors="replace"))
    else:
        for path in files_of(folder := Path(source)):
            with suppress(OSError), path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
                digest.update(b"" if path == folder else bytes(path.parent.relative_to(folder)))
    return digest.hexdigest()


def export_digest(study: Study, name: str, data: Source | None, accept_changes: bool) -> str:
    """What an index must have been made from. Another release may read the same file otherwise."""
    return f"{source_digest(study, name, data)} {accept_changes} {version('fedvrl')}"
