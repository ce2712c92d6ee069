"""The messages of the hidden join that every engine shares."""

from pydantic import Field

from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection


class JoinBegun(Payload):
    """``checked`` has the term of each small-group count that the party needs."""

    disclosure = Disclosure(
        "join-begun", Protection.SEALED, "The size of its table, for the other parties"
    )

    outline: bytes
    checked: tuple[int, ...]


class BeginJoin(Request[JoinBegun]):
    """``guard`` asks for the small-group step.

    ``people`` says that a partner's row may be in several links, and that the links are of at
    least so many people.
    """

    disclosure = Disclosure(
        "begin-join",
        Protection.TOTALS,
        "How many rows or groups were matched",
        receiver="The number of {matched}; where the lead has several rows a person, also the "
        "number of people, rounded down. From those the lead may work out whether somebody with "
        "unusually many rows is linked.",
    )

    links: int = Field(ge=0)
    guard: bool
    people: int | None = Field(default=None, ge=0)


class AcceptPlan(Request[Done]):
    """The receiver's own merges and drops, and every party's sealed outline."""

    disclosure = Disclosure(
        "accept-plan",
        Protection.TOTALS,
        "Which of its own categories are too small and must be merged or dropped; the other "
        "parties' table sizes",
        receiver="The other parties' table sizes.\n{small_groups}",
    )

    groups: tuple[tuple[int, ...], ...]
    outlines: dict[str, bytes]
