"""Secret arrays that read like NumPy's, and the circuit that records what is done with them.

A learner is a plain function of ``Secret`` arrays. Calling it computes nothing: it lists steps,
from shapes and public settings alone. So every role lists the same steps by itself, no step can
depend on a secret, and steps that do not depend on each other share a round.

Values are signed integers modulo 2^32 or 2^64. A fixed point is the learner's own affair.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedvrl.crypto.masks import Words
from fedvrl.crypto.sharing import kernels
from fedvrl.crypto.sharing.steps import Operation, Output, Shape, Step

TABLE = "table"
"""The name of the input that a hidden join ends in: (terms, links)."""

LEAST_TABLE = 8
"""Shorter tables are repeated, so that a query is whole bytes."""


class Circuit:
    """The steps of one computation, with what it takes in and gives out."""

    def __init__(self, word_bytes: int) -> None:
        self.dtype: np.dtype[np.unsignedinteger[Any]] = np.dtype(f"<u{word_bytes}")
        self.word_bits = 8 * word_bytes
        self.outputs: list[Output] = []
        self._steps = 0

    def input(self, name: str, shape: Shape) -> "Secret":
        """An array that is w + r already: both helpers have w, and the coordinator has r."""
        return self.record(Operation.INPUT, name, shape)

    def stored(self, name: str, shape: Shape) -> "Secret":
        """An array that an earlier circuit left with the helpers by ``keep``. One round."""
        return self.record(Operation.STORED, name, shape)

    def constant(self, value: ArrayLike) -> "Secret":
        words = self.words(value)
        return self.record(Operation.CONSTANT, "constant", words.shape, public=words)

    def open(self, name: str, value: "Secret", *, to: str) -> None:
        """Show a value to one role, once every step is done. Nothing else shows anything."""
        self._give(Output(name, value.step, to))

    def keep(self, name: str, value: "Secret") -> None:
        """Leave each helper a uniform array. The two add up to the value."""
        self._give(Output(name, value.step, None))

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
    ) -> "Secret":
        steps, slow = tuple(operand.step for operand in operands), operation.takes_a_round
        ready = max((operand.ready for operand in operands), default=0) + slow
        keyed = slow or (operation is not Operation.INPUT and all(step.keyed for step in steps))
        self._steps += 1
        step = Step(
            self._steps, operation, name, shape, steps, ready, keyed, function, public, shift
        )
        return Secret(self, step, ready)

    def _give(self, output: Output) -> None:
        if any(known.name == output.name for known in self.outputs):
            raise ValueError(f'the circuit already has an output "{output.name}"')
        self.outputs.append(output)


class Secret:
    """An array of integers that no role knows.

    Sums, indexing and products with public integers cost nothing. A product of two secrets, by
    ``*``, ``@`` or ``dot``, takes a round and sends up to three words for each of its *outputs*.
    """

    __array_ufunc__ = None  # so that an ndarray on the left defers to this class
    __slots__ = ("circuit", "ready", "step")

    def __init__(self, circuit: Circuit, step: Step, ready: int) -> None:
        self.circuit, self.step, self.ready = circuit, step, ready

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

    def __rsub__(self, other: "Operand") -> "Secret":
        return self.circuit.constant(other) - self  # type: ignore[arg-type]

    def __neg__(self) -> "Secret":
        return self._linear("negate", self.shape, np.negative)

    def __mul__(self, other: "Operand") -> "Secret":
        if isinstance(other, Secret):
            shape = np.broadcast_shapes(self.shape, other.shape)
            return self._product("multiply", shape, other, kernels.add_multiple)
        factor = self.circuit.words(other)
        shape = np.broadcast_shapes(self.shape, factor.shape)
        return self._linear("scale", shape, partial(np.multiply, factor), factor)

    __rmul__ = __mul__

    def __lshift__(self, bits: int) -> "Secret":
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> "Secret":
        """Divide by 2^bits, rounding up or down at random and without bias. It takes no round.

        An entry x goes wholly wrong with probability |x| / 2^k, so this is for 64-bit words.
        ``lookup`` has a shift that never does.
        """
        if not bits:
            return self
        operands = [self.refreshed()]
        return self.circuit.record(Operation.RESCALE, "rescale", self.shape, operands, shift=bits)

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
        # Neither a transpose nor a choice of rows is copied: the kernels read through them.
        step, kernel, rows = right.step, kernels.add_matmul, None
        if step.name == "transpose":
            step, kernel = step.operands[0], kernels.add_inner
        if step.name == "take":
            step, rows = step.operands[0], step.public
        base = Secret(self.circuit, step, right.ready)
        return self._product(kernel.__name__, shape, base, partial(kernel, rows=rows), rows)

    def __rmatmul__(self, other: ArrayLike) -> "Secret":
        left = self.circuit.words(other)
        if left.ndim == 1:
            return (left[None] @ self)[0]
        if len(self.shape) == 1:
            return self @ left.T
        shape = _product_shape(left.shape, self.shape)
        return self._linear("matrix", shape, partial(kernels.matmul, left), left)

    def dot(self, other: "Secret", axis: int) -> "Secret":
        """``(self * other).sum(axis)``, at the cost of the sums alone."""
        shape = _without(np.broadcast_shapes(self.shape, other.shape), axis)

        def add(x: Words, y: Words, out: Words) -> None:
            out += _sum(x * y, axis)

        return self._product(f"dot {axis}", shape, other, add)

    def divided(self, part: "Secret", axis: int) -> "Secret":
        """``concatenate([part, self - part], axis)``, with one copy fewer."""
        if part.shape != self.shape:
            raise ValueError(f"{part.shape} is no part of {self.shape}")
        shape = list(self.shape)
        shape[axis] *= 2

        def divide(whole: Words, first: Words) -> Words:
            both = np.empty(shape, whole.dtype)
            halves = np.split(both, 2, axis)
            halves[0][...] = first
            np.subtract(whole, first, out=halves[1])
            return both

        name = f"divide {axis}"
        return self.circuit.record(Operation.LINEAR, name, tuple(shape), [self, part], divide)

    def lookup(self, table: ArrayLike, shift: int = 0) -> "Secret":
        """``table[..., (self >> shift) % size]``, for a public table whose size is a power of 2.

        It takes a round, and sends ``size`` bits for each entry besides its outputs. The shift
        rounds as ``>>`` does, exactly where nothing is cut off, and never goes wrong.
        """
        words = self.circuit.words(table)
        size = words.shape[-1]
        if size & (size - 1) or size << shift > 1 << self.circuit.word_bits:
            raise ValueError("needs a table of 2^b entries, with b + shift within the word")
        if size < LEAST_TABLE:
            words = np.tile(words, LEAST_TABLE // size)
        operands, shape = [self.refreshed() if shift else self], (*words.shape[:-1], *self.shape)
        return self.circuit.record(Operation.LOOKUP, "lookup", shape, operands, None, words, shift)

    def __getitem__(self, index: Any) -> "Secret":
        """By integers, slices and None; or by one public array of positions on the first axis."""
        if isinstance(index, np.ndarray | list):
            rows = np.arange(len(self))[index]
            name = "take" if rows.ndim == 1 else "gather"
            shape = (*rows.shape, *self.shape[1:])
            return self._linear(name, shape, operator.itemgetter(rows), rows)
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(int(part) if isinstance(part, np.integer) else part for part in parts)
        if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            raise TypeError("an array of positions must be the only index")
        shape = np.broadcast_to(np.False_, self.shape)[parts].shape
        return self._linear(f"index {parts}", shape, operator.itemgetter(parts))

    @property
    def T(self) -> "Secret":
        if self.step.name == "transpose":
            return Secret(self.circuit, self.step.operands[0], self.ready)
        return self._linear("transpose", self.shape[::-1], np.transpose)

    def reshape(self, *shape: int) -> "Secret":
        known = math.prod(size for size in shape if size >= 0)
        shape = tuple(size if size >= 0 else math.prod(self.shape) // known for size in shape)
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        return self._linear("reshape", shape, lambda x: x.reshape(shape))

    def sum(self, axis: int | None = None) -> "Secret":
        shape = () if axis is None else _without(self.shape, axis)
        return self._linear(f"sum {axis}", shape, lambda x: _sum(x, axis))

    def after(self, other: "Secret") -> "Secret":
        """The same value, held back until ``other`` exists: that bounds a round's memory."""
        return Secret(self.circuit, self.step, max(self.ready, other.ready))

    def refreshed(self) -> "Secret":
        """Under a mask from the helpers' key, which decides how it rounds: so a seeded run repeats.

        It takes a round for an input or its sums. Rounding one asks for it each time.
        """
        return self if self.step.keyed else self * self.circuit.constant(1)

    def _elementwise(self, name: str, function: np.ufunc, other: "Operand") -> "Secret":
        right = other if isinstance(other, Secret) else self.circuit.constant(other)
        shape = np.broadcast_shapes(self.shape, right.shape)
        return self.circuit.record(Operation.LINEAR, name, shape, [self, right], function)

    def _linear(
        self,
        name: str,
        shape: Shape,
        function: Callable[..., Any],
        public: NDArray[Any] | None = None,
    ) -> "Secret":
        return self.circuit.record(Operation.LINEAR, name, shape, [self], function, public)

    def _product(
        self,
        name: str,
        shape: Shape,
        other: "Secret",
        function: Callable[..., None],
        public: NDArray[Any] | None = None,
    ) -> "Secret":
        return self.circuit.record(Operation.PRODUCT, name, shape, [self, other], function, public)


Operand = Secret | ArrayLike


def concatenate(parts: Sequence[Secret], axis: int = 0) -> Secret:
    if len({_without(part.shape, axis) for part in parts}) != 1:
        raise ValueError("needs arrays that differ only along the axis")
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return parts[0].circuit.record(
        Operation.LINEAR, f"join {axis}", tuple(shape), parts, lambda *x: np.concatenate(x, axis)
    )


def stack(parts: Sequence[Secret]) -> Secret:
    return concatenate([part[None] for part in parts])


def _sum(words: Words, axis: int | None) -> Words:
    return np.asarray(words.sum(axis, dtype=words.dtype))


def _without(shape: Shape, axis: int) -> Shape:
    axis = range(len(shape))[axis]
    return shape[:axis] + shape[axis + 1 :]


def _product_shape(left: Shape, right: Shape) -> Shape:
    if len(left) != 2 or len(right) != 2 or left[1] != right[0]:
        raise ValueError(f"cannot multiply matrices of shapes {left} and {right}")
    return left[0], right[1]
