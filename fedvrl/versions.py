"""Every training that an output folder keeps, and which of them are in use.

``versions/ID/`` has a party's part, its key and a note. The version in use is a copy in
``METHOD/``, or in the folder itself where ``fedvrl train`` wrote it.
"""

import logging
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar

from pydantic import JsonValue

from fedvrl.errors import InputError, PublicInputError
from fedvrl.evaluation.promotion import Standing, metric_title
from fedvrl.evaluation.results import RESULTS_FILE, StoredResults
from fedvrl.files import copy_file
from fedvrl.learning.parts import PART_SUFFIX, ModelPart
from fedvrl.learning.tasks import REGRESSION
from fedvrl.stored import Stored
from fedvrl.study import Study

VERSIONS = "versions"

_NOTE_SUFFIX = ".version.json"
_ID = re.compile(r"[0-9a-f]{32}")
_SHORTEST_ID = 4


class Version(Stored):
    """``study`` has the agreed settings. Only the lead has ``figures``.

    A ``simulated`` one is used from the folder itself. A model of an earlier release is dated by
    its file, and its study and figures are those of any results that were written after it.
    """

    what: ClassVar[str] = "note of a model's version"
    remedy: ClassVar[str] = "Restore it from a copy, or delete it to do without its figures."
    checksummed: ClassVar[bool] = True

    id: str
    method: str
    date: datetime
    parties: tuple[str, ...]
    simulated: bool = False
    study: dict[str, JsonValue] | None = None
    figures: Standing | None = None

    def may_have_seen(self, study: Study) -> bool:
        """Whether ``study`` holds out people whom this version's study left in training."""
        if self.study is None:
            return False
        then: dict[str, Any] = self.study
        now = study.agreed()
        before, after = then.get("holdout_from") or {}, now.get("holdout_from") or {}
        if not (before or after):
            return bool(then["seed"] != now["seed"] or then["holdout"] < now["holdout"])
        with suppress(TypeError):
            return before.keys() != after.keys() or any(after[c] < before[c] for c in before)
        return True


@dataclass(frozen=True)
class Versions:
    """One party's versions in the folder ``out``."""

    out: Path
    party: str

    @classmethod
    def of_all(cls, out: Path) -> list["Versions"]:
        """For each party that has a model there: one on a real node, and all in a simulation."""
        patterns = (f"{place}*{PART_SUFFIX}" for place in ("", "[!.]*/", f"{VERSIONS}/*/"))
        names = {file.name.removesuffix(PART_SUFFIX) for p in patterns for file in out.glob(p)}
        return [cls(out, name) for name in sorted(names)]

    def folder(self, run: str) -> Path:
        if not _ID.fullmatch(run):
            raise InputError(f"A model part in {self.out} has a damaged id. Move it away.")
        return self.out / VERSIONS / run

    def files_in(self, folder: Path) -> list[Path]:
        """The key first: a folder has a model once it has the part."""
        files = folder / f"{self.party}.key", folder / f"{self.party}{PART_SUFFIX}"
        return [file for file in files if file.is_file()]

    def part_in(self, folder: Path) -> ModelPart | None:
        with suppress(InputError):
            return ModelPart.load(folder, self.party)
        return None

    def in_use(self) -> dict[str, Path]:
        """The folder of each version that is."""
        below = (file.parent for file in self.out.glob(f"*/{self.party}{PART_SUFFIX}"))
        return {
            part.model: folder
            for folder in (self.out, *below)
            if (part := self.part_in(folder)) and folder in (self.out, self.out / part.method)
        }

    def stored(self) -> list[str]:
        return sorted(f.name for f in self.out.glob(f"{VERSIONS}/*/") if self._has_part(f))

    def all(self) -> list[Version]:
        """The oldest first. A model that an earlier release left in use is among them."""
        runs = dict.fromkeys([*self.stored(), *self.in_use()])
        return sorted(filter(None, map(self.find, runs)), key=lambda version: version.date)

    def find(self, run: str) -> Version | None:
        if (note := self._note(run)).exists():
            try:
                return Version.read(note)
            except InputError as error:  # the model itself may be sound
                logging.getLogger("fedvrl.versions").warning("%s", error)
        folder = self.folder(run) if self._has_part(self.folder(run)) else self.in_use().get(run)
        part = self.part_in(folder) if folder else None
        return self._described(part, folder) if part and folder else None

    def add(self, folder: Path, study: Study | None = None, **known: Any) -> None:
        """Keep the part in ``folder``, if there is one: new from ``study``, or else as found."""
        if (part := self.part_in(folder)) is None or self._has_part(self.folder(part.model)):
            return
        if study:
            known |= {"study": study.agreed(), "figures": known.get("figures")}
        self._write(self._described(part, folder).model_copy(update=known))
        self.copy(folder, self.folder(part.model))

    def copy(self, folder: Path, to: Path) -> None:
        for file in self.files_in(folder):
            copy_file(file, to / file.name)

    def record(self, run: str, figures: Standing) -> None:
        """A version's first figures stand: later ones may be from a broken export."""
        if (version := self.find(run)) and version.figures is None:
            self._write(version.model_copy(update={"figures": figures}))

    def remove(self, run: str) -> None:
        with writing(folder := self.folder(run)):
            for file in *reversed(self.files_in(folder)), self._note(run):
                file.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()

    def _has_part(self, folder: Path) -> bool:
        return bool(_ID.fullmatch(folder.name)) and (folder / f"{self.party}{PART_SUFFIX}").exists()

    def _note(self, run: str) -> Path:
        return self.folder(run) / f"{self.party}{_NOTE_SUFFIX}"

    def _write(self, version: Version) -> None:
        version.write(self._note(version.id), private=True)

    def _described(self, part: ModelPart, folder: Path) -> Version:
        written = (folder / f"{self.party}{PART_SUFFIX}").stat().st_mtime
        reported = self._reported(part, written) if folder == self.out / part.method else {}
        return Version(
            id=part.model,
            method=part.method,
            date=datetime.fromtimestamp(written, UTC),
            parties=part.parties,
            simulated=folder == self.out,
            **reported,
        )

    def _reported(self, part: ModelPart, since: float) -> dict[str, Any]:
        """What the lead's results say of a model that an earlier release trained."""
        with suppress(InputError, OSError, KeyError):
            if (path := self.out / RESULTS_FILE).stat().st_mtime < since:
                return {}
            results = StoredResults.read(path)
            ran, figures = results.methods[part.method], None
            gains = ran.gains_deployed or (ran.gain_deployed and {"local": ran.gain_deployed})
            if self.party != results.lead or ran.facts.get("version", part.model) != part.model:
                return {}
            if results.evaluation and gains and (value := ran.headline_deployed) is not None:
                metric, rows = metric_title(results.task is REGRESSION), results.evaluation.held_out
                figures = Standing(metric=metric, value=value, gains=gains, rows=rows)
            return {"study": results.study, "figures": figures}
        return {}


