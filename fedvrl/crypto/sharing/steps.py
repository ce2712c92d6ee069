"""The steps that a circuit on shares is made of, and the grids of its look-up tables."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Floats

Shape = tuple[int, ...]


class Operation(Enum):
    INPUT = "input"
    CONSTANT = "constant"
    LINEAR = "linear"
    RESCALE = "rescale"
    STORED = "stored"
    PRODUCT = "product"
    LOOKUP = "lookup"
    AND = "and"  # a product of packed bits
    WIDEN = "widen"  # the same, with a word for each bit of the result

    @cached_property
    def takes_a_round(self) -> bool:
        return self is Operation.STORED or self.multiplies or self.retrieves

    @cached_property
    def multiplies(self) -> bool:
        return self in (Operation.PRODUCT, Operation.AND, Operation.WIDEN)

    @cached_property
    def retrieves(self) -> bool:
        return self in (Operation.LOOKUP, Operation.WIDEN)


@dataclass(eq=False, slots=True)
class Step:
    """One array of a circuit, and how it follows from ``operands``. It holds no secret.

    ``function`` is the linear map; or, for a product, it adds that of two arrays into a third.
    ``public`` is a constant, a look-up's table, or what the function closes over. ``ready`` is the
    round after which the value exists. ``keyed`` says that the helpers' part of it follows from
    their key alone.
    """

    number: int
    operation: Operation
    name: str
    shape: Shape
    operands: tuple["Step", ...]
    ready: int
    keyed: bool
    function: Callable[..., Any] | None = field(default=None, repr=False)
    public: NDArray[Any] | None = field(default=None, repr=False)
    shift: int = 0
    packed: bool = False  # an input of bits, whose shares combine by XOR

    @property
    def ring(self) -> tuple[np.ufunc, np.ufunc]:
        """How shares of an input or a product are added and subtracted."""
        if self.packed or self.operation is Operation.AND:
            return np.bitwise_xor, np.bitwise_xor
        return np.add, np.subtract


@dataclass(frozen=True)
class Output:
    """A value that is opened to the role ``to``; or, with None, that the helpers keep in shares."""

    name: str
    step: Step
    to: str | None


def packed_shape(shape: Shape, dtype: np.dtype[Any]) -> Shape:
    """Of the words that hold so many bits, packed along the last axis."""
    return *shape[:-1], -(-shape[-1] // (8 * dtype.itemsize))


class LookupGrid(NamedTuple):
    """The number that each entry of a look-up table stands for. Entries are 2^shift integers apart.

    The order is two's complement: zero and the positive ``points`` first, and then the negative.
    """

    points: Floats
    shift: int

    @classmethod
    def covering(cls, unit: float, bound: float, step: float = 0, *, signed: bool = True) -> Self:
        """The smallest table that reaches ``bound``, with points at most ``step`` apart."""
        shift = int(math.log2(max(1, step * unit)))
        bits = max(0, bits_below(bound, unit) - shift) + signed
        return cls(integers(bits, signed=signed) * 2.0**shift / unit, shift)


def bits_below(bound: float, unit: float) -> int:
    """The bits, without a sign, of the fixed-point numbers that are less than ``bound``."""
    if bound == math.inf:
        raise ValueError("needs the range of the secret: state it with within")
    return (round(bound * unit) - 1).bit_length()


def integers(bits: int, *, signed: bool = True) -> Floats:
    """Every integer of so many bits, in the order of a look-up table."""
    points = np.arange(2.0**bits)
    return np.where(signed & (2 * points >= len(points)), points - len(points), points)
