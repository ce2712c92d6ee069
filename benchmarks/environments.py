"""Environments for the tools that benchmarks measure against, which cannot live beside Flower."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent / ".peers"


@dataclass(frozen=True)
class Peer:
    """A virtual environment ``.peers/<name>`` with pinned ``requirements``, made on first use.

    ``base`` is the Python to make it from, for a tool that needs another version.
    """

    name: str
    requirements: tuple[str, ...]
    base: str = sys.executable

    def python(self) -> Path:
        folder = ROOT / self.name
        python, receipt = folder / "bin" / "python", folder / "installed.txt"
        wanted = "\n".join(self.requirements)
        if not (python.exists() and receipt.exists() and receipt.read_text() == wanted):
            print(f"Installing {', '.join(self.requirements)} in {folder} ...", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            self._call(self.base, "-m", "venv", folder)
            self._call(python, "-m", "pip", "install", "--quiet", *self.requirements)
            receipt.write_text(wanted)
        return python

    def run(self, script: Path, *arguments: object) -> Any:
        """Run a script there, and return the JSON on the last line that it prints."""
        return json.loads(self._call(self.python(), script, *arguments).splitlines()[-1])

    def _call(self, *command: object) -> str:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"The environment {self.name} failed:\n{done.stderr[-2000:]}")
        return done.stdout
