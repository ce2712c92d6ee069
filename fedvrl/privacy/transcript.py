"""The record of who sent what to whom."""

from dataclasses import dataclass

COORDINATOR = "coordinator"


@dataclass(frozen=True)
class Entry:
    """One payload that crossed between the coordinator and a party."""

    round: int
    sender: str
    receiver: str
    kind: str
    bytes: int
