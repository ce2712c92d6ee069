"""One organisation as its node knows it: its rows, its keys and its rules."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from fedvrl.tables.party import PartyTable

from clients.consent import Consent
from fedvrl.crypto.identity import Identity
from fedvrl.crypto.randomness import permutation
from fedvrl.errors import FedvrlError
from fedvrl.messages.run import Hello
from fedvrl.study import Study

log = logging.getLogger("fedvrl.party")


def log_failure(error: Exception) -> None:
    """Another library's error may quote a cell, so only its type is logged."""
    log.error("%s", error if isinstance(error, FedvrlError) else type(error).__name__)


@dataclass
class Party:
    """A trained model's part goes to ``model_dir``.

    ``seed`` makes secrets, shuffles and noise repeatable, and so worthless: it is for
    simulations. ``on_failure`` gets each error in full, which the coordinator does not.
    ``on_reply`` gets the run's id and the kind and size of each payload before it leaves.
    """

    study: Study
    table: PartyTable
    identity: Identity
    consent: Consent
    model_dir: Path
    seed: int | None = None
    on_failure: Callable[[Exception], None] = log_failure
    on_reply: Callable[[str, str, int], None] | None = None
    on_run: Callable[[Hello], None] | None = None
    _shuffled: tuple[bytes, PartyTable] | None = field(default=None, init=False, repr=False)

    @property
    def name(self) -> str:
        return self.table.name

    def training_rows(self, shuffle_key: bytes) -> PartyTable:
        """The rows that are not held out, in the order that the key gives."""
        if self._shuffled is None or self._shuffled[0] != shuffle_key:
            rows = np.flatnonzero(~self.table.held_out)
            self._shuffled = shuffle_key, self.table.take(rows[permutation(shuffle_key, len(rows))])
        return self._shuffled[1]
