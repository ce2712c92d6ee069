"""From identifiers to encodings to links. The names here are those that a plug-in linker needs."""

from fedvrl.linkage.encodings import Encodings, Pairs
from fedvrl.linkage.linker import Linker, register_linker

__all__ = ["Encodings", "Linker", "Pairs", "register_linker"]
