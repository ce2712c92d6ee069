"""The messages by which two parties get from aligned rows to their own coefficients."""

from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.payload import Done, Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.records import IntVector, Record, WordMatrix
from fedvrl.two_party.moments import Sizes


class LeadMoments(Payload):
    """``own`` and ``cross`` are the partner's shares, and ``system`` is the lead's.

    The rest stays on the lead's side: its shares of its counts and of the two ``totals`` that are
    opened, and how it standardised the label.
    """

    disclosure = Disclosure(
        "lead-moments",
        Protection.ENCRYPTED,
        "Totals over the linked rows, in two shares, and the mean and spread of its label",
    )

    own: bytes
    cross: bytes
    system: bytes
    marks: bytes
    counts: tuple[int, ...]
    totals: tuple[int, int]
    label_mean: float
    label_spread: float


class MultiplyAligned(Request[LeadMoments]):
    """To the lead's node, with the partner's ciphertexts in the slots of its own people."""

    disclosure = Disclosure(
        "multiply-aligned",
        Protection.ENCRYPTED,
        "The partner's encrypted row, or encrypted zeros, for each of its people",
    )

    sizes: Sizes
    slots: IntVector
    own_key: bytes
    partner_key: bytes
    marks: bytes
    rows: bytes


class MixedRows(Payload):
    """Also the lead's share of the partner's counts, and the partner's blinded ``prefixes``."""

    disclosure = Disclosure(
        "mixed-rows", Protection.MASKED, "Mixed totals over the linked rows, to be rearranged"
    )

    rows: bytes
    counts: bytes
    prefixes: bytes


class MixRows(Request[MixedRows]):
    disclosure = Disclosure(
        "mix-rows",
        Protection.MASKED,
        "One share of totals over the linked rows; the other is under the lead's key",
    )

    key: bytes
    own: bytes
    cross: bytes
    system: bytes
    marks: bytes


class MixedTotals(Record):
    """S'AS and S'b under the lead's key, and the partner's share of the totals that are opened."""

    system: bytes
    totals: tuple[int, int]


class LockedSystem(Payload):
    disclosure = Disclosure(
        "locked-system",
        Protection.TOTALS,
        "The totals over the linked rows after a secret random mixing, which open only if no "
        "group is too small",
        coordinator="Whether any category has too few linked people, and not which.\n"
        "Roughly how much the joined columns vary along their main directions, and not what those "
        "are.\nHow well the model fits, and the share of positive labels among the linked rows.",
    )

    locked: bytes
    key: bytes


class MixColumns(Request[LockedSystem]):
    """The transposed system, and the guard's ``Challenge``."""

    disclosure = Disclosure(
        "mix-columns",
        Protection.ENCRYPTED,
        "Mixed totals under the lead's key, and a blind test for small groups",
        receiver="Whether any category has too few linked people, and not which.",
    )

    columns: bytes
    prefixes: WordMatrix
    ranges: bytes
    guess: bytes


class UnmixedSolution(Payload):
    disclosure = Disclosure(
        "unmixed-solution",
        Protection.TOTALS,
        "The lead's coefficients, and the partner's under masks",
        coordinator="Its own coefficients, which hint at who was linked, and can name the "
        "unlinked where they are few."
        "\nFor a yes/no label, the sums of squares of the partner's standardised coefficients.",
    )

    ciphertexts: bytes


class UnmixSolution(Request[UnmixedSolution]):
    disclosure = Disclosure("unmix-solution", Protection.ENCRYPTED, "The model in mixed form")

    ciphertexts: bytes


class KeepCoefficients(Request[Done]):
    """Each party multiplies its own by ``scale``. The lead's are ``own``, the partner's masked."""

    disclosure = Disclosure(
        "keep-coefficients",
        Protection.TOTALS,
        "Its own coefficients, and the one factor that turns them into scores",
        receiver="Its own coefficients, which hint at who was linked, and can name the "
        "unlinked where they are few.\nFor a numeric label, its standard deviation at the lead.",
    )

    own: tuple[float, ...] = ()
    masked: bytes = b""
    scale: float
    intercept: float = 0.0
    linkage: LinkSettings
