"""The messages of the hidden join that every engine shares, and those of the clear engine."""

from typing import Annotated

import numpy as np
from pydantic import Field

from fedvrl.arrays import Bools
from fedvrl.messages.payload import ArrayOf, Done, IntMatrix, Payload, Request

JOINING_METHODS = ("linked", "linked-labels", "rados", "drl")


class Outline(Payload):
    """All that the other parties learn of a party's matrix: its size and its columns' bounds.

    It travels sealed under the run secret, so that the coordinator cannot change it. From the
    outlines, each party works out the size of every message that it is asked to serve.
    """

    links: int = Field(ge=0)
    rows: int = Field(ge=0)
    bounds: tuple[Annotated[int, Field(ge=1, le=1 << 30)], ...] = Field(min_length=1)


class JoinBegun(Payload):
    """``checked`` has the term of each small-group count that the party needs."""

    outline: bytes
    checked: tuple[int, ...]


class BeginJoin(Request[JoinBegun]):
    """``guard`` asks for the small-group step."""

    links: int = Field(ge=0)
    guard: bool


class AcceptPlan(Request[Done]):
    """The receiver's own merges and drops, and every party's sealed outline."""

    groups: tuple[tuple[int, ...], ...]
    outlines: dict[str, bytes]


class ClearMarks(Payload):
    marks: Annotated[Bools, ArrayOf(np.bool_, 2)]


class ShowMarks(Request[ClearMarks]):
    """Clear engine: send, unprotected, which rows each small-group check counts."""


class ClearRows(Payload):
    matrix: IntMatrix


class ShowRows(Request[ClearRows]):
    """Clear engine: send the rows, unprotected."""
