"""The messages that open a run: who is there, and the run secret."""

from pydantic import Field

from fedvrl.messages.payload import Done, Key, Payload, Request

MESSAGE_TYPE = "train.step"
"""Flower's type for every message. It carries one or more payloads, served in order."""


class Greeting(Payload):
    """A party's name, its public keys, and a nonce that ties signatures to this run."""

    party: str = Field(max_length=200)
    public_key: bytes = Field(min_length=64, max_length=64)
    nonce: Key


class Hello(Request[Greeting]):
    """The plan of a run. ``study`` is the digest of what the parties agreed."""

    run_id: str = Field(pattern=r"^[0-9a-f]{32}$")
    study: str = Field(max_length=200)
    method: str = Field(pattern=r"^[a-z-]{1,30}$")
    engine: str = Field(pattern=r"^[a-z-]{1,30}$")


class Declined(Payload):
    """Stands in for any reply. The reason holds no cell value."""

    party: str = Field(max_length=200)
    reason: str = Field(max_length=20_000)
    bad_input: bool = False


class SealedSecrets(Payload):
    sealed: dict[str, bytes]


class SealSecret(Request[SealedSecrets]):
    """To the lead: draw the run secret, and seal and sign it for each party on the roster."""

    roster: tuple[Greeting, ...]


class AcceptSecret(Request[Done]):
    roster: tuple[Greeting, ...]
    sealed: bytes = Field(max_length=1000)
