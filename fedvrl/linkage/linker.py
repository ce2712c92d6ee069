"""The interface of a linkage method, and how a study's ``method`` finds its linker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name
from typing import Any, cast

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.errors import PublicInputError, did_you_mean
from fedvrl.linkage.encodings import Codes, Decoys, Encodings, Pairs
from fedvrl.linkage.filing import Filed
from fedvrl.linkage.identifiers import CleanCells, Format, Identifier
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

SAFE_LINKERS = ("keys", "exact")
"""What a consent allows unless it lists its own."""

ENTRY_POINTS = "fedvrl.linkers"
_BUILT_IN = {  # imported on demand, since numba is slow to import
    "clk": "fedvrl.linkage.clk:BloomLinker",
    "exact": "fedvrl.linkage.exact:ExactLinker",
    "keys": "fedvrl.linkage.match_keys:KeyLinker",
    "cosine": "fedvrl.linkage.cosine:CosineLinker",
}
_registered: dict[str, "Linker"] = {}


class LinkProtocol(Enum):
    """The steps by which a linker compares the parties' rows. Each role has its side of each."""

    ENCODINGS = auto()
    """The parties describe their identifiers, and then send keyed encodings of them."""

    COSINES = auto()
    """The parties multiply vectors of their shared columns under Paillier encryption."""


class Linker(ABC):
    """``encode`` runs at each party, and ``match`` at the coordinator for each partner."""

    protocol: LinkProtocol = LinkProtocol.ENCODINGS

    words: int
    """The length of an encoding, in 64-bit words."""

    checks_agreement: bool = False
    """Whether its encodings see to ``must_agree``. If not, hashes of those columns are sent too."""

    encodes_whole_files: bool = False
    """Whether a partner needs ``encode_people`` in scoring as well."""

    looks_up_by_buckets: bool = False
    """Whether its ``encode_new`` names buckets, and its ``match_filed`` reads no ``codes``."""

    sifts: bool = False
    """Whether ``match`` needs only the partner's rows, if any, that are filed like the lead's."""

    encodes_batches: bool = False
    """Whether a large partner may use ``of_batch`` and ``of_batches``, and so need not fit."""

    proposes: bool = False
    """Whether it has a ``propose``, which the first partner calls on its own file."""

    serves_two_parties: bool = False
    """Whether it is safe with the lead as the coordinator, by private set intersection."""

    reads_features: bool = False
    """Whether it links on the shared columns, so that its links tell of their values."""

    links_lists: bool = False
    """Whether it links on any of the values in a cell. If not, it gets only the first."""

    score_of_equals: float = 1.0
    """The score that rows with the same identifiers reach, and few others."""

    caution: str = ""
    """A warning that goes with all its links."""

    nothing_to_link_on: str = (
        "There is nothing to link on. Name the columns that tell people apart as "
        'identifiers = [...] under [linkage]. If there are none, set method = "cosine" '
        "there to link on the shared columns, or train with the method rados."
    )

    @property
    def words_of_new_rows(self) -> int:
        """The length of what ``encode`` gives, where ``encode_people`` gives another."""
        return self.words

    def require_table(self, table: PartyTable, study: Study) -> None:  # noqa: B027
        """Refuse a party's table that is past the linker's limits, without linking it."""

    def fixed_threshold(self, identifiers: Sequence[Identifier]) -> float | None:
        """The threshold that ``"auto"`` must be for these identifiers, or None to find one."""
        return None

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

    def at_the_lead(self) -> "Linker":
        """The linker for the lead's file, if that is encoded otherwise than a partner's."""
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

    def of_batch(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Any:
        """All that needs no other batch. It may run in another process."""
        return self.encode(columns, identifiers, key)

    def of_batches(
        self,
        batches: Iterable[Any],
        sample: Sequence[CleanCells],
        identifiers: Sequence[Identifier],
        key: bytes,
    ) -> tuple[Iterable[Codes], Decoys]:
        """Each batch's codes, from what ``of_batch`` gave; and the file's ``strangers``."""
        return batches, ()

    def as_sent(self, codes: Codes, key: bytes) -> Codes:
        """A batch's codes from ``of_batches``, if those were under no ``key`` yet."""
        return codes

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

    def encode_new(
        self,
        columns: Sequence[CleanCells],
        identifiers: Sequence[Identifier],
        key: bytes,
        bits: int,
    ) -> Encodings:
        """``encode`` for the lead's rows in a scoring. An index's buckets have so many ``bits``."""
        codes = self.encode(columns, identifiers, key)
        return Encodings(codes, np.arange(len(codes)))

    def filed_under(self, codes: Codes) -> Codes | None:
        """(rows, words), if two rows can link only where they share one of those words."""
        return None

    def sifted_by(self, lead: Codes, *, new: bool) -> tuple[Codes, Callable[[Codes], Codes]]:
        """The ``lead``'s words, one of which a partner's row needs; and how to get that row's."""

        def words(codes: Codes) -> Codes:
            filed = self.filed_under(codes)
            assert filed is not None
            return filed

        return words(lead), words

    def match_filed(
        self, new: Encodings, partner: Encodings, filed: Filed | None, trained: Mapping[str, float]
    ) -> Pairs:
        """``match_new``. A linker that ``looks_up_by_buckets`` is given the ``filed`` words."""
        return self.match_new(new, partner, trained)


def register_linker(name: str, linker: Linker) -> None:
    """Let studies in this process name ``linker`` as their ``method``."""
    if name in _BUILT_IN:
        raise ValueError(f'"{name}" is the name of a built-in linkage method')
    _registered[name] = linker


def find_linker(name: str) -> Linker:
    """A built-in linker, a registered one, or one that an installed package declares."""
    if name in _BUILT_IN:
        return cast(Linker, resolve_name(_BUILT_IN[name])())
    if name in _registered:
        return _registered[name]
    installed = entry_points(group=ENTRY_POINTS)
    if name in installed.names:
        return _load(installed[name])
    known = [*_BUILT_IN, *_registered, *sorted(installed.names)]
    raise PublicInputError(
        f'method under [linkage] is "{name}", which is not installed.{did_you_mean(name, known)} '
        f"Choose from: {', '.join(known)}.",
        code="linker",
    )


def linker_name(study: Study, format: Format) -> str:
    """Before format 3, a study that named no method meant ``clk``, and its models still do."""
    return study.released_linker if format < 3 else study.linkage.method


def can_link(study: Study) -> bool:
    """Whether the study names any column that its linker links on."""
    linker = find_linker(study.linkage.method)
    return bool(study.shared if linker.reads_features else study.linkage.identifiers)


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
