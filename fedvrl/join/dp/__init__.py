"""The mathematics of ``dp-linked``."""
