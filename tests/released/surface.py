"""Describe what the user docs show. As a script, write it to ``surface.json``; see README.md."""

import importlib
import inspect
import json
import re
from operator import attrgetter
from pathlib import Path

import fedvrl
from fedvrl.cli.main import build_app

SNAPSHOT = Path(__file__).with_name("surface.json")
ELSEWHERE = {
    "clients.hosting.stock": ["client_app"],
    "fedvrl.crypto.sharing.circuit": ["Circuit", "Circuit.input", "Circuit.open"],
    "fedvrl.crypto.sharing.functions": ["is_negative"],
    "fedvrl.crypto.sharing.program": ["Program"],
    "fedvrl.crypto.sharing.twin": ["run_in_clear"],
    "fedvrl.errors": ["RunError"],
    "fedvrl.learning.boosting": ["radoboost"],
    "fedvrl.learning.ridge": ["fit"],
    "fedvrl.methods": ["LINKED"],
    "fedvrl.rados.drl": ["drl"],
    "simulations.federation": ["Federation"],
    "strategies.hosting.stock": ["server_app"],
}
"""Names that the docs show outside the API page. They show a call or two and no signature, so
only the names are pinned here, and test_programs.py makes those calls."""


def parameters(function):
    """Each parameter's name, kind and default. A default that is no plain value is just "set"."""

    def default(value):
        if value is inspect.Parameter.empty:
            return "required"
        plain = value is None or isinstance(value, str | int | float | tuple)
        return repr(value) if plain else "set"

    found = inspect.signature(function).parameters.values()
    return {each.name: f"{each.kind.name} {default(each.default)}" for each in found}


def flags():
    """For each command, each flag or argument's place, with how it is given and its default."""
    program = build_app()
    described = {}
    for name, command in {"": program, **program.commands}.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        described[name] = {
            spelling: {
                "required": each.required,
                "takes_a_value": not getattr(each, "is_flag", False),
                "repeats": each.multiple or each.nargs != 1,
                "default": None if each.default is None or each.required else str(each.default),
            }
            for each in command.params
            for spelling in (
                [f"argument {arguments.index(each) + 1}"]
                if each in arguments
                else [*each.opts, *each.secondary_opts]
            )
        }
    return described


def find(module, name):
    return attrgetter(name)(importlib.import_module(module))


def _signature(thing):
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    return parameters(thing) if callable(thing) and not is_error else None


def _api_names(page):
    """The names of each package on the API page, and ``Class.member`` for those under a class."""
    for section in page.split("## Package `")[1:]:
        package = section.partition("`")[0]
        yield from ((package, name) for name in re.findall(r"\[`(\w+)`\]\(#", section))
        for entry in section.split("### `")[1:]:
            name = entry.partition("`")[0]
            yield package, name
            yield from ((package, f"{name}.{m}") for m in re.findall(r"(?m)^- `(\w+)", entry))


if __name__ == "__main__":
    api_page = Path(fedvrl.__file__).parents[1] / "docs/reference/api.md"
    names = {
        f"{module}:{name}": _signature(find(module, name))
        for module, name in _api_names(api_page.read_text())
    }
    names |= {f"{module}:{name}": None for module, shown in ELSEWHERE.items() for name in shown}
    SNAPSHOT.write_text(json.dumps({"names": names, "commands": flags()}, indent=1) + "\n")
