"""Oblivious transfer (OT) in bulk: 128 transfers on the curve, extended by AES.

The base transfers are those of Chou and Orlandi (2015). The extension is the semi-honest SoftSpoken
OT of Roy (2022) with digits of four bits, which sends 31 bits for each transfer.

The result is correlated. The sender has one secret ``delta`` and a key Q for each transfer. The
chooser has a random bit c and the key Q xor c delta. Neither learns the other's secret.
"""

import hashlib
from collections.abc import Callable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from nacl import bindings as sodium
from nacl.exceptions import CryptoError
from numpy.typing import NDArray

from fedvrl.crypto.cores import compiled
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.errors import MalformedMessage

Keys = NDArray[np.uint64]
"""(transfers, 2): a key of 128 bits for each."""

Draw = Callable[[int], Bytes]
"""So many secret random bytes."""

BATCH = 1 << 17
"""The transfers that one correction makes."""

BASE, POINT, SEED = 128, 32, 16
DIGITS, DIGIT_BITS, VALUES = 32, 4, 16
CORRECTION_BYTES = (DIGITS - 1) * BATCH // 8

_WORDS = BATCH // 64
_ZEROS = bytes(BATCH // 8)
_HAS_BIT = np.arange(VALUES) >> np.arange(DIGIT_BITS)[:, None] & 1  # (bit, value)


class Chooser:
    """The chooser's side of one direction. For each digit it has a seed for each of its values."""

    def __init__(self, draw: Draw) -> None:
        self._scalar, self._seeds = _scalar(draw), draw(DIGITS * VALUES * SEED).reshape(-1, SEED)
        self._streams = [_stream(seed.tobytes()) for seed in self._seeds]
        self.point = _array(sodium.crypto_scalarmult_ed25519_base_noclamp(self._scalar))

    def locked_seeds(self, points: Bytes) -> Bytes:
        """Each seed once for each bit of its value, under the base transfer's key for that bit."""
        own, locked = self.point.tobytes(), np.empty((BASE, VALUES, SEED), np.uint8)
        for place, point in enumerate(map(bytes, points.reshape(BASE, POINT))):
            other = _on_curve(sodium.crypto_core_ed25519_sub, point, own)
            locks = [_locks(place, own, point, self._scalar, each) for each in (point, other)]
            locked[place] = np.where(_HAS_BIT[place % DIGIT_BITS, :, None], locks[1], locks[0])
        return locked ^ self._seeds.reshape(DIGITS, VALUES, SEED).repeat(DIGIT_BITS, axis=0)

    def extend(self) -> tuple[Bytes, Keys, Bytes]:
        """The correction to send, and the next batch's keys and choices."""
        rows, totals = _expanded(self._streams)
        choices = np.unpackbits(totals[0].view(np.uint8), bitorder="little")
        return (
            (totals[1:] ^ totals[0]).view(np.uint8),
            _keys(rows),
            choices.reshape(-1, 64).T.ravel(),
        )


class Sender:
    """The sender's side. For each digit it has every seed but that of ``delta``'s own value."""

    def __init__(self, draw: Draw, point: Bytes) -> None:
        self.delta = draw(SEED).view(np.uint64)
        self._bits = np.unpackbits(self.delta.view(np.uint8), bitorder="little")
        self._streams: list[CipherContext | None] = []
        theirs, points, self._locks = point.tobytes(), [], []
        for place, bit in enumerate(self._bits):
            scalar = _scalar(draw)
            plain = sodium.crypto_scalarmult_ed25519_base_noclamp(scalar)
            points.append((_on_curve(sodium.crypto_core_ed25519_add, theirs, plain), plain)[bit])
            self._locks.append(_locks(place, theirs, points[-1], scalar, theirs))
        self.points = _array(b"".join(points))

    def unlock(self, locked: Bytes) -> None:
        """It chose the opposite of each bit of delta, which opens the values that differ in it."""
        seeds = (locked.reshape(BASE, VALUES, SEED) ^ self._locks).reshape(DIGITS, -1, VALUES, SEED)
        values = self._bits.reshape(DIGITS, DIGIT_BITS) @ (1 << np.arange(DIGIT_BITS))
        for opened, own in zip(seeds, values, strict=True):
            self._streams.append(None)
            for gap in range(1, VALUES):
                self._streams.append(_stream(opened[gap.bit_length() - 1, own ^ gap].tobytes()))

    def extend(self, correction: Bytes) -> Keys:
        rows, _ = _expanded(self._streams)
        corrections = correction.view(np.uint64).reshape(DIGITS - 1, _WORDS)
        for place in DIGIT_BITS + np.flatnonzero(self._bits[DIGIT_BITS:]):
            rows[place] ^= corrections[place // DIGIT_BITS - 1]
        return _keys(rows)


def _scalar(draw: Draw) -> bytes:
    return sodium.crypto_core_ed25519_scalar_reduce(draw(64).tobytes())


def _array(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)


def _on_curve(operation: Callable[[bytes, bytes], bytes], first: bytes, second: bytes) -> bytes:
    try:
        return operation(first, second)
    except CryptoError:
        raise MalformedMessage("A value sent as a point is not in the curve's group.") from None


def _locks(place: int, first: bytes, second: bytes, scalar: bytes, point: bytes) -> Bytes:
    """(values, seed): one-time pads, from a base transfer's two points and a shared one."""
    shared = _on_curve(sodium.crypto_scalarmult_ed25519_noclamp, scalar, point)
    digest = hashlib.shake_256(b"fedvrl/base transfer" + bytes([place]) + first + second + shared)
    return _array(digest.digest(VALUES * SEED)).reshape(VALUES, SEED)


def _stream(seed: bytes) -> CipherContext:
    return Cipher(algorithms.AES(seed), modes.CTR(bytes(SEED))).encryptor()


def _expanded(streams: "list[CipherContext | None] | list[CipherContext]") -> tuple[Keys, Keys]:
    """For each bit of each digit, the XOR of the streams whose place has it; and of them all."""
    rows, totals = np.empty((BASE, _WORDS), np.uint64), np.empty((DIGITS, _WORDS), np.uint64)
    drawn = np.zeros((VALUES, _WORDS + 8), np.uint64)
    places, fold = [row.view(np.uint8).data for row in drawn], compiled(_fold)
    for digit in range(DIGITS):
        for stream, place in zip(streams[digit * VALUES :], places, strict=False):
            if stream is not None:
                stream.update_into(_ZEROS, place)
        fold(drawn, rows[digit * DIGIT_BITS : (digit + 1) * DIGIT_BITS], totals[digit])
    return rows, totals


def _keys(rows: Keys) -> Keys:
    keys = np.empty((BATCH, 2), np.uint64)
    compiled(_transpose)(rows, keys)
    return keys


def _fold(drawn: Keys, rows: Keys, total: Keys) -> None:
    """Halve the sixteen streams four times. Each time the upper half has the highest bit left."""
    for bit in range(DIGIT_BITS - 1, -1, -1):
        row = rows[bit]
        row[:] = 0
        for value in range(1 << bit):
            lower, upper = drawn[value], drawn[value + (1 << bit)]
            for word in range(_WORDS):
                row[word] ^= upper[word]
                lower[word] ^= upper[word]
    for word in range(_WORDS):
        total[word] = drawn[0, word]


def _transpose(rows: Keys, keys: Keys) -> None:
    """Eklundh's exchanges, on all squares of 64 bits at once. Bit r of word w is key r W + w."""
    for half in (0, 64):
        width, mask = 32, np.uint64(0xFFFFFFFF)
        while width:
            shift = np.uint64(width)
            for row in range(64):
                if not row & width:
                    upper, lower = rows[half + row], rows[half + row + width]
                    for word in range(_WORDS):
                        moved = (upper[word] >> shift ^ lower[word]) & mask
                        upper[word] ^= moved << shift
                        lower[word] ^= moved
            width >>= 1
            mask ^= mask << np.uint64(width)
    flat = keys.reshape(64, 2 * _WORDS)
    for row in range(64):
        low, high, both = rows[row], rows[64 + row], flat[row]
        for word in range(_WORDS):
            both[2 * word], both[2 * word + 1] = low[word], high[word]
