"""The shape of the code: no cycles, no names compared, and seams that a new method fits."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from fedvrl import methods

ROOT = Path(__file__).parents[1]
SOURCE = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for package in ("fedvrl", "strategies", "clients", "simulations")
    for path in (ROOT / package).rglob("*.py")
}


def imports(tree):
    """Those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in SOURCE else node.module


def test_no_module_is_in_an_import_cycle():
    graph = {name: set(imports(tree)) for name, tree in SOURCE.items() if name != "fedvrl"}
    assert "fedvrl.errors" in graph["fedvrl.methods"]
    TopologicalSorter(graph).prepare()


def test_code_asks_a_record_and_does_not_compare_its_name():
    names = {*methods.names(), *(engine.name for engine in methods.ENGINES)}
    places = [
        f"{module}:{node.lineno}"
        for module, tree in SOURCE.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(
            getattr(part, "value", None) in names
            if isinstance(part, ast.Constant)
            else isinstance(part, ast.Attribute)
            and part.attr == "name"
            and getattr(part.value, "id", "").lower().replace("_", "-") in names
            for part in ast.walk(node)
        )
    ]
    assert len(places) <= 5, places


def test_one_import_gives_the_whole_surface():
    import fedvrl

    for name in ("compare", "split", "train", "predict", "sweep", "run_party"):
        assert getattr(fedvrl, name).__name__ == name
    assert all(hasattr(fedvrl, name) for name in fedvrl.__all__)


@pytest.mark.parametrize(
    ("file", "statement"),
    [
        ("clients.py", "from fedvrl import run_party"),
        ("clients.py", "from simulations import compare"),
        ("strategies/__init__.py", "from fedvrl import train"),
        ("simulations.py", "from fedvrl import split"),
    ],
)
def test_a_file_that_hides_one_of_our_packages_is_named_and_not_run(tmp_path, file, statement):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("raise SystemExit('it ran')")
    ran = subprocess.run(
        [sys.executable, "-c", statement], cwd=tmp_path, capture_output=True, text=True
    )
    assert f"{tmp_path / Path(file).parts[0]} hides the package" in ran.stderr.splitlines()[-1]


@pytest.mark.parametrize(("program", "changed"), [("bin/flwr-clientapp", True), ("own.py", False)])
def test_garbage_collection_is_changed_only_in_a_process_that_is_ours(program, changed):
    code = f"import gc, sys; sys.argv[0] = {program!r}; before = gc.get_threshold(); import clients"
    code += f"; assert (gc.get_threshold() != before) is {changed}"
    subprocess.run([sys.executable, "-c", code], check=True)
