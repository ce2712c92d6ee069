"""The mathematics of ``dp-rados``."""
