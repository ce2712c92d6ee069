"""Rows of bits that the coordinator stores under masks, and how they become a circuit's table.

1. Once for each index, a partner packs its rows and masks each by XOR. The lead has the key.
2. For a batch, the lead is told the places of its links. It lays those masks beside its own bits,
   and sends all that under a fresh pad, which both helpers can make.
3. The coordinator adds the stored rows, and has the table XOR the pad. As the r and the w of a
   value on shares, those two add up to the table in their lowest bit, which a look-up reads.

So the second helper's part depends on no row. The table begins with a bit that marks the links.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.randomness import Mask, Words
from fedvrl.crypto.sharing.kernels import Bytes


def packed_bytes(bits: int) -> int:
    return -(-bits // 8)


def masks(key: bytes, places: Int64s, bits: int) -> Bytes:
    """(places, bytes)."""
    return np.asarray(Mask(key, packed_bytes(bits), 1).take(places), np.uint8)


def masked(rows: Integers | Bytes, key: bytes, places: Int64s) -> Bytes:
    """Step 1, for rows of 1 and 0."""
    return np.asarray(np.packbits(rows, axis=1) ^ masks(key, places, rows.shape[1]))


def lead_part(
    own: Integers, linked: Int64s, of_links: Iterable[tuple[Bytes, int]], pad: bytes
) -> Bytes:
    """Step 2. ``of_links`` has, for each partner, the ``masks`` of the links and a row's bits."""
    table = np.hstack([marked(own, linked), _spread(of_links, linked, len(own))])
    return masked(table, pad, np.arange(len(own)))


def coordinator_part(
    sent: Bytes, linked: Int64s, of_links: Sequence[tuple[Bytes, int]], bits: int, dtype: DTypeLike
) -> Words:
    """Step 3: (bits, rows), from each partner's stored rows of the links."""
    table, theirs = np.unpackbits(sent, axis=1, count=bits), _spread(of_links, linked, len(sent))
    table[:, bits - theirs.shape[1] :] ^= theirs
    return np.ascontiguousarray(table.T).astype(dtype)


def helpers_part(pad: bytes, rows: int, bits: int, dtype: DTypeLike) -> Words:
    packed = np.ascontiguousarray(masks(pad, np.arange(rows), bits).T)
    return np.unpackbits(packed, axis=0, count=bits).astype(dtype)


def marked(own: Integers, linked: Int64s) -> Bytes:
    """The lead's rows, each after a bit that says whether it is among the ``linked``."""
    return np.column_stack([np.isin(np.arange(len(own)), linked), own]).astype(np.uint8)


def _spread(of_links: Iterable[tuple[Bytes, int]], linked: Int64s, rows: int) -> Bytes:
    """The partners' bits side by side in the rows that are ``linked``, and zeros in the others."""
    bits = np.hstack([np.unpackbits(packed, axis=1, count=count) for packed, count in of_links])
    table = np.zeros((rows, bits.shape[1]), np.uint8)
    table[linked] = bits
    return table
