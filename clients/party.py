"""One organisation as its node knows it: its rows, its keys and its rules."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from clients.policy.consent import Consent
from fedvrl.arrays import Int64s
from fedvrl.crypto.identity import Identity
from fedvrl.crypto.randomness import permutation
from fedvrl.errors import FedvrlError, InputError
from fedvrl.evaluation.on_shares.inputs import held_out_people
from fedvrl.join.dp.rows import one_row_a_person
from fedvrl.learning.parts import ModelPart
from fedvrl.messages.opening import Hello
from fedvrl.messages.scoring import MOST_REASONS
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile
from fedvrl.versions import Versions

log = logging.getLogger("fedvrl.party")


def log_failure(error: Exception) -> None:
    """Another library's error may quote a cell, so only its type and place are logged."""
    if isinstance(error, FedvrlError):
        log.error("%s", error)
        return
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    log.error("%s at %s", type(error).__name__, places)


@dataclass(frozen=True)
class ScoringContext:
    """What a party brings to a scoring run.

    ``models`` gives the folder that holds the party's part of a method's model.
    ``rows`` reads the lead's rows to score, or the rows in which a partner looks them up, by the
    model's profile. A partner without it uses its training table.
    ``deliver`` takes the lead's scores, each with so many ``reasons``.
    """

    models: Callable[[str], Path]
    rows: Callable[[TableProfile | None], PartyTable] | None = None
    deliver: Callable[[pd.DataFrame], None] | None = None
    reasons: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.reasons, int) and 0 <= self.reasons <= MOST_REASONS):
            raise InputError(f"reasons is how many to give for each score, up to {MOST_REASONS}.")


@dataclass
class Party:
    """A trained model's part goes to ``model_dir``.

    ``seed`` makes secrets, shuffles and noise repeatable, and so worthless: it is for
    simulations. ``on_failure`` gets each error in full, which the coordinator does not.
    ``on_reply`` gets the run's id and the kind and size of each payload before it leaves.
    Without a ``scoring``, it scores from ``model_dir`` and ``table``, and brings no new rows.
    ``workspace`` holds a run's large values between rounds. It is None where the process that
    answers may change from round to round. Only a real party has ``versions``.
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
    scoring: ScoringContext | None = None
    versions: Versions | None = None
    workspace: dict[str, object] | None = field(default_factory=dict, repr=False)
    _scoring: tuple[bytes, PartyTable, Int64s] | None = field(default=None, init=False, repr=False)
    _shuffled: tuple[bytes, PartyTable] | None = field(default=None, init=False, repr=False)
    _people: tuple[bytes, PartyTable] | None = field(default=None, init=False, repr=False)

    @property
    def name(self) -> str:
        return self.table.name

    def hold_nothing_out(self) -> None:
        if self.table.held_out.any():
            self.table = replace(self.table, held_out=np.zeros_like(self.table.held_out))
            self._shuffled = self._people = None

    def training_rows(self, shuffle_key: bytes) -> PartyTable:
        """The rows that are not held out, in the order that the key gives."""
        if self._shuffled is None or self._shuffled[0] != shuffle_key:
            rows = np.flatnonzero(~self.table.held_out)
            self._shuffled = shuffle_key, self.table.take(rows[permutation(shuffle_key, len(rows))])
        return self._shuffled[1]

    def training_people(self, shuffle_key: bytes) -> PartyTable:
        """For a private linked run: a row for each person, whatever their features and label."""
        if self._people is None or self._people[0] != shuffle_key:
            self._people = shuffle_key, one_row_a_person(self.study, self.table, shuffle_key)
        return self._people[1]

    def folder_of(self, method: str) -> Path:
        """Where its part of a trained model is."""
        return self.scoring.models(method) if self.scoring else self.model_dir

    def held_out_people(self, shuffle_key: bytes) -> PartyTable:
        """At the lead: the rows of an evaluation on shares."""
        if self._people is None or self._people[0] != shuffle_key:
            two = bool(self.study.coordinator)
            self._people = shuffle_key, held_out_people(self.table, shuffle_key, between_two=two)
        return self._people[1]

    def scoring_rows(
        self, run: bytes, shuffle_key: bytes, *, model: str | None
    ) -> tuple[PartyTable, Int64s]:
        """The rows of a scoring run, read once and shuffled, and each one's place before that.

        They are new rows for the method ``model``, or without one a partner's own table.
        """
        if self._scoring is None or self._scoring[0] != run:
            table = self.table
            if model and self.scoring and self.scoring.rows:
                table = self.scoring.rows(ModelPart.load(self.folder_of(model), self.name).profile)
            order = permutation(shuffle_key, len(table))
            self._scoring = run, table.take(order), order
        return self._scoring[1:]
