"""Paillier keys as they are relayed, and what their holders decrypt."""

from typing import Literal

from pydantic import Field

from fedvrl.messages.payload import Key, Payload, Request

KeyPurpose = Literal["join", "cosine", "proportions"]
"""Each protocol has keys of its own, so that a decryption served for one opens nothing else."""


class PublishedKey(Payload):
    """A public key, with a tag under the run secret that the coordinator cannot forge."""

    key: bytes = Field(max_length=3072)
    tag: Key


class PublishKey(Request[PublishedKey]):
    """Draw a key for this run. A real party's consent refuses fewer than 2048 bits."""

    purpose: KeyPurpose
    bits: int = Field(ge=256, le=8192, multiple_of=128)


class Decrypted(Payload):
    """Plaintexts that the coordinator's masks still hide."""

    residues: bytes
