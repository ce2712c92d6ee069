"""Where the marks of the report's charts go."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from fedvrl.report.words import signed

PLOT = 300
"""The side of a curve's plotting area, in the units of its SVG."""

_Z = 1.96


@dataclass(frozen=True)
class Axis:
    """A range of round numbers that takes in zero."""

    first: int
    last: int
    step: float

    @classmethod
    def over(cls, values: Iterable[float], most_steps: int = 4) -> Self:
        known = [0.0, *values]
        low, high = min(known), max(known)
        rough = max(high - low, 0.004) / most_steps
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough * (1 - 1e-9))
        first = math.floor(low / step + 1e-9)
        return cls(first, max(math.ceil(high / step - 1e-9), first + 1), step)

    @property
    def ticks(self) -> list[float]:
        return [index * self.step for index in range(self.first, self.last + 1)]

    def share(self, value: float) -> float:
        """From 0 at the low end to 1 at the high end."""
        return (value / self.step - self.first) / (self.last - self.first)

    def at(self, value: float) -> str:
        """A percentage of the width, with room at both ends for a tick's label."""
        return f"{8 + 84 * self.share(value):.2f}%"

    def label(self, tick: float) -> str:
        digits = max(0, -math.floor(math.log10(self.step) + 1e-9))
        return signed(tick, digits) if tick else "0"


def points(curve: Iterable[tuple[float, ...]], axis: Axis) -> list[tuple[float, float]]:
    """SVG coordinates for (x, y, ...) on a square plot with ``axis`` along both sides."""
    return [
        (round(PLOT * axis.share(x), 1), round(PLOT * (1 - axis.share(y)), 1)) for x, y, *_ in curve
    ]


def whisker(point: tuple[float, float, float]) -> list[tuple[float, float]]:
    """The ends of the 95% interval (Wilson's) on a calibration bin's share of positives."""
    predicted, share, rows = point
    weight = _Z**2 / rows
    reach = _Z * math.sqrt(share * (1 - share) / rows + weight / (4 * rows))
    return [(predicted, (share + weight / 2 + side * reach) / (1 + weight)) for side in (-1, 1)]


def bar(value: float, largest: float) -> str:
    """A CSS width. A negative value gets no bar."""
    return f"{100 * max(value, 0) / largest:.1f}%" if largest > 0 else "0%"
