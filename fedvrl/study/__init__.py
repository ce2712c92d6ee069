"""The study: what the parties agree on, and where each one's table is."""

from fedvrl.study.definition import Study
from fedvrl.study.sections import Column, Linkage, PartySpec, Privacy, TreeSettings

__all__ = ["Column", "Linkage", "PartySpec", "Privacy", "Study", "TreeSettings"]
