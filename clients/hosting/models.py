"""Where a real party's model parts go: into place only once every party has its own."""

import logging
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from fedvrl.files import is_private, write_file

log = logging.getLogger("fedvrl.party")


@dataclass
class ModelStore:
    """What a run writes in ``draft`` waits in memory, and goes to ``out/METHOD`` on ``keep``.

    So a run that fails in its last round replaces no earlier model, and leaves no part of one.
    """

    out: Path
    party: str
    kept: list[Path] = field(default_factory=list, init=False)
    _method: str = field(default="", init=False)
    _held: dict[str, tuple[bytes, bool]] = field(default_factory=dict, init=False, repr=False)

    @property
    def draft(self) -> Path:
        return self.out / f".{self.party}.draft"

    def begin(self, method: str) -> None:
        self.discard()
        self._method = method

    def hold(self) -> None:
        """Take the draft's files off the disk."""
        for file in sorted(self.draft.glob("*")):
            self._held[file.name] = file.read_bytes(), is_private(file)
        shutil.rmtree(self.draft, ignore_errors=True)

    def keep(self) -> None:
        folder = self.out / self._method
        for name, (content, private) in self._held.items():
            write_file(folder / name, content, private=private)
        if self._held:
            self.kept.append(folder)
            log.info("Its part of the %s model is in %s.", self._method, folder)
        self.discard()

    def discard(self) -> None:
        self._held = {}
        shutil.rmtree(self.draft, ignore_errors=True)
