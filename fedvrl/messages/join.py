"""The messages of the hidden join that every engine shares."""

from typing import Annotated

from pydantic import Field

from fedvrl.messages.payload import Done, Payload, Request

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
