"""The messages that open a run: who is there, and the run secret."""

from typing import Annotated

from pydantic import Field

from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Key

MESSAGE_TYPE = "train.step"
"""Flower's type for every message. It carries one or more payloads, served in order."""

MethodName = Annotated[str, Field(pattern=r"^[a-z-]{1,30}$")]
RunId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
StudyDigest = Annotated[str, Field(max_length=200)]


class Greeting(Payload):
    """A party's name, its public keys, and a nonce that ties signatures to this run."""

    disclosure = routine("greeting", "Its name and public keys")

    party: str = Field(max_length=200)
    public_key: bytes = Field(min_length=64, max_length=64)
    nonce: Key


class Hello(Request[Greeting]):
    """The plan of a run. ``study`` is the digest of what the parties agreed."""

    disclosure = routine("hello", "The plan of the run")

    run_id: RunId
    study: StudyDigest
    method: MethodName
    engine: MethodName


class Declined(Payload):
    """Stands in for any reply. The reason holds no cell value."""

    disclosure = routine("declined", "A refusal, and its reason")

    party: str = Field(max_length=200)
    reason: str = Field(max_length=20_000)
    bad_input: bool = False


class SealedSecrets(Payload):
    disclosure = Disclosure(
        "sealed-secrets", Protection.SEALED, "The secret that the parties share for this run"
    )
    sealed: dict[str, bytes]


class SealSecret(Request[SealedSecrets]):
    """To the lead: draw the run secret, and seal and sign it for each party on the roster."""

    disclosure = routine("seal-secret", "A request to draw the run's secret")

    roster: tuple[Greeting, ...]


class AcceptSecret(Request[Done]):
    disclosure = Disclosure(
        "accept-secret", Protection.SEALED, "The secret that the parties share for this run"
    )
    roster: tuple[Greeting, ...]
    sealed: bytes = Field(max_length=1000)
