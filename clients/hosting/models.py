"""Where a real party's model parts go: into place only once every party has its own."""

import logging
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from fedvrl.errors import InputError
from fedvrl.files import make_folder

log = logging.getLogger("fedvrl.party")


@dataclass
class Shelf:
    """A run writes into a hidden folder. What it wrote moves to ``out/METHOD`` on ``keep``.

    So a run that fails in its last round replaces no earlier model, and leaves no part of one.
    """

    out: Path
    party: str
    kept: list[Path] = field(default_factory=list, init=False)
    _method: str = field(default="", init=False)

    @property
    def _draft(self) -> Path:
        return self.out / f".{self.party}.draft"

    def begin(self, method: str) -> Path:
        self.discard()
        self._method = method
        return self._draft

    def keep(self) -> None:
        if self._method and self._draft.is_dir():
            folder = make_folder(self.out / self._method)
            try:
                for file in sorted(self._draft.iterdir()):
                    file.replace(folder / file.name)
            except OSError as error:
                raise InputError(f"Cannot write in {folder}: {error.strerror}.") from None
            self.kept.append(folder)
            log.info("Its part of the %s model is in %s.", self._method, folder)
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)
