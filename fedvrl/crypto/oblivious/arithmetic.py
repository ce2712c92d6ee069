"""Look-ups, products and rounding on additive shares, between two parties.

A look-up follows the one-time truth tables of Ishai, Kushilevitz, Meldgaard, Orlandi and
Paskin-Cherniavsky (2013), with a one-hot vector in place of the table, as in Pika (Wagh, 2022). The
product of two words is Gilboa's (1999), and rounding is that of Mohassel and Zhang (2017).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import compiled
from fedvrl.crypto.oblivious.transfers import Channel, Exchange, Transfers, received
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.crypto.sharing.steps import Shape

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_SPREAD = (_BITS * np.uint8(255)).view(np.uint64)[:, 0]  # each bit of a byte, as a byte of its own


@dataclass(frozen=True)
class OneHot:
    """For each entry, XOR shares of a vector whose only 1 is at a place that neither party knows.

    ``places`` are additive shares of that place, and ``spare`` is a transfer for each entry.
    """

    vectors: Bytes
    places: Words
    spare: Transfers


def one_hot(channel: Channel, count: int, bits: int) -> Exchange[OneHot]:
    """``bits`` flights, which need no input. Each doubles the vectors, by one random secret bit."""
    vectors: NDArray[Any] = np.full((count, 1), channel.side == 0, np.uint8)
    digits = channel.to_words(channel.transfers[: count * bits], place_type(bits))
    for bit in range(bits):
        wide = vectors.view(f"<u{min(8, vectors.shape[1])}")
        doubling = channel.product(channel.transfers[count * bit :][:count], wide, xor=True)
        message, *first = yield [doubling.offer(), *([] if bit else [digits.offer()])]
        moved = doubling.accept(message)
        if first:
            digits.accept(first[0])
        if bit < 3:  # within the first byte
            moved &= (1 << (1 << bit)) - 1
            vectors = vectors ^ moved | moved << (1 << bit)
        else:
            vectors = np.hstack([wide ^ moved, moved]).view(np.uint8)
    shares = digits.share.reshape(bits, count)
    places = (shares << np.arange(bits, dtype=shares.dtype)[:, None]).sum(0, dtype=shares.dtype)
    return OneHot(vectors, places, channel.transfers[count * bits :])


def look_up(channel: Channel, hot: OneHot, x: Words, table: Words, shift: int) -> Exchange[Words]:
    """Two flights: (outputs, entries), as ``Circuit.lookup`` in a table of (outputs, size).

    The parties open each index less its one-hot place, which is uniform. Each then sums the table,
    turned by that, over its own bits. The sums differ by the entry, but with an unknown sign.
    """
    size = table.shape[1]
    index = shifted(channel.side, x, shift).reshape(-1).astype(hot.places.dtype)
    own = index - hot.places & size - 1
    ones = np.bitwise_count(hot.vectors.view(f"<u{min(8, size // 8)}")).sum(axis=1, dtype=np.uint8)
    negative = (ones - (channel.side == 0)) >> 1 & 1
    theirs, flips = yield [own, hot.spare.flips(negative)]
    turns = (own + received(theirs, own.shape, own.dtype) & size - 1).astype(np.int64)
    sums = np.empty((len(index), len(table)), table.dtype)
    twice = np.tile(-table if channel.side else table, 2)
    compiled(_turned_sums)(twice, turns, hot.vectors, _SPREAD, sums)
    sums -= 2 * (yield from channel.times(hot.spare.flipped(negative, flips), sums))
    return np.ascontiguousarray(sums.T)


def place_type(bits: int) -> type[np.uint8 | np.uint16 | np.uint32]:
    return np.uint8 if bits <= 8 else np.uint16 if bits <= 16 else np.uint32


def shifted(side: int, x: Words, bits: int) -> Words:
    """Shares of x / 2^bits, rounded at random, with no message. See ``Secret.to``."""
    return np.asarray(x >> bits if side else np.negative(np.negative(x) >> bits))


@dataclass(frozen=True)
class Digits:
    """How a factor is chosen: by the lowest ``count`` bits of each share, after adding ``offset``.

    The factor must then be under 2^(count - 1). So the shares' top digits say whether they carry,
    and it is the sum of their other digits, less 2^(count - 1) times the XOR of the top ones. One
    digit is a shared bit, and any word is all its digits, since that carry is then lost.
    """

    count: int
    offset: int = 0

    def of(self, side: int, x: Words) -> Bytes:
        """(entries, digits), of this party's share."""
        if self.count == 1:
            return np.asarray(x.astype(np.uint8).reshape(-1, 1) & 1, np.uint8)
        moved = np.ascontiguousarray(x + x.dtype.type(self.offset * side)).reshape(-1, 1)
        return np.unpackbits(moved.view(np.uint8), 1, self.count, bitorder="little")


