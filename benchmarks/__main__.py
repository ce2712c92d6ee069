"""Measure the figures, and write their page: python -m benchmarks [NAME ...]

Each benchmark runs in a fresh process. What it prints becomes its section of the page, under the
method that its docstring gives. With names, only those sections are measured again. The peers are
installed on first use, each in an environment of its own under .peers/.
"""

import ast
import importlib.util
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from fedvrl.crypto.cores import core_count
from fedvrl.files import write_file

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "figures.md"
OPENING = """# Figures

`make bench` measures everything here and writes this page; `make bench ONLY=NAME` does one section.
Times are taken with nothing else running and drift by a quarter between runs, so trust the ratios,
which are measured side by side. All roles share the cores, and no network delay is counted. The
defaults were chosen with the public tables in view, so expect less accuracy on yours. Those
sections read the folder in `FEDVRL_DATA`. `benchmarks/` has further measurements.
"""
MOST_BUSY = 15  # per cent of all cores
_BESIDE_OTHER_WORK = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # or threads spin


class Section(NamedTuple):
    title: str
    runs: tuple[str, ...] = ("",)
    timed: bool = True
    module: str = ""


SECTIONS = {
    "trees_accuracy": Section("What linked trees keep of the gain", timed=False),
    "rados_trees": Section(
        "What trees keep without linkage", ("--deals 3", "--deals 3 --labels lead"), timed=False
    ),
    "private_linked": Section("What differential privacy keeps", timed=False),
    "linkage_quality": Section("Linkage accuracy", timed=False),
    "logistic": Section("Logistic regression", timed=False),
    "verdict": Section("How often the verdict is right", ("--seeds 8 9",), timed=False),
    "entry_points": Section("Every command and entry point"),
    "last_release": Section("Beside the last release"),
    "trees_speed": Section("The cost of trees", ("", "--rows 10000 --secureboost 30")),
    "shares": Section("The cost of a linear model"),
    "encrypted_peers": Section("Paillier beside other libraries"),
    "linkage_speed": Section("Linkage beside other libraries"),
    "large_partner": Section("A large partner", ("", "--rows 20000000")),
    "largest_partner": Section(
        "A hundred million rows",
        ("--rows 100000000 --clean-id --memory 8GB",),
        module="large_partner",
    ),
    "serving": Section("Serving"),
}


def method_of(name: str) -> str:
    """The first paragraph of the benchmark's docstring that does not say how to call it."""
    spec = importlib.util.find_spec(f"benchmarks.{name}")
    path = Path(spec.origin)
    source = path.with_stem("__main__") if spec.submodule_search_locations else path
    paragraphs = ast.get_docstring(ast.parse(source.read_text())).split("\n\n")
    return next(paragraph for paragraph in paragraphs if "python -m" not in paragraph)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    return f"{core_count()} cores of {model[1] if model else platform.machine()}, {memory:.0f} GB"


def measured(name: str) -> str:
    section = SECTIONS[name]
    name = section.module or name
    if section.timed and (busy := psutil.cpu_percent(3)) > MOST_BUSY:
        sys.exit(f"The machine is {busy:.0f}% busy. Time {name} with nothing else running.")
    text = f"## {section.title}\n\n{method_of(name)}\n\n```text\n"
    env = os.environ | ({} if section.timed else _BESIDE_OTHER_WORK)
    for options in section.runs:
        print(called := f"$ python -m benchmarks.{name} {options}".rstrip(), flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}", *options.split()]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False, env=env)
        print(done.stdout, flush=True)
        if done.returncode:
            sys.exit(f"{name} failed, and its section is as it was.")
        text += "".join(f"{line.rstrip()}\n" for line in (called, *done.stdout.splitlines()))
    return text + "```\n" + f"\nOn {machine()}.\n" * section.timed


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"The page has no {', '.join(unknown)}. Choose from: {', '.join(SECTIONS)}.")
    for name in sys.argv[1:] or SECTIONS:
        new = measured(name)
        found = re.findall(r"^(## ([^\n]*)\n.*?)\s*(?=^## |\Z)", PAGE.read_text(), re.M | re.S)
        texts = {title: f"{text}\n" for text, title in found} | {SECTIONS[name].title: new}
        kept = [texts[each.title] for each in SECTIONS.values() if each.title in texts]
        write_file(PAGE, "\n".join([OPENING, *kept]))


if __name__ == "__main__":
    main()
