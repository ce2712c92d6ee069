"""Matrices of integers modulo a number of 189 bits, in a residue number system.

The modulus is a product of small primes, and a matrix is held as its residues, of shape (primes,
rows, columns). Each prime's arithmetic is apart from the others', and is exact in BLAS.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.crypto.randomness import Stream, derive_key

PRIMES: tuple[int, ...]
PRIMES = (2097143, 2097133, 2097131, 2097097, 2097091, 2097083, 2097047, 2097041, 2097031)

Residues = Int64s

_EXACT_TERMS = 2048  # so many products of two residues add up exactly in a float
_MANTISSA = 53
_POWERS_OF_TWO = np.array([[pow(2, power, prime) for power in range(190)] for prime in PRIMES])
_WORD = np.dtype("<u8")
_NOISE_CHUNK = 48


@dataclass(frozen=True)
class Ring:
    """The arithmetic of the primes in ``span``. Sums may be left unreduced until a ``matmul``."""

    span: slice

    @classmethod
    def whole(cls) -> "Ring":
        return cls(slice(0, len(PRIMES)))

    @property
    def primes(self) -> Int64s:
        return np.array(PRIMES[self.span])[:, None, None]

    def reduce(self, values: Int64s) -> Residues:
        """From a matrix, or from one for each prime. NumPy divides faster than it takes a rest."""
        residues = np.empty((len(self.primes), *values.shape[-2:]), np.int64)
        each = zip(np.broadcast_to(values, residues.shape), PRIMES[self.span], strict=True)
        for at, (value, prime) in enumerate(each):
            np.subtract(value, value // prime * prime, out=residues[at])
        return residues

    def of(self, values: Floats | Integers | Bools) -> Residues:
        """A matrix's entries, rounded to integers. Floats may be far beyond 64 bits."""
        if values.dtype.kind != "f":
            return self.reduce(values.astype(np.int64, copy=False))
        shifts = np.maximum(np.frexp(values)[1] - _MANTISSA, 0)
        mantissas = self.reduce(np.rint(np.ldexp(values, -shifts)).astype(np.int64))
        return self.reduce(mantissas * _POWERS_OF_TWO[self.span][:, shifts])

    def matmul(self, left: Residues, right: Residues) -> Residues:
        """Of reduced operands."""
        total = np.zeros((len(left), left.shape[1], right.shape[2]), np.int64)
        for start in range(0, left.shape[2], _EXACT_TERMS):
            span = slice(start, start + _EXACT_TERMS)
            product = left[:, :, span].astype(np.float64) @ right[:, span].astype(np.float64)
            total += product.astype(np.int64)
        return self.reduce(total)

    def uniform(self, key: bytes, shape: tuple[int, ...]) -> Residues:
        """A mask from a key. A prime's part is the same in every span."""
        stream, places = Stream(key), range(self.span.start, self.span.stop)
        words = np.stack([stream.read(place << 64, shape, _WORD) for place in places])
        return self.reduce(words.view(np.int64))

    def masks(self, key: bytes, shapes: Sequence[tuple[int, ...]]) -> list[Residues]:
        """Independent ones, of these shapes."""
        return [self.uniform(derive_key(key, str(at)), shape) for at, shape in enumerate(shapes)]

    def noise(self, key: bytes, shape: tuple[int, ...], bits: int) -> Residues:
        """Uniform integers of ``bits`` bits, centred on zero."""
        stream, total = Stream(key), self.of(np.full((1, 1), -(2.0 ** (bits - 1))))
        for low in range(0, bits, _NOISE_CHUNK):
            chunk = stream.read(low << 64, shape, _WORD) >> 64 - min(_NOISE_CHUNK, bits - low)
            weight = _POWERS_OF_TWO[self.span, low, None, None]
            total = total + self.reduce(chunk.view(np.int64)) * weight
        return self.reduce(total)


def to_floats(residues: Residues) -> Floats:
    """The signed integers that have these residues of all the primes (Garner's algorithm)."""
    rest, total, weight = residues, np.zeros(residues.shape[1:]), 1.0
    for at, prime in enumerate(PRIMES):
        digit = (rest[0] + prime // 2) % prime - prime // 2
        total, weight = total + weight * digit, weight * prime
        inverses = np.array([pow(prime, -1, later) for later in PRIMES[at + 1 :]], np.int64)
        rest = Ring(slice(at + 1, len(PRIMES))).reduce((rest[1:] - digit) * inverses[:, None, None])
    return total
