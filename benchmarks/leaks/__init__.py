"""What a curious role can work out from its real view: python -m benchmarks.leaks

Each module repeats one attack by a role that follows the protocol, once with the protection taken
out and once with the defaults. It has a function ``measure(quick)`` that returns its findings.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """An attack's success, by its own measure. ``by_default`` is None where the run is refused."""

    attack: str
    measure: str
    unprotected: float
    by_default: float | None
    chance: float
