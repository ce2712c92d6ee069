"""Division on shares, by a logarithmic number system.

One look-up takes a secret to its logarithm, and another takes it back. In between, products,
quotients and powers are sums, which cost nothing and need no rounding that could go wrong.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fedvrl.arrays import Floats
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.circuit import Secret
from fedvrl.crypto.sharing.steps import bits_below, integers

LOG_UNIT = 16
"""The integer for a factor of 2, in the logarithms that ``Backend.log`` gives."""

_NEGATIVE = 2048  # added to a logarithm's integer, to carry its number's sign
_WIDE_BITS, _APART = 12, 7  # of each table of a wide look-up, and between one and the next


@dataclass(frozen=True)
class Logarithmic:
    """Secret numbers held as their logarithms to base 2, which lie within +-``octaves``.

    They are positive, unless the logarithms ``carry_sign``.
    """

    log2: Secret
    octaves: float = 32
    carry_sign: bool = False

    def __mul__(self, other: "Logarithmic | float") -> Self:
        factor = other.log2 if isinstance(other, Logarithmic) else math.log2(other)
        return replace(self, log2=self.log2 + factor)

    def __truediv__(self, other: "Logarithmic") -> Self:
        return replace(self, log2=self.log2 - other.log2)

    def __pow__(self, power: int) -> Self:
        return replace(self, log2=self.log2 * power, octaves=self.octaves * power)

    def __getitem__(self, index: Any) -> Self:
        return replace(self, log2=self.log2[index])

    def reshape(self, *shape: int) -> Self:
        return replace(self, log2=self.log2.reshape(*shape))

    def prod(self, axis: int) -> Self:
        return replace(self, log2=self.log2.sum(axis))

    def apply(self, function: Callable[[Floats], ArrayLike], unit: float = 1) -> Secret:
        """A public function of the numbers, in fixed point, by one look-up."""
        if self.carry_sign:
            return self.log2.lookup(function(_signed_numbers(self.log2.unit)), unit=unit)
        log2s = self.log2.within(self.octaves, signed=self.log2.signed)
        return log2s.apply(lambda log2: function(2**log2), unit)

    def apply_with(
        self, other: Secret, function: Callable[[Floats, Floats], Floats], *, octaves: float
    ) -> "Logarithmic":
        """A positive ``function(other, self)``, with these numbers read to so many ``octaves``."""
        log2 = apply_to_pair(
            lambda first, second: np.log2(function(first, 2**second)),
            other,
            self.log2.within(self.octaves),
            self.log2.unit,
            step=octaves,
        )
        return Logarithmic(log2)


@dataclass(frozen=True)
class SignedLogarithmic:
    """Numbers of either sign: their logarithms without the sign and with it, stacked."""

    both: Secret

    def __abs__(self) -> Logarithmic:
        return Logarithmic(self.both[0])

    def __truediv__(self, other: Logarithmic) -> Logarithmic:
        return Logarithmic(self.both[1], carry_sign=True) / other


def apply_to_pair(
    function: Callable[[Floats, Floats], ArrayLike],
    first: Secret,
    second: Secret,
    unit: float = 1,
    *,
    step: float = 0,
) -> Secret:
    """As ``Secret.apply``, for two arguments. ``first`` takes a few values, none negative."""
    points, shift = second.grid(step)
    size = len(points) << shift
    if second.signed:
        places = second.integers + size // 2 + first.integers * size
    else:
        places = first.integers * size + second.integers
    values = function(first.grid().points[:, None], np.sort(points))
    return places.lookup(np.ravel(values), shift, unit)


def narrow_log(x: Secret, bits: int, unit: int, plus: float = 0, *, sign: bool = False) -> Secret:
    """log2(|x| + ``plus``), less a public constant, by one table of 2^bits entries.

    With no ``plus`` that constant is the logarithm of ``narrow_step``.
    """
    stride = narrow_step(x, bits)
    scale = stride if plus else 1
    table = _narrow_table(bits, unit, scale, plus * x.unit, x.signed, sign, x.circuit.dtype)
    return x.circuit.lookup(x, table, stride.bit_length() - 1, unit)


def narrow_step(x: Secret, bits: int) -> int:
    """How many integers apart the entries are, in a table over twice the bound of x."""
    return 1 << max(0, bits_below(x.bound, x.unit) + 1 - bits)


def wide_log(x: Secret, step: float, plus: float | None, *, sign: bool) -> Secret:
    """log2(|x| + ``plus``) on a new first axis, and below it the same with its ``sign``.

    Each x is read to about a sixteenth of its size, or to ``step``. A coarse table says where its
    entry is too near zero to tell, and there a finer one answers.
    """
    coarsest = bits_below(x.bound, x.unit) + 1 - _WIDE_BITS
    count = 2 if 2.0 ** (coarsest - _APART) <= step * x.unit else 3
    shifts = tuple(max(0, coarsest - _APART * place) for place in range(count))
    tables = zip(_wide_tables(shifts, x.unit, plus, sign, x.circuit.dtype), shifts, strict=True)
    *coarse, value = (x.circuit.lookup(x, table, shift) for table, shift in tables)
    for answer in reversed(coarse):
        value = answer[:-1] + answer[-1] * value
    return value.read_as(LOG_UNIT)


@lru_cache(maxsize=16)
def _signed_numbers(unit: float) -> Floats:
    """The number that each integer stands for, as a logarithm that carries a sign."""
    negative, log2 = np.divmod(np.arange(2 * _NEGATIVE) + _NEGATIVE // 2, _NEGATIVE)
    return np.asarray((-1) ** negative * 2 ** ((log2 - _NEGATIVE // 2) / unit))


@lru_cache(maxsize=16)
def _narrow_table(
    bits: int, unit: int, scale: int, plus: float, signed: bool, sign: bool, dtype: np.dtype[Any]
) -> Words:
    """Zero counts as a quarter of an entry."""
    points = integers(bits, signed=signed)
    log2 = np.log2(np.maximum(abs(points) * scale + plus, 0.25))
    table: Words = np.rint(unit * log2 + sign * _NEGATIVE * (points < 0)).astype(int).astype(dtype)
    return table


@lru_cache(maxsize=16)
def _wide_tables(
    shifts: tuple[int, ...], unit: float, plus: float | None, sign: bool, dtype: np.dtype[Any]
) -> list[Words]:
    """Zero counts as a quarter of the finest entry; ``plus`` is by default half of one."""
    places, finest, tables = integers(_WIDE_BITS), 2.0 ** shifts[-1] / unit, []
    near_zero = abs(places) < 2 ** (_WIDE_BITS - _APART - 1) - 1
    places[len(places) // 2] *= -1  # the bound itself is positive
    for number, shift in enumerate(shifts, 1):
        sizes = abs(places) * 2.0**shift / unit + (finest / 2 if plus is None else plus)
        log2 = np.rint(LOG_UNIT * np.log2(sizes if plus != 0 else np.maximum(sizes, finest / 4)))
        values = np.array([log2, log2 + _NEGATIVE * (places < 0)] if sign else [log2], np.int64)
        table = values if number == len(shifts) else np.vstack([values * ~near_zero, near_zero])
        tables.append(table.astype(dtype))
    return tables