def multiply(
    channel: Channel, chosen: Transfers, y: Words, own: Shape, axis: int | None, digits: Digits
) -> Exchange[Words]:
    """One flight: x * y, summed along any ``axis``. x has the shape ``own``, and was chosen."""
    shape = np.broadcast_shapes(own, y.shape)
    own = (1,) * (len(shape) - len(own)) + own
    order = np.argsort(
        [size != whole for size, whole in zip(own, shape, strict=True)], kind="stable"
    )
    turned = np.broadcast_to(y, shape).transpose(order)
    rows = np.ascontiguousarray(turned).reshape(int(np.prod(own)), -1)
    if digits.count == 1:
        products = yield from channel.times(chosen, rows)
    else:
        bits, worth = chosen.bits.reshape(len(rows), -1), _worths(digits.count, y.dtype)
        copies = np.repeat(rows, digits.count, axis=0)
        crossed = channel.product(chosen, copies)
        crossed.own = (bits * (np.arange(digits.count) == digits.count - 1)).ravel()
        [message] = yield [crossed.offer()]
        products = worth @ crossed.accept(message).reshape(len(rows), digits.count, -1)
        lower = bits[:, :-1] @ worth[:-1] - y.dtype.type(digits.offset)
        products += lower[:, None] * rows
    products = products.reshape(turned.shape).transpose(np.argsort(order))
    return products if axis is None else np.asarray(products.sum(axis, dtype=y.dtype))


def widen(channel: Channel, x: Words, dtype: np.dtype[Any]) -> Exchange[Words]:
    """Two flights: shares in wider words, of numbers under a quarter of the narrow ones' range.

    The carry is found as in ``Digits``.
    """
    top = 8 * x.itemsize - 1
    offset = channel.side << top - 1
    moved = (x + x.dtype.type(offset)).ravel()
    carries = channel.to_words((yield from channel.choose((moved >> top).astype(np.uint8))), dtype)
    [message] = yield [carries.offer()]
    lower = (moved & (1 << top) - 1).astype(dtype) - dtype.type(offset)
    return np.asarray(lower - (carries.accept(message)[:, 0] << top)).reshape(x.shape)


def _worths(count: int, dtype: np.dtype[Any]) -> Words:
    worths: Words = np.ones(count, dtype) << np.arange(count, dtype=dtype)
    worths[-1:] = -worths[-1:]
    return worths


def _turned_sums(twice: Words, turns: Int64s, vectors: Bytes, spread: Words, sums: Words) -> None:
    size = twice.shape[1] // 2
    eights = np.empty(size // 8, np.uint64)
    masks = eights.view(np.int8)
    for entry in range(len(turns)):
        for byte in range(size // 8):
            eights[byte] = spread[vectors[entry, byte]]
        for output in range(len(twice)):
            turned, total = twice[output, turns[entry] :], twice.dtype.type(0)
            for place in range(size):
                total = twice.dtype.type(total + (turned[place] & twice.dtype.type(masks[place])))
            sums[entry, output] = total
