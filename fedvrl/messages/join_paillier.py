"""The messages of the ``paillier`` engine."""

from fedvrl.messages.paillier_keys import Decrypted, PublishedKey
from fedvrl.messages.payload import Payload, Request


class EncryptedMarks(Payload):
    ciphertexts: bytes


class EncryptMarks(Request[EncryptedMarks]):
    """Encrypt, under your own key, which rows each small-group check counts."""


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
