"""Where a real party's model parts go: into place only once every party has its own."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from fedvrl.errors import InputError, Refusal
from fedvrl.files import copy_file
from fedvrl.learning.parts import ModelPart, load_encoding_key
from fedvrl.messages.models import Holdings
from fedvrl.stored import Stored
from fedvrl.study import Study
from fedvrl.tables.erased import Erased
from fedvrl.versions import Versions, writing

log = logging.getLogger("fedvrl.party")


class _Receipt(Stored):
    what: ClassVar[str] = "note of a model's training rows"

    run: str
    source: str


@dataclass
class ModelStore:
    """A part moves from ``draft``, where a run writes it, to ``pending``. From there it becomes one
    of the ``versions``, and may go into use in ``out/METHOD``. An older version is made pending
    again before it does.

    All of it is on disk, so a process may die at any step, and the next one goes on from there.
    ``source`` is a digest of the file and settings that the party's table was read from.
    """

    out: Path
    study: Study
    party: str
    source: str = ""
    kept: list[Path] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.versions = Versions(self.out, self.party)
        self._root = store_folder(self.out, self.party)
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
            for file in files:
                _move(file, self._pending / method)

    def prepare_versions(self, runs: Mapping[str, str]) -> None:
        """Make these versions pending, if each is whole and can be scored with under this study."""
        for method, run in runs.items():
            self.begin(method)
            self.versions.add(self.out / method)
            part = self.whole_part(folder := self.versions.folder(run))
            if part is None or (part.method, part.model) != (method, run):
                raise Refusal(f"Its part of version {run} is missing or damaged. Choose another.")
            try:
                part.check_fits(self.study)
            except InputError as error:  # which names only settings of the study
                raise Refusal(str(error)) from None
            self.versions.copy(folder, self._pending / method)

    def holdings(self) -> Holdings:
        receipts = []
        for file in self._root.glob("*.receipt"):
            with suppress(InputError):
                receipts.append(_Receipt.read(file))
        return Holdings(
            party=self.party,
            kept={f.name: run for run, f in self.versions.in_use().items() if f != self.out},
            pending={f.name: run for f in self._pending.glob("*") if (run := self._run_in(f))},
            versions={version.id: version.method for version in self.versions.all()},
            erasures=Erased.of(self.study.party(self.party)).epoch,
            current=tuple(r.run for r in receipts if r.source == self.source),
        )

    def whole_part(self, folder: Path) -> ModelPart | None:
        """The part there, if it and its key are sound and not a simulation's."""
        with suppress(InputError):
            load_encoding_key(
                folder, part := ModelPart.load(folder, self.party), allow_seeded=False
            )
            return part
        return None

    def keep(self, runs: Mapping[str, str], aside: Mapping[str, str] = {}) -> None:
        """Put these runs' parts into use, keep those ``aside`` as versions, and drop the rest."""
        for method, run in (*aside.items(), *runs.items()):
            if self._run_in(self._pending / method) == run:
                self.versions.add(self.out / method)  # an earlier release's
                self.versions.add(self._pending / method, self.study)
        for method, run in runs.items():
            if self._run_in(self._pending / method) == run:
                with writing(self._root):
                    self._keeping.mkdir(exist_ok=True)
                    (self._pending / method).rename(self._keeping / method)  # the decision
                self._finish_keeping()
            if self._run_in(folder := self.out / method) != run:
                raise Refusal(f"It has no part of that {method} model. Train again.")
            self._note_kept(folder, self.versions.folder(run))
            log.info("Version %s of %s is in use. Its part is in %s.", run, method, folder)
        for method, run in aside.items():
            if self._run_in(folder := self.versions.folder(run)) != run:
                raise Refusal(f"It has no part of that {method} model. Train again.")
            self._note_kept(folder)
            log.info("Version %s of %s is kept in %s, and not yet in use.", run, method, folder)
        shutil.rmtree(self._pending, ignore_errors=True)

    def discard_draft(self) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)

    def _note_kept(self, folder: Path, in_place_of: Path | None = None) -> None:
        self.kept = [each for each in self.kept if each not in (folder, in_place_of)] + [folder]

    def _finish_keeping(self) -> None:
        for file in sorted(self._keeping.glob("*/*")):
            _move(file, self.out / file.parent.name)
        shutil.rmtree(self._keeping, ignore_errors=True)

    def _receipt(self, method: str) -> Path:
        return self._root / f"{method}.receipt"

    def _run_in(self, folder: Path) -> str | None:
        part = self.versions.part_in(folder)
        return part.model if part else None


def changing_over(versions: Versions) -> set[str]:
    """The runs to which an interrupted change may still take this party. Others may use them."""
    folders = store_folder(versions.out, versions.party).glob("*/*/")
    return {part.model for folder in folders if (part := versions.part_in(folder))}


def store_folder(out: Path, party: str) -> Path:
    return out / f".{party}.store"


def checkpoint_folder(out: Path, party: str) -> Path:
    return store_folder(out, party) / "checkpoint"


def _move(file: Path, folder: Path) -> None:
    """By a copy, which is on the disk before the original goes, and may cross file systems."""
    copy_file(file, folder / file.name)
    file.unlink()
