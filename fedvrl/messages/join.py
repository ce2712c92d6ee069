"""The steps of the hidden join: each party's matrix, the small-group step, and each engine's."""

from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from fedvrl.arrays import Integers
from fedvrl.crypto.randomness import Words
from fedvrl.features.terms import LabelUnits, Term, WordBytes
from fedvrl.messages.opening import DECRYPTED, ColumnName, PublishedKey, SealedKey
from fedvrl.messages.steps import Step
from fedvrl.methods import CLEAR, LINKED_TREES, PAILLIER, SHARES, Need, Solver
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ArrayOf, BoolMatrix, ByteMatrix, IntMatrix, IntVector, Key, Record
from fedvrl.tall import Tall

if TYPE_CHECKING:
    from fedvrl.plan import Plan

_OPENED = Solver.OPEN | Solver.NOISY

Piece = Annotated[int, Field(ge=0)]


def counts_small_groups(plan: "Plan") -> bool:
    """Only linked training that gives out exact coefficients has the small-group step."""
    method = plan.method
    return not (method.private or method is LINKED_TREES or Need.SCORES in method.needs)


class JoinShape(Record):
    rows: int = Field(ge=0)
    terms: tuple[Term, ...] = Field(min_length=1)
    word_bytes: WordBytes = None
    label_units: LabelUnits | None = None
    sharpness: float = Field(default=1.0, gt=0, le=1)
    weight_effect: float = Field(default=1.0, gt=0)
    bits: tuple[int, ...] = ()

    @model_validator(mode="after")
    def _bits_are_terms(self) -> Self:
        if list(self.bits) != sorted(set(self.bits) & set(range(len(self.terms)))):
            raise ValueError("needs the places of its bits among its terms, in order")
        return self

    @property
    def feature_terms(self) -> tuple[Term, ...]:
        """The terms that get a weight. Labels, constants and bag weights name no column."""
        return tuple(term for term in self.terms if term.column)


JOIN_SHAPE = Disclosure(
    "table-shape",
    Protection.TOTALS,
    "Its number of rows, its column names and how many categories each has; for a "
    "numeric label, its rough range, and for trees whether it gets a log link; for "
    "classes, a factor that tempers the logits, and roughly how the weights follow them",
    coordinator="Each party's number of rows, and its column names.",
)


class _ArrayOrTall(ArrayOf):
    def _check(self, value: object) -> Any:
        return value if isinstance(value, Tall) else super()._check(value)


class JoinInput(Record):
    """A party's matrix for the hidden join. It is kept between rounds, not sent.

    With ``people``, the small-group step counts each person for the rarest value in any of their
    rows. A matrix that ``opens_no_totals`` has no such step. It may keep its cuts, the terms at the
    places ``bits``, apart from the other columns and ``packed`` eight to a byte. A large partner's
    rows are in ``Tall``.
    """

    matrix: Annotated[Integers | Tall, _ArrayOrTall(np.signedinteger, 2)]
    terms: tuple[Term, ...]
    word_bytes: WordBytes = None
    opens_no_totals: bool = False
    people: IntVector | None = None
    bits: tuple[int, ...] = ()
    packed: Annotated[NDArray[np.uint8] | Tall, _ArrayOrTall(np.uint8, 2)] | None = None

    @model_validator(mode="after")
    def _one_term_a_column(self) -> Self:
        if self.matrix.shape[1] + len(self.bits) != len(self.terms):
            raise ValueError("needs one term for each column")
        return self

    @property
    def shape(self) -> JoinShape:
        rows = len(self.matrix)
        return JoinShape(rows=rows, terms=self.terms, word_bytes=self.word_bytes, bits=self.bits)

    @property
    def is_large(self) -> bool:
        return isinstance(self.matrix, Tall) or isinstance(self.packed, Tall)

    def whole(self) -> Self:
        packed = None if self.packed is None else self.packed[:]
        return self.model_copy(update={"matrix": self.matrix[:], "packed": packed})

    @property
    def others(self) -> list[int]:
        """The places of the terms in ``matrix``."""
        return sorted(set(range(len(self.terms))) - set(self.bits))

    def rows(self, piece: slice = slice(None)) -> Integers:
        """With a column for every term."""
        if self.packed is None:
            return self.matrix[piece]
        bits = np.unpackbits(self.packed[piece], axis=1, count=len(self.bits)).view(np.int8)
        both, order = np.hstack([self.matrix[piece], bits]), np.argsort([*self.others, *self.bits])
        return both if (np.diff(order) > 0).all() else both.take(order, axis=1)


class PrepareRows(Step[JoinShape], need=Need.LINKS, solver=Solver.OPEN | Solver.BLIND):
    """Encode the training rows as features, then the label at the lead, then a constant."""

    disclosure = routine("prepare-rows", "A request to turn its columns into numbers")
    returns = JOIN_SHAPE


# The rows of dp-linked.


