"""The messages of the blind solve."""

from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.records import FloatVector


class RekeyedMoments(Payload):
    """Still masked, under the lead's key. ``label_sum`` is the one entry that is to be opened."""

    disclosure = Disclosure(
        "rekeyed-moments",
        Protection.ENCRYPTED,
        "Totals over the joined table; the coordinator can read only the share of positive labels",
    )

    ciphertexts: bytes
    label_sum: int


class RekeyMoments(Request[RekeyedMoments]):
    """The results of the products under the receiver's key, masked slot by slot."""

    disclosure = Disclosure(
        "rekey-moments",
        Protection.MASKED,
        "Totals over the joined table, for it to encrypt again without seeing",
    )

    ciphertexts: tuple[bytes, ...]


class TransposedSystem(Payload):
    disclosure = Disclosure(
        "transposed-system", Protection.ENCRYPTED, "Rotated totals over the joined table"
    )
    ciphertexts: bytes


class TransposeSystem(Request[TransposedSystem]):
    """To the lead: Q [A | b], masked slot by slot."""

    disclosure = Disclosure(
        "transpose-system", Protection.MASKED, "Rotated totals, for it to rearrange without seeing"
    )

    ciphertexts: bytes


class RotatedSolution(Payload):
    """z, and theta . b, from which the coordinator calibrates the probabilities."""

    disclosure = Disclosure(
        "rotated-solution",
        Protection.TOTALS,
        "The model in rotated form, and how well it fits",
        coordinator="The share of positive labels, and how well the model fits.",
    )

    solution: FloatVector
    explained: float


class SolveRotated(Request[RotatedSolution]):
    """To the lead: Q A Q' and Q b, with no mask."""

    disclosure = Disclosure(
        "solve-rotated",
        Protection.TOTALS,
        "The totals over the joined table after a secret rotation, which it decrypts",
        receiver="The totals after a secret rotation: how much the joined columns vary, and follow "
        "the label, along their main directions, but not what those directions are.",
    )

    ciphertexts: bytes
