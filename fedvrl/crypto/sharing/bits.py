"""Secret bits, packed into words along the last axis. Their shares combine by XOR.

The lowest bits of a value's shares are shares of its lowest bit, so packing costs nothing. An AND
then sends three bits where a product sends three words. Only ``widened`` costs words again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing import kernels
from fedvrl.crypto.sharing.circuit import Circuit, Secret, concatenate
from fedvrl.crypto.sharing.steps import Operation, Shape, packed_shape


def packed_input(circuit: Circuit, name: str, rows: int, count: int) -> Secret:
    """So many ``rows`` of ``count`` bits, which the roles already hold in shares."""
    bits = circuit.input(name, packed_shape((rows, count), circuit.dtype))
    bits.step.packed = True
    return bits


def packed(x: Secret) -> Secret:
    """Of 1 and 0."""
    shape = packed_shape(x.shape, x.circuit.dtype)
    pack = partial(kernels.pack, dtype=x.circuit.dtype)
    return x.circuit.record(Operation.LINEAR, "pack", shape, [x], pack)


def widened(bits: Secret, count: int) -> Secret:
    """The first ``count`` bits, each as a word of 1 or 0.

    That takes a round, which is the same one if they come straight from a product.
    """
    circuit = bits.circuit
    step = (bits if bits.step.operation is Operation.AND else both(bits, ones(circuit))).step
    operands = [Secret(circuit, each, step.ready - 1) for each in step.operands]
    name, shape = f"{step.name}, as words", (*bits.shape[:-1], count)
    words = circuit.record(Operation.WIDEN, name, shape, operands, step.function, step.public)
    return words.within(2, signed=False)


def ones(circuit: Circuit) -> Secret:
    return circuit.constant(~np.zeros(1, circuit.dtype))


def divided(whole: Secret, part: Secret) -> Secret:
    """As ``Secret.split``, along the last axis but one."""
    rest = part.circuit.record(Operation.LINEAR, "xor", part.shape, [whole, part], np.bitwise_xor)
    return concatenate([part, rest], axis=-2)


def both(a: Secret, b: Secret) -> Secret:
    def add(x: Words, y: Words, out: Words) -> None:
        out ^= x & y

    return _product("and", np.broadcast_shapes(a.shape, b.shape), a, b, add)


def within_any(nodes: Secret, bits: Secret) -> Secret:
    """Each row's bit at its own node, for disjoint ``nodes``. Both are (1, nodes, words)."""

    def add(x: Words, y: Words, out: Words) -> None:
        out ^= np.bitwise_xor.reduce(x & y, axis=1)

    return _product("within any", (1, bits.shape[2]), nodes, bits, add)


def chosen(choices: Secret, bits: Secret, rows: Int64s) -> Secret:
    """As ``Secret.matmuls``, for one-hot ``choices`` that are words."""
    shape, add = (*choices.shape[:2], bits.shape[1]), partial(kernels.xor_chosen, rows=rows)
    return _product("choose", shape, choices, bits, add, rows)


def _product(
    name: str, shape: Shape, a: Secret, b: Secret, add: Callable[..., None], public: Any = None
) -> Secret:
    return a.circuit.record(Operation.AND, name, shape, [a, b], add, public)
