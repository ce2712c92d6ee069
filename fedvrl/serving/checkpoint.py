"""What a large partner keeps on disk until its run ends well, so that a restart need not repeat it.

Each file is encrypted under a key that follows from all that it was made from, fedvrl's own source
included. One that is out of date therefore looks damaged, and either is removed and made afresh.
"""

import hashlib
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import FedvrlError, InputError
from fedvrl.files import replacing
from fedvrl.lazy import source_hash
from fedvrl.linkage.encodings import Codes, Decoys
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.match_keys import KeyLinker
from fedvrl.linkage.sending import BatchCodes, Besides, batch_codes, fitted_linker, takes_batches
from fedvrl.records import Record
from fedvrl.serving.paged import read_paged, write_paged
from fedvrl.spool import Kept
from fedvrl.study import Study
from fedvrl.tables.batches import FRAMES, Batch, BatchedTable, Table, from_arrow, permuted, to_arrow
from fedvrl.tables.digest import source_digest
from fedvrl.tables.history import Totalled
from fedvrl.tables.io.reading import Source
from fedvrl.tables.months import Calendar
from fedvrl.tables.parsing.forms import Form
from fedvrl.tables.party import PartyTable
from fedvrl.tall import ROWS_AT_ONCE, Rows, Tall

log = logging.getLogger("fedvrl.party")

_TABLE, _KEYS, _FORMAT = "table", "keys", 2
_SPARE_BYTES_A_ROW = 1000
"""What the rest of the run may need of the same disk."""


class _Arrays(Record):
    """A file's record, whose ``arrays`` are read only as they are needed."""

    arrays: dict[str, Rows]


A = TypeVar("A", bound=_Arrays)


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


class _Table(_Arrays):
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
        self, name: str, make: Callable[[], _Arrays], size: int, rows: int, made_by: str = ""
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


class _Keys(_Arrays):
    """Flat arrays ``BATCH/words`` and ``BATCH/blank``; each batch's thin rows and placeholders."""

    counts: tuple[tuple[int, int], ...]
    strangers: Decoys


class _NextWords:
    """The next of the ``batches``, flat. It is read once and in order, and so needs no spool."""

    dtype = np.dtype(np.uint64)

    def __init__(self, batches: Iterator[Kept], size: int) -> None:
        self._batches, self._words, self.shape = batches, np.zeros(0, self.dtype), (size,)

    def __getitem__(self, some: slice) -> Codes:
        words = self._words if some.start else next(self._batches)[:].reshape(self.shape)
        self._words = words if some.stop < len(words) else np.zeros(0, self.dtype)
        return words[some]


@dataclass(frozen=True)
class KeptKeys:
    """The match keys of the ``table`` in the ``checkpoint``, chosen once for the agreed settings.

    They are kept under no encoding key and in the table's own order, so each run has a new key and
    a new shuffle.
    """

    table: BatchedTable
    checkpoint: Checkpoint

    def of(self, rows: Table, settings: LinkSettings) -> BatchCodes | None:
        """For each batch, if ``rows`` are the table in any order and its keys can be kept."""
        table, linker = self.table, fitted_linker(settings)
        if not (isinstance(rows, BatchedTable) and rows.like is table.like):
            return None
        by_keys = type(linker) is KeyLinker and takes_batches(settings)
        if not by_keys or table.like.calendar or len(rows) != len(table):
            return None
        made_by = hashlib.sha256(settings.model_dump_json().encode()).hexdigest()
        keys = self.checkpoint.read(_KEYS, _Keys, made_by)
        make, size = partial(self._chosen, settings, linker.words), 8 * linker.words * len(table)
        if keys is None and self.checkpoint.write(_KEYS, make, size, len(table), made_by):
            keys = self.checkpoint.read(_KEYS, _Keys, made_by, new=True)
        if keys is None:
            return None
        if rows.mixed_by:  # between two parties, where nothing is sent besides the keys
            return BatchCodes(self._mixed(keys, rows.mixed_by, linker.words), (), keys.strangers)
        return self._shuffled(keys, rows)

    def _chosen(self, settings: LinkSettings, width: int) -> _Keys:
        codes, besides, strangers = batch_codes(self.table, settings)
        words, arrays, counts = iter(codes), dict[str, Rows](), []
        for at, own in enumerate(besides):
            arrays[f"{at}/blank"] = Tall(own.blank)
            arrays[f"{at}/words"] = Tall(_NextWords(words, len(own.blank) * width))
            counts.append((own.thin, own.placeholders))
        return _Keys(arrays=arrays, counts=tuple(counts), strangers=strangers)

    def _mixed(self, keys: _Keys, key: bytes, width: int) -> Iterator[Codes]:
        names, batches = [*map(str, range(width))], range(len(self.table.stored))
        words = (keys.arrays[f"{at}/words"][:].reshape(-1, width) for at in batches)
        for rows in permuted(self.table, (pa.table([*own.T], names) for own in words), key):
            yield np.column_stack([column.to_numpy() for column in rows.columns])

    def _shuffled(self, keys: _Keys, rows: BatchedTable) -> BatchCodes:
        def each(name: str, *shape: int) -> Iterator[tuple[int, NDArray[Any]]]:
            for at, order in rows.orders():
                yield at, keys.arrays[f"{at}/{name}"][:].reshape(len(order), *shape)[order]

        besides = (Besides(blank, None, *keys.counts[at]) for at, blank in each("blank"))
        return BatchCodes((words for _, words in each("words", -1)), besides, keys.strangers)


def restored(
    study: Study,
    name: str,
    folder: Path,
    key: bytes | None = None,
    *,
    data: Source | None = None,
    public: bool = False,
    keeps: bool = True,
    **how: bool,
) -> tuple[Table, str, KeptKeys | None]:
    """As ``load_party``, from the checkpoint in ``folder`` if that is current; and the digest.

    If it ``keeps``, a large table that had to be read is left there, as its match keys will be.
    """
    source = source_digest(study, name, data, public=public)
    made_from = f"{source} {study.linkage.method} {how}"  # the digest may name another linker
    checkpoint = Checkpoint.of(folder, key or bytes(32), made_from)
    table: Table | None = checkpoint.table()
    if table is None:
        table = load_party(study, name, data=data, public=public, key=key, **how)
        if source != source_digest(study, name, data, public=public):
            raise InputError(f"{name}'s file changed while it was read. Start again.")
        if keeps and isinstance(table, BatchedTable):
            checkpoint.keep(table)
    else:
        log.info("%s's file is unchanged, so it uses the table that it kept.", name)
    keys = KeptKeys(table, checkpoint) if keeps and isinstance(table, BatchedTable) else None
    return table, source, keys
