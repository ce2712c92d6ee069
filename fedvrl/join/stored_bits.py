"""Rows of bits that the coordinator stores under masks, and how they become a circuit's table.

1. Once for each index, a partner packs its rows and masks each by XOR. The lead has the key.
2. For a batch, the lead is told the places of its links. It lays those masks beside its own bits,
   and sends all that under a fresh pad, which both helpers can make.
3. The coordinator adds the stored rows, and has the table XOR the pad. Those two are the r and the
   w of packed bits on shares.

So the second helper's part depends on no row. The table begins with a bit that marks the links.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import DTypeLike

from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.randomness import Mask, Words
from fedvrl.crypto.sharing.kernels import Bytes, pack

Block = tuple[Bytes, int]
"""Packed rows, and the bits in each."""

_ROWS_AT_ONCE = 1 << 12


def packed_bytes(bits: int) -> int:
    return -(-bits // 8)


def masks(key: bytes, places: Int64s, bits: int) -> Bytes:
    """(places, bytes)."""
    return np.asarray(Mask(key, packed_bytes(bits), 1).take(places), np.uint8)


def masked(rows: Integers | Bytes, key: bytes, places: Int64s) -> Bytes:
    """Step 1, for rows of 1 and 0."""
    return np.asarray(np.packbits(rows, axis=1) ^ masks(key, places, rows.shape[1]))


def lead_part(own: Block, linked: Int64s, of_links: Iterable[Block], pad: bytes) -> Bytes:
    """Step 2. ``of_links`` has, for each partner, the ``masks`` of the links."""
    rows = np.arange(len(own[0]))
    marks = np.packbits(np.isin(rows, linked)[:, None], axis=1)
    table = _side_by_side([(marks, 1), own, *_spread(of_links, linked, len(rows))])
    return np.asarray(table ^ masks(pad, rows, 8 * table.shape[1]))


def coordinator_part(
    sent: Bytes, linked: Int64s, of_links: Sequence[Block], bits: int, dtype: DTypeLike
) -> Words:
    """Step 3, from each partner's stored rows of the links."""
    leads = np.zeros_like(sent), bits - sum(count for _, count in of_links)
    stored = _side_by_side([leads, *_spread(of_links, linked, len(sent))])
    return _transposed(sent ^ stored, bits, dtype)


def helpers_part(pad: bytes, rows: int, bits: int, dtype: DTypeLike) -> Words:
    return _transposed(masks(pad, np.arange(rows), bits), bits, dtype)


def marked(own: Integers, linked: Int64s) -> Bytes:
    """The lead's rows, each after a bit that says whether it is among the ``linked``."""
    return np.column_stack([np.isin(np.arange(len(own)), linked), own]).astype(np.uint8)


def _spread(of_links: Iterable[Block], linked: Int64s, rows: int) -> Iterator[Block]:
    """Each in the rows that are ``linked``, with zeros in the others."""
    for packed, count in of_links:
        table = np.zeros((rows, packed.shape[1]), np.uint8)
        table[linked] = packed
        yield table, count


def _side_by_side(blocks: Sequence[Block]) -> Bytes:
    return np.vstack([np.packbits(piece, axis=1) for piece in _unpacked(blocks)])


def _transposed(table: Bytes, bits: int, dtype: DTypeLike) -> Words:
    """(bits, rows), packed as a circuit takes it."""
    return np.hstack([pack(piece.T, np.dtype(dtype)) for piece in _unpacked([(table, bits)])])


def _unpacked(blocks: Sequence[Block]) -> Iterator[Bytes]:
    for first in range(0, len(blocks[0][0]), _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        yield np.hstack([np.unpackbits(rows[some], axis=1, count=count) for rows, count in blocks])
