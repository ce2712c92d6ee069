"""Commutative blinding on Curve25519, by libsodium and on all cores.

A value is hashed to a point P, and raised to secrets: (P^a)^b = (P^b)^a. Under the decisional
Diffie-Hellman assumption, P^a looks random to whoever lacks a. A point is its 32-byte
u-coordinate, as in X25519 (RFC 7748), and arrays of points have shape (..., 32).
"""

import hashlib
from collections.abc import Callable, Sequence
from math import prod

import gmpy2
import numpy as np
from nacl.bindings import (
    crypto_core_ed25519_add,
    crypto_core_ed25519_from_uniform,
    crypto_scalarmult,
)
from nacl.exceptions import CryptoError
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import in_batches
from fedvrl.errors import MalformedMessage

Points = NDArray[np.uint8]
Digests = NDArray[np.uint64]

POINT_BYTES = 32

_PRIME = gmpy2.mpz(2**255 - 19)
_ORDER = 2**252 + 27742317777372353535851937790883648493
_BATCH = 2048


def hash_to_curve(values: NDArray[np.uint64], domain: bytes) -> Points:
    """A point of prime order for each word: a random oracle, built as in RFC 9380, section 3.

    One Elligator 2 map reaches only half of the points, so the two halves of a SHA-512 are each
    mapped, with the cofactor cleared, and the results are added. libsodium gives the point in
    Edwards form, and u = (1 + y) / (1 - y).
    """

    def mapped(value: bytes, _: int) -> bytes:
        digest = hashlib.sha512(domain + value).digest()
        first, second = map(crypto_core_ed25519_from_uniform, (digest[:32], digest[32:]))
        return crypto_core_ed25519_add(first, second)

    edwards = _each(mapped, values.astype("<u8").tobytes(), 8, values.shape, "Hashing to the curve")
    edwards[..., -1] &= 0x7F  # the sign of x
    data, points = edwards.tobytes(), bytearray()
    for at in range(0, len(data), POINT_BYTES):
        y = int.from_bytes(data[at : at + POINT_BYTES], "little")
        points += int((1 + y) * gmpy2.invert(1 - y, _PRIME) % _PRIME).to_bytes(32, "little")
    return np.frombuffer(points, np.uint8).reshape(edwards.shape)


def blind(points: Points, secret: bytes | Sequence[bytes], doing: str = "Blinding") -> Points:
    """Each point raised to the ``secret``; or each row of points to a secret of its own."""
    shape = points.shape[:-1]
    secrets = [secret] if isinstance(secret, bytes) else secret
    share = prod(shape) // max(1, len(secrets))

    def raised(point: bytes, place: int) -> bytes:
        return crypto_scalarmult(secrets[place // share], point)

    try:
        return _each(raised, points.tobytes(), POINT_BYTES, shape, doing)
    except CryptoError:
        raise MalformedMessage("A value sent as a point of the curve has a small order.") from None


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


def _each(
    work: Callable[[bytes, int], bytes], data: bytes, size: int, shape: tuple[int, ...], doing: str
) -> Points:
    def batch(span: slice) -> bytes:
        places = range(span.start, span.stop)
        return b"".join([work(data[at * size : (at + 1) * size], at) for at in places])

    done = bytearray().join(in_batches(batch, prod(shape), _BATCH, doing))
    return np.frombuffer(done, np.uint8).reshape(*shape, POINT_BYTES)
