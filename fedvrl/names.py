"""Matching column names as people spell them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(maxsize=2**14)
def fold(name: str) -> str:
    """``name`` without its letter case, padding and doubled spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(maxsize=2**14)
def skeleton(name: str) -> str:
    """``name`` folded, and without the spaces, hyphens and underscores between its words."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", "", fold(name))


def find(name: str, headers: Iterable[str]) -> str | None:
    """The header that ``name`` means: as spelled, else in any case, else in any word spacing."""
    known = list(headers)
    if name in known:
        return name
    for key in (fold, skeleton):
        wanted = key(name)
        found = [header for header in known if key(header) == wanted]
        if len(found) == 1:
            return found[0]
    return None
