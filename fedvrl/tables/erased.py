"""A party's suppression list: the people whom every reading of its table leaves out."""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pydantic import Field

from fedvrl.arrays import Bools
from fedvrl.errors import InputError
from fedvrl.names import find
from fedvrl.records import Record
from fedvrl.stored import Stored
from fedvrl.study.sections import PartySpec
from fedvrl.tables.io.sheet import Sheet, listing
from fedvrl.tables.parsing import cells


class Mark(Record):
    """A keyed hash of a row's cells in these ``columns``."""

    columns: tuple[str, ...]
    hash: str


class Erased(Stored):
    """A row with any of a person's marks is that person's. Each erasure has a new ``epoch``."""

    what: ClassVar[str] = "list of erased people"
    remedy: ClassVar[str] = "Restore it from a copy. Without it, those people would be used again."
    checksummed: ClassVar[bool] = True

    epoch: str = ""
    key: str = Field(default_factory=lambda: secrets.token_hex(16), repr=False)
    people: tuple[tuple[Mark, ...], ...] = ()

    @classmethod
    def of(cls, party: PartySpec) -> Self:
        return cls.read(party.erased) if party.erased and party.erased.exists() else cls()

    def adding(self, marks: Sequence[Mark]) -> Self:
        people = (*self.people, *[tuple(dict.fromkeys(marks))] * bool(marks))
        return self.model_copy(update={"people": people, "epoch": secrets.token_hex(8)})

    def hashes(self, frame: pd.DataFrame) -> list[str]:
        """Of each row, but for letter case, spaces and leading zeros. Stored lists rest on it."""
        texts = [pc.utf8_lower(cells.written(column)) for _, column in frame.items()]
        for pattern, kept in (r"\s", ""), (r"^0+(.)", r"\1"):
            texts = [pc.replace_substring_regex(text, pattern, kept) for text in texts]
        rows = zip(*(text.fill_null("").to_pylist() for text in texts), strict=True)
        key = self.key.encode()
        return [
            hashlib.blake2s("\0".join(row).encode(), key=key, digest_size=12).hexdigest()
            for row in rows
        ]

    def among(self, sheet: Sheet) -> Bools:
        """Which rows are of an erased person."""
        wanted, headers = defaultdict[tuple[str, ...], set[str]](set), [*map(str, sheet.frame)]
        for marks in self.people:
            usable = [mark for mark in marks if all(find(name, headers) for name in mark.columns)]
            if not usable:
                raise InputError(
                    f"{sheet.name} needs the columns {listing(marks[0].columns)}, by which a "
                    "person was erased. Export them too."
                )
            for mark in usable:
                wanted[mark.columns].add(mark.hash)
        found = np.zeros(len(sheet.frame), np.bool_)
        for columns, hashes in wanted.items():
            own = self.hashes(sheet.frame[[find(name, headers) for name in columns]])
            found |= np.fromiter((each in hashes for each in own), np.bool_, len(own))
        return found
