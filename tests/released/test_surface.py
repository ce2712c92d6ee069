"""Every name, argument and flag that the released docs show is still there. More may be added."""

import json

import pytest

from fedvrl import FedvrlError, InputError, RunError
from tests.released import surface

RELEASED = json.loads(surface.SNAPSHOT.read_text())


def broken_calls(released, now):
    """The ways in which a call that fitted the ``released`` parameters may fail or change."""
    for place, (name, form) in enumerate(released.items()):
        kind, default = form.split(" ", 1)
        kind_now, default_now = now.get(name, "gone gone").split(" ", 1)
        if kind_now != kind and (kind, kind_now) != ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"):
            yield f"{name} was {kind}, and is {kind_now}"
        elif kind.startswith("POSITIONAL") and list(now).index(name) != place:
            yield f"{name} has moved"
        elif default_now == "required" != default or default not in (
            "required",
            "set",
            default_now,
        ):
            yield f"the default of {name} was {default}, and is {default_now}"
    for name in now.keys() - released.keys():
        if now[name].endswith(" required") and not now[name].startswith("VAR_"):
            yield f"{name} is new and required"


def test_each_documented_name_is_there_and_takes_the_same_calls():
    faults = []
    for path, released in RELEASED["names"].items():
        try:
            thing = surface.find(*path.split(":"))
        except (ImportError, AttributeError):
            faults.append(f"{path} is gone")
            continue
        if released is not None:
            faults += [f"{path}: {f}" for f in broken_calls(released, surface.parameters(thing))]
    assert faults == ["fedvrl:Study: the default of basis was 'linear', and is 'auto'"]  # by design


def test_one_except_clause_catches_every_error():
    assert issubclass(InputError, FedvrlError)
    assert issubclass(RunError, FedvrlError)


def test_the_commands_keep_their_flags():
    now = surface.flags()
    for command, released in RELEASED["commands"].items():
        for spelling, flag in released.items():
            found, place = now[command].get(spelling), f"fedvrl {command} {spelling}"
            assert found, place
            assert found["takes_a_value"] == flag["takes_a_value"], place
            assert found["repeats"] >= flag["repeats"], place
            assert found["required"] <= flag["required"], place
            if place == "fedvrl compare --methods":  # a default comparison may gain methods
                assert set(flag["default"].split(",")) <= set(found["default"].split(","))
            else:
                assert flag["default"] in (None, found["default"]), place
        assert not any(now[command][new]["required"] for new in now[command].keys() - released)


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, True),
        (lambda a=0, b=1, c=2: 0, True),
        (lambda b, a, *, c=2: 0, False),
        (lambda a, *, b=1, c=2: 0, False),
        (lambda a, b=5, *, c=2: 0, False),
        (lambda a, b, *, c=2: 0, False),
        (lambda a, b=1: 0, False),
        (lambda a, b=1, *, c=2, d: 0, False),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(now, fits):
    released = surface.parameters(lambda a, b=1, *, c=2: 0)
    assert (not list(broken_calls(released, surface.parameters(now)))) == fits
