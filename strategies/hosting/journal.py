"""The coordinator's note of what has finished, so that starting again does not repeat it."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from fedvrl.errors import InputError
from fedvrl.evaluation.results import MethodResult
from fedvrl.messages.models import Holdings
from fedvrl.methods import method_named
from fedvrl.results import Results
from fedvrl.stored import Stored
from fedvrl.study import Study
from strategies.protocols.housekeeping import held_by_all

log = logging.getLogger("fedvrl.coordinator")

JOURNAL_FILE = "unfinished.json"


class Finished(BaseModel):
    run: str
    result: MethodResult


class Journal(Stored):
    """The methods that have ``finished``, for the ``study`` of this digest.

    A study that names no linker has the digest of one that names ``clk``, so that is noted too.
    ``promoting`` has the versions that the evaluation chose, until they are in use.
    """

    model_config = ConfigDict(frozen=False)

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
    _path: Path | None = None
    _earlier: "Journal | None" = None

    @classmethod
    def open(cls, folder: Path | None, study: Study, engine: str, methods: tuple[str, ...]) -> Self:
        """An empty one, to be kept in ``folder``. With no folder or no methods, nothing is kept."""
        digest, linker = study.digest(), study.linkage.method
        journal = cls(
            study=digest, linker=linker, engine=engine, methods=methods, finished={}, evaluated=None
        )
        if folder and methods:
            path = journal._path = folder / JOURNAL_FILE
            journal._earlier = cls.read(path) if path.exists() else None
        return journal

    def resume(self, holdings: Mapping[str, Holdings]) -> None:
        """Take over each method whose part every party still has, from its file as it is now."""
        if (earlier := self._earlier) is None:
            return
        began = earlier.study, earlier.engine, earlier.linker or self.linker
        if began != (self.study, self.engine, self.linker):
            return
        # A guarantee is checked against the runs in the results, so none may be left out of them.
        dropped = set(earlier.methods) - set(self.methods)
        for name, done in earlier.finished.items():
            if (
                name in self.methods
                and held_by_all(holdings, name, done.run)
                and all(done.run in party.current for party in holdings.values())
                and not (dropped and method_named(name).private)
            ):
                self.finished[name] = done
                log.info("%s had finished, as %s notes, and is not repeated.", name, self._path)
        if earlier.methods == self.methods and self.finished and self.finished == earlier.finished:
            self.evaluated, self.promoting = earlier.evaluated, earlier.promoting

    def save(self) -> None:
        try:
            if self._path:
                self.write(self._path)
        except InputError as error:
            log.warning("If this run fails, it will have to start from the beginning. %s", error)

    def remove(self) -> None:
        with suppress(OSError):
            if self._path:
                self._path.unlink()
