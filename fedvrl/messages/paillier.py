"""Paillier keys as they are relayed, and the messages of the ``paillier`` engine."""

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


class EncryptedMarks(Payload):
    ciphertexts: bytes


class EncryptMarks(Request[EncryptedMarks]):
    """Encrypt, under your own key, which rows each small-group check counts."""


class Decrypted(Payload):
    """Plaintexts that the coordinator's masks still hide."""

    residues: bytes


class DecryptCounts(Request[Decrypted]):
    ciphertexts: bytes


class EncryptedRows(Payload):
    """A party's rows under its own key, for other multipliers; and under the next party's."""

    for_others: bytes
    for_itself: bytes


class EncryptRows(Request[EncryptedRows]):
    keys: dict[str, PublishedKey]


class MultipliedRows(Payload):
    ciphertexts: tuple[bytes, ...]


class MultiplyRows(Request[MultipliedRows]):
    """For each product of the receiver's, fresh ciphertexts in the order of its own rows."""

    ciphertexts: tuple[bytes, ...]


class DecryptMoments(Request[Decrypted]):
    ciphertexts: bytes
