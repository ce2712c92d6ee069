"""What a message holds, what protects it and what it reveals; and the transcript of those sent.

Every message declares this. The privacy sheet and a party's log are made from that.
"""

from dataclasses import KW_ONLY, dataclass
from enum import Enum


class Protection(Enum):
    """From the most exposed to the least. A value is a short name and its meaning."""

    NONE = ("Unprotected", "The receiver can read it, row by row.")
    UNKNOWN = ("Not described", "This version of fedvrl does not know the message.")
    PSEUDONYMS = (
        "Pseudonymised",
        "Scrambled with a key that the coordinator lacks. Alike values still look alike, so treat "
        "it as personal data.",
    )
    FOR_THE_LEAD = (
        "For the lead only",
        "About individual people. The lead can read it; the coordinator cannot read the scores.",
    )
    TOTALS = ("Readable totals", "The receiver can read it. It describes groups or columns.")
    ANONYMOUS = (
        "Anonymous rows",
        "About individual rows, shuffled and blinded so that the receiver cannot tell whose.",
    )
    NOISE = (
        "Noise added",
        "Totals with random noise, which limits what they can show about any one row.",
    )
    MASKED = ("Masked", "Hidden under random numbers that the receiver does not have.")
    ENCRYPTED = ("Encrypted", "The receiver has no key for it.")
    SEALED = ("Sealed", "Encrypted from party to party. The coordinator only passes it on.")
    NO_DATA = ("No personal data", "Instructions, settings, public keys and acknowledgements.")

    @property
    def title(self) -> str:
        return self.value[0]

    @property
    def meaning(self) -> str:
        return self.value[1]


@dataclass(frozen=True)
class Disclosure:
    """``kind`` is the message's name on the wire and in stored transcripts: it never changes.

    Every message goes to or from the coordinator, and one that it only relays is described as it
    sees it. ``coordinator`` and ``receiver`` are what those know afterwards, a sentence a line.
    The texts may use the words in braces that ``fedvrl.messages.knowledge`` fills in.
    """

    kind: str
    protection: Protection
    content: str
    _: KW_ONLY
    coordinator: str = ""
    receiver: str = ""
    opens_moments: bool = False


def routine(kind: str, content: str) -> Disclosure:
    """For an instruction, a setting or a public key."""
    return Disclosure(kind, Protection.NO_DATA, content)


COORDINATOR = "coordinator"


@dataclass(frozen=True)
class Entry:
    """One payload that crossed between the coordinator and a party."""

    round: int
    sender: str
    receiver: str
    kind: str
    bytes: int
