"""Write docs/reference/api.md from the docstrings: python -m tools.api_reference

The page follows each package's ``__all__``, and names no internal module, so moving code does
not change it.
"""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

PAGE = Path(__file__).parents[1] / "docs/reference/api.md"
PACKAGES = ("fedvrl", "simulations", "clients", "strategies", "fedvrl.linkage", "fedvrl.rados")
INTRODUCTION = """\
# Python API

<!-- Made from the docstrings by `python -m tools.api_reference`. Edit those, and run it again. -->

These names keep working in later releases. Types are in the source's annotations."""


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
                parts += _entry(name, value)
        described.update(map(id, exported.values()))
    return "\n\n".join(part for part in parts if part) + "\n"


def _order(name: str) -> tuple[bool, bool, str]:
    """Functions, then classes, then errors."""
    return name.endswith(("Error", "ChangedData")), name[0].isupper(), name


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if inspect.isclass(value) and issubclass(value, Exception):
        yield f"A subclass of `{value.__base__.__name__}`."
    elif callable(value):
        yield f"```text\n{_call(name, value)}\n```"
    yield _prose(value.__doc__)
    if inspect.isclass(value):
        yield "\n".join(_members(value))


def _members(owner: type) -> Iterator[str]:
    for name, member in vars(owner).items():
        only_overrides = not member.__doc__ and hasattr(owner.__base__, name)
        if name.startswith("_") or only_overrides:
            continue
        if isinstance(member, property):
            call = name
        elif inspect.isroutine(member):
            call = _call(name, getattr(owner, name))
        else:
            continue
        prose = " ".join(_prose(member.__doc__).split())
        yield f"- `{call}`: {prose}" if prose else f"- `{call}`"


def _call(name: str, value: Any) -> str:
    """How it is called, with any plain defaults. One parameter a line if that is long."""
    if inspect.isclass(value) and issubclass(value, BaseModel):
        fields = value.model_fields
        shown = ["*", *(key if f.is_required() else f"{key}=..." for key, f in fields.items())]
    else:
        parameters = [
            parameter.replace(annotation=parameter.empty, default=_default(parameter.default))
            for parameter in inspect.signature(value).parameters.values()
            if parameter.name != "self"
        ]
        shown = str(inspect.Signature(parameters))[1:-1].replace("Ellipsis", "...").split(", ")
    call = f"{name}({', '.join(shown)})"
    if len(call) <= 100:
        return call
    return f"{name}(\n" + "".join(f"    {parameter},\n" for parameter in shown) + ")"


def _default(value: object) -> object:
    plain = isinstance(value, str | int | float | None) or value == ()
    return value if plain or value is inspect.Parameter.empty else ...


def _prose(docstring: str | None) -> str:
    return re.sub(r"``(.+?)``", r"`\1`", inspect.cleandoc(docstring or ""), flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
