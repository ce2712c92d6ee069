"""Arrays of large residues, and the bulk operations that all our Paillier arithmetic reduces to.

A residue is a row of little-endian 64-bit limbs, which is GMP's own layout and ours on the wire.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import gmpy2
import numpy as np

from fedvrl.arrays import Int64s, Limbs


class Kernels(NamedTuple):
    """The loops of ``multiply_into`` and ``divide``. They check nothing."""

    multiply: Callable[[Limbs, Int64s, Limbs, Int64s, Limbs], None]
    divide: Callable[[Limbs, Limbs, Limbs, Limbs], None]


def limb_count(modulus: int) -> int:
    return -(-modulus.bit_length() // 64)


def to_limbs(values: Iterable[int], modulus: int) -> Limbs:
    """Residues of ``modulus`` as an array of shape (count, limbs)."""
    width = limb_count(modulus)
    data = bytearray().join(value.to_bytes(8 * width, "little") for value in values)
    return np.frombuffer(data, "<u8").reshape(-1, width)


def from_limbs(limbs: Limbs) -> list[int]:
    """The integers in an array, flattened in row order."""
    data, size = limbs.tobytes(), 8 * limbs.shape[-1]
    return [int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size)]


def ones(count: int, modulus: int) -> Limbs:
    result = np.zeros((count, limb_count(modulus)), np.uint64)
    result[:, 0] = 1
    return result


def multiply_into(
    products: Limbs, targets: Int64s, factors: Limbs, sources: Int64s, modulus: int
) -> None:
    """For each i in turn, ``products[targets[i]] *= factors[sources[i]]`` modulo ``modulus``.

    Both arrays have shape (count, limbs). They may be the same array, and a step then sees the
    steps before it. Factors may have fewer limbs than the modulus, and cost less if they do.
    """
    width = limb_count(modulus)
    if products.ndim != 2 or products.shape[1] != width or not products.flags.carray:
        raise ValueError("products must be a writable, contiguous array of whole residues")
    if factors.ndim != 2 or not 0 < factors.shape[1] <= width or targets.shape != sources.shape:
        raise ValueError("factors must be residues, with one source for each target")
    for indices, array in ((targets, products), (sources, factors)):
        if indices.size and not 0 <= indices.min() <= indices.max() < len(array):
            raise IndexError("an index lies outside its array")
    _kernels().multiply(
        products,
        np.ascontiguousarray(targets, np.int64).ravel(),
        np.ascontiguousarray(factors),
        np.ascontiguousarray(sources, np.int64).ravel(),
        to_limbs([modulus], modulus)[0],
    )


def divide(values: Limbs, divisor: int) -> tuple[Limbs, Limbs]:
    """The quotients and remainders of (count, limbs) values, which have no fewer limbs."""
    width = limb_count(divisor)
    if values.ndim != 2 or not 0 < width <= values.shape[1]:
        raise ValueError("values must be rows of at least as many limbs as a positive divisor")
    quotients = np.empty((len(values), values.shape[1] - width + 1), np.uint64)
    remainders = np.empty((len(values), width), np.uint64)
    limbs = to_limbs([divisor], divisor)[0]
    _kernels().divide(quotients, remainders, np.ascontiguousarray(values), limbs)
    return quotients, remainders


def multiply_slowly(
    products: Limbs, targets: Int64s, factors: Limbs, sources: Int64s, modulus: Limbs
) -> None:
    divisor = gmpy2.mpz.from_bytes(modulus.tobytes(), "little")
    for target, source in zip(targets.tolist(), sources.tolist(), strict=True):
        left = gmpy2.mpz.from_bytes(products[target].tobytes(), "little")
        right = gmpy2.mpz.from_bytes(factors[source].tobytes(), "little")
        product = (left * right % divisor).to_bytes(modulus.nbytes, "little")
        products[target] = np.frombuffer(product, "<u8")


def divide_slowly(quotients: Limbs, remainders: Limbs, values: Limbs, divisor: Limbs) -> None:
    [by] = from_limbs(divisor)
    for i, value in enumerate(from_limbs(values)):
        for row, part in zip((quotients[i], remainders[i]), divmod(value, by), strict=True):
            row[:] = np.frombuffer(part.to_bytes(row.nbytes, "little"), "<u8")


PLAIN = Kernels(multiply_slowly, divide_slowly)
"""On one core: the compiled loops' oracle, and their stand-in where they cannot load."""


@cache
def _kernels() -> Kernels:
    from fedvrl.crypto.paillier.gmp import compile_kernels

    return Kernels(*compile_kernels() or PLAIN)
