"""Where a real party's model parts go: into place only once every party has its own."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from fedvrl.errors import InputError, Refusal
from fedvrl.files import is_private, write_file
from fedvrl.learning.parts import ModelPart
from fedvrl.messages.models import Holdings
from fedvrl.stored import Stored

log = logging.getLogger("fedvrl.party")


class _Receipt(Stored):
    what: ClassVar[str] = "note of a model's training rows"

    run: str
    source: str


@dataclass
class ModelStore:
    """A part moves from ``draft``, where a run writes it, to ``pending``, then to ``out/METHOD``.

    All of it is on disk, so a process may die at any step, and the next one goes on from there.
    ``source`` is a digest of the file and settings that the party's table was read from.
    """

    out: Path
    party: str
    source: str
    kept: list[Path] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self._root = self.out / f".{self.party}.store"
        self.draft = self._root / "draft"
        self._pending, self._keeping = self._root / "pending", self._root / "keeping"
        self.discard_draft()
        self._finish_keeping()

    def begin(self, method: str) -> None:
        self.discard_draft()
        shutil.rmtree(self._pending / method, ignore_errors=True)

    def prepare(self, method: str, run: str) -> None:
        """Make what the run has written pending, before the reply that says so leaves."""
        if files := sorted(self.draft.glob("*")):
            _Receipt(run=run, source=self.source).write(self._receipt(method), private=True)
            with self._moving():
                (self._pending / method).mkdir(parents=True, exist_ok=True)
            for file in files:
                _move(file, self._pending / method)

    def holdings(self) -> Holdings:
        receipts = {}
        for file in self._root.glob("*.receipt"):
            with suppress(InputError):
                receipts[file.stem] = _Receipt.read(file)
        return Holdings(
            party=self.party,
            kept={m: run for m in receipts if (run := self._run_in(self.out / m))},
            pending={m: run for m in receipts if (run := self._run_in(self._pending / m))},
            current=tuple(r.run for r in receipts.values() if r.source == self.source),
        )

    def keep(self, runs: Mapping[str, str]) -> None:
        """Put these runs' parts into use, and drop every other pending one."""
        for method, run in runs.items():
            if self._run_in(self._pending / method) == run:
                with self._moving():
                    self._keeping.mkdir(exist_ok=True)
                    (self._pending / method).rename(self._keeping / method)  # the decision
                self._finish_keeping()
            if self._run_in(folder := self.out / method) != run:
                raise Refusal(f"It has no part of that {method} model. Train again.")
            if folder not in self.kept:
                self.kept.append(folder)
                log.info("Its part of the %s model is in %s.", method, folder)
        shutil.rmtree(self._pending, ignore_errors=True)

    def discard_draft(self) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)

    def _finish_keeping(self) -> None:
        for file in sorted(self._keeping.glob("*/*")):
            _move(file, self.out / file.parent.name)
        shutil.rmtree(self._keeping, ignore_errors=True)

    def _receipt(self, method: str) -> Path:
        return self._root / f"{method}.receipt"

    def _run_in(self, folder: Path) -> str | None:
        try:
            return ModelPart.load(folder, self.party).model
        except InputError:
            return None

    @contextmanager
    def _moving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"Cannot write {self._root}: {error.strerror}.") from None


def _move(file: Path, folder: Path) -> None:
    """By a copy, which is on the disk before the original goes, and may cross file systems."""
    write_file(folder / file.name, file.read_bytes(), private=is_private(file))
    file.unlink()