def champion(out: Path, home: Path, study: Study, method: str) -> Version | None:
    """The version in use in ``home``, if a training of ``method`` on ``study`` repeats it."""
    own = Versions(out, study.lead)
    part = own.part_in(home)
    if not (part and (version := own.find(part.model)) and version.method == method):
        return None
    fits = (part.parties, part.label, part.task) == (study.names, study.label, study.task)
    return version if fits and version.study in (None, study.agreed()) else None


def named(given: str, runs: Collection[str], where: str) -> str:
    """The one id that begins with ``given``."""
    start = given.strip().lower()
    found = {run for run in runs if run.startswith(start)}
    if len(found) > 1 or len(start) < _SHORTEST_ID:
        raise PublicInputError(f'"{given}" is too short to name one version. Give more of its id.')
    if not found:
        raise PublicInputError(f'There is no version "{given}" {where}. fedvrl models lists them.')
    return found.pop()


def not_in_use(objection: str, command: str, run: str) -> str:
    return (
        f"The new model is kept, but is NOT in use. {objection} To use it all the same: "
        f"fedvrl {command} --use {run}"
    )


def use_in_one_folder(out: Path, run: str) -> None:
    """Change over in a simulation's or a rehearsal's folder, which has every party's part."""
    shelves = Versions.of_all(out)
    version = next(filter(None, (own.find(run) for own in shelves)))
    home = out if version.simulated else out / version.method
    for own in shelves:
        own.add(home)
    source = shelves[0].folder(run)
    if absent := [p for p in version.parties if not Versions(out, p).part_in(source)]:
        raise InputError(
            f"{out} has no part of that version for {', '.join(absent)}. On real nodes, change "
            f"over at every party at once: fedvrl coordinator STUDY --use {run}"
        )
    draft = home / ".changing"
    try:
        for party in version.parties:
            Versions(out, party).copy(source, draft)
        with writing(home):
            for file in list(draft.iterdir()):
                file.replace(home / file.name)
            for own in (own for own in shelves if own.party not in version.parties):
                for file in own.files_in(home) if own.part_in(home) else ():  # it has been kept
                    file.unlink()
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from None
