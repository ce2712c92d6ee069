"""What a large partner keeps on disk until its run ends well, so that a restart need not repeat it.

Each file is encrypted under a key that follows from all that it was made from, fedvrl's own source
included. One that is out of date therefore looks damaged, and either is removed and made afresh.
"""

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import pandas as pd
import pyarrow as pa

from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import FedvrlError, InputError
from fedvrl.files import replacing
from fedvrl.lazy import source_hash
from fedvrl.records import Record
from fedvrl.serving.paged import read_paged, write_paged
from fedvrl.tables.batches import FRAMES, Batch, BatchedTable, from_arrow, to_arrow
from fedvrl.tables.history import Totalled
from fedvrl.tables.months import Calendar
from fedvrl.tables.parsing.forms import Form
from fedvrl.tables.party import PartyTable
from fedvrl.tall import ROWS_AT_ONCE, Rows, Tall

log = logging.getLogger("fedvrl.party")

_TABLE, _FORMAT = "table", 2
_SPARE_BYTES_A_ROW = 1000
"""What the rest of the run may need of the same disk."""


class Arrays(Record):
    """A file's record, whose ``arrays`` are read only as they are needed."""

    arrays: dict[str, Rows]


A = TypeVar("A", bound=Arrays)


class _Traits(Record):
    """What a large partner's ``PartyTable`` has besides its columns."""

    name: str
    notes: tuple[str, ...]
    classes: tuple[str, ...] | None
    forms: dict[str, Form]
    pinned: dict[str, str | int]
    merged: bool
    totalled: Totalled | None
    calendar: Calendar | None


class _Table(Arrays):
    """An array ``BATCH/FIELD`` for each field of each batch."""

    traits: _Traits
    headers: dict[str, tuple[str, ...]]
    arrow_schema: bytes
    counts: tuple[int, ...]
    sample_size: int


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    key: bytes = field(repr=False)

    @classmethod
    def of(cls, folder: Path, order: bytes, source: str) -> Self:
        """For the table with the digest ``source``, and the secret that gives its ``order``."""
        return cls(folder, derive_key(order, f"checkpoint {_FORMAT}/{source_hash()}/{source}"))

    def table(self) -> BatchedTable | None:
        """If there is none to use, all that is in the folder is removed."""
        if (kept := self.read(_TABLE, _Table)) is None:
            remove_checkpoint(self.folder)
            return None
        stored = [Batch(count, {}) for count in kept.counts]
        for name, array in kept.arrays.items():
            at, _, own = name.partition("/")
            stored[int(at)].fields[own] = array  # type: ignore[assignment]
        traits: dict[str, Any] = dict(kept.traits)
        traits |= {name: pd.DataFrame(columns=[*own]) for name, own in kept.headers.items()}
        no_rows = pa.ipc.read_schema(pa.py_buffer(kept.arrow_schema)).empty_table()
        like = from_arrow(no_rows, replace(PartyTable.empty(""), **traits))
        return BatchedTable(like, stored, kept.sample_size)

    def keep(self, table: BatchedTable) -> None:
        """The table as it was loaded."""
        like, stored = table.like, table.stored
        assert not (table.shuffle or like.per_cell) and all(b.kept is None for b in stored)
        kept = _Table(
            arrays={
                f"{at}/{name}": Tall(own)
                for at, batch in enumerate(stored)
                for name, own in batch.fields.items()
            },
            traits=_Traits(**{name: getattr(like, name) for name in _Traits.model_fields}),
            headers={name: tuple(getattr(like, name)) for name in FRAMES},
            arrow_schema=to_arrow(like).schema.serialize().to_pybytes(),
            counts=tuple(batch.count for batch in stored),
            sample_size=table.sample_size,
        )
        size = sum(map(len, kept.arrays.values()))
        self.write(_TABLE, lambda: kept, size, len(table))

    def read(self, name: str, kind: type[A], made_by: str = "", *, new: bool = False) -> A | None:
        """Unless the file is ``new``, every page is checked first, so that damage costs no run."""
        path = self.folder / name

        def damaged() -> InputError:
            with suppress(OSError):
                path.unlink()
            return InputError(f"{path} was damaged, and has been removed. Start again.")

        with suppress(OSError, ValueError, FedvrlError):
            kept = read_paged(path, kind, self._key(name, made_by), damaged)
            for array in () if new else kept.arrays.values():
                for start in range(0, len(array), ROWS_AT_ONCE):
                    array[start : start + ROWS_AT_ONCE]
            return kept
        return None

    def write(
        self, name: str, make: Callable[[], Arrays], size: int, rows: int, made_by: str = ""
    ) -> bool:
        """If there is room for ``size`` bytes. Nothing is kept once the table has been erased."""
        if name != _TABLE and not (self.folder / _TABLE).exists():
            return False
        free = 0
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(self.folder).free
        if free > size + _SPARE_BYTES_A_ROW * rows:
            record = make()
            if name != _TABLE and not (self.folder / _TABLE).exists():
                return False
            with suppress(InputError):
                with replacing(self.folder / name, private=True) as file:
                    write_paged(file, record, self._key(name, made_by))
                return True
        log.warning(
            "%s has no room for its %s, or cannot be written. The run goes on, but a restart "
            "would repeat that work.",
            self.folder,
            name,
        )
        return False

    def _key(self, name: str, made_by: str) -> bytes:
        return derive_key(self.key, f"{name}/{made_by}")


def remove_checkpoint(folder: Path) -> None:
    """With any part that a killed process left. A table that is open can still be read."""
    shutil.rmtree(folder, ignore_errors=True)
