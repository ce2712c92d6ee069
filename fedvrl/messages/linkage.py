"""The messages of linkage. None holds an identifier or any other value."""

from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from fedvrl.linkage.identifiers import FORMAT, Format, LinkSettings, Profile
from fedvrl.messages.paillier_keys import Decrypted, PublishedKey
from fedvrl.messages.payload import Payload, Request
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import IntVector, WordMatrix


class IdentifierProfiles(Payload):
    disclosure = Disclosure(
        "identifier-profiles",
        Protection.TOTALS,
        "What kind of thing each identifier is, and how much it varies",
    )
    profiles: tuple[Profile, ...]


class DescribeIdentifiers(Request[IdentifierProfiles]):
    disclosure = routine("describe-identifiers", "A request to describe its identifiers")

    format: Format = FORMAT


class EncodedRows(Payload):
    """One entry for each row, in the party's shuffled order.

    Duplicates have the same number in ``people``. ``ranks`` orders the rows whose ``codes`` are
    equal. ``classes`` are the labels, sent in ``linked-labels`` alone. Rows with one number in
    ``owners`` are surely one person's, and share a link. ``guards`` and ``strangers`` are those of
    ``Encodings``. ``placeholders`` counts the rows that have one, and ``thin`` those with too
    little to link on.
    """

    disclosure = Disclosure(
        "encoded-rows",
        Protection.PSEUDONYMS,
        "A scrambled code of each person's identifiers, in shuffled order, with its duplicates "
        "marked, a keyed hash of any column that must agree, and how many rows have a placeholder",
        coordinator="A scrambled code for each person at each party, how many rows they have, and "
        "which codes match.",
    )

    codes: WordMatrix
    people: IntVector
    ranks: IntVector
    classes: IntVector | None = None
    owners: IntVector | None = None
    guards: WordMatrix | None = None
    strangers: tuple[NonNegativeInt, ...] = Field(default=(), max_length=65)
    placeholders: NonNegativeInt = 0
    thin: NonNegativeInt = 0

    @model_validator(mode="after")
    def _one_entry_a_row(self) -> Self:
        rows, words = self.codes.shape
        for numbers in self.people, self.ranks, self.people if self.owners is None else self.owners:
            if len(numbers) != rows or np.any((numbers < 0) | (numbers >= rows)):
                raise ValueError("needs a row number for each encoding")
        if self.classes is not None and (
            len(self.classes) != rows or np.any(abs(self.classes) != 1)
        ):
            raise ValueError("needs a class of -1 or 1 for each encoding")
        if self.guards is not None and len(self.guards) != rows:
            raise ValueError("needs guards for each encoding")
        if max(self.placeholders, self.thin) > rows:
            raise ValueError("counts more rows than it has")
        if not words:
            raise ValueError("needs encodings of at least one word")
        return self


class EncodeIdentifiers(Request[EncodedRows]):
    disclosure = routine("encode-identifiers", "How to scramble its identifiers")
    settings: LinkSettings


class EncryptedVectors(Payload):
    """The lead's distinct vectors, one coordinate of all of them after another."""

    disclosure = Disclosure(
        "encrypted-vectors",
        Protection.PSEUDONYMS,
        "Which of its rows have the same shared values, and those values encrypted",
    )

    rows: EncodedRows
    scales: str = Field(pattern=r"^([0-9a-f]{2})+$")
    count: int = Field(ge=0)
    ciphertexts: bytes


class EncryptVectors(Request[EncryptedVectors]):
    """To the lead. Scoring gives the ``scales`` of training."""

    disclosure = routine("encrypt-vectors", "A request to encrypt its shared values")

    scales: str | None = None


class EncryptedCosines(Payload):
    """For each of a partner's ``count`` distinct vectors, its products with the lead's."""

    disclosure = Disclosure(
        "encrypted-cosines",
        Protection.PSEUDONYMS,
        "Which of its rows have the same shared values, and, encrypted, how alike each is to the "
        "lead's",
        coordinator="How alike every two rows are in the shared columns, and which match.",
    )

    rows: EncodedRows
    count: int = Field(ge=0)
    ciphertexts: bytes


class MultiplyVectors(Request[EncryptedCosines]):
    disclosure = Disclosure(
        "multiply-vectors", Protection.ENCRYPTED, "The lead's distinct shared values"
    )
    key: PublishedKey
    scales: str
    count: int = Field(ge=0)
    ciphertexts: bytes


class DecryptCosines(Request[Decrypted]):
    """To the lead, once for each partner: these products, under the coordinator's masks."""

    disclosure = Disclosure(
        "decrypt-cosines",
        Protection.MASKED,
        "How alike the parties' rows are, for it to decrypt without seeing",
    )

    partner: str
    count: int = Field(ge=0)
    ciphertexts: bytes
