"""Secret arrays that read like NumPy's, and the circuit that records what is done with them.

A learner is a plain function of ``Secret`` arrays. Calling it computes nothing: it lists steps,
from shapes and public settings alone. So every role lists the same steps by itself, no step can
depend on a secret, and steps that do not depend on each other share a round.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing import kernels
from fedvrl.crypto.sharing.steps import LookupGrid, Operation, Output, Shape, Step

TABLE = "table"
"""The name of the input that a hidden join ends in: (terms, links)."""

_LEAST_TABLE = 8  # shorter tables are repeated, so that a query is whole bytes
_NO_BYTES = np.dtype([])  # an array of these has a shape, and takes no memory
_broadcast = lru_cache(np.broadcast_shapes)


class Circuit:
    """The steps of one computation modulo 2^32 or 2^64, with what it takes in and gives out."""

    def __init__(self, word_bytes: int) -> None:
        self.dtype: np.dtype[np.unsignedinteger[Any]] = np.dtype(f"<u{word_bytes}")
        self.outputs: list[Output] = []
        self._steps, self._stored = 0, dict[str, Secret]()

    def input(self, name: str, shape: Shape) -> "Secret":
        """An array of integers that the roles already hold in shares."""
        return self.record(Operation.INPUT, name, shape)

    def stored(self, name: str, shape: Shape) -> "Secret":
        """An array of integers that an earlier circuit left in shares by ``keep``. One round."""
        if name not in self._stored:
            self._stored[name] = self.record(Operation.STORED, name, shape)
        return self._stored[name]

    def constant(self, value: ArrayLike, unit: float = 1) -> "Secret":
        """Public integers; or, with a ``unit``, public numbers rounded to that fixed point."""
        words = self.words(value if unit == 1 else _rounded(value, unit))
        return self.record(Operation.CONSTANT, "constant", words.shape, public=words, unit=unit)

    def open(self, name: str, value: "Secret", *, to: str) -> None:
        """Reveal a value's integers to one role, after the last step. Nothing else reveals any."""
        self._give(Output(name, value.step, to))

    def keep(self, name: str, value: "Secret") -> None:
        """Leave a value's integers in two shares, each of which is uniform by itself."""
        self._give(Output(name, value.step, None))

    def lookup(self, x: "Secret", table: ArrayLike, shift: int = 0, unit: float = 1) -> "Secret":
        """``table[..., (x.integers >> shift) % size]``, for a public table of 2^b integers.

        It takes a round, and sends ``size`` bits for each entry besides its outputs. The shift
        rounds as ``Secret.to`` does, exactly where nothing is cut off, and never goes wrong.
        """
        words = self.words(table)
        size = words.shape[-1]
        if size & (size - 1) or size << shift > 256**self.dtype.itemsize:
            raise ValueError("needs a table of 2^b entries, with b + shift within the word")
        if size < _LEAST_TABLE:
            words = np.tile(words, _LEAST_TABLE // size)
        operands, shape = [x.refreshed() if shift else x], (*words.shape[:-1], *x.shape)
        return self.record(Operation.LOOKUP, "lookup", shape, operands, None, words, shift, unit)

    def words(self, value: ArrayLike) -> Words:
        """Public integers as residues."""
        array = np.asarray(value)
        if array.dtype.kind not in "iub":
            raise TypeError("arithmetic on shares takes integers: round to a fixed point first")
        return array.astype(self.dtype, copy=False)

    def record(
        self,
        operation: Operation,
        name: str,
        shape: Shape,
        operands: Sequence["Secret"] = (),
        function: Callable[..., Any] | None = None,
        public: NDArray[Any] | None = None,
        shift: int = 0,
        unit: float = 1,
    ) -> "Secret":
        """List one more step, and give its result."""
        steps, slow = tuple(operand.step for operand in operands), operation.takes_a_round
        ready = max((operand.ready for operand in operands), default=0) + slow
        keyed = slow or (operation is not Operation.INPUT and all(step.keyed for step in steps))
        self._steps += 1
        step = Step(
            self._steps, operation, name, shape, steps, ready, keyed, function, public, shift
        )
        return Secret(self, step, ready, unit)

    def _give(self, output: Output) -> None:
        if any(known.name == output.name for known in self.outputs):
            raise ValueError(f'the circuit already has an output "{output.name}"')
        self.outputs.append(output)


@dataclass(eq=False, slots=True)
class Secret:
    """An array of fixed-point numbers that no role knows. The integer ``unit`` stands for 1.

    A sum takes the finer unit of its terms, and a product the product of the units. Sums, indexing
    and public factors cost nothing. A product of two secrets, by ``*``, ``@`` or ``dot``, takes a
    round and sends up to three words for each of its *outputs*.

    Look-ups need a range: each entry is smaller in size than ``bound``, and not negative unless
    ``signed``. Indexing and reshaping keep the range. After arithmetic, state it with ``within``.
    """

    __array_ufunc__ = None  # so that an ndarray on the left defers to this class

    circuit: Circuit
    step: Step
    ready: int
    unit: float = 1
    bound: float = math.inf
    signed: bool = True

    def within(self, bound: float, *, signed: bool = True) -> "Secret":
        """The same numbers, with a range that nothing checks. Look-ups wrap around beyond it."""
        return Secret(self.circuit, self.step, self.ready, self.unit, bound, signed)

    def read_as(self, unit: float) -> "Secret":
        """The same integers, read as numbers of another fixed point."""
        bound = self.bound * self.unit / unit
        return Secret(self.circuit, self.step, self.ready, unit, bound, self.signed)

    @property
    def integers(self) -> "Secret":
        return self.read_as(1)

    def to(self, unit: float) -> "Secret":
        """The same numbers in a unit that is a whole multiple, or smaller by a power of 2.

        It takes no round. A smaller unit rounds up or down at random, without bias. An integer x
        then goes wholly wrong with probability |x| / 2^k, so that is for 64-bit words.
        """
        ratio = unit / self.unit
        if ratio % 1 == 0:
            return self if ratio == 1 else (self * int(ratio)).read_as(unit)
        if (shift := -math.log2(ratio)) % 1:
            raise ValueError(f"cannot bring a unit of {self.unit} to one of {unit}")
        record, fresh = self.circuit.record, [self.refreshed()]
        return record(Operation.RESCALE, "rescale", self.shape, fresh, shift=int(shift), unit=unit)

    def apply(
        self, function: Callable[[Floats], ArrayLike], unit: float = 1, *, step: float = 0
    ) -> "Secret":
        """A public function of each entry, rounded to ``unit``, by one look-up over the range.

        The argument is first rounded at random, to a grid no coarser than ``step``. A function
        with several results gives them along a new first axis.
        """
        grid = self.grid(step)
        return self.lookup(function(grid.points), grid.shift, unit)

    def grid(self, step: float = 0) -> LookupGrid:
        return LookupGrid.covering(self.unit, self.bound, step, signed=self.signed)

    def lookup(self, values: ArrayLike, shift: int = 0, unit: float = 1) -> "Secret":
        """``Circuit.lookup`` in a table of numbers, with their range as that of the result."""
        table = _rounded(values, unit)
        found = self.circuit.lookup(self, table, shift, unit)
        return found.within((abs(table).max() + 1) / unit, signed=table.min() < 0)

    @property
    def shape(self) -> Shape:
        return self.step.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("no role knows a secret, so nothing can branch on it")

    def __add__(self, other: "Operand") -> "Secret":
        return self._elementwise("add", np.add, other)

    __radd__ = __add__

    def __sub__(self, other: "Operand") -> "Secret":
        return self._elementwise("subtract", np.subtract, other)

    def __rsub__(self, other: ArrayLike) -> "Secret":
        return self.circuit.constant(other, self.unit) - self

    def __neg__(self) -> "Secret":
        return self._linear("negate", self.shape, np.negative)

    def __mul__(self, other: "Operand") -> "Secret":
        """By a secret, by public integers, or by a positive float, which only changes the unit."""
        if isinstance(other, Secret):
            shape = _broadcast(self.shape, other.shape)
            return self._product("multiply", shape, other, kernels.add_multiple)
        if isinstance(other, float):
            return self.read_as(self.unit / other)
        factor = self.circuit.words(other)
        shape = _broadcast(self.shape, factor.shape)
        return self._linear("scale", shape, partial(np.multiply, factor), factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Secret":
        """By a positive public number, which only changes the unit. ``Backend`` divides secrets."""
        return self.read_as(self.unit * divisor)

    def __matmul__(self, other: "Operand") -> "Secret":
        """Of matrices and vectors. It is fastest with the long axis last: a @ b.T, or a @ b."""
        right = other if isinstance(other, Secret) else self.circuit.words(other)
        if len(self.shape) == 1:
            return (self[None] @ right)[0]
        if len(right.shape) == 1:
            return (self @ right[None].T)[:, 0]
        shape = _product_shape(self.shape, right.shape)
        if not isinstance(right, Secret):
            return self._linear("times", shape, lambda x: kernels.matmul(x, right), right)
        if right.step.name == "transpose":
            return self.inner(right.T)
        base, rows = right.taken_from()
        return self._product(
            "add_matmul", shape, base, partial(kernels.add_matmul, rows=rows), rows
        )

    def inner(self, other: "Secret") -> "Secret":
        """``self @ other.T``, for matrices."""
        base, rows = other.taken_from()
        add = partial(kernels.add_inner, rows=rows)
        return self._product("add_inner", (len(self), len(other)), base, add, rows)

    def taken_from(self) -> tuple["Secret", Int64s | None]:
        """The matrix that these rows were chosen from, if any, and which. That spares a copy."""
        if self.step.name != "take":
            return self, None
        return replace(self, step=self.step.operands[0]), self.step.public

    def matmuls(self, other: "Operand", rows: Int64s) -> "Secret":
        """``self[k] @ other[rows[k]]`` for every k, in one step and with no copy of the rows."""
        if len(self.shape) != 3 or rows.shape != self.shape[::2]:
            raise ValueError("needs a row of the other for each column of each matrix")
        right = other if isinstance(other, Secret) else self.circuit.words(other)
        shape, add = (*self.shape[:2], right.shape[1]), partial(kernels.add_matmuls, rows=rows)
        if isinstance(right, Secret):
            return self._product("matmuls", shape, right, add, rows)
        taken = right[rows]
        return self._linear("times each", shape, lambda x: x @ taken, taken)

    def dot(self, other: "Secret", axis: int) -> "Secret":
        """``(self * other).sum(axis)``, at the cost of the sums alone."""
        shape = _without(_broadcast(self.shape, other.shape), axis)

        def add(x: Words, y: Words, out: Words) -> None:
            out += _sum(x * y, axis)

        return self._product(f"dot {axis}", shape, other, add)

    def split(self, part: "Secret", axis: int) -> "Secret":
        """``concatenate([part, self - part], axis)``, with one copy fewer."""
        if (part.shape, part.unit) != (self.shape, self.unit):
            raise ValueError("needs a part of the same shape and unit")
        shape = list(self.shape)
        shape[axis] *= 2

        def divide(whole: Words, first: Words) -> Words:
            both = np.empty(shape, whole.dtype)
            halves = np.split(both, 2, axis)
            halves[0][...] = first
            np.subtract(whole, first, out=halves[1])
            return both

        return _combined(f"divide {axis}", tuple(shape), [self, part], divide)

    def __getitem__(self, index: Any) -> "Secret":
        """By integers, slices and None; or by one public array of positions on the first axis."""
        if isinstance(index, np.ndarray | list):
            rows = np.arange(len(self))[index]
            name = "take" if rows.ndim == 1 else "gather"
            shape = (*rows.shape, *self.shape[1:])
            return self._rearranged(name, shape, operator.itemgetter(rows), rows)
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(int(part) if isinstance(part, np.integer) else part for part in parts)
        if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            raise TypeError("an array of positions must be the only index")
        shape = np.empty(self.shape, _NO_BYTES)[parts].shape
        return self._rearranged(f"index {parts}", shape, operator.itemgetter(parts))

    @property
    def T(self) -> "Secret":
        if self.step.name == "transpose":
            return replace(self, step=self.step.operands[0])
        return self._rearranged("transpose", self.shape[::-1], np.transpose)

    def transpose(self, *axes: int) -> "Secret":
        shape = tuple(self.shape[axis] for axis in axes)
        return self._rearranged(f"axes {axes}", shape, lambda x: x.transpose(axes))

    def reshape(self, *shape: int) -> "Secret":
        known = math.prod(size for size in shape if size >= 0)
        shape = tuple(size if size >= 0 else math.prod(self.shape) // known for size in shape)
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        return self._rearranged("reshape", shape, lambda x: x.reshape(shape))

    def sum(self, axis: int | None = None) -> "Secret":
        shape = () if axis is None else _without(self.shape, axis)
        return self._linear(f"sum {axis}", shape, lambda x: _sum(x, axis))

    def cumsum(self) -> "Secret":
        """Running sums along the first axis."""
        return self._linear("cumsum", self.shape, lambda x: x.cumsum(axis=0, dtype=x.dtype))

    def after(self, other: "Secret") -> "Secret":
        """The same value, held back until ``other`` exists: that bounds a round's memory."""
        return replace(self, ready=max(self.ready, other.ready))

    def refreshed(self) -> "Secret":
        """The same value, masked from the circuit's key, so that a seeded run rounds alike.

        It takes a round for an input or its sums, and every rounding of one would take it again.
        """
        return self if self.step.keyed else self * self.circuit.constant(1)

    def _elementwise(self, name: str, function: np.ufunc, other: "Operand") -> "Secret":
        right = other if isinstance(other, Secret) else self.circuit.constant(other, self.unit)
        return _combined(name, _broadcast(self.shape, right.shape), [self, right], function)

    def _linear(
        self, name: str, shape: Shape, function: Callable[..., Any], public: Any = None
    ) -> "Secret":
        record = self.circuit.record
        return record(Operation.LINEAR, name, shape, [self], function, public, unit=self.unit)

    def _rearranged(
        self, name: str, shape: Shape, function: Callable[..., Any], public: Any = None
    ) -> "Secret":
        return self._linear(name, shape, function, public).within(self.bound, signed=self.signed)

    def _product(
        self, name: str, shape: Shape, other: "Secret", add: Callable[..., None], public: Any = None
    ) -> "Secret":
        record, unit = self.circuit.record, self.unit * other.unit
        return record(Operation.PRODUCT, name, shape, [self, other], add, public, unit=unit)


Operand = Secret | ArrayLike


def concatenate(parts: Sequence[Secret], axis: int = 0) -> Secret:
    if len({_without(part.shape, axis) for part in parts}) != 1:
        raise ValueError("needs arrays that differ only along the axis")
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return _combined(f"join {axis}", tuple(shape), parts, lambda *x: np.concatenate(x, axis))


def stack(parts: Sequence[Secret]) -> Secret:
    return concatenate([part[None] for part in parts])


def _combined(
    name: str, shape: Shape, parts: Sequence[Secret], function: Callable[..., Any]
) -> Secret:
    """A linear function of several secrets, which are first brought to the finest unit."""
    unit = max(part.unit for part in parts)
    alike = [part.to(unit) for part in parts]
    return parts[0].circuit.record(Operation.LINEAR, name, shape, alike, function, unit=unit)


def _rounded(numbers: ArrayLike, unit: float) -> NDArray[np.int64]:
    return np.asarray(np.rint(np.asarray(numbers, np.float64) * unit), np.int64)


def _sum(words: Words, axis: int | None) -> Words:
    return np.asarray(words.sum(axis, dtype=words.dtype))


def _without(shape: Shape, axis: int) -> Shape:
    axis = range(len(shape))[axis]
    return shape[:axis] + shape[axis + 1 :]


def _product_shape(left: Shape, right: Shape) -> Shape:
    if len(left) != 2 or len(right) != 2 or left[1] != right[0]:
        raise ValueError(f"cannot multiply matrices of shapes {left} and {right}")
    return left[0], right[1]
