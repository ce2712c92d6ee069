"""Long inner products of shared vectors modulo 2^32, from ring learning with errors (ring-LWE).

This is the non-interactive inner product of Couteau and Zarezadeh (2022), over a ring. A column x
is encrypted once, under a ternary key s of its own: b = a s + e + round(q x / 2^32). For a vector
v, the other party sends a hash, alpha = a* v + a0* u + e', where a*(X) = a(1/X) and u is fresh and
ternary. Then <(u, v), b> - <alpha, s> is about q <v, x> / 2^32, and each party rounds its own term.
Nothing is ever decrypted. A sum comes out one too high or too low about once in 500 times.
Where one party knows a small v, the same gives a product modulo 2^64 but for its lowest bits.

The ring has degree 4,096, q is under 2^90 and the noise has a deviation of 3.2. The Homomorphic
Encryption Standard (2018) allows q up to 2^109 for 128 bits of security. This code is unaudited.

A vector is laid out as (degree, lanes), one polynomial in each lane. The last lane is a0's.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import gmpy2
import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import compiled
from fedvrl.crypto.oblivious.transfers import Channel, Exchange, received
from fedvrl.crypto.randomness import Words, derive_key, words

Residues = NDArray[np.uint32]
Small = NDArray[np.int32]

DEGREE = 4096
PRIMES = tuple(islice(filter(gmpy2.is_prime, range((1 << 30) + 1 - 2 * DEGREE, 0, -2 * DEGREE)), 3))
MODULUS = PRIMES[0] * PRIMES[1] * PRIMES[2]
CIPHERTEXT_BYTES, HASH_BYTES = 10, 6
"""Of a coefficient as it is sent: its leading bits, as a fraction of q."""

ROUGHNESS = 2**20

Sides = tuple[int, ...]
BOTH: Sides = (0, 1)

_VECTORS_AT_ONCE = 16
_COINS = (1 << 21) - 1  # the noise is the difference of two counts of so many bits
_IN_CACHE = 2048


@dataclass(frozen=True)
class Columns:
    """This party's ``keys`` to its shares, and the other's ciphertexts with its own shares added.

    ``high`` and ``low`` are each coefficient's leading 64 bits, and the 16 after those.
    """

    keys: NDArray[np.int8]
    high: NDArray[np.uint64]
    low: NDArray[np.uint16]


@dataclass(frozen=True)
class Hashed:
    """This party's shares of some vectors with their blinding, and the other's hashes."""

    vectors: Small
    hashes: NDArray[np.uint64]


def coefficients(rows: int) -> int:
    """How many a vector of so many rows takes."""
    return DEGREE * (1 + -(-rows // DEGREE))


def encrypt(
    channel: Channel, columns: Words, senders: Sides = BOTH, word_bytes: int = 4
) -> Exchange[Columns]:
    """One flight, for the lowest ``word_bytes`` of shares of (columns, rows)."""
    laid, count = _laid_out(columns, word_bytes), len(columns)
    shapes = [
        (count, laid[0].size * (side in senders)) for side in (channel.side, 1 - channel.side)
    ]
    high, low = np.empty(shapes[0], np.uint64), np.empty(shapes[0], np.uint16)
    keys = ternary(channel, (count, DEGREE * (channel.side in senders)))
    if high.size:
        _encrypt(channel, keys, laid, high, low)
    theirs = yield [high, low]
    high = received(theirs[0], shapes[1], high.dtype).copy()
    if high.size:
        high.view(laid.dtype).reshape(*high.shape, -1)[:, :, -1] += laid.reshape(count, -1)
    low = received(theirs[1], shapes[1], low.dtype).copy()  # a view would keep the whole message
    return Columns(keys.astype(np.int8), high, low)


def hash_vectors(
    channel: Channel, vectors: Words | Small, senders: Sides = BOTH
) -> Exchange[Hashed]:
    """One flight, for (vectors, rows). A hash hides its vector, as a ring-LWE sample."""
    count = len(vectors)
    laid, limbs = np.zeros((count, 0), np.int32), np.zeros((count, 0, 4), np.uint16)
    if channel.side in senders:
        laid = _laid_out(vectors, 4).view(np.int32)
        laid[:, :, -1] = ternary(channel, (count, DEGREE))
        limbs = _hashes(channel, laid).view(np.uint16).reshape(count, DEGREE, 4)
    [theirs] = yield [limbs[:, :, 1:].copy()]
    limbs = np.zeros((count, DEGREE * (1 - channel.side in senders), 4), np.uint16)
    limbs[:, :, 1:] = received(theirs, (*limbs.shape[:2], 3), np.uint16)
    return Hashed(laid.reshape(count, laid[0].size), limbs.view(np.uint64)[:, :, 0])


def inner_products(hashed: Sequence[Hashed], columns: Sequence[tuple[Columns, int]]) -> Words:
    """Shares of (vectors, columns) modulo 2^32, with no message."""
    ours, theirs = _terms(hashed, columns) + (1 << 31) >> 32
    return np.asarray(ours - theirs).astype(np.uint32)


def rough_products(hashed: Sequence[Hashed], columns: Sequence[tuple[Columns, int]]) -> Words:
    """The same modulo 2^64, with an error of about ``ROUGHNESS``. The vectors are not shares."""
    ours, theirs = _terms(hashed, columns)
    return np.asarray(ours - theirs).astype(np.uint64)


def _terms(hashed: Sequence[Hashed], columns: Sequence[tuple[Columns, int]]) -> Int64s:
    """(2, vectors, columns): <(u, v), b> and <alpha, s>. A column is a place in ``Columns``."""
    vectors = np.concatenate([each.vectors for each in hashed])
    hashes = np.concatenate([each.hashes for each in hashed]).view(np.int64)
    terms, dot = np.zeros((len(columns), len(vectors), 3), np.int64), compiled(_dot)
    for start in range(0, len(vectors), _VECTORS_AT_ONCE):
        some = slice(start, start + _VECTORS_AT_ONCE)
        for (own, at), out in zip(columns, terms[:, some], strict=True):
            high = own.high[at].view(np.int64)
            dot(vectors[some], high, own.low[at], hashes[some], own.keys[at], out)
    upper, lower, with_keys = terms.T
    return np.array([upper + (lower >> 16), with_keys])


def _encrypt(
    channel: Channel, keys: Small, laid: Words, high: NDArray[np.uint64], low: Words
) -> None:
    """round(q x / 2^k) is (q x - r) / 2^k, for a remainder r that is added in limbs of 32 bits."""
    bits, lanes = 8 * laid.itemsize, laid.shape[2]
    spectra, public = [_forward(keys.T, prime) for prime in PRIMES], _public(channel.salt, lanes)
    for at, column in enumerate(laid.reshape(len(laid), -1)):
        products = np.empty((len(PRIMES), len(column)), np.uint32)
        for own, spectrum, (a, _), prime in zip(products, spectra, public, PRIMES, strict=True):
            compiled(_multiply)(np.repeat(spectrum[:, at], lanes), a, np.uint32(prime), own)
            _transform(own, prime, inverse=True)
        remainders = column * column.dtype.type(MODULUS % 2**bits)
        limbs = remainders.view(np.int32).reshape(len(column), -1).T
        added = {0: noise(channel, len(column)), bits: limbs[0].copy()}
        if bits > 32:
            added[32] = limbs[1] + (limbs[0] < 0)
        _fractions(products, added, high[at], low[at])


def _hashes(channel: Channel, laid: Small) -> NDArray[np.uint64]:
    """(vectors, degree), rounded so that the lowest 16 bits can be cut."""
    sums = np.empty((len(PRIMES), DEGREE, len(laid)), np.uint32)
    for own, (_, a), prime in zip(sums, _public(channel.salt, laid.shape[2]), PRIMES, strict=True):
        for at, vector in enumerate(laid):
            compiled(_sum_lanes)(_forward(vector, prime), a, np.uint64(prime), own[:, at])
        _transform(own.ravel(), prime, inverse=True)
    size = sums[0].size
    high, low = np.empty(size, np.uint64), np.empty(size, np.uint16)
    _fractions(sums.reshape(-1, size), {0: noise(channel, size)}, high, low)
    return np.ascontiguousarray((high + np.uint64(1 << 15)).reshape(DEGREE, -1).T)


def _laid_out(values: Words | Small, word_bytes: int) -> NDArray[Any]:
    count, rows = values.shape
    lanes = coefficients(rows) // DEGREE - 1
    laid = np.zeros((count, DEGREE, lanes + 1), f"<u{word_bytes}")
    whole, rest = divmod(rows, lanes)
    laid[:, :whole, :lanes] = values[:, : rows - rest].reshape(count, whole, lanes)
    laid[:, whole : whole + 1, :rest] = values[:, None, rows - rest :]
    return laid


def ternary(channel: Channel, shape: tuple[int, ...]) -> Small:
    return np.asarray((channel.random(shape, np.uint32) % 3).view(np.int32) - 1)


def noise(channel: Channel, size: int) -> Small:
    heads, tails = np.bitwise_count(channel.random((2, size), np.uint32) & _COINS)
    return np.asarray(heads.astype(np.int32) - tails)


def _with_quotients(factors: NDArray[np.uint64], prime: int) -> Residues:
    """Factors, and below them Shoup's quotients, with which a product needs no division."""
    return np.array([factors, (factors << np.uint64(32)) // np.uint64(prime)], np.uint32)


@lru_cache(maxsize=4)
def _public(salt: bytes, lanes: int) -> list[tuple[Residues, Residues]]:
    """For each prime, the uniform a and a*, transformed. Reversing the roots gives a* from a."""
    found = []
    for prime in PRIMES:
        a = words(derive_key(salt, f"ring/{prime}/{lanes}"), DEGREE * lanes) % np.uint64(prime)
        mirrored = a.reshape(DEGREE, lanes)[::-1].astype(np.uint32)
        found.append((_with_quotients(a, prime), mirrored))
    return found


@cache
def _roots(prime: int, inverse: bool) -> Residues:
    """The powers of a primitive root of X^degree + 1, in bit-reversed order."""
    candidates = (pow(base, (prime - 1) // (2 * DEGREE), prime) for base in range(2, prime))
    root = next(each for each in candidates if pow(each, DEGREE, prime) == prime - 1)
    root, bits = pow(root, -1 if inverse else 1, prime), DEGREE.bit_length() - 1
    powers = [pow(root, int(f"{place:0{bits}b}"[::-1], 2), prime) for place in range(DEGREE)]
    return _with_quotients(np.array(powers, np.uint64), prime)


def _forward(values: Small, prime: int) -> Residues:
    spectrum = np.empty(values.shape, np.uint32)
    compiled(_reduce)(np.ascontiguousarray(values).ravel(), np.uint32(prime), spectrum.ravel())
    _transform(spectrum.ravel(), prime, inverse=False)
    return spectrum


def _transform(flat: Residues, prime: int, *, inverse: bool) -> None:
    """The number-theoretic transform of every lane, in place. The uniform a absorbs its scale."""
    work = compiled(_inverse_butterflies if inverse else _butterflies)
    roots, quotients = _roots(prime, inverse)
    work(flat, roots, quotients, np.uint32(prime))


def _fractions(
    products: Residues, added: Mapping[int, Small], high: NDArray[np.uint64], low: Words
) -> None:
    """The leading bits of the products less each ``added[k]`` / 2^k, as fractions of q.

    The noise is added modulo q first: added to the rounded bits, it would not hide the rounding.
    """
    for own, prime in zip(products, PRIMES, strict=True):
        for bits, values in added.items():
            factor = -pow(MODULUS // prime << bits, -1, prime) % prime
            ratio = np.uint64((factor << 32) // prime)
            compiled(_add_scaled)(own, values, np.uint32(factor), ratio, np.uint32(prime))
    limbs = [[2**128 // p % 2**32, 2**96 // p % 2**32, 2**64 // p] for p in PRIMES]
    compiled(_combine)(products, np.array(limbs, np.uint64), high, low)


# The loops. Residues are reduced lazily, to under four times the prime (Harvey, 2014).


def _reduce(values: Small, prime: np.uint32, out: Residues) -> None:
    for at in range(len(values)):
        out[at] = np.uint32(values[at]) + np.uint32(values[at] < 0) * np.uint32(3 * prime)


def _multiply(x: Residues, by: Residues, prime: np.uint32, out: Residues) -> None:
    factors, quotients = by[0], by[1]
    for at in range(len(x)):
        quotient = np.uint32(np.uint64(x[at]) * np.uint64(quotients[at]) >> np.uint64(32))
        out[at] = np.uint32(x[at] * factors[at]) - np.uint32(quotient * prime)


def _sum_lanes(values: Residues, factors: Residues, prime: np.uint64, out: Residues) -> None:
    """Of the products, whose halves are added up apart so that nothing overflows."""
    wrap = (np.uint64(1) << np.uint64(32)) % prime
    for at in range(len(values)):
        high, low = np.uint64(0), np.uint64(0)
        for lane in range(values.shape[1]):
            product = np.uint64(values[at, lane]) * np.uint64(factors[at, lane])
            high += product >> np.uint64(32)
            low += product & np.uint64(0xFFFFFFFF)
        out[at] = (high % prime * wrap + low) % prime


def _butterflies(a: Residues, roots: Residues, quotients: Residues, prime: np.uint32) -> None:
    groups, span, twice = 1, len(a) // 2, np.uint32(2 * prime)
    while groups < DEGREE:
        for group in range(groups):
            root, ratio = roots[groups + group], np.uint64(quotients[groups + group])
            start = 2 * group * span
            x, y = a[start : start + span], a[start + span : start + 2 * span]
            for at in range(span):
                u = min(x[at], np.uint32(x[at] - twice))
                quotient = np.uint32(np.uint64(y[at]) * ratio >> np.uint64(32))
                v = np.uint32(np.uint32(y[at] * root) - np.uint32(quotient * prime))
                x[at], y[at] = u + v, u - v + twice
        groups, span = 2 * groups, span // 2


def _inverse_butterflies(
    a: Residues, roots: Residues, quotients: Residues, prime: np.uint32
) -> None:
    groups, span, twice = DEGREE // 2, len(a) // DEGREE, np.uint32(2 * prime)
    while groups:
        for group in range(groups):
            root, ratio = roots[groups + group], np.uint64(quotients[groups + group])
            start = 2 * group * span
            x, y = a[start : start + span], a[start + span : start + 2 * span]
            for at in range(span):
                total, gap = np.uint32(x[at] + y[at]), np.uint32(x[at] - y[at] + twice)
                quotient = np.uint32(np.uint64(gap) * ratio >> np.uint64(32))
                x[at] = min(total, np.uint32(total - twice))
                y[at] = np.uint32(gap * root) - np.uint32(quotient * prime)
        groups, span = groups // 2, 2 * span


def _add_scaled(
    x: Residues, values: Small, factor: np.uint32, ratio: np.uint64, prime: np.uint32
) -> None:
    """x plus the values times the factor, fully reduced."""
    twice = np.uint32(2 * prime)
    for at in range(len(x)):
        value = np.uint32(np.uint32(values[at]) + np.uint32(values[at] < 0) * np.uint32(3 * prime))
        quotient = np.uint32(np.uint64(value) * ratio >> np.uint64(32))
        total = np.uint32(x[at] + np.uint32(value * factor) - np.uint32(quotient * prime))
        total = min(total, np.uint32(total - twice))
        x[at] = min(total, np.uint32(total - prime))


def _combine(x: Residues, limbs: NDArray[np.uint64], high: NDArray[np.uint64], low: Words) -> None:
    """The sum of the residues over their primes, modulo 1, from three limbs of each reciprocal."""
    (a0, a1, a2), (b0, b1, b2), (c0, c1, c2) = limbs[0], limbs[1], limbs[2]
    for at in range(x.shape[1]):
        a, b, c = np.uint64(x[0, at]), np.uint64(x[1, at]), np.uint64(x[2, at])
        least = a * a0 + b * b0 + c * c0 >> np.uint64(32)
        middle = a * a1 + b * b1 + c * c1 + least + np.uint64(1 << 15)
        high[at] = a * a2 + b * b2 + c * c2 + (middle >> np.uint64(32))
        low[at] = middle >> np.uint64(16)


def _dot(
    vectors: Small, high: Int64s, low: Words, hashes: Int64s, key: NDArray[np.int8], out: Int64s
) -> None:
    """Each vector with both parts of a ciphertext, and each hash with a key."""
    for start in range(0, len(high), _IN_CACHE):
        highs, lows = high[start:], low[start:]
        for number in range(len(vectors)):
            vector, upper, lower = vectors[number, start:], np.int64(0), np.int64(0)
            for at in range(_IN_CACHE):
                upper += np.int64(vector[at]) * highs[at]
                lower += np.int64(vector[at]) * np.int64(lows[at])
            out[number, 0] += upper
            out[number, 1] += lower
    for number in range(len(hashes)):
        total = 0
        for at in range(len(key)):
            total += hashes[number, at] * key[at]
        out[number, 2] = total
