"""What a party brings to the hidden join."""

from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from fedvrl.arrays import Integers
from fedvrl.features.terms import Term, WordBytes
from fedvrl.messages.join import JoinShape
from fedvrl.records import ArrayOf, IntVector, Record
from fedvrl.tall import Tall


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
