"""Describe the public surface. As a script, write it to ``surface.json``; see README.md."""

import dataclasses
import importlib
import inspect
import json
import tempfile
from pathlib import Path

from pydantic import BaseModel

from fedvrl.cli.main import build_app

SNAPSHOT = Path(__file__).with_name("surface.json")
PACKAGES = ("fedvrl", "strategies", "clients", "simulations")
MODULES = (
    *PACKAGES,
    "fedvrl.errors",
    "fedvrl.learning.boosting",
    "fedvrl.learning.ridge",
    "fedvrl.linkage",
    "fedvrl.rados",
    "fedvrl.rados.drl",
    "fedvrl.study",
    "simulations.federation",
)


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


def returned():
    """Objects that the public calls hand back, whose classes a program need not name."""
    from fedvrl import Model, Results, Study
    from simulations.federation import Federation
    from strategies import LinkedStrategy

    golden = Path(__file__).with_name("golden")
    study = Study.load(golden / "models/linked-exact/study.toml")
    results = Results.load(golden / "results/every-method")
    with tempfile.TemporaryDirectory() as folder:
        federation, strategy = (
            Federation(study, Path(folder)),
            LinkedStrategy(study, engine="clear"),
        )
        outcome = strategy.run(federation.grid)
    model, method = Model.load(golden / "models/linked-exact"), results.methods["linked"]
    return {
        "federation": federation,
        "strategy": strategy,
        "outcome": outcome,
        "outcome.transcript[0]": outcome.transcript[0],
        "model": model,
        "model.parts[party]": model.parts["bank"],
        "results.verdict": results.verdict,
        "results.evaluation": results.evaluation,
        "results.parties[party]": results.parties[results.lead],
        "results.methods[method]": method,
        "results.methods[method].gain": method.gain,
    }


def _is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] in PACKAGES


def fields(kind):
    if issubclass(kind, BaseModel):
        return list(kind.model_fields)
    return (
        [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    )


def _members(kind):
    ours = [base for base in kind.__mro__ if _is_ours(base)]
    names = {name for base in ours for name in vars(base)} - set(fields(kind))
    return sorted(name for name in names if not name.startswith(("_", "model_config")))


def _describe(thing):
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)} if callable(thing) else {}
    described = {"members": {name: _describe(getattr(thing, name)) for name in _members(thing)}}
    if issubclass(thing, Exception):
        return described | {"caught_as": [base.__name__ for base in thing.__mro__[1:-2]]}
    return described | {"parameters": parameters(thing), "fields": fields(thing)}


def _names(module):
    own = [
        name
        for name, thing in vars(module).items()
        if getattr(thing, "__module__", None) == module.__name__ and not name.startswith("_")
    ]
    return getattr(module, "__all__", own)


if __name__ == "__main__":
    snapshot = {
        "modules": {
            module.__name__: {name: _describe(getattr(module, name)) for name in _names(module)}
            for module in map(importlib.import_module, MODULES)
        },
        "returned": {
            path: sorted({*_members(type(thing)), *(n for n in vars(thing) if n[0] != "_")})
            for path, thing in returned().items()
        },
        "commands": flags(),
    }
    SNAPSHOT.write_text(json.dumps(snapshot, indent=1) + "\n")
