"""One party's random oblivious transfers, made in batches and handed out once each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.crypto.oblivious.extension import BATCH, CORRECTION_BYTES, Chooser, Sender
from fedvrl.crypto.oblivious.transfers import Transfers, received
from fedvrl.crypto.sharing.kernels import Bytes


class Supply:
    """Both directions of the extension. Its streams only go forward, and it is never stored.

    Between two circuits it has a ``name``, which the other party's has only if it stopped at the
    same place. One that was left in the middle of a circuit has none, and serves no other.
    """

    def __init__(self, chooser: Chooser, sender: Sender) -> None:
        self.chooser, self.sender, self.name = chooser, sender, b""
        self._offered, self._chosen = (_Pool(np.empty((0, 2), np.uint64)) for _ in range(2))
        self._choices = _Pool(np.empty(0, np.uint8))

    def open(self) -> tuple[int, int]:
        """Begin a circuit. Returns the transfers left in which it chooses, and the other party."""
        self.name = b""
        return len(self._chosen.unused), len(self._offered.unused)

    def close(self, name: bytes) -> None:
        self.name = name
        for pool in self._offered, self._chosen, self._choices:
            pool.unused = pool.unused.copy()  # a view would keep the used ones too

    def extend(self, batches: int) -> Bytes:
        """More transfers in which it chooses. The other party needs these corrections."""
        corrections = np.empty((batches, CORRECTION_BYTES), np.uint8)
        rooms = self._chosen.more(batches), self._choices.more(batches)
        for keys, choices, correction in zip(*rooms, corrections, strict=True):
            self.chooser.extend(keys, choices, correction)
        return corrections

    def correct(self, corrections: Bytes, batches: int) -> None:
        """More transfers in which the other party chooses."""
        corrections = received(corrections, (batches, CORRECTION_BYTES), np.uint8)
        for keys, correction in zip(self._offered.more(batches), corrections, strict=True):
            self.sender.extend(keys, correction)

    def take(self, count: int, *, chooses: bool, offers: bool) -> Transfers:
        return Transfers(
            bits=self._choices.take(count) if chooses else np.zeros(count, np.uint8),
            delta=self.sender.delta,
            offered=self._offered.take(count) if offers else None,
            chosen=self._chosen.take(count) if chooses else None,
        )


@dataclass
class _Pool:
    """One part of the transfers that are ready, and that no step has had."""

    unused: NDArray[Any]

    def more(self, batches: int) -> NDArray[Any]:
        """Room for so many more batches, to be filled in."""
        left, each = self.unused, self.unused.shape[1:]
        if batches:
            self.unused = np.empty((len(left) + batches * BATCH, *each), left.dtype)
            self.unused[: len(left)] = left
        return self.unused[len(left) :].reshape(batches, BATCH, *each)

    def take(self, count: int) -> NDArray[Any]:
        taken, self.unused = self.unused[:count], self.unused[count:]
        return taken
