"""The coordinator's note of what has finished, so that starting again does not repeat it."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from fedvrl.errors import InputError
from fedvrl.evaluation.results import MethodResult
from fedvrl.messages.models import Holdings
from fedvrl.methods import method_named
from fedvrl.results import Results
from fedvrl.stored import Stored
from strategies.protocols.housekeeping import held_by_all

log = logging.getLogger("fedvrl.coordinator")

JOURNAL_FILE = "unfinished.json"


class Finished(BaseModel):
    run: str
    result: MethodResult


class _JournalFile(Stored):
    what: ClassVar[str] = "note of an unfinished run"
    remedy: ClassVar[str] = (
        "Nothing was run, since it says which methods the parties have already paid for. Restore "
        "it from a copy. If every party agrees to be charged for them again, delete it."
    )
    checksummed: ClassVar[bool] = True

    format: int = 2
    study: str
    linker: str | None = None
    engine: str
    methods: tuple[str, ...]
    finished: dict[str, Finished]
    evaluated: Results | None
    promoting: dict[str, str] = {}


class Journal:
    """Keeps that note in ``folder``; with none, nothing is kept. ``study`` is a digest.

    A study that names no linker has the digest of one that names ``clk``, so that is noted too.
    ``promoting`` has the versions that the evaluation chose, until they are in use.
    """

    def __init__(
        self, folder: Path | None, study: str, engine: str, methods: tuple[str, ...], linker: str
    ) -> None:
        self._path = folder / JOURNAL_FILE if folder and methods else None
        self._study, self._engine, self._methods = study, engine, methods
        self._linker = linker
        self._earlier = (
            _JournalFile.read(self._path) if self._path and self._path.exists() else None
        )
        self.finished: dict[str, Finished] = {}
        self.evaluated: Results | None = None
        self.promoting: dict[str, str] = {}

    def resume(self, holdings: Mapping[str, Holdings]) -> None:
        """Take over each method whose part every party still has, from its file as it is now."""
        if (earlier := self._earlier) is None:
            return
        began = earlier.study, earlier.engine, earlier.linker or self._linker
        if began != (self._study, self._engine, self._linker):
            return
        # A guarantee is checked against the runs in the results, so none may be left out of them.
        dropped = set(earlier.methods) - set(self._methods)
        for name, done in earlier.finished.items():
            if (
                name in self._methods
                and held_by_all(holdings, name, done.run)
                and all(done.run in party.current for party in holdings.values())
                and not (dropped and method_named(name).private)
            ):
                self.finished[name] = done
                log.info("%s had finished, as %s notes, and is not repeated.", name, self._path)
        if earlier.methods == self._methods and self.finished and self.finished == earlier.finished:
            self.evaluated, self.promoting = earlier.evaluated, earlier.promoting

    def write(self) -> None:
        if self._path is None:
            return
        try:
            _JournalFile(
                study=self._study,
                linker=self._linker,
                engine=self._engine,
                methods=self._methods,
                finished=self.finished,
                evaluated=self.evaluated,
                promoting=self.promoting,
            ).write(self._path)
        except InputError as error:
            log.warning("If this run fails, it will have to start from the beginning. %s", error)

    def remove(self) -> None:
        with suppress(OSError):
            if self._path:
                self._path.unlink()
