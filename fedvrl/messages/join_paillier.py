"""The messages of the ``paillier`` engine."""

from fedvrl.messages.paillier_keys import Decrypted, PublishedKey
from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine


class EncryptedMarks(Payload):
    disclosure = Disclosure(
        "encrypted-marks", Protection.ENCRYPTED, "For each of its rows, which categories it is in"
    )
    ciphertexts: bytes


class EncryptMarks(Request[EncryptedMarks]):
    disclosure = routine("encrypt-marks", "A request to encrypt its category marks")


class DecryptCounts(Request[Decrypted]):
    disclosure = Disclosure(
        "decrypt-counts",
        Protection.MASKED,
        "Counts of linked rows by category, for it to decrypt without seeing",
        coordinator="How many linked people are in each category, the categories being unnamed.",
    )
    ciphertexts: bytes


class EncryptedRows(Payload):
    """A party's rows under its own key, for other multipliers; and under the next party's."""

    disclosure = Disclosure(
        "encrypted-rows", Protection.ENCRYPTED, "Its {rows}, with no identifiers"
    )

    for_others: bytes
    for_itself: bytes


class EncryptRows(Request[EncryptedRows]):
    disclosure = routine("encrypt-rows", "A request to encrypt its {rows}, and public keys")
    keys: dict[str, PublishedKey]


class MultipliedRows(Payload):
    disclosure = Disclosure("multiplied-rows", Protection.ENCRYPTED, "Totals over the joined table")
    ciphertexts: tuple[bytes, ...]


class MultiplyRows(Request[MultipliedRows]):
    """For each product of the receiver's, fresh ciphertexts in the order of its own rows."""

    disclosure = Disclosure(
        "multiply-rows",
        Protection.ENCRYPTED,
        "The parties' {rows}, lined up with its own, with look-alike blanks where none matched",
    )

    ciphertexts: tuple[bytes, ...]


class DecryptMoments(Request[Decrypted]):
    disclosure = Disclosure(
        "decrypt-moments",
        Protection.MASKED,
        "Totals over the joined table, for it to decrypt without seeing",
        coordinator="{moments}",
        opens_moments=True,
    )
    ciphertexts: bytes
