"""Paillier keys for fixed-base encryption (Damgard, Jurik and Nielsen, 2010, section 4.2).

They are ordinary ``phe`` keys with two additions. The primes satisfy p = q = 3 mod 4 and
gcd(p - 1, q - 1) = 2, so that the residues of Jacobi symbol 1 form a cyclic group. And the holder
publishes one ``base`` = (-x^2)^n mod n^2, whose powers are the randomness of every ciphertext.
"""

import secrets
from dataclasses import dataclass, field
from functools import cached_property
from math import gcd, isqrt
from typing import Any

import gmpy2
import phe

from fedvrl.errors import MalformedMessage, Refusal

KEY_BITS = 2048
"""The default size of n, and the least that a real party accepts."""

SMALLEST_KEY_BITS = 256
LARGEST_KEY_BITS = 8192
_SMALL_PRIMES_BELOW = 1 << 16


@dataclass(frozen=True)
class PublicKey:
    n: int
    base: int

    @cached_property
    def square(self) -> int:
        """n^2, the modulus of ciphertexts."""
        return self.n * self.n

    @property
    def bits(self) -> int:
        return self.n.bit_length()

    @cached_property
    def phe(self) -> Any:
        """The same key as a ``phe.PaillierPublicKey``."""
        return phe.PaillierPublicKey(self.n)

    def to_bytes(self) -> bytes:
        size = -(-self.bits // 8)
        return self.n.to_bytes(size, "little") + self.base.to_bytes(2 * size, "little")

    @classmethod
    def from_bytes(cls, data: bytes, *, least_bits: int = KEY_BITS) -> "PublicKey":
        """Read another role's key, refusing one that is visibly weak.

        No check can show that a key is strong: its holder can always give it away.
        """
        size, rest = divmod(len(data), 3)
        if rest or not SMALLEST_KEY_BITS <= 8 * size <= LARGEST_KEY_BITS:
            raise MalformedMessage("A Paillier public key has the wrong length.")
        key = cls(int.from_bytes(data[:size], "little"), int.from_bytes(data[size:], "little"))
        if weakness := _weakness(key, max(least_bits, SMALLEST_KEY_BITS)):
            raise Refusal(
                f"A Paillier public key is weak: {weakness}. Its holder must draw another."
            )
        return key


@dataclass(frozen=True)
class PrivateKey:
    public: PublicKey
    p: int = field(repr=False)
    q: int = field(repr=False)

    @cached_property
    def phe(self) -> Any:
        """The same key as a ``phe.PaillierPrivateKey``."""
        return phe.PaillierPrivateKey(self.public.phe, self.p, self.q)

    def to_bytes(self) -> bytes:
        """For the holder's own state between rounds. Never for a message."""
        public = self.public.to_bytes()
        return public + self.p.to_bytes(len(public) // 3, "little")

    @classmethod
    def from_bytes(cls, data: bytes) -> "PrivateKey":
        size = len(data) // 4
        n, base, p = (
            int.from_bytes(part, "little")
            for part in (data[:size], data[size : 3 * size], data[3 * size :])
        )
        return cls(PublicKey(n, base), p, n // p)


def generate_key(bits: int = KEY_BITS) -> PrivateKey:
    """A fresh key whose n has exactly ``bits`` bits, from the operating system's randomness."""
    if bits % 128 or not SMALLEST_KEY_BITS <= bits <= LARGEST_KEY_BITS:
        raise ValueError(
            f"A key has a multiple of 128 bits, from {SMALLEST_KEY_BITS} to {LARGEST_KEY_BITS}."
        )
    p = _prime(bits // 2, unlike=3)
    q = _prime(bits // 2, unlike=p)
    n = p * q
    x = 2 + secrets.randbelow(n - 3)
    return PrivateKey(PublicKey(n, int(gmpy2.powmod(-x * x % n, n, n * n))), p, q)


def _prime(bits: int, unlike: int) -> int:
    """A prime, 3 mod 4 with its two top bits set, such that gcd(prime - 1, unlike - 1) = 2."""
    while True:
        candidate = secrets.randbits(bits) | 3 << (bits - 2) | 3
        if gcd(candidate - 1, unlike - 1) == 2 and gmpy2.is_prime(candidate):
            return candidate


def _weakness(key: PublicKey, least_bits: int) -> str | None:
    n = key.n
    if key.bits < least_bits:
        return f"it has {key.bits} bits where {least_bits} are needed"
    if n % 4 != 1 or gmpy2.gcd(n, gmpy2.primorial(_SMALL_PRIMES_BELOW)) != 1:
        return "its modulus is not the product of two large primes that are 3 mod 4"
    if gmpy2.is_power(n) or gmpy2.is_prime(n) or gmpy2.is_square((isqrt(n) + 1) ** 2 - n):
        return "its modulus is easy to factor"
    if not 0 < key.base < key.square or gmpy2.jacobi(key.base, n) != 1:
        return "its base is not a residue of Jacobi symbol 1"
    if gmpy2.gcd(key.base**2 - 1, n) != 1:
        return "its base generates almost no randomness"
    return None
