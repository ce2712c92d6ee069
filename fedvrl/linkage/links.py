"""The result of linkage: who is who across all the parties, and how far to trust it."""

from dataclasses import asdict, dataclass, field
from typing import NotRequired, cast

import numpy as np
from typing_extensions import TypedDict

from fedvrl.arrays import Floats, Int64s
from fedvrl.linkage.encodings import Pairs
from fedvrl.linkage.identifiers import LinkSettings, combinations


class FileFacts(TypedDict):
    rows: int
    blank: int
    identical: int
    duplicates: int
    people: NotRequired[int]
    thin: NotRequired[int]
    placeholders: NotRequired[int]


class PartnerFacts(TypedDict):
    links: int
    threshold: float | None
    blocking: bool


class LinkageFacts(TypedDict, total=False):
    """Only a simulation with a truth has ``precision``, ``recall`` and ``f1``."""

    method: str
    links: int
    estimated_precision: float | None
    estimate_is_rough: bool
    caveat: str
    doubtful: bool
    kinds: dict[str, str]
    files: dict[str, FileFacts]
    partners: dict[str, PartnerFacts]
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class FileCounts:
    """Counts of a file's rows, but for ``people``: how many different ones the others belong to.

    ``blank`` rows had no identifier, and ``thin`` ones too little once ``placeholders`` were
    blanked. ``identical`` and ``duplicates`` count the rows beyond the first of each set, and
    overlap.
    """

    rows: int
    blank: int
    identical: int
    duplicates: int
    people: int
    thin: int
    placeholders: int


@dataclass(frozen=True)
class Links:
    """Link ``i`` joins row ``rows[party][i]`` of every party; ``scores[i]`` is its weakest pair's.

    The links, and their order, are the same however the parties shuffled their rows. No row of the
    lead is in two links. A partner's row is in one for each of the lead's rows of that person.
    ``rough`` says that too few links are behind ``estimated_precision`` to rely on it.
    """

    rows: dict[str, Int64s]
    scores: Floats
    settings: LinkSettings
    estimated_precision: float | None = None
    rough: bool = False
    warnings: tuple[str, ...] = ()
    counts: dict[str, FileCounts] = field(default_factory=dict)
    pairs: dict[str, Pairs] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def people(self) -> Int64s:
        """The person of each link, from 0 up. Links that share a partner's row are one person's."""
        return combinations(list(self.rows.values())[1:])

    @property
    def person_count(self) -> int:
        return int(self.people.max(initial=-1)) + 1

    @property
    def inexact(self) -> float:
        """The share of the links whose identifiers differ at all."""
        return float(np.mean(self.scores < 1)) if len(self) else 0.0

    @property
    def caveat(self) -> str:
        """What ``estimated_precision`` cannot see; empty if there is nothing to say."""
        if self.estimated_precision is None or not self.inexact:
            return ""
        return (
            "The estimate counts strangers who look alike by chance. It cannot see twins, or other "
            "relatives, who are one in each file: they pass for a typo, and the identifiers differ "
            f"in {self.inexact:.1%} of the links. To keep them apart, name a column in which they "
            "differ as must_agree under [linkage]."
        )

    def facts(self) -> LinkageFacts:
        """For the results. It holds only what the coordinator knows."""
        return {
            "method": self.settings.method,
            "links": len(self),
            "caveat": self.caveat,
            "estimated_precision": self.estimated_precision,
            "estimate_is_rough": self.rough,
            "doubtful": any(pair.doubtful for pair in self.pairs.values()),
            "kinds": {found.column: found.kind for found in self.settings.identifiers},
            "files": {name: cast(FileFacts, asdict(c)) for name, c in self.counts.items()},
            "partners": {
                name: {"links": len(p.scores), "threshold": p.threshold, "blocking": p.blocked}
                for name, p in self.pairs.items()
            },
        }
