"""A real partner's file for scoring: its digest, its indexes' key, and a watch for a new one."""

import logging
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import ClassVar

import pandas as pd
from pydantic import Field

from clients.hosting.models import store_folder
from clients.party import Party, log_failure
from fedvrl.crypto.randomness import fresh_key
from fedvrl.deployment.processes import in_background
from fedvrl.errors import InputError
from fedvrl.stored import Stored
from fedvrl.study import Study
from fedvrl.tables.digest import export_digest
from fedvrl.tables.erased import Erased
from fedvrl.tables.io.reading import Source, files_of

log = logging.getLogger("fedvrl.party")

_SETTLED_SECONDS = 1.0


class IndexKey(Stored):
    """The ``key`` seals the secrets of the party's indexes, and lasts until the next erasure.

    ``usable`` is the digest of the last export that was read.
    """

    what: ClassVar[str] = "index key"
    remedy: ClassVar[str] = "Remove it, and the next scoring makes the index again."

    key: str = Field(pattern=r"^[0-9a-f]{64}$", repr=False)
    epoch: str
    usable: str = ""


def index_key_file(out: Path, party: str) -> Path:
    return store_folder(out, party) / "index.key"


class ExportFile:
    """The study's file, or ``data`` in its place."""

    def __init__(
        self, study: Study, name: str, data: Source | None, accept_changes: bool, out: Path
    ) -> None:
        self._spec, self._kept = study.party(name), index_key_file(out, name)
        source = self._spec.data if data is None else data
        self._path = None if isinstance(source, pd.DataFrame) else Path(source)
        digest = partial(export_digest, study, name, data, accept_changes)
        self._digest_at = lru_cache(1)(lambda stamp: digest())
        self._epoch_at = lru_cache(1)(lambda stamp: Erased.of(self._spec).epoch)

    def stamp(self) -> object:
        """It changes when the file does, or the list of erased people."""
        return _stamp(self._path), _stamp(self._spec.erased)

    def digest(self) -> str:
        return self._digest_at(self.stamp())

    def note_key(self) -> bytes:
        return bytes.fromhex(self._key().key)

    def mark_read(self) -> None:
        self._key().model_copy(update={"usable": self.digest()}).write(self._kept, private=True)

    @property
    def was_read(self) -> bool:
        """If so, there is probably an index of it, and no need to read it to find errors."""
        return self._kept.exists() and self._key().usable == self.digest()

    def _key(self) -> IndexKey:
        epoch = self._epoch_at(_stamp(self._spec.erased))
        if not self._kept.exists() or (kept := IndexKey.read(self._kept)).epoch != epoch:
            (kept := IndexKey(key=fresh_key().hex(), epoch=epoch)).write(self._kept, private=True)
        return kept


def _stamp(path: Path | None) -> object:
    with suppress(OSError):
        if path:
            found = ((file, file.stat()) for file in files_of(path))
            return tuple((f, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in found)
    return None


class ExportWatch:
    """In a service: reads a new export beside the serving of the old, and then says so."""

    def __init__(self, party: Party, file: ExportFile) -> None:
        self._party, self._file = party, file
        self._seen, self._since, self._judged = file.stamp(), 0.0, object()
        self._reading: Future[None] | None = None

    def look(self) -> None:
        """A file that is still being written is left until it has settled."""
        if self._party.must_reopen:
            return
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
