"""Rough time and traffic of a linked run, from the parties' sizes alone.

Ciphertexts are counted from the join's real layout. The times are CPU seconds for each unit of
work on one x86-64 core, and should be read as right within a factor of two or three.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from fedvrl.crypto.cores import core_count
from fedvrl.crypto.paillier.keys import KEY_BITS
from fedvrl.features.terms import JoinDimensions, Term
from fedvrl.join.layout import Layout
from fedvrl.join.shares import word_bytes
from fedvrl.linkage.encodings import BITS
from fedvrl.linkage.key_plan import MOST_KEYS

SLOW_SECONDS = 300

_CIPHERTEXT_BYTES = 2 * KEY_BITS // 8
_ENCRYPTION = 4.5e-4
_MULTIPLICATION = 5e-6
_DECRYPTION = 0.016  # with its mask
_KEY = 1.5
_LINKING_A_ROW = 1e-4
_SHARING_A_CELL = 1e-7
_RING_PRODUCT = 3e-9
_BLINDING_A_KEY = 1.9e-4
_TWO_PARTY_ROW = 4e-3
_TWO_PARTY_SOLVE = 10.0


@dataclass(frozen=True)
class Size:
    """A party's training rows, and the terms of its matrix."""

    rows: int
    terms: tuple[Term, ...]


@dataclass(frozen=True)
class Cost:
    """Seconds with all roles on this machine's cores, and bytes over all messages if known."""

    seconds: float
    bytes: int | None


def linked_costs(sizes: Sequence[Size], *, blind: bool = False) -> dict[str, Cost]:
    """The cost under each engine, if the smallest party's rows are all linked."""
    joins = {"paillier": _paillier(sizes, blind), "shares": _shares(sizes)}
    return {engine: with_linkage(join, sizes) for engine, join in joins.items()}


def with_linkage(work: Cost, sizes: Sequence[Size]) -> Cost:
    """The whole run, from the CPU time and traffic of what follows the linkage."""
    rows = sum(size.rows for size in sizes)
    seconds = (1 + rows * _LINKING_A_ROW + work.seconds) / core_count()
    return Cost(seconds, rows * BITS // 8 + (work.bytes or 0))


def two_party_cost(sizes: Sequence[Size], identifiers: int) -> Cost:
    """A lone identifier makes one match key."""
    each_row = _TWO_PARTY_ROW + _BLINDING_A_KEY * (1 if identifiers == 1 else MOST_KEYS)
    return Cost(
        (_TWO_PARTY_SOLVE + each_row * sum(size.rows for size in sizes)) / core_count(), None
    )


def _outlines(sizes: Sequence[Size]) -> list[JoinDimensions]:
    links = max(1, min(size.rows for size in sizes))
    return [
        JoinDimensions(links=links, rows=size.rows, bounds=tuple(term.bound for term in size.terms))
        for size in sizes
    ]


def _paillier(sizes: Sequence[Size], blind: bool) -> Cost:
    outlines = _outlines(sizes)
    links = outlines[0].links
    layout = Layout.of(outlines, KEY_BITS, blind=blind)
    encrypted = opened = multiplications = 0
    for party, size in enumerate(sizes):
        marks = ceil(len(size.terms) * (links.bit_length() + 1) / KEY_BITS)
        packed = layout.for_others(party).plaintexts + layout.for_itself(party).plaintexts
        encrypted += size.rows * (packed + marks)
        opened += layout.decryptions(party)
        # A level column costs one multiplication a row; a 16-bit number about three.
        each_row = len({t.column for t in size.terms}) + 2 * sum(t.bound > 1 for t in size.terms)
        for product in layout.multiplied_by(party):
            encrypted += size.rows * product.packing.plaintexts
            multiplications += size.rows * product.packing.plaintexts * each_row
    seconds = encrypted * _ENCRYPTION + multiplications * _MULTIPLICATION + opened * _DECRYPTION
    return Cost(seconds + _KEY * len(sizes), round((encrypted + 2.5 * opened) * _CIPHERTEXT_BYTES))


def _shares(sizes: Sequence[Size]) -> Cost:
    links, width = min(size.rows for size in sizes), sum(len(size.terms) for size in sizes)
    dealt = sum(size.rows * len(size.terms) for size in sizes)
    words = dealt + 2 * links * width + 2 * width**2
    seconds = words * _SHARING_A_CELL + links * width**2 * _RING_PRODUCT
    return Cost(seconds, words * word_bytes(_outlines(sizes)))
