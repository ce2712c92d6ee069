"""An owner's matrix as it is dealt on shares: some columns as words, and any cuts as packed bits.

Packed bits are masked by XOR, as those of :mod:`fedvrl.join.stored_bits` are. After the selection
the coordinator has c, and one helper has t, for each linked bit x = c XOR t. They then become words
by the bit injection of ABY3 (Mohassel and Rindal, 2018), in the selection's own round:

1. The coordinator and that helper flip their bits by a stream of the coordinator's seed, and have
   b and a. With s = 1 - 2b, the bit is x = b + s a.
2. That helper returns a - V. The two helpers share V, which is uniform, as they share W.
3. The other helper gets b, which is uniform to it since it lacks the seed. It returns s V - W.
4. The coordinator has R = b + s (a - V) + (s V - W) = x - W, as it would for a dealt word.

So a row costs a bit for each cut, and a link two words. Dealt as words, each costs one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.randomness import Mask, Words
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.features.terms import Groups
from fedvrl.join.stored_bits import masks, packed_bytes


@dataclass(frozen=True)
class Part:
    """The ``columns`` of an owner's matrix that travel together, in so many dealt ``rows``."""

    owner: int
    columns: tuple[int, ...]
    rows: int
    word_bytes: int
    packed: bool = False

    @property
    def name(self) -> str:
        return "bits" if self.packed else "rows"

    def mask(self, key: bytes = b"") -> Mask:
        """Without a key, it only gives the width and the type of a dealt row."""
        if self.packed:
            return Mask(key, packed_bytes(len(self.columns)), 1)
        return Mask(key, len(self.columns), self.word_bytes)

    @property
    def row_bytes(self) -> int:
        return self.mask().width * self.mask().word_bytes

    def places(self, start: int = 0) -> slice | Int64s:
        """An index of its columns, where the owner's first is at ``start``. A slice is faster."""
        first, last = start + self.columns[0], start + self.columns[-1]
        is_run = last - first == len(self.columns) - 1
        return slice(first, last + 1) if is_run else np.array(self.columns) + start


def packing_pays(dealt: int, links: int, word_bytes: int) -> bool:
    """Whether a column of bits sends less when packed, where so many rows of it are ``dealt``."""
    word = 8 * word_bytes
    return dealt + links * (2 * word + 1) < (dealt + links) * word


def plus(dtype: np.dtype[Any]) -> np.ufunc:
    """How shares of this type add up: bytes are packed bits, and add by XOR."""
    return np.bitwise_xor if dtype == np.uint8 else np.add


def minus(dtype: np.dtype[Any]) -> np.ufunc:
    return np.bitwise_xor if dtype == np.uint8 else np.subtract


def groups_among(groups: Groups, columns: Sequence[int]) -> Groups:
    """The groups of these columns, by their places among them."""
    place = {column: at for at, column in enumerate(columns)}
    return tuple(tuple(place[term] for term in group) for group in groups if group[0] in place)


def kept_bits(packed: Bytes, groups: Groups, columns: Sequence[int]) -> Bytes:
    """With zeros in the dropped columns. Bits are never counted, so none is merged."""
    return np.asarray(packed & np.packbits(np.isin(columns, [group[0] for group in groups])))


def unpacked(packed: Words, count: int) -> Integers:
    """(rows, count) of 1 and 0."""
    return np.unpackbits(np.asarray(packed, np.uint8), axis=1, count=count).view(np.int8)


def flipped(packed: Words, seed: bytes, links: slice) -> Words:
    """Step 1, for one piece of the links."""
    return packed ^ masks(seed, np.arange(links.start, links.stop), 8 * packed.shape[1])


def signed_by(packed: Words, words: Words) -> Words:
    """s times the ``words``, for the bits b."""
    return np.asarray(words * (1 - 2 * unpacked(packed, words.shape[1])).astype(words.dtype))


def widened(own: Words, first: Words, second: Words) -> Words:
    """Step 4, from the coordinator's flipped bits and the answers of steps 2 and 3."""
    rest = signed_by(own, first)
    rest += second
    rest += unpacked(own, first.shape[1]).view(np.uint8)
    return rest
