"""The index that a coordinator keeps of the partners' tables, and its file.

It holds pseudonyms and masked rows, and none of their keys.
"""

import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.errors import InputError, MalformedMessage
from fedvrl.files import replacing
from fedvrl.linkage.identifiers import LinkSettings, Profile
from fedvrl.linkage.index import FileIndex
from fedvrl.linkage.links import Links
from fedvrl.linkage.patterns import ABSENT, components
from fedvrl.messages.index import StoredBits
from fedvrl.messages.payload import decode, encode
from fedvrl.records import IntVector, Key, Record, WordMatrix

log = logging.getLogger("fedvrl.coordinator")

_CHECK_BYTES = 4


class PartnerIndex(Record):
    """``parts`` has its own ``rows`` and then any blank ones. ``note`` is sealed to the partner.

    Where it may be absent, the lead is told a row's entry in ``places``. ``profiles`` describe
    its identifiers, for a model that was trained without linkage.
    """

    id: Key
    note: bytes
    rows: int
    parts: WordMatrix
    bits: StoredBits | None
    places: IntVector | None
    people: FileIndex | None
    profiles: tuple[Profile, ...] | None

    def positions(self, rows: Int64s) -> Int64s:
        return rows if self.places is None else self.places[rows]


class Index(Record):
    """Without ``settings`` rows are linked by a protocol with the partners, not looked up."""

    format: Literal[1] = 1
    settings: LinkSettings | None
    partners: dict[str, PartnerIndex]

    @cached_property
    def people(self) -> dict[str, FileIndex]:
        return {name: own.people for name, own in self.partners.items() if own.people}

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
    """The index of each method's model, in memory and, with a ``folder``, on disk.

    A file that is damaged or of another format counts as absent, since the partners can make
    another. ``cipher`` encrypts and decrypts the files.
    """

    folder: Path | None = None
    cipher: Callable[[bytes], bytes] = lambda data: data
    _held: dict[str, Index] = field(default_factory=dict, repr=False)

    def get(self, method: str) -> Index | None:
        if method not in self._held and self.folder:
            try:
                with self._path(method).open("rb") as file:
                    check, data = file.read(_CHECK_BYTES), self.cipher(file.read())
                if check == _check(data):
                    self._held[method] = decode(data, Index)
            except (OSError, MalformedMessage):
                return None
        return self._held.get(method)

    def put(self, method: str, index: Index) -> None:
        self._held[method] = index
        if not self.folder:
            return
        data = encode(index)
        try:
            with replacing(self._path(method), private=True) as file:
                file.writelines([_check(data), self.cipher(data)])
        except InputError as error:
            log.warning("The index is not stored, so the next scoring makes it again. %s", error)

    def drop(self, method: str) -> None:
        self._held.pop(method, None)
        if self.folder:
            self._path(method).unlink(missing_ok=True)

    def _path(self, method: str) -> Path:
        assert self.folder
        return self.folder / f"{method}.index"


def _check(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECK_BYTES)
