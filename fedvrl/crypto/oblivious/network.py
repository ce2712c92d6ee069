"""Reordering shared rows in an order that only one party knows, and turning their bits into words.

A row is a string of bits in XOR shares, packed in words of 32. One party steers a Benes network, by
an oblivious transfer for each switch (Mohassel and Sadeghian, 2013). The other's new share is made
of its own pads, so it learns nothing and waits for nothing.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.cores import compiled
from fedvrl.crypto.oblivious.circuit import PIECE_BYTES, TwoPartyCircuit
from fedvrl.crypto.oblivious.machine import Gadget
from fedvrl.crypto.oblivious.transfers import NOTHING, Channel, Exchange, Transfers
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.circuit import Secret, concatenate
from fedvrl.crypto.sharing.kernels import Bytes

_WORD = 32


def row_words(widths: Sequence[int]) -> int:
    return -(-sum(widths) // _WORD)


def packed_rows(matrix: Integers, widths: Sequence[int]) -> Words:
    """(rows, words). A column of one bit is 0 or 1, and a wider one is in two's complement."""
    bits = np.zeros((len(matrix), row_words(widths) * _WORD), np.uint8)
    columns, shifts = _places(widths)
    for start in range(0, len(matrix), 1 << 14):
        span = slice(start, start + (1 << 14))
        bits[span, : len(columns)] = (
            matrix[span].take(columns, 1) >> shifts.astype(matrix.dtype) & 1
        )
    return np.packbits(bits, axis=1, bitorder="little").view(np.uint32)


def unpacked_bits(rows: Words, count: int) -> Bytes:
    """(bits, rows): the first so many of each row."""
    columns = np.ascontiguousarray(rows.view(np.uint8).T)
    return np.unpackbits(columns, axis=0, count=count, bitorder="little")


