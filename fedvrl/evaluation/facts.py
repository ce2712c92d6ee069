"""What a run found besides its model. It holds only what the coordinator may know.

These are typed dictionaries, because programs read them from ``Results`` by key.
"""

from typing import NotRequired

from pydantic import JsonValue
from typing_extensions import TypedDict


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


class PrivacyFacts(TypedDict):
    """One party's ``fedvrl.privacy.guarantee.guarantee``."""

    epsilon: float
    delta: float
    sensitivity: float
    noise: float
    released: int
    noisy_rows: int
    seeded: bool
    alone: bool
    unit: str
    holds: bool
    statement: str


class SmallGroups(TypedDict):
    merged: int
    dropped: int


class TreeFacts(TypedDict):
    """The joint trees that were grown, and on how many linked rows."""

    count: int
    depth: int
    rows: int


class RunFacts(TypedDict, total=False):
    """``diagnostics`` is ``simulations.papers.linkage_impact.diagnostics.Diagnostics``."""

    rows: dict[str, int]
    ridge: float
    small_groups: SmallGroups
    trees: TreeFacts
    blocks: int
    borrowed: float
    proportions: str
    privacy: dict[str, PrivacyFacts]
    cells: dict[str, int]
    noise_ridge: dict[str, float]
    diagnostics: dict[str, JsonValue]