class NoisyLabel(Record):
    """The lead's noisy mean and scale of the label, and the share of its people that have one."""

    centre: float
    spread: float = Field(gt=0)
    labelled: float = Field(gt=0, le=1)
    noise: float | None = Field(default=None, ge=0)


class ClippedRows(Record):
    """``seeded`` and ``alone`` are as in ``NoisyRelease``."""

    rows: int = Field(ge=0)
    label: NoisyLabel | None
    seeded: bool
    alone: bool


class ClipRows(Step[ClippedRows], need=Need.NOISY_MOMENTS):
    """Scale and clip the rows for the join. The names fix each party's share of a row's length."""

    disclosure = Disclosure(
        "clip-rows",
        Protection.TOTALS,
        "Every party's column names",
        receiver="The other parties' column names.",
    )
    returns = Disclosure(
        "clipped-rows",
        Protection.TOTALS,
        "Its number of people; from the lead, the label's mean and spread, with noise",
        coordinator="Each party's number of people, and the label's noisy mean and spread.",
    )

    columns: dict[str, tuple[ColumnName, ...]]


class ShowNoise(Step[IntMatrix], need=Need.NOISY_MOMENTS, engine=CLEAR):
    """On the ``clear`` engine, where the coordinator forms the moments itself."""

    disclosure = routine("show-noise", "A request for its share of the noise")
    returns = Disclosure("clear-noise", Protection.NONE, "Its share of the noise")


# On every engine.


class JoinBegun(Record):
    """``checked`` has the term of each small-group count that the party needs.

    ``members`` has the size of each one's group in the party's own table, up to twice min_group.
    """

    outline: bytes
    checked: tuple[int, ...]
    members: tuple[int, ...]


class BeginJoin(Step[JoinBegun], need=Need.JOIN | Need.SCORES):
    """``merge_small`` asks for the small-group step. The counts are as in ``JoinDimensions``.

    Where partners may be absent in training, ``counted`` is how many of the people are the
    receiver's, rounded down. It is zero for a partner that is left out of the model.
    """

    disclosure = Disclosure(
        "start-join",
        Protection.TOTALS,
        "How many rows or groups were matched; in linked training, only roughly",
        coordinator="{members}",
        receiver="The number of {joined}.",
    )
    returns = Disclosure(
        "join-begun", Protection.SEALED, "The size of its table, for the other parties"
    )

    links: int = Field(ge=0)
    merge_small: bool
    people: int | None = Field(default=None, ge=0)
    blanks: int = Field(default=0, ge=0)
    absent: int = Field(default=0, ge=0)
    counted: int | None = Field(default=None, ge=0)


class AcceptPlan(Step[None], need=Need.JOIN | Need.SCORES):
    """The receiver's own merges and drops, every party's sealed outline, and who is left out."""

    disclosure = Disclosure(
        "accept-join-plan",
        Protection.TOTALS,
        "Which of its own categories are too small and must be merged or dropped; the other "
        "parties' table sizes; which partners have too few links to be used",
        receiver="The other parties' table sizes.\n{small_groups}",
    )

    groups: tuple[tuple[int, ...], ...]
    outlines: dict[str, bytes]
    left_out: tuple[str, ...] = ()


# On the clear engine, which protects nothing.


class ShowMarks(Step[BoolMatrix], need=Need.LINKS, engine=CLEAR, once_for=("piece",)):
    disclosure = routine("show-marks", "A request for its category marks")
    returns = Disclosure(
        "clear-marks", Protection.NONE, "For each of its rows, which categories it is in"
    )

    piece: Piece = 0


class ShowRows(
    Step[IntMatrix],
    need=Need.MOMENTS | Need.NOISY_MOMENTS | Need.CIRCUIT,
    engine=CLEAR,
    once_for=("piece",),
):
    disclosure = routine("show-rows", "A request for its {rows}")
    returns = Disclosure(
        "clear-rows",
        Protection.NONE,
        "Its {rows}, with no identifiers",
        coordinator="Everything that the model is learned from, with no encryption.",
        opens_moments=True,
    )

    piece: Piece = 0


# On the paillier engine.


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


class EncryptRows(Step[EncryptedRows], solver=_OPENED | Solver.BLIND, engine=PAILLIER):
    disclosure = routine("encrypt-rows", "A request to encrypt its {rows}, and public keys")
    returns = Disclosure("encrypted-rows", Protection.ENCRYPTED, "Its {rows}, with no identifiers")
    keys: dict[str, PublishedKey]


class MultiplyRows(Step[tuple[bytes, ...]], solver=_OPENED | Solver.BLIND, engine=PAILLIER):
    """For each product of the receiver's, fresh ciphertexts in the order of its own rows."""

    disclosure = Disclosure(
        "multiply-rows",
        Protection.ENCRYPTED,
        "The parties' {rows}, lined up with its own, with look-alike blanks where none matched",
    )
    returns = Disclosure("multiplied-rows", Protection.ENCRYPTED, "Totals over the joined table")

    ciphertexts: tuple[bytes, ...]


class DecryptMoments(Step[bytes], solver=_OPENED, engine=PAILLIER):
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


