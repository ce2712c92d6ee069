"""The messages that calibrate the lead's own model for the people whom no partner knows."""

from pydantic import Field

from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import FloatVector, IntVector, Key, WordMatrix


class MaskedResiduals(Payload):
    disclosure = Disclosure(
        "masked-residuals",
        Protection.MASKED,
        "Its own model's error on each of its rows, and the mask's key sealed for a partner",
    )

    words: WordMatrix
    key: bytes = Field(max_length=2000)


class MaskResiduals(Request[MaskedResiduals]):
    """To the lead. ``seed`` orders the mask's rows."""

    disclosure = routine(
        "mask-residuals", "A request to mask its model's errors, and a random seed"
    )

    seed: Key


class SummedMask(Payload):
    disclosure = Disclosure(
        "summed-mask",
        Protection.TOTALS,
        "The mask on the total of the lead's errors over its unlinked rows",
        coordinator="Over the lead's rows that were not linked, its own model's total error at "
        "seven shifts, and its squared errors. They give that group's mean label, or nearly the "
        "size of each class however small; its weight; and the rough shape of its scores.",
    )

    words: WordMatrix


class SumMask(Request[SummedMask]):
    """To the first partner: sum these rows of the mask on the lead's residuals."""

    disclosure = Disclosure(
        "sum-mask",
        Protection.MASKED,
        "The key to the lead's mask, and shuffled positions to add up",
    )

    key: bytes = Field(max_length=2000)
    positions: IntVector


class ShiftUnlinked(Request[Done]):
    disclosure = Disclosure(
        "shift-unlinked",
        Protection.TOTALS,
        "How far to move the scores of people whom no partner knows",
        receiver="How far its unlinked training rows, as a group, differ from what its own model "
        "expects; not which rows those are.",
    )

    shifts: FloatVector
