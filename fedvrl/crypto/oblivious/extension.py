"""Oblivious transfer (OT) in bulk: 128 transfers on the curve, extended by AES.

The base transfers are those of Chou and Orlandi (2015). The extension is the semi-honest SoftSpoken
OT of Roy (2022) with digits of four bits, which sends 31 bits for each transfer.

The result is correlated. The sender has one secret ``delta`` and a key Q for each transfer. The
chooser has a random bit c and the key Q xor c delta. Neither learns the other's secret.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial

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
        self.point = _array(sodium.crypto_scalarmult_ed25519_base_noclamp(self._scalar))
        self._rows = _Rows()

    @cached_property
    def _streams(self) -> list[CipherContext]:
        return [_stream(seed.tobytes()) for seed in self._seeds]

    def locked_seeds(self, points: Bytes) -> Bytes:
        """Each seed once for each bit of its value, under the base transfer's key for that bit."""
        own, locked = self.point.tobytes(), np.empty((BASE, VALUES, SEED), np.uint8)
        times = partial(_on_curve, sodium.crypto_scalarmult_ed25519_noclamp, self._scalar)
        square = times(own)
        for place, point in enumerate(map(bytes, points.reshape(BASE, POINT))):
            other = sodium.crypto_core_ed25519_sub(shared := times(point), square)
            locks = [_locks(place, own, point, each) for each in (shared, other)]
            locked[place] = np.where(_HAS_BIT[place % DIGIT_BITS, :, None], locks[1], locks[0])
        return locked ^ self._seeds.reshape(DIGITS, VALUES, SEED).repeat(DIGIT_BITS, axis=0)

    def extend(self, keys: Keys, choices: Bytes, correction: Bytes) -> None:
        """Fill in the next batch's keys and choices, and the correction to send."""
        totals = self._rows.expand(self._streams)
        np.bitwise_xor(totals[1:], totals[0], out=correction.view(np.uint64).reshape(-1, _WORDS))
        compiled(_bits)(totals[0], choices.reshape(64, _WORDS))
        compiled(_transpose)(self._rows.rows, keys)


class Sender:
    """The sender's side. For each digit it has every seed but that of ``delta``'s own value."""

    def __init__(self, draw: Draw, point: Bytes) -> None:
        self.delta = draw(SEED).view(np.uint64)
        self._bits = np.unpackbits(self.delta.view(np.uint8), bitorder="little")
        self._streams, self._rows = list[CipherContext | None](), _Rows()
        theirs, points, self._locks = point.tobytes(), [], []
        for place, bit in enumerate(self._bits):
            scalar = _scalar(draw)
            plain = sodium.crypto_scalarmult_ed25519_base_noclamp(scalar)
            points.append((_on_curve(sodium.crypto_core_ed25519_add, theirs, plain), plain)[bit])
            shared = _on_curve(sodium.crypto_scalarmult_ed25519_noclamp, scalar, theirs)
            self._locks.append(_locks(place, theirs, points[-1], shared))
        self.points = _array(b"".join(points))

    def unlock(self, locked: Bytes) -> None:
        """It chose the opposite of each bit of delta, which opens the values that differ in it."""
        seeds = (locked.reshape(BASE, VALUES, SEED) ^ self._locks).reshape(DIGITS, -1, VALUES, SEED)
        values = self._bits.reshape(DIGITS, DIGIT_BITS) @ (1 << np.arange(DIGIT_BITS))
        for opened, own in zip(seeds, values, strict=True):
            self._streams.append(None)
            for gap in range(1, VALUES):
                self._streams.append(_stream(opened[gap.bit_length() - 1, own ^ gap].tobytes()))

    def extend(self, keys: Keys, correction: Bytes) -> None:
        """Fill in the next batch's keys."""
        self._rows.expand(self._streams)
        rows, corrections = self._rows.rows, correction.view(np.uint64).reshape(-1, _WORDS)
        compiled(_correct)(rows[DIGIT_BITS:], self._bits[DIGIT_BITS:], corrections)
        compiled(_transpose)(rows, keys)


class _Rows:
    """Room to work in: a row of one bit for each transfer, for each bit of the keys."""

    def __init__(self) -> None:
        self.rows, self._totals = (np.empty((n, _WORDS), np.uint64) for n in (BASE, DIGITS))
        self._drawn = np.zeros((VALUES, _WORDS + 8), np.uint64)
        self._places = [row.view(np.uint8).data for row in self._drawn]

    def expand(self, streams: Sequence[CipherContext | None]) -> Keys:
        """A row is the XOR of its digit's streams whose place has its bit. Returns that of all."""
        fold = compiled(_fold)
        for digit in range(DIGITS):
            own = streams[digit * VALUES : (digit + 1) * VALUES]
            for stream, place in zip(own, self._places, strict=True):
                if stream is not None:
                    stream.update_into(_ZEROS, place)
            fold(self._drawn, self.rows, self._totals, digit)
        return self._totals


def _scalar(draw: Draw) -> bytes:
    return sodium.crypto_core_ed25519_scalar_reduce(draw(64).tobytes())


def _array(data: bytes) -> Bytes:
    return np.frombuffer(data, np.uint8)


def _on_curve(operation: Callable[[bytes, bytes], bytes], first: bytes, second: bytes) -> bytes:
    try:
        return operation(first, second)
    except CryptoError:
        raise MalformedMessage("A value sent as a point is not in the curve's group.") from None


def _locks(place: int, first: bytes, second: bytes, shared: bytes) -> Bytes:
    """(values, seed): one-time pads, from a base transfer's two points and a shared one."""
    digest = hashlib.shake_256(b"fedvrl/base transfer" + bytes([place]) + first + second + shared)
    return _array(digest.digest(VALUES * SEED)).reshape(VALUES, SEED)


def _stream(seed: bytes) -> CipherContext:
    return Cipher(algorithms.AES(seed), modes.CTR(bytes(SEED))).encryptor()


def _fold(drawn: Keys, rows: Keys, totals: Keys, digit: int) -> None:
    """First within each four streams, for the two low bits, and then across the fours."""
    first, total = digit * DIGIT_BITS, totals[digit]
    ones, twos, fours, eights = rows[first], rows[first + 1], rows[first + 2], rows[first + 3]
    ones[:], twos[:] = 0, 0
    for start in range(0, VALUES, 4):
        a, b, c, d = drawn[start], drawn[start + 1], drawn[start + 2], drawn[start + 3]
        for word in range(_WORDS):
            upper = c[word] ^ d[word]
            ones[word] ^= b[word] ^ d[word]
            twos[word] ^= upper
            a[word] ^= b[word] ^ upper
    a, b, c, d = drawn[0], drawn[4], drawn[8], drawn[12]
    for word in range(_WORDS):
        fours[word], eights[word] = b[word] ^ d[word], c[word] ^ d[word]
        total[word] = a[word] ^ b[word] ^ c[word] ^ d[word]


def _correct(rows: Keys, bits: Bytes, corrections: Keys) -> None:
    for place in range(len(rows)):
        row, correction, bit = rows[place], corrections[place // DIGIT_BITS], np.uint64(bits[place])
        for word in range(_WORDS):
            row[word] ^= correction[word] * bit


def _bits(words: Keys, bits: Bytes) -> None:
    for row in range(64):
        for word in range(_WORDS):
            bits[row, word] = words[word] >> np.uint64(row) & np.uint64(1)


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
