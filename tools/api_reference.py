"""The page of the Python API, from the docstrings.

The page follows each package's ``__all__``, and names no internal module, so moving code does
not change it.
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

PACKAGES = ("fedvrl", "simulations", "clients", "strategies", "fedvrl.linkage", "fedvrl.rados")
INTRODUCTION = """\
# Python API

These names keep working in later releases. `help()` has each one's whole docstring and types."""


def page() -> str:
    parts = [INTRODUCTION]
    described: set[int] = set()
    for package in PACKAGES:
        module = importlib.import_module(package)
        exported = {name: getattr(module, name) for name in sorted(module.__all__, key=_order)}
        parts += [f"## Package `{package}`"]
        if repeated := [name for name, value in exported.items() if id(value) in described]:
            parts += [f"As above: {', '.join(f'[`{n}`](#{n.lower()})' for n in repeated)}."]
        for name, value in exported.items():
            if name not in repeated:
                parts += _entry(name, value, brief=package != PACKAGES[0])
        described.update(map(id, exported.values()))
    return "\n\n".join(part for part in parts if part) + "\n"


def _order(name: str) -> tuple[bool, bool, str]:
    """Functions, then classes, then errors."""
    return name.endswith(("Error", "ChangedData")), name[0].isupper(), name


def _entry(name: str, value: Any, *, brief: bool) -> Iterator[str]:
    """A ``brief`` entry has only its docstring's first paragraph, and its members' names."""
    yield f"### `{name}`"
    if inspect.isclass(value) and issubclass(value, Exception):
        yield f"A subclass of `{value.__base__.__name__}`."
    elif not (inspect.isclass(value) and issubclass(value, BaseModel)):
        yield f"`{_call(name, value)}`"
    yield prose(value.__doc__).split("\n\n")[0] if brief else prose(value.__doc__)
    if inspect.isclass(value):
        yield "\n".join(_members(value, brief=brief))


def _members(owner: type, *, brief: bool) -> Iterator[str]:
    for name, member in vars(owner).items():
        only_overrides = not member.__doc__ and hasattr(owner.__base__, name)
        if name.startswith("_") or only_overrides:
            continue
        if isinstance(member, property) or inspect.isroutine(member):
            plain = brief or isinstance(member, property)
            call = name if plain else _call(name, getattr(owner, name))
            summary = "" if brief else prose(member.__doc__).split("\n\n")[0]
            yield f"- `{call}`: {summary}" if summary else f"- `{call}`"


def _call(name: str, value: Any) -> str:
    """How it is called, with any plain defaults."""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_default(parameter.default))
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    return name + str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def _default(value: object) -> object:
    plain = isinstance(value, str | int | float | None) or value == ()
    return value if plain or value is inspect.Parameter.empty else ...


def prose(docstring: str | None) -> str:
    return re.sub(r"``(.+?)``", r"`\1`", inspect.cleandoc(docstring or ""), flags=re.DOTALL)
