"""What a secret bit can do by oblivious transfer: multiply shared words, or select shared bytes.

The two parties run the same code in step. Each ``yield`` is a flight, in which both send as many
arrays as they receive. A transfer's pads are AES_k(key) xor key, for a public k that is new for
every use (Guo, Katz, Wang and Yu, 2020), so one transfer can serve many products.
"""

import hashlib
import math
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from numpy.typing import DTypeLike, NDArray

from fedvrl.crypto.cores import compiled
from fedvrl.crypto.oblivious.extension import Keys
from fedvrl.crypto.randomness import Stream, Words
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.errors import MalformedMessage

T = TypeVar("T")

Exchange = Generator[list[NDArray[Any]], list[Bytes], T]
"""A protocol between the two parties, which ends with this party's part of the result."""

Pads = tuple[Words, Words]
"""The blocks before and after AES, each (transfers, words). A pad is their XOR."""

NOTHING = np.zeros(0, np.uint8)

_NO_OFFSET = np.zeros(2, np.uint64)
_BLOCK = 16
_BLOCKS_AT_ONCE = 1 << 13  # which keeps the pads in the cache


def received(array: Bytes, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """The other party's array. The receiver supplies the shape."""
    if array.size != math.prod(shape) * np.dtype(dtype).itemsize:
        raise MalformedMessage("A message does not hold the arrays that this step needs.")
    return array.view(dtype).reshape(shape)


@dataclass(frozen=True)
class Transfers:
    """This party's part of some secret bits, each the XOR of the two parties' ``bits``.

    It has ``offered`` keys where the other party chooses, and ``chosen`` ones where it does. Bits
    that one party knows need only that party to choose, and the other's are zeros.
    """

    bits: Bytes
    delta: Keys
    offered: Keys | None
    chosen: Keys | None

    def __getitem__(self, span: slice) -> Self:
        offered, chosen = (None if k is None else k[span] for k in (self.offered, self.chosen))
        return replace(self, bits=self.bits[span], offered=offered, chosen=chosen)

    def flips(self, bits: Bytes) -> Bytes:
        """What to send, to choose ``bits`` in place of the random ones."""
        return NOTHING if self.chosen is None else np.packbits(bits ^ self.bits)

    def flipped(self, bits: Bytes, flips: Bytes) -> Self:
        """Once both have sent their ``flips``. The keys change in place, so this serves once."""
        if self.offered is not None:
            flips = received(flips, (-(-len(bits) // 8),), np.uint8)
            compiled(_flip)(self.offered, np.unpackbits(flips), self.delta)
        return replace(self, bits=bits)


class Channel:
    """What one step of a circuit may use: its transfers, its randomness and its keys for pads.

    ``side`` is 0 at the lead and 1 at the partner. ``salt`` is public, and new for each circuit.
    """

    def __init__(
        self, side: int, number: int, salt: bytes, secret: Stream, transfers: Transfers | None
    ) -> None:
        self.side, self.salt, self._number, self._secret = side, salt, number, secret
        self._transfers, self._draws, self._uses = transfers, 0, 0

    @property
    def transfers(self) -> Transfers:
        """The step's own transfers, with random bits."""
        assert self._transfers is not None
        return self._transfers

    def random(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Uniform, secret, and never the same twice."""
        self._draws += 1
        return self._secret.read((self._number << 24 | self._draws) << 64, shape, np.dtype(dtype))

    def blurred(self, share: Words) -> Words:
        """Plus or minus public random words. Rounding needs shares that are uniform, not secret."""
        common = Stream(self.salt).read(self._number << 64, share.shape, share.dtype)
        return np.asarray(share - common if self.side else share + common)

    def choose(self, bits: Bytes) -> Exchange[Transfers]:
        """One flight: the step's transfers, for these shares of some bits."""
        [flips] = yield [self.transfers.flips(bits)]
        return self.transfers.flipped(bits, flips)

    def times(self, bits: Transfers, x: Words, *, xor: bool = False) -> Exchange[Words]:
        """One flight: each bit times its row of x, in additive shares or in ``xor`` ones."""
        product = self.product(bits, x, xor=xor)
        [message] = yield [product.offer()]
        return product.accept(message)

    def product(self, bits: Transfers, x: Words, *, xor: bool = False) -> "Product":
        self._uses += 1
        key = hashlib.sha256(b"%b/%d/%d" % (self.salt, self._number, self._uses)).digest()
        return Product(bits, x, xor, Cipher(algorithms.AES(key[:_BLOCK]), modes.ECB()).encryptor())

    def to_words(self, bits: Transfers, dtype: DTypeLike) -> "Product":
        """Additive shares of the bits, as (bits, 1). Only the partner's choices are used."""
        ones = np.broadcast_to(np.array(1 - self.side, dtype), (len(bits.bits), 1))
        one_way = replace(bits, offered=None) if self.side else replace(bits, chosen=None)
        return self.product(one_way, ones)


class Product:
    """Bits times the rows of x, (bits, words), in two halves: ``offer``, and then ``accept``.

    Between them ``share`` is this party's own part, which depends on no message. It adds ``own``
    to the other party's choices, and by default that is its share of the bits.
    """

    def __init__(self, bits: Transfers, x: Words, xor: bool, cipher: CipherContext) -> None:
        self._bits, self._x, self._xor, self._cipher = bits, x, xor, cipher
        self.own, self.share = bits.bits, np.empty(x.shape, x.dtype)
        self._blocks = -(-x.shape[1] * x.itemsize // _BLOCK)

    def offer(self) -> Words | Bytes:
        bits, x = self._bits, self._x
        if bits.offered is None:
            np.multiply(x, self.own[:, None], out=self.share)
            return NOTHING
        message = np.empty(x.shape, x.dtype)
        work = compiled(_offer_xor if self._xor else _offer_sum)
        both = (self._pads(bits.offered, offset) for offset in (None, bits.delta))
        for (span, zero), (_, one) in zip(*both, strict=True):
            work(zero, one, self.own[span], x[span], self.share[span], message[span])
        return message

    def accept(self, message: Bytes) -> Words:
        bits, share = self._bits, self.share
        if bits.chosen is not None:
            words = received(message, share.shape, share.dtype)
            work = compiled(_accept_xor if self._xor else _accept_sum)
            for span, pads in self._pads(bits.chosen, None):
                work(pads, bits.bits[span], words[span], share[span])
        return share

    def _pads(self, keys: Keys, offset: Keys | None) -> Iterator[tuple[slice, Pads]]:
        """For one span of the transfers after another."""
        blocks, dtype = self._blocks, self._x.dtype
        step, counters = max(1, min(len(keys), _BLOCKS_AT_ONCE // blocks)), compiled(_counters)
        plain, hashed = np.empty((2, step + 1, blocks * _BLOCK // dtype.itemsize), dtype)
        room, output = plain.reshape(-1).view(np.uint64), hashed.data.cast("B")
        for start in range(0, len(keys), step):
            own = keys[start : start + step]
            if offset is None and blocks == 1:
                inputs = own.view(dtype)
            else:
                counters(own, _NO_OFFSET if offset is None else offset, blocks, room)
                inputs = plain[: len(own)]
            self._cipher.update_into(inputs.data.cast("B"), output)
            yield slice(start, start + step), (inputs, hashed)


def _flip(keys: Keys, flips: Bytes, delta: Keys) -> None:
    flat, low, high = keys.reshape(-1), delta[0], delta[1]
    for at in range(len(keys)):
        flip = np.uint64(flips[at])
        flat[2 * at] ^= low * flip
        flat[2 * at + 1] ^= high * flip


def _counters(keys: Keys, offset: Keys, blocks: int, out: Keys) -> None:
    flat, low, high = keys.reshape(-1), offset[0], offset[1]
    if blocks == 1:
        for at in range(len(keys)):
            out[2 * at], out[2 * at + 1] = flat[2 * at] ^ low, flat[2 * at + 1] ^ high
        return
    rows = out.reshape(-1, 2 * blocks)
    for at in range(len(keys)):
        first, second = flat[2 * at] ^ low, flat[2 * at + 1] ^ high
        for block in range(blocks):
            rows[at, 2 * block], rows[at, 2 * block + 1] = first ^ np.uint64(block), second


def _offer_sum(zero: Pads, one: Pads, own: Bytes, x: Words, share: Words, sent: Words) -> None:
    """The chooser ends with the pad of 0, plus its bit times (1 - 2 own) x."""
    (a, b), (c, d) = zero, one
    for at in range(len(x)):
        bit = x.dtype.type(own[at])
        for word in range(x.shape[1]):
            kept, pad = bit * x[at, word], a[at, word] ^ b[at, word]
            share[at, word] = kept - pad
            sent[at, word] = pad - (c[at, word] ^ d[at, word]) + x[at, word] - kept - kept


def _accept_sum(pads: Pads, bits: Bytes, sent: Words, share: Words) -> None:
    a, b = pads
    for at in range(len(sent)):
        bit = sent.dtype.type(bits[at])
        for word in range(sent.shape[1]):
            share[at, word] += (a[at, word] ^ b[at, word]) + bit * sent[at, word]


def _offer_xor(zero: Pads, one: Pads, own: Bytes, x: Words, share: Words, sent: Words) -> None:
    (a, b), (c, d) = zero, one
    for at in range(len(x)):
        bit = x.dtype.type(own[at])
        for word in range(x.shape[1]):
            pad = a[at, word] ^ b[at, word]
            share[at, word] = pad ^ bit * x[at, word]
            sent[at, word] = pad ^ c[at, word] ^ d[at, word] ^ x[at, word]


def _accept_xor(pads: Pads, bits: Bytes, sent: Words, share: Words) -> None:
    a, b = pads
    for at in range(len(sent)):
        bit = sent.dtype.type(bits[at])
        for word in range(sent.shape[1]):
            share[at, word] ^= a[at, word] ^ b[at, word] ^ bit * sent[at, word]
