"""The index that a coordinator keeps of the partners' tables, and its file.

It holds pseudonyms and masked rows, and none of their keys.
"""

import hashlib
import hmac
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import derive_key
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

_CHECK_BYTES = 16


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
        if method not in self._held and self.folder:
            with (
                suppress(OSError, ValueError, MalformedMessage),
                self._path(method).open("rb") as file,
            ):
                check = file.read(_CHECK_BYTES)
                if check == self._check(data := self._ciphered(check, file.read())):
                    self._held[method] = decode(data, Index)
        return self._held.get(method)

    def put(self, method: str, index: Index) -> None:
        self._held[method] = index
        if not self.folder:
            return
        check = self._check(data := encode(index))
        try:
            with replacing(self._path(method), private=True) as file:
                file.writelines([check, self._ciphered(check, data)])
        except InputError as error:
            log.warning("The index is not stored, so the next scoring makes it again. %s", error)

    def drop(self, method: str) -> None:
        self._held.pop(method, None)
        if self.folder:
            with suppress(OSError):
                self._path(method).unlink()

    def _path(self, method: str) -> Path:
        assert self.folder
        return self.folder / f"{method}.{self._epoch}.index"

    def _check(self, data: bytes) -> bytes:
        return hmac.digest(self.key, data, "sha256")[:_CHECK_BYTES]

    def _ciphered(self, check: bytes, data: bytes) -> bytes:
        """The check is the counter's start, as in SIV mode. The cipher is its own inverse."""
        if not self.key:
            return data
        cipher = Cipher(algorithms.AES(derive_key(self.key, "index")), modes.CTR(check))
        return cipher.encryptor().update(data)
