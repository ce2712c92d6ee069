"""A partner's rows for scoring, and what a party keeps at hand while a scoring lasts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from fedvrl.arrays import Int64s
from fedvrl.crypto.oblivious.supply import Supply
from fedvrl.crypto.randomness import derive_key, permutation
from fedvrl.learning.parts import ModelPart
from fedvrl.tables.batches import Table
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile

T = TypeVar("T")

Shuffled = tuple[PartyTable, Int64s]
"""A table, and the place that each of its rows had before the shuffle."""


@dataclass
class Export:
    """One state of a partner's file, read by a model's ``profile`` only if it is to be indexed.

    The slow parts of an index can be made ``ahead``, while an earlier export is still served.
    """

    digest: str
    profile: TableProfile | None = field(repr=False)
    secret: bytes = field(repr=False)
    read: Callable[[bytes], Table]
    ahead: dict[object, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def table(self) -> Table:
        """In an order that follows from the ``secret``, however often it is read."""
        return self.read(derive_key(self.secret, "lots")).shuffled(derive_key(self.secret, "order"))

    def made(self, name: object, make: Callable[[], T]) -> T:
        """What was made ahead under this name, once; or else what ``make`` gives now."""
        return self.ahead.pop(name) if name in self.ahead else make()

    def release(self) -> None:
        """Free the table, which a service would otherwise hold for ever."""
        vars(self).pop("table", None)
        self.ahead.clear()


@dataclass
class AtHand:
    """What would be slow to get again in each round of the ``run``. All of it can be made anew."""

    run: bytes = b""
    parts: dict[Path, ModelPart] = field(default_factory=dict)
    new_rows: PartyTable | None = None
    transfers: Supply | None = None
    _last: tuple[PartyTable, bytes, Shuffled] | None = None

    def part(self, folder: Path, party: str) -> ModelPart:
        if folder not in self.parts:
            self.parts[folder] = ModelPart.load(folder, party)
        return self.parts[folder]

    def shuffled(self, table: PartyTable, key: bytes) -> Shuffled:
        if self._last is None or self._last[0] is not table or self._last[1] != key:
            order = permutation(key, len(table))
            self._last = table, key, (table.take(order) if len(order) > 1 else table, order)
        return self._last[2]
