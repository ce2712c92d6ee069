"""A real partner's file for scoring: its digest, its indexes' key, and a watch for a new one."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pydantic import Field

from clients.party import Party, log_failure
from fedvrl.crypto.randomness import fresh_key
from fedvrl.deployment.processes import in_background
from fedvrl.errors import InputError
from fedvrl.stored import Stored

log = logging.getLogger("fedvrl.party")

_SETTLED_SECONDS = 1.0


class IndexKey(Stored):
    """The ``key`` seals the secrets of the party's indexes. ``usable`` is the last export read."""

    what: ClassVar[str] = "index key"
    remedy: ClassVar[str] = "Remove it, and the next scoring makes the index again."

    key: str = Field(
        default_factory=lambda: fresh_key().hex(), pattern=r"^[0-9a-f]{64}$", repr=False
    )
    usable: str = ""


@dataclass
class ExportFile:
    """``path`` is None for a DataFrame. ``kept`` is where its ``IndexKey`` is."""

    path: Path | None
    digest_now: Callable[[], str]
    kept: Path
    _digested: tuple[object, str] | None = field(default=None, init=False)

    def stamp(self) -> object:
        """It changes when the file does."""
        with suppress(OSError):
            if self.path:
                found = self.path.stat()
                return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return None

    def digest(self) -> str:
        stamp = self.stamp()
        if self._digested is None or self._digested[0] != stamp:
            self._digested = stamp, self.digest_now()
        return self._digested[1]

    def note_key(self) -> bytes:
        if not self.kept.exists():
            IndexKey().write(self.kept, private=True)
        return bytes.fromhex(IndexKey.read(self.kept).key)

    def mark_read(self) -> None:
        IndexKey(key=self.note_key().hex(), usable=self.digest()).write(self.kept, private=True)

    @property
    def was_read(self) -> bool:
        """If so, there is probably an index of it, and no need to read it to find errors."""
        return self.kept.exists() and IndexKey.read(self.kept).usable == self.digest()


class ExportWatch:
    """In a service: reads a new export beside the serving of the old, and then says so."""

    def __init__(self, party: Party, file: ExportFile) -> None:
        self._party, self._file = party, file
        self._seen, self._since, self._judged = file.stamp(), 0.0, object()
        self._reading: Future[None] | None = None

    def look(self) -> None:
        """A file that is still being written is left until it has settled."""
        if (stamp := self._file.stamp()) != self._seen:
            self._seen, self._since = stamp, time.monotonic()
        settled = time.monotonic() - self._since > _SETTLED_SECONDS
        if settled and stamp != self._judged and (self._reading is None or self._reading.done()):
            self._judged, self._reading = stamp, in_background(self._get_ready)

    def _get_ready(self) -> None:
        party, last, make_ahead = self._party, self._party.export, self._party.make_ahead
        if last is None or make_ahead is None or (digest := self._file.digest()) == party.checked:
            return
        log.info("Its file has changed. Reading the new export.")
        export = party.unread_export(last.profile, digest, fresh_key())
        try:
            export.ahead = make_ahead(export)
            party.next_export = export
        except InputError:  # it is raised again, and told, when the service reopens
            pass
        except Exception as error:
            log_failure(error)
            return
        party.reopens = digest == self._file.digest() != party.checked
