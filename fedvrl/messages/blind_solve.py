"""The messages of the blind solve."""

from fedvrl.messages.payload import FloatVector, Payload, Request


class RekeyedMoments(Payload):
    """Still masked, under the lead's key. ``label_sum`` is the one entry that is to be opened."""

    ciphertexts: bytes
    label_sum: int


class RekeyMoments(Request[RekeyedMoments]):
    """The results of the products under the receiver's key, masked slot by slot."""

    ciphertexts: tuple[bytes, ...]


class TransposedSystem(Payload):
    ciphertexts: bytes


class TransposeSystem(Request[TransposedSystem]):
    """To the lead: Q [A | b], masked slot by slot."""

    ciphertexts: bytes


class RotatedSolution(Payload):
    """z, and theta . b, from which the coordinator calibrates the probabilities."""

    solution: FloatVector
    explained: float


class SolveRotated(Request[RotatedSolution]):
    """To the lead: Q A Q' and Q b, with no mask."""

    ciphertexts: bytes
