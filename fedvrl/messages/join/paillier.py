"""The steps of the hidden join on the paillier engine."""

from fedvrl.messages.join import OPENED, counts_small_groups
from fedvrl.messages.opening import DECRYPTED, PublishedKey
from fedvrl.messages.steps import Step
from fedvrl.methods import PAILLIER, Need, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import Record


class EncryptMarks(Step[bytes], need=Need.LINKS, engine=PAILLIER):
    disclosure = routine("encrypt-marks", "A request to encrypt its category marks")
    returns = Disclosure(
        "encrypted-marks", Protection.ENCRYPTED, "For each of its rows, which categories it is in"
    )


class DecryptCounts(Step[bytes], need=Need.LINKS, engine=PAILLIER, only_if=counts_small_groups):
    disclosure = Disclosure(
        "decrypt-counts",
        Protection.MASKED,
        "Counts of linked rows by category, for it to decrypt without seeing",
        coordinator="How many linked people are in each category, the categories being unnamed.",
    )
    returns = DECRYPTED
    ciphertexts: bytes


class EncryptedRows(Record):
    """A party's rows under its own key, for other multipliers; and under the next party's."""

    for_others: bytes
    for_itself: bytes


class EncryptRows(Step[EncryptedRows], solver=OPENED | Solver.BLIND, engine=PAILLIER):
    disclosure = routine("encrypt-rows", "A request to encrypt its {rows}, and public keys")
    returns = Disclosure("encrypted-rows", Protection.ENCRYPTED, "Its {rows}, with no identifiers")
    keys: dict[str, PublishedKey]


class MultiplyRows(Step[tuple[bytes, ...]], solver=OPENED | Solver.BLIND, engine=PAILLIER):
    """For each product of the receiver's, fresh ciphertexts in the order of its own rows."""

    disclosure = Disclosure(
        "multiply-rows",
        Protection.ENCRYPTED,
        "The parties' {rows}, lined up with its own, with look-alike blanks where none matched",
    )
    returns = Disclosure("multiplied-rows", Protection.ENCRYPTED, "Totals over the joined table")

    ciphertexts: tuple[bytes, ...]


class DecryptMoments(Step[bytes], solver=OPENED, engine=PAILLIER):
    disclosure = Disclosure(
        "decrypt-moments",
        Protection.MASKED,
        "Totals over the joined table, for it to decrypt without seeing",
        coordinator="{moments}",
        opens_moments=True,
    )
    returns = DECRYPTED
    ciphertexts: bytes


class DecryptPadded(Step[bytes], solver=Solver.BLIND, engine=PAILLIER):
    """As ``DecryptMoments``, with the parties' one-time pad added to the decryptions."""

    disclosure = Disclosure(
        "decrypt-padded",
        Protection.MASKED,
        "Totals over the joined table, for it to decrypt without seeing, and to mask again",
    )
    returns = DECRYPTED
    ciphertexts: bytes
