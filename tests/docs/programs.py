"""The pages' lines for ``make`` and Flower's programs, for the tests that run each of them once."""

import os
import re
import shlex
import sysconfig

from tests.docs.pages import PAGES, ROOT, code

TAKEN = {
    "demo": r"make demo",
    "flower": r"make flower",
    "config": r"make flower CONFIG=.*",
    "app": r"make flower APP=.*",
    "supernode": r"flower-supernode .*",
    "run": r"flwr run .*",
}
"""test_stock.py runs the last two, and test_flower_runtime.py the others."""

# As in the fedvrl command. Collecting, most of all at exit, is a third of a short process's time.
_LESS_COLLECTING = "import atexit, gc; gc.set_threshold(50_000); atexit.register(gc.freeze)\n"


def is_taken(words):
    return any(re.fullmatch(pattern, " ".join(words)) for pattern in TAKEN.values())


def shown(name, replacements=()):
    """The words of the one such line in the pages, with its made-up paths and hosts replaced."""
    lines = (line for page in PAGES for block in code(page, "sh") for line in block.splitlines())
    split = {tuple(shlex.split(line, comments=True)) for line in lines}
    [words] = (words for words in split if re.fullmatch(TAKEN[name], " ".join(words)))
    for old, new in dict(replacements).items():
        words = [word.replace(old, str(new)) for word in words]
    return list(words)


def prepare_children(folder, monkeypatch, at_start=""):
    """Programs are this environment's, and each Python process first runs the code ``at_start``."""
    (site := folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(_LESS_COLLECTING + at_start)
    monkeypatch.setenv("PYTHONPATH", f"{site}{os.pathsep}{ROOT}", prepend=os.pathsep)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "*")
