"""Short commands beside the last release's: python -m benchmarks.last_release

The release is installed from this clone's history. The two take turns, and each figure is the
median of the wall times, after one run that loads the compiled loops. The demo is a default
comparison of two parties with 5,000 rows each, and check reads the same study from CSV files.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.environments import ROOT, Peer
from simulations.data.demo import demo_study
from simulations.data.splitting import STUDY_FILE, save_study

RELEASE = "3e56b28"
COMMANDS = {"demo": (["compare"], 3, 1.0), "check": (["check", STUDY_FILE], 9, 0.5)}
"""The arguments, the repeats, and the target."""


def released_python() -> Path:
    """At the versions that the release pinned."""
    clone, pins = ROOT.parent, ROOT / "release-constraints.txt"
    ROOT.mkdir(exist_ok=True)
    shown = ["git", "show", f"{RELEASE}:constraints.txt"]
    pins.write_bytes(subprocess.run(shown, cwd=clone, capture_output=True, check=True).stdout)
    wanted = f"-c{pins}", f"git+{clone.as_uri()}@{RELEASE}"
    return Peer("release", wanted).python()


def seconds(python: object, arguments: list[str], folder: str, path: str) -> float:
    began, command = time.perf_counter(), [str(python), "-m", "fedvrl", *arguments]
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="of an environment that has the release already")
    pythons = {
        str(ROOT.parent): sys.executable,
        "": parser.parse_args().python or released_python(),
    }
    with TemporaryDirectory() as folder:
        save_study(demo_study(), Path(folder))
        for name, (arguments, repeats, target) in COMMANDS.items():
            turns = [
                [seconds(python, arguments, folder, path) for path, python in pythons.items()]
                for _ in range(1 + repeats)
            ]
            ours, theirs = map(median, zip(*turns[1:], strict=True))
            print(f"{name}: {ours:.1f} s, and {theirs:.1f} s at {RELEASE}:", end=" ")
            print(f"{ours / theirs:.2f} times (at most {target:g})", flush=True)


if __name__ == "__main__":
    main()
