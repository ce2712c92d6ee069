"""Z'Z under a one-time pad, which is where a join ends in a blind solve, on every engine.

The parties draw the pad from the run secret, and the coordinator is opened Z'Z plus the pad. Each
entry is then a digit of w bits: a word on shares, or a slot under Paillier. With two bits to spare,
whether it wrapped around is a product of two bits, one known to each side:

    moment = opened digit - pad's digit + 2^w (pad's digit >= 0) (opened digit < 0) - carry

A slot's carry is that same product for the slot below it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from fedvrl.arrays import BigIntArray, Bools, Floats, Int64s
from fedvrl.crypto.randomness import Mask, Stream, Words, derive_key
from fedvrl.join.layout import Layout, Product


@dataclass(frozen=True)
class Digits:
    """Of the pad, or of what was opened: signed ``values``, and each one's 2^w in ``moduli``.

    ``below`` has the digit of the slot below, or -1 for the lowest. Words have none.
    """

    values: Int64s
    moduli: Floats
    below: Int64s | None = None

    @classmethod
    def of_words(cls, words: Words, *, opened: bool) -> Self:
        """A quarter of the modulus is added to what was ``opened``, so that it is positive."""
        bits = 8 * words.itemsize
        values = (words + words.dtype.type(opened << bits - 2)).view(f"<i{words.itemsize}")
        return cls(values.astype(np.int64), np.full(words.shape, 2.0**bits))

    @classmethod
    def of_plaintexts(
        cls, layout: Layout, plaintexts: Mapping[Product, Sequence[int]], *, opened: bool
    ) -> Self:
        """Likewise, from each product's plaintexts."""
        values: dict[Product, BigIntArray] = {}
        moduli, below = dict(values), dict(values)
        for product, flat in plaintexts.items():
            slots, rows = product.packing.slots, layout.width(product.multiplier)
            places, offsets = [s.plaintext for s in slots], np.array([s.offset for s in slots])
            moduli[product] = sizes = np.array([[1 << s.width for s in slots]] * rows, object)
            whole = np.array(flat, object).reshape(rows, -1)
            whole += product.packing.pack(sizes[:1] // 4 * opened)
            digits = (whole[:, places] >> offsets.astype(object) & sizes - 1) - sizes // 2
            values[product] = digits
            below[product] = np.where(offsets, np.roll(digits, 1, axis=1), -1)
        return cls(
            layout.place(values).astype(np.int64),
            layout.place(moduli).astype(np.float64),
            layout.place(below).astype(np.int64),
        )

    def pad_bits(self) -> list[Bools]:
        """The parties' factors of the wrap and of any carry."""
        return [digits >= 0 for digits in (self.values, self.below) if digits is not None]

    def opened_weights(self) -> list[Floats | Int64s]:
        """The coordinator's factors."""
        wrap = self.moduli * (self.values < 0)
        return [wrap] if self.below is None else [wrap, np.where(self.below < 0, -1, 0)]


def pad_words(key: bytes, width: int, word_bytes: int) -> Words:
    return Mask(key, width, word_bytes).span(slice(0, width))


def pad_plaintexts(key: bytes, layout: Layout, product: Product, key_bits: int) -> list[int]:
    """They are 40 bits longer than the plaintexts of a blind layout, and stay within +-n/2."""
    stream = Stream(derive_key(key, f"{product.multiplier}/{product.holder}"))
    size = -(-key_bits // 8)
    draws = stream.read(0, (prod(layout.result_shape(product)), size), np.dtype(np.uint8))
    return [int.from_bytes(draw.tobytes()) >> 8 * size - key_bits + 3 for draw in draws]
