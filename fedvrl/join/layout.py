"""Who encrypts, multiplies and decrypts what in a Paillier join.

Every role derives this from the outlines, so none has to take another's word for a size.
Parties are numbered in the study's order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from fedvrl.arrays import BigIntArray
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.features.terms import JoinDimensions
from fedvrl.join.clear import LARGEST_MOMENT

_PAD_HEADROOM = 43
"""Spare bits above the last slot in a blind solve: see ``fedvrl.join.one_time_pad``."""


@dataclass(frozen=True)
class Product:
    """The multiplier's columns times the linked rows of ``sources``, under the holder's key.

    The sources are the holder, the multiplier itself, or both in that order. When both, their rows
    take different slots of the same plaintexts, so one re-randomisation and one
    multi-exponentiation serve two blocks of Z'Z. The multiplier never holds the key.
    """

    multiplier: int
    holder: int
    sources: tuple[int, ...]
    packing: Packing


@dataclass(frozen=True)
class Layout:
    outlines: tuple[JoinDimensions, ...]
    products: tuple[Product, ...]

    @classmethod
    def of(cls, outlines: Sequence[JoinDimensions], key_bits: int, *, blind: bool = False) -> Self:
        parties = len(outlines)
        largest = max(max(outline.bounds) for outline in outlines) * max(1, outlines[0].links)
        bounds = [[min(b * largest, LARGEST_MOMENT) for b in o.bounds] for o in outlines]
        if blind:  # each slot also has a bit to spare
            bounds = [[min(2 * b, LARGEST_MOMENT) for b in own] for own in bounds]
            key_bits -= _PAD_HEADROOM
        sources: dict[tuple[int, int], tuple[int, ...]] = {}
        for pair in combinations(range(parties), 2):
            source, multiplier = sorted(pair, key=lambda p: outlines[p].rows * len(bounds[p]))
            if parties > 2 and multiplier == (source + 1) % parties:
                source, multiplier = multiplier, source  # to share the product of its own block
            sources[multiplier, source] = (source,)
        for party in range(parties):
            place = party, (party + 1) % parties
            sources[place] = (*sources.get(place, ()), party)
        products = (
            Product(m, h, of, Packing.of((b for s in of for b in bounds[s]), key_bits))
            for (m, h), of in sorted(sources.items())
        )
        return cls(tuple(outlines), tuple(products))

    def width(self, party: int) -> int:
        return len(self.outlines[party].bounds)

    def for_others(self, party: int) -> Packing:
        """How a party packs its rows under its own key. No slots if nobody multiplies them."""
        for product in self.products:
            if product.holder == party and party in product.sources:
                return Packing(product.packing.slots[: self.width(party)])
        return Packing(())

    def own_block(self, party: int) -> Product:
        return next(p for p in self.multiplied_by(party) if party in p.sources)

    def for_itself(self, party: int) -> Packing:
        """How a party packs its rows under the next party's key: the last slots of the product."""
        packing = self.own_block(party).packing
        return packing.tail(len(packing.slots) - self.width(party))

    def multiplied_by(self, party: int) -> list[Product]:
        return [product for product in self.products if product.multiplier == party]

    def held_by(self, party: int) -> list[Product]:
        return [product for product in self.products if product.holder == party]

    def input_shape(self, product: Product) -> tuple[int, int]:
        return self.outlines[product.multiplier].rows, product.packing.plaintexts

    def result_shape(self, product: Product) -> tuple[int, int]:
        return self.width(product.multiplier), product.packing.plaintexts

    def decryptions(self, party: int) -> int:
        """How many ciphertexts this party decrypts to open the moments."""
        return sum(self.width(p.multiplier) * p.packing.plaintexts for p in self.held_by(party))

    def terms_of(self, parties: Sequence[int]) -> list[int]:
        """The places of these parties' terms in Z."""
        starts = [sum(map(self.width, range(party))) for party in parties]
        return [s + i for s, p in zip(starts, parties, strict=True) for i in range(self.width(p))]

    def place(self, blocks: Mapping[Product, BigIntArray]) -> BigIntArray:
        """Z'Z with these products' blocks and their transposes, and zeros elsewhere."""
        width = sum(len(outline.bounds) for outline in self.outlines)
        gram = np.zeros((width, width), object)
        for product, block in blocks.items():
            own, others = self.terms_of([product.multiplier]), self.terms_of(product.sources)
            gram[np.ix_(others, own)] = block.T
            gram[np.ix_(own, others)] = block
        return gram


def count_packing(checks: int, links: int, key_bits: int) -> Packing:
    """How a party packs the marks of the small-group step."""
    return Packing.of([max(1, links)] * checks, key_bits)
