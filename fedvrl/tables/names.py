"""See ``fedvrl.names``."""

from fedvrl.names import find, fold, skeleton

__all__ = ["find", "fold", "skeleton"]
