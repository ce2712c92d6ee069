"""The interface of a linkage method, and how a study's ``method`` finds one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.errors import PublicInputError, did_you_mean
from fedvrl.linkage.encodings import Codes, Encodings, Pairs
from fedvrl.linkage.normalise import CleanCells
from fedvrl.linkage.settings import Identifier

COSINE = "cosine"
"""The one method that links on shared columns. It has a protocol of its own."""

ENTRY_POINTS = "fedvrl.linkers"
_BUILT_IN = ("clk", "exact", COSINE)


class Linker(ABC):
    """``encode`` runs at each party, and ``match`` at the coordinator for each partner."""

    words: int
    """The length of an encoding, in 64-bit words."""

    @abstractmethod
    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        """(rows, words) from columns in the agreed spelling. Zeros mark a row not to be linked.

        The coordinator sees the result, and does not have the ``key``.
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


_registered: dict[str, Linker] = {}


def register_linker(name: str, linker: Linker) -> None:
    """Let studies in this process name ``linker`` as their ``method``."""
    if name in _BUILT_IN:
        raise ValueError(f'"{name}" is the name of a built-in linkage method')
    _registered[name] = linker


def find_linker(name: str) -> Linker:
    """A built-in linker, a registered one, or one that an installed package declares."""
    if name == "clk":
        from fedvrl.linkage.clk import BloomLinker

        return BloomLinker()
    if name == "exact":
        from fedvrl.linkage.exact import ExactLinker

        return ExactLinker()
    if name in _registered:
        return _registered[name]
    installed = entry_points(group=ENTRY_POINTS)
    if name in installed.names:
        return _load(installed[name])
    known = [*_BUILT_IN, *_registered, *sorted(installed.names)]
    raise PublicInputError(
        f'method under [linkage] is "{name}", which is not installed.{did_you_mean(name, known)} '
        f"Choose from: {', '.join(known)}."
    )


def _load(entry: EntryPoint) -> Linker:
    broken = PublicInputError(
        f'The linkage method "{entry.name}" is declared as {entry.value}, which cannot be loaded '
        "as a subclass of fedvrl.linkage.Linker. Mend or reinstall the package that declares it."
    )
    try:
        linker = entry.load()()
    except (ImportError, AttributeError, TypeError) as error:
        raise broken from error
    if not isinstance(linker, Linker):
        raise broken
    return linker