# On the shares engine. A step with a ``piece`` is taken once for each piece of its matrix, in
# order. With ``packed``, the matrix is the owner's cuts, as bits.


RingMatrix = Annotated[Words, ArrayOf(np.unsignedinteger, 2)]


class SealedShares(Record):
    """A piece of a matrix less a uniform mask, and that mask's key, sealed to one helper."""

    words: RingMatrix
    key: SealedKey


_SEALED_SHARES = Disclosure(
    "sealed-shares",
    Protection.MASKED,
    "Its shuffled {rows} or category marks, and the mask's key sealed for a party that helps "
    "with the sums",
)


class DealMarks(Step[SealedShares], need=Need.LINKS, engine=SHARES, once_for=("piece",)):
    """Deal which rows each small-group check counts. ``seed`` orders the mask's rows."""

    disclosure = routine("deal-marks", "A request to mask its category marks, and a random seed")
    returns = _SEALED_SHARES

    seed: Key
    piece: Piece


class DealRows(
    Step[SealedShares], need=Need.JOIN | Need.SCORES, engine=SHARES, once_for=("piece", "packed")
):
    disclosure = routine("deal-rows", "A request to mask its {rows}, and a random seed")
    returns = _SEALED_SHARES
    seed: Key
    piece: Piece
    packed: bool = False


_RING_SHARE = Disclosure(
    "ring-share",
    Protection.MASKED,
    "A share of the joined table, or of its totals. The coordinator can put together only the "
    "totals",
)


class SumMarks(
    Step[RingMatrix],
    need=Need.LINKS,
    engine=SHARES,
    once_for=("owner",),
    only_if=counts_small_groups,
):
    """Sum these rows of the mask on the owner's marks."""

    disclosure = Disclosure(
        "sum-marks",
        Protection.MASKED,
        "The key to another party's mask, and shuffled positions to add up",
        coordinator="How many linked people are in each category, the categories being unnamed.",
    )
    returns = _RING_SHARE

    owner: str
    key: SealedKey
    positions: IntVector


class CopyRows(
    Step[SealedShares],
    need=Need.JOIN | Need.SCORES,
    engine=SHARES,
    once_for=("piece", "owner", "packed"),
):
    """Deal the running sums of these rows of the mask on a partner's matrix."""

    disclosure = Disclosure(
        "copy-rows",
        Protection.MASKED,
        "The key to another party's mask, shuffled positions to add up, and a random seed",
    )
    returns = _SEALED_SHARES

    owner: str
    key: SealedKey
    positions: IntVector
    seed: Key
    piece: Piece
    packed: bool = False


class SelectRows(
    Step[RingMatrix],
    need=Need.JOIN | Need.SCORES,
    engine=SHARES,
    once_for=("piece", "owner", "packed"),
):
    """Return these rows of the mask on the owner's matrix, less the helpers' own mask.

    Packed bits are first flipped by the stream of the seed ``flips``.
    """

    disclosure = Disclosure(
        "select-rows",
        Protection.MASKED,
        "The key to another party's mask, and shuffled positions to keep",
    )
    returns = _RING_SHARE

    owner: str
    key: SealedKey
    positions: IntVector
    piece: Piece
    flips: Key | None = None

    @property
    def packed(self) -> bool:
        return self.flips is not None


class WidenBits(
    Step[RingMatrix], need=Need.JOIN | Need.SCORES, engine=SHARES, once_for=("piece", "owner")
):
    """At the helper that lacks the owner's mask: the words that turn linked bits into shares."""

    disclosure = Disclosure(
        "widen-bits", Protection.MASKED, "The yes/no cuts of the joined table, flipped at random"
    )
    returns = _RING_SHARE

    owner: str
    bits: ByteMatrix
    piece: Piece


class SeededShare(Record):
    seed: Key


class ExplicitShare(Record):
    words: RingMatrix


def _unweighted(plan: Any) -> bool:
    return not plan.weighs_moments


class MultiplyShares(
    Step[RingMatrix], solver=_OPENED, engine=SHARES, only_if=_unweighted, once_for=("piece",)
):
    """``rest`` is a piece of one half of the coordinator's share.

    The answer to the last piece is for them all, and the others' are empty.
    """

    disclosure = Disclosure(
        "multiply-shares",
        Protection.MASKED,
        "Its share of the joined table",
        coordinator="{moments}",
        opens_moments=True,
    )
    returns = _RING_SHARE

    rest: SeededShare | ExplicitShare
    piece: Piece


class MultiplyPadded(
    Step[RingMatrix], solver=Solver.BLIND, engine=SHARES, only_if=_unweighted, once_for=("piece",)
):
    """As ``MultiplyShares``, with the parties' one-time pad added to the sum."""

    disclosure = Disclosure("multiply-padded", Protection.MASKED, "Its share of the joined table")
    returns = Disclosure(
        "padded-share", Protection.MASKED, "A share of the joined table's totals, masked again"
    )

    rest: SeededShare | ExplicitShare
    piece: Piece
