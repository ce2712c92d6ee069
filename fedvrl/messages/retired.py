"""Messages that only stored transcripts hold: those of the blind solve under the lead's key."""

from fedvrl.privacy.disclosure import Disclosure, Protection

RETIRED = (
    Disclosure(
        "rekey-moments",
        Protection.MASKED,
        "Totals over the joined table, for it to encrypt again without seeing",
    ),
    Disclosure(
        "rekeyed-moments",
        Protection.ENCRYPTED,
        "Totals over the joined table; the coordinator can read only the share of positive labels",
    ),
    Disclosure(
        "transpose-system", Protection.MASKED, "Rotated totals, for it to rearrange without seeing"
    ),
    Disclosure("transposed-system", Protection.ENCRYPTED, "Rotated totals over the joined table"),
    Disclosure(
        "solve-rotated",
        Protection.TOTALS,
        "The totals over the joined table after a secret rotation, which it decrypts",
        receiver="The totals after a secret rotation: how much the joined columns vary, and follow "
        "the label, along their main directions, but not what those directions are.",
    ),
    Disclosure(
        "rotated-solution",
        Protection.TOTALS,
        "The model in rotated form, and how well it fits",
        coordinator="The share of positive labels, and how well the model fits.",
    ),
)
