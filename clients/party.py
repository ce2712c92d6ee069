"""One organisation as its node knows it: its rows, its keys and its rules."""

import logging
import traceback
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from clients.desk import Desk
from clients.export import AtHand, Export
from clients.policy.consent import Consent
from fedvrl.crypto.identity import Identity
from fedvrl.crypto.randomness import fresh_key
from fedvrl.errors import FedvrlError, InputError
from fedvrl.evaluation.on_shares.inputs import held_out_people
from fedvrl.join.dp.rows import one_row_a_person
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.sending import BatchCodes
from fedvrl.messages.opening import Hello
from fedvrl.messages.scoring import MOST_REASONS
from fedvrl.serving.checkpoint import KeptKeys
from fedvrl.study import Study
from fedvrl.tables.batches import Table, mixed, not_held_out
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile
from fedvrl.versions import Versions

T = TypeVar("T")

log = logging.getLogger("fedvrl.party")

NEW_EXPORT = "It is loading a new export."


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
    model's profile. A partner without it uses its training table. One that may be large has
    ``keyed_rows`` in its place, which also takes the secret that orders its people.
    ``deliver`` takes the lead's scores, each with so many ``reasons``. In a service the lead's rows
    come from its ``desk`` instead, and the scores go there. Otherwise a batch is added to any
    watch in the folder ``watch_in``.

    A partner's index outlives a run only if it has a ``source``, a digest of what ``rows`` reads,
    and a ``note_key`` to seal the index's secrets with.
    """

    models: Callable[[str], Path]
    rows: Callable[[TableProfile | None], Table] | None = None
    deliver: Callable[[pd.DataFrame], None] | None = None
    reasons: int = 0
    desk: Desk | None = None
    source: Callable[[], str] | None = None
    note_key: Callable[[], bytes] | None = None
    watch_in: Path | None = None
    keyed_rows: Callable[[TableProfile | None, bytes], Table] | None = None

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

    A partner's file had the digest ``checked`` when the scoring was ``opened_under`` a note key.
    If it changes in a service, the partner can ``make_ahead`` the slow parts of the index of the
    ``next_export``, and then ``reopens`` the service.
    """

    study: Study
    table: Table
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
    kept_keys: KeptKeys | None = field(default=None, init=False, repr=False)
    at_hand: AtHand = field(default_factory=AtHand, init=False, repr=False)
    export: Export | None = field(default=None, init=False, repr=False)
    next_export: Export | None = field(default=None, init=False, repr=False)
    checked: str = field(default="", init=False)
    reopens: bool = field(default=False, init=False)
    _note_key: bytes = field(default_factory=fresh_key, init=False, repr=False)
    opened_under: bytes = field(default=b"", init=False, repr=False)
    _refused: tuple[object, InputError] | None = field(default=None, init=False, repr=False)
    make_ahead: Callable[[Export], dict[object, Any]] | None = field(default=None, init=False)
    _shuffled: tuple[bytes, Table] | None = field(default=None, init=False, repr=False)
    _worked_out: dict[object, object] = field(default_factory=dict, init=False, repr=False)
    _people: tuple[bytes, Table] | None = field(default=None, init=False, repr=False)

    @property
    def name(self) -> str:
        return self.table.name

    def hold_nothing_out(self) -> None:
        if isinstance(self.table, PartyTable) and self.table.held_out.any():
            self.table = replace(self.table, held_out=np.zeros_like(self.table.held_out))
            self._shuffled = self._people = None

    def training_rows(self, shuffle_key: bytes) -> Table:
        """The rows that are not held out, in the order that the key gives."""
        if self._shuffled is None or self._shuffled[0] != shuffle_key:
            table, two = not_held_out(self.table), self.study.coordinator
            rows = mixed(table, shuffle_key) if two else table.shuffled(shuffle_key)
            self._shuffled, self._worked_out = (shuffle_key, rows), {}
        return self._shuffled[1]

    def once(self, work: Callable[..., T], rows: Table, *given: Hashable) -> T:
        """``work(rows, study, *given)``, done once for all the methods that train on these rows."""
        kept = self._worked_out if self._shuffled and rows is self._shuffled[1] else {}
        if (key := (work, given)) not in kept:
            kept[key] = work(rows, self.study, *given)
        return cast(T, kept[key])

    def kept_codes(self, rows: Table, settings: LinkSettings) -> BatchCodes | None:
        return self.kept_keys.of(rows, settings) if self.kept_keys else None

    def training_people(self, shuffle_key: bytes) -> Table:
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
            two, table = bool(self.study.coordinator), self.table.in_memory()
            self._people = shuffle_key, held_out_people(table, shuffle_key, between_two=two)
        return self._people[1].in_memory()

    def rows_to_score(self, profile: TableProfile | None) -> PartyTable:
        return self._read(profile, b"").in_memory()

    def _read(self, profile: TableProfile | None, key: bytes) -> Table:
        if self.scoring and self.scoring.keyed_rows:
            return self.scoring.keyed_rows(profile, key)
        return self.scoring.rows(profile) if self.scoring and self.scoring.rows else self.table

    def note_key(self) -> bytes:
        return self.scoring.note_key() if self.scoring and self.scoring.note_key else self._note_key

    @property
    def must_reopen(self) -> bool:
        """Whether a newer export is ready, or somebody has been erased since the opening."""
        return self.reopens or self.opened_under not in (b"", self.note_key())

    def source(self) -> str:
        return self.scoring.source() if self.scoring and self.scoring.source else ""

    def newest_export(self, profile: TableProfile | None, secret: bytes) -> Export:
        """Its file as it is now. One that was got ready for this model keeps its own secret."""
        ready, self.next_export, self.reopens = self.next_export, None, False
        self.opened_under, self.checked = self.note_key(), self.source()
        if ready is None or (ready.digest, ready.profile) != (self.checked, profile):
            ready = self.unread_export(profile, self.checked, secret)
        self.export = ready
        return ready

    def export_of(self, profile: TableProfile | None, digest: str, secret: bytes) -> Export:
        if self.export is None or (self.export.digest, self.export.secret) != (digest, secret):
            self.export = self.unread_export(profile, digest, secret)
        return self.export

    def unread_export(self, profile: TableProfile | None, digest: str, secret: bytes) -> Export:
        def read(key: bytes) -> Table:
            if digest and self._refused and self._refused[0] == (digest, profile):
                raise self._refused[1].with_traceback(None)
            try:
                table = self._read(profile, key)
            except InputError as error:  # a service need not read it again each time that it opens
                self._refused = (digest, profile), type(error)(str(error), error.code)
                raise
            if self.source() != digest:
                raise InputError(f"{self.name}'s file changed while it was read. Start again.")
            return table

        return Export(digest, profile, secret, read)
