"""Commutative blinding on Curve25519, by libsodium and on all cores.

A value is hashed to a point P, and raised to secrets: (P^a)^b = (P^b)^a. Under the decisional
Diffie-Hellman assumption, P^a looks random to whoever lacks a. A point is its 32-byte
u-coordinate, as in X25519 (RFC 7748), and arrays of points have shape (..., 32).
"""

import hashlib
from collections.abc import Sequence
from math import prod

import gmpy2
import numpy as np
from nacl.bindings import crypto_scalarmult
from nacl.exceptions import CryptoError
from numpy.typing import NDArray

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import in_batches
from fedvrl.errors import MalformedMessage

Points = NDArray[np.uint8]
Digests = NDArray[np.uint64]

POINT_BYTES = 32

_PRIME, _A = gmpy2.mpz(2**255 - 19), gmpy2.mpz(486662)
_ORDER = 2**252 + 27742317777372353535851937790883648493
_BATCH, _WORTH_THREADS = 2048, 128


def hash_to_curve(values: NDArray[np.uint64], domain: bytes) -> Points:
    """A point for each word: Elligator 2 of its SHA-256, as in RFC 9380, section 6.7.1.

    The map reaches only half of the points, and leaves the cofactor in. So a point must never be
    shown before it is blinded, which clears the cofactor. Half is then as good as all: the map can
    be inverted, so a reduction from DDH draws a point again until it is among that half.
    """
    data, points = values.astype("<u8").tobytes(), bytearray()
    with progress.step("Hashing to the curve"):
        for at in range(0, len(data), 8):
            r = gmpy2.mpz.from_bytes(hashlib.sha256(domain + data[at : at + 8]).digest(), "little")
            u = -_A * gmpy2.invert(1 + 2 * r * r, _PRIME) % _PRIME
            on_twist = gmpy2.jacobi(u * (u * (u + _A) + 1), _PRIME) < 0
            points += ((u, -u - _A)[on_twist] % _PRIME).to_bytes(POINT_BYTES, "little")
    return np.frombuffer(points, np.uint8).reshape(*values.shape, POINT_BYTES)


def blind(points: Points, secret: bytes | Sequence[bytes], doing: str = "Blinding") -> Points:
    """Each point raised to the ``secret``; or each row of points to a secret of its own."""
    data, count = points.tobytes(), prod(points.shape[:-1])
    secrets = [secret] if isinstance(secret, bytes) else secret
    share = count // max(1, len(secrets))

    def raised(span: slice) -> bytes:
        return b"".join(
            crypto_scalarmult(secrets[at // share], data[at * POINT_BYTES : (at + 1) * POINT_BYTES])
            for at in range(span.start, span.stop)
        )

    try:
        few = count < _WORTH_THREADS
        done = [raised(slice(0, count))] if few else in_batches(raised, count, _BATCH, doing)
    except CryptoError:
        raise MalformedMessage("A value sent as a point of the curve has a small order.") from None
    return np.frombuffer(bytearray().join(done), np.uint8).reshape(points.shape)


def inverse(secret: bytes) -> bytes:
    """The secret that undoes this one.

    X25519 takes only scalars 8t with t in [2^251, 2^252). A point and its negative have one
    u-coordinate, so t or -t will do, and one of them is in range but for a chance of 2^-126.
    """
    scalar = int.from_bytes(secret, "little") & (2**254 - 8) | 2**254
    t = pow(8 * scalar, -1, _ORDER)
    return (8 * max(t, _ORDER - t)).to_bytes(32, "little")


def digests(points: Points, words: int = 1) -> Digests:
    """A hash of each point, of shape (..., words): it can be compared, and not raised further."""
    data = points.tobytes()
    hashed = b"".join(
        hashlib.shake_128(data[at : at + POINT_BYTES]).digest(8 * words)
        for at in range(0, len(data), POINT_BYTES)
    )
    return np.frombuffer(hashed, "<u8").reshape(*points.shape[:-1], words)


def order_of(points: Points) -> Int64s:
    """What sorts the last axis of points by their bytes. Once blinded, that order is random."""
    return np.argsort(np.ascontiguousarray(points).view(f"S{POINT_BYTES}")[..., 0], axis=-1)


def in_order(points: Points) -> Points:
    """The points with their last axis sorted, so that a place says nothing of where one was."""
    return np.take_along_axis(points, order_of(points)[..., None], axis=-2)


def points_from_bytes(data: bytes, *shape: int) -> Points:
    """Another role's points. The receiver supplies the shape, in which -1 is any number."""
    try:
        return np.frombuffer(data, np.uint8).reshape(*shape, POINT_BYTES)
    except ValueError:
        raise MalformedMessage(
            "A list of points is not of the length that the run needs."
        ) from None
