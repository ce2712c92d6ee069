"""The interface of a linkage method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.linkage.encodings import Codes, Encodings, Pairs
from fedvrl.linkage.identifiers import CleanCells, Identifier
from fedvrl.study import Study

COSINE = "cosine"
"""The one method that links on shared columns. It has a protocol of its own."""

KEYS = "keys"
"""The one method that two parties can use with no third."""


class Linker(ABC):
    """``encode`` runs at each party, and ``match`` at the coordinator for each partner."""

    words: int
    """The length of an encoding, in 64-bit words."""

    checks_agreement: bool = False
    """Whether its encodings see to ``must_agree``. If not, hashes of those columns are sent too."""

    encodes_whole_files: bool = False
    """Whether a partner needs ``encode_people`` in scoring as well."""

    proposes: bool = False
    """Whether it has a ``propose``, which the first partner calls on its own file."""

    def propose(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier]
    ) -> list[tuple[str, ...]]:
        """The ``parts`` of each identifier, which the coordinator sees."""
        return [() for _ in identifiers]

    def planned(
        self, identifiers: Sequence[Identifier], proposed: Mapping[str, tuple[str, ...]]
    ) -> tuple[Identifier, ...]:
        """The identifiers with whatever the linker decides once, and the model then keeps."""
        return tuple(identifiers)

    def fitted(self, identifiers: Sequence[Identifier]) -> "Linker":
        """The linker to use for these identifiers, if its encodings depend on them."""
        return self

    @abstractmethod
    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        """(rows, words) from columns in the agreed spelling. Zeros mark a row not to be linked.

        A row is a person. The coordinator sees the result, and does not have the ``key``.
        """

    def encode_people(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Encodings:
        """``encode``, with the duplicates found. By default no row is taken for one."""
        codes = self.encode(columns, identifiers, key)
        people: Int64s = np.arange(len(codes))
        return Encodings(codes, people)

    @abstractmethod
    def match(self, lead: Encodings, partner: Encodings, threshold: float | None) -> Pairs:
        """One-to-one pairs. ``threshold`` is None for ``"auto"``.

        Neither file is empty or has a row of zeros, and both are sorted by their encodings.
        """

    def match_new(self, new: Encodings, partner: Encodings, trained: Mapping[str, float]) -> Pairs:
        """Pairs for scoring, given the ``calibration`` from training, which may be empty.

        Several new rows may have one partner. By default they are matched as in training.
        """
        return self.match(new, partner, trained.get("threshold"))


def can_link(study: Study) -> bool:
    """Whether the study names anything to link on: for ``cosine``, the shared columns."""
    return bool(study.shared if study.linkage.method == COSINE else study.linkage.identifiers)