def select(rows: Secret, sources: Secret, count: int, steerer: int) -> Secret:
    """``rows[sources]``, for ``count`` different places that only the ``steerer`` knows.

    A place past the last row, but under ``count``, is a row of zeros.
    """
    circuit, words = _circuit(rows), rows.shape[1]
    size = 1 << (max(len(rows), count, 2) - 1).bit_length()
    layers, layer_bytes = 2 * size.bit_length() - 3, size // 2 * 4 * words
    switches = circuit.local("switches", (), partial(switches_for, size=size), sources)
    rows = circuit.local("pad", (size, words), partial(_padded, size=size), rows)
    step = max(1, PIECE_BYTES // layer_bytes)
    for first in range(0, layers, step):
        some = range(first, min(first + step, layers))
        own = circuit.local("layers", (), partial(_layers, some=some), switches)
        chosen = _chosen_by(steerer, own, len(some) * size // 2)
        switching = Gadget(partial(_switch, layers=some), 1, len(some) * layer_bytes)
        rows = circuit.gadget("switch", rows.shape, [rows, chosen], switching)
    return rows[:count]


def masked(rows: Secret, keep: Secret, owner: int) -> Secret:
    """With zeros in place of the rows that the ``owner`` does not ``keep``. Only it knows which."""

    def work(channel: Channel, own: Words, chosen: Transfers) -> Exchange[Words]:
        return channel.times(chosen, own, xor=True)

    gadget = Gadget(work, 1, 4 * len(rows) * rows.shape[1])
    chosen = _chosen_by(owner, keep, len(rows))
    return _circuit(rows).gadget("mask", rows.shape, [rows, chosen], gadget)


def as_words(bits: Secret, widths: Sequence[int]) -> Secret:
    """Additive shares of the columns, from XOR shares of their ``unpacked_bits``."""
    circuit, count, pieces = _circuit(bits), bits.shape[1], []
    ends, most = np.cumsum(widths), max(1, PIECE_BYTES // (count * circuit.dtype.itemsize))
    for group in np.split(np.arange(len(widths)), np.flatnonzero(np.diff((ends - 1) // most)) + 1):
        own = [widths[column] for column in group]
        piece = bits[int(ends[group[-1]]) - sum(own) : int(ends[group[-1]])]
        size = sum(own) * count * circuit.dtype.itemsize
        gadget = Gadget(partial(_to_words, widths=own, dtype=circuit.dtype), 1, size)
        operands = [piece, _chosen_by(1, piece, sum(own) * count)]
        pieces.append(circuit.gadget("to words", (len(own), count), operands, gadget))
    return concatenate(pieces)


def switches_for(sources: Int64s | None, size: int) -> Bytes | None:
    """(layers, switches): which to cross, so that output i is input ``sources[i]``."""
    if sources is None:
        return None
    unused = np.ones(size, np.bool_)
    unused[sources] = False
    if size - np.count_nonzero(unused) != len(sources):
        raise ValueError("a network takes each row once at most")
    switches = np.empty((2 * size.bit_length() - 3, size // 2), np.uint8)
    compiled(_loop)(np.concatenate([sources, np.flatnonzero(unused)]).astype(np.int32), switches)
    return switches


def _circuit(secret: Secret) -> TwoPartyCircuit:
    assert isinstance(secret.circuit, TwoPartyCircuit)
    return secret.circuit


def _chosen_by(chooser: int, bits: Secret, count: int) -> Secret:
    def choose(channel: Channel, own: Bytes) -> Exchange[Transfers]:
        chooses = channel.side == chooser
        return channel.choose(own.astype(np.uint8).ravel() if chooses else channel.transfers.bits)

    gadget = Gadget(choose, 1, count // 8, count, (chooser,), ahead=True)
    return _circuit(bits).gadget("choose", (), [bits], gadget)


def _places(widths: Sequence[int]) -> tuple[Int64s, Int64s]:
    """Each bit's column, and its place in that column's number."""
    columns = np.repeat(np.arange(len(widths)), widths)
    return columns, np.arange(len(columns)) - (np.cumsum(widths) - widths)[columns]


def _padded(rows: Words, size: int) -> Words:
    return np.pad(rows, ((0, size - len(rows)), (0, 0)))


def _layers(switches: Bytes | None, some: range) -> Bytes | None:
    return None if switches is None else switches[some.start : some.stop]


def _switch(channel: Channel, rows: Words, chosen: Transfers, layers: range) -> Exchange[Words]:
    """Layer k pairs rows that are size / 2^(k + 1) apart, down to 1 and up again."""
    half, steers = len(rows) // 2, chosen.chosen is not None
    messages = (yield [NOTHING] * len(layers)) if steers else [NOTHING] * len(layers)
    sent, gaps = [], np.empty((half, rows.shape[1]), rows.dtype)
    for number, (layer, message) in enumerate(zip(layers, messages, strict=True)):
        apart = 1 << abs(half.bit_length() - 1 - layer)
        pairs = rows.reshape(half // apart, 2, -1)
        compiled(_gaps)(pairs, gaps.reshape(len(pairs), -1))
        crossing = channel.product(chosen[number * half :][:half], gaps, xor=True)
        sent.append(crossing.offer())
        compiled(_cross)(pairs, crossing.accept(message).reshape(len(pairs), -1))
    if not steers:
        yield sent
    return rows


def _to_words(
    channel: Channel,
    bits: Bytes,
    chosen: Transfers,
    widths: Sequence[int],
    dtype: np.dtype[np.uint32],
) -> Exchange[Words]:
    product = channel.to_words(chosen, dtype)
    product.own = np.ascontiguousarray(bits).ravel()
    [message] = yield [product.offer()]
    words = product.accept(message).reshape(bits.shape)
    columns, shifts = _places(widths)
    if not shifts.any():
        return words
    signs = np.where((shifts > 0) & (shifts == np.take(widths, columns) - 1), -1, 1)
    words *= (signs << shifts).astype(dtype)[:, None]
    return np.add.reduceat(words, np.flatnonzero(shifts == 0), axis=0, dtype=dtype)


def _gaps(pairs: Words, gaps: Words) -> None:
    for group in range(len(pairs)):
        for at in range(pairs.shape[2]):
            gaps[group, at] = pairs[group, 0, at] ^ pairs[group, 1, at]


def _cross(pairs: Words, gaps: Words) -> None:
    for group in range(len(pairs)):
        for at in range(pairs.shape[2]):
            pairs[group, 0, at] ^= gaps[group, at]
            pairs[group, 1, at] ^= gaps[group, at]


def _loop(sources: Integers, switches: Bytes) -> None:
    """The looping algorithm. Two rows that share a first or a last switch take different halves."""
    size, last = len(sources), len(switches) - 1
    inner, targets, lower = np.empty_like(sources), np.empty_like(sources), np.empty(size, np.uint8)
    for layer in range(last // 2):
        half = size >> layer + 1
        lower[:] = 2  # undecided
        for start in range(0, size, 2 * half):
            for output in range(2 * half):
                targets[start + sources[start + output]] = output
            for row in range(half):
                while lower[start + row] == 2:
                    lower[start + row], lower[start + (row ^ half)] = 0, 1
                    row = sources[start + (targets[start + (row ^ half)] ^ half)]
            for at in range(half):
                first, second = sources[start + at], sources[start + at + half]
                crossed = lower[start + first]
                switches[layer, start // 2 + at] = lower[start + at]
                switches[last - layer, start // 2 + at] = crossed
                inner[start + at + half * crossed] = first & half - 1
                inner[start + at + half * (1 - crossed)] = second & half - 1
        sources, inner = inner, sources
    for at in range(size // 2):
        switches[last // 2, at] = sources[2 * at]
