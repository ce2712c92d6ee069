"""What a run found besides its model. It holds only what the coordinator may know.

These are typed dictionaries, because programs read them from ``Results`` by key.
"""

from pydantic import JsonValue
from typing_extensions import TypedDict

from fedvrl.privacy.guarantee import PrivacyFacts


class SmallGroups(TypedDict):
    merged: int
    dropped: int


class TreeFacts(TypedDict):
    """The joint trees that were grown, and on how many linked rows."""

    count: int
    depth: int
    rows: int


class RunFacts(TypedDict, total=False):
    """``diagnostics`` is ``simulations.diagnostics.wrong_links.Diagnostics``."""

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
