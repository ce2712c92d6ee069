"""The index that a coordinator keeps of the partners' tables, and its file.

It holds pseudonyms and masked rows, and none of their keys.

Whatever grows with a partner's table is sent once for each model and export: its encodings, and
each row's part of the score under a mask from the model's key. A note that the partner sealed to
itself tells it later whether the index is current. A look-up reads only the pages that it needs.
"""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Literal

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import shuffled
from fedvrl.errors import InputError, MalformedMessage
from fedvrl.files import replacing
from fedvrl.linkage.identifiers import LinkSettings, Profile
from fedvrl.linkage.index import FileIndex
from fedvrl.linkage.links import Links
from fedvrl.linkage.patterns import ABSENT, components
from fedvrl.messages.index import BitLayout
from fedvrl.records import Key, Record
from fedvrl.serving.paged import read_paged, write_paged
from fedvrl.tall import Rows

log = logging.getLogger("fedvrl.coordinator")


class StoredBits(BitLayout):
    rows: Rows


class PartnerIndex(Record):
    """``parts`` has its own ``rows`` and then any blank ones. ``note`` is sealed to the partner.

    Where it may be absent, the lead is told a row's place in the shuffle that the ``seed`` gives.
    ``profiles`` describe
    its identifiers, for a model that was trained without linkage.
    """

    id: Key
    note: bytes
    rows: int
    parts: Rows
    bits: StoredBits | None
    seed: Key | None
    people: FileIndex | None
    profiles: tuple[Profile, ...] | None

    def positions(self, rows: Int64s) -> Int64s:
        return rows if self.seed is None else shuffled(self.seed, len(self.parts), rows)


class Index(Record):
    """Without ``settings`` rows are linked by a protocol with the partners, not looked up."""

    format: Literal[2] = 2
    settings: LinkSettings | None
    partners: dict[str, PartnerIndex]

    @cached_property
    def people(self) -> dict[str, FileIndex]:
        return {name: own.people for name, own in self.partners.items() if own.people}

    @property
    def ids(self) -> dict[str, bytes]:
        return {name: own.id for name, own in self.partners.items()}

    def rows_of(self, links: Links) -> dict[str, Int64s]:
        """Each partner's row in each link. An absent partner gives a blank one.

        It has a blank for each row of the others, so a person gets the same one in every batch.
        Were it another each time, the lead could tell it from a row that stays.
        """
        rows = {name: links.rows[name] for name in self.partners}
        sizes = np.array([own.rows for own in self.partners.values()])
        table = np.array([*rows.values()])
        if (table >= sizes[:, None]).any():
            raise MalformedMessage("A partner did not send a part for each of its rows.")
        if not (table == ABSENT).any():
            return rows
        starts, whose = np.cumsum(sizes) - sizes, components(*table)
        least = np.full(whose.max() + 1, sizes.sum())
        among_all = np.where(table == ABSENT, sizes.sum(), table + starts[:, None])
        np.minimum.at(least, whose, among_all.min(axis=0))
        blanks = least[whose] if self.settings else whose
        return {
            name: np.where(own == ABSENT, self.partners[name].rows + blanks, own)
            for name, own in rows.items()
        }


@dataclass
class IndexStore:
    """The index of each method's model. With a ``folder`` it is stored, and a large one is read
    from its file as it is needed.

    A file that is damaged or of another format counts as absent, since the partners can make
    another. With a ``key`` the files are encrypted.
    """

    folder: Path | None = None
    key: bytes = field(default=b"", repr=False)
    _epoch: str = "0"
    _held: dict[str, Index] = field(default_factory=dict, repr=False)

    def begin_epoch(self, erasures: Sequence[str]) -> None:
        """Delete every index that was made before a partner's latest erasure."""
        epoch = hashlib.sha256(" ".join(erasures).encode()).hexdigest()[:8]
        if epoch != self._epoch:
            self._epoch, self._held = epoch, {}
        for file in self.folder.glob("*.????????.index") if self.folder else ():
            if file.suffixes[-2] != f".{epoch}":
                file.unlink(missing_ok=True)

    def get(self, method: str) -> Index | None:
        if method not in self._held and (stored := self._stored(method)):
            self._held[method] = stored
        return self._held.get(method)

    def put(self, method: str, index: Index) -> Index:
        """What to use in its place: the same, read from its file if that could be written."""
        if self.folder:
            try:
                with replacing(self._path(method), private=True) as file:
                    write_paged(file, index, self.key)
            except InputError as error:
                log.warning(
                    "The index is not stored, so the next scoring makes it again. %s", error
                )
            else:  # unless another process has just put its own there
                stored = self._stored(method)
                index = stored if stored and stored.ids == index.ids else index
        self._held[method] = index
        return index

    def drop(self, method: str) -> None:
        self._held.pop(method, None)
        if self.folder:
            with suppress(OSError):
                self._path(method).unlink()

    def _path(self, method: str) -> Path:
        assert self.folder
        return self.folder / f"{method}.{self._epoch}.index"

    def _stored(self, method: str) -> Index | None:
        if self.folder:
            with suppress(OSError, ValueError, MalformedMessage, InputError):
                damaged = partial(self._damaged, method)
                return read_paged(self._path(method), Index, self.key, damaged)
        return None

    def _damaged(self, method: str) -> Exception:
        self.drop(method)
        return InputError(
            f"The index in {self.folder} is damaged, and has been removed. Score again, and the "
            "partners make another."
        )
