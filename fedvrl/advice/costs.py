"""Rough time and traffic of a linked run, from the parties' sizes alone.

Ciphertexts are counted from the join's real layout. The times are CPU seconds for each unit of
work on one x86-64 core, and should be read as right within a factor of two or three.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from fedvrl.arrays import Integers
from fedvrl.crypto.cores import core_count
from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.crypto.residues import PRIMES
from fedvrl.features.encoding import Features
from fedvrl.features.terms import CONSTANT, JoinDimensions, Term
from fedvrl.join.layout import Layout
from fedvrl.join.shares import selection_bytes, word_bytes
from fedvrl.learning.tasks import Targets
from fedvrl.learning.trees.design import TreeDesign
from fedvrl.learning.trees.programs import growing_cost, likely_design, start_seconds
from fedvrl.linkage.encodings import WORDS
from fedvrl.linkage.key_plan import keys_a_row
from fedvrl.linkage.relatives import most_spares
from fedvrl.linkage.schema import describe_column
from fedvrl.methods import LINKED_TREES, Need, Solver
from fedvrl.plan import Plan
from fedvrl.study.definition import Study
from fedvrl.tables.party import PartyTable

SLOW_SECONDS = 300

_CIPHERTEXT_BYTES = 2 * KEY_BITS // 8
_ENCRYPTION = 4.5e-4
_MULTIPLICATION = 5e-6
_DECRYPTION = 0.016  # with its mask
_KEY = 1.5
_LINKING_A_ROW = 1e-4
_SHARING_A_CELL = 1e-7
_CUTTING_A_CUT, _SELECTING_A_BYTE = 5e-9, 5e-9
_BLIND_CELL = 3e-6
_BLIND_PRODUCT = 3e-9
_RING_PRODUCT = 3e-9


@dataclass(frozen=True)
class PartySize:
    """A party's training rows, or some of many. A comparison would use so many ``rows``."""

    table: PartyTable
    features: Features
    label: Targets | None
    rows: int
    link_words: int = WORDS
    is_large: bool = False

    @property
    def columns(self) -> list[str]:
        return list(map(str, self.table.features))

    @property
    def terms(self) -> tuple[Term, ...]:
        """Its features' terms, and then at the lead the label's."""
        return (*self.features.terms, *(self.label.terms if self.label else ()))

    @cached_property
    def people(self) -> int:
        return len(np.unique(self.table.people))

    @cached_property
    def encoded(self) -> Integers:
        """Shape (rows, feature terms)."""
        return self.features.encode(self.table.features)


@dataclass(frozen=True)
class Cost:
    """Seconds with all roles on this machine's cores, and bytes over all messages if known."""

    seconds: float
    bytes: int | None


def cost_of(plan: Plan, sizes: Mapping[str, PartySize]) -> Cost | None:
    """With a third organisation, if the smallest table is linked whole. None if not known."""
    if plan.method == LINKED_TREES:
        return of_trees(plan.study, sizes)
    if not (plan.method.linked and Need.MOMENTS in plan.method.needs and plan.engine.protects):
        return None
    estimate = under_paillier if plan.engine.encrypts else on_shares
    return estimate(sizes, blind=plan.solver is Solver.BLIND)


def link_words(study: Study, table: PartyTable, rows: int) -> int:
    """About how many words, or match keys, a row of a table of so many sends to be linked."""
    linkage, text = study.linkage, False
    if linkage.method != "keys":
        return WORDS
    if len(linkage.identifiers) == 1:
        name = linkage.identifiers[0]
        kind = describe_column(table.identifiers[name], linkage.kinds.get(name)).kind
        if kind in ("code", "phone", "email"):
            return 1
        text = kind in ("text", "organisation", "address")
    keys = keys_a_row(rows, bool(study.coordinator), text=text)
    return keys + (most_spares(keys) if len(linkage.identifiers) > 1 else 0)


def most_link_words(sizes: Mapping[str, PartySize]) -> int:
    return max(sizes.values(), key=lambda size: size.rows).link_words


def of_trees(study: Study, sizes: Mapping[str, PartySize]) -> Cost:
    tables = {name: size.table for name, size in sizes.items()}
    design = likely_design(study, tables, min(size.rows for size in sizes.values()))
    seconds, traffic = growing_cost(design)
    sent = selection_bytes(outlines := _cut_dimensions(design, sizes))
    seconds += _CUTTING_A_CUT * sum(own.rows * len(own.bits) for own in outlines)
    seconds += _SELECTING_A_BYTE * sent + start_seconds(tables[study.lead], design)
    return _with_linkage(seconds, traffic + sent, sizes)


def under_paillier(sizes: Mapping[str, PartySize], *, blind: bool) -> Cost:
    outlines = _dimensions(sizes)
    links = outlines[0].links
    layout = Layout.of(outlines, KEY_BITS, blind=blind)
    encrypted = opened = multiplications = 0
    for party, size in enumerate(sizes.values()):
        marks = ceil(layout.width(party) * (links.bit_length() + 1) / KEY_BITS)
        packed = layout.for_others(party).plaintexts + layout.for_itself(party).plaintexts
        encrypted += size.rows * (packed + marks)
        opened += layout.decryptions(party)
        # A level column costs one multiplication a row; a 16-bit number about three.
        each_row = len(size.features.columns) + 1 + 2 * sum(t.bound > 1 for t in size.terms)
        for product in layout.multiplied_by(party):
            encrypted += size.rows * product.packing.plaintexts
            multiplications += size.rows * product.packing.plaintexts * each_row
    seconds = encrypted * _ENCRYPTION + multiplications * _MULTIPLICATION + opened * _DECRYPTION
    traffic = round((encrypted + 2.5 * opened) * _CIPHERTEXT_BYTES)
    solving, sent = _blind_solve(outlines) if blind else (0.0, 0)
    return _with_linkage(seconds + _KEY * len(sizes) + solving, traffic + sent, sizes)


def on_shares(sizes: Mapping[str, PartySize], *, blind: bool) -> Cost:
    outlines = _dimensions(sizes)
    links, width = outlines[0].links, sum(len(own.bounds) for own in outlines)
    words = sum(own.rows * len(own.bounds) for own in outlines) + 2 * links * width + 2 * width**2
    seconds = words * _SHARING_A_CELL + links * width**2 * _RING_PRODUCT
    solving, sent = _blind_solve(outlines) if blind else (0.0, 0)
    return _with_linkage(seconds + solving, words * word_bytes(outlines) + sent, sizes)


def _blind_solve(outlines: Sequence[JoinDimensions]) -> tuple[float, int]:
    """The coordinator deals six matrices and is sent T, and each party answers with three."""
    width, parties = sum(len(own.bounds) for own in outlines), len(outlines)
    seconds = parties * width**2 * (_BLIND_CELL + width * _BLIND_PRODUCT)
    return seconds, width**2 * (4 * len(PRIMES) * (7 + 3 * parties) + 8 * (1 + parties))


def _with_linkage(seconds: float, traffic: int, sizes: Mapping[str, PartySize]) -> Cost:
    """The whole run, from the CPU time and traffic of what follows the linkage."""
    rows = sum(size.rows for size in sizes.values())
    words = most_link_words(sizes)
    return Cost((1 + rows * _LINKING_A_ROW + seconds) / core_count(), rows * 8 * words + traffic)


def _cut_dimensions(design: TreeDesign, sizes: Mapping[str, PartySize]) -> list[JoinDimensions]:
    firsts = [design.first_cut] + [0] * (len(sizes) - 1)
    return [
        JoinDimensions(
            links=design.rows,
            rows=max(size.rows, len(size.table)),
            bounds=(1,) * (first + cuts),
            word_bytes=design.word_bytes,
            bits=tuple(range(first, first + cuts)),
        )
        for size, first, cuts in zip(sizes.values(), firsts, map(sum, design.widths), strict=True)
    ]


def _dimensions(sizes: Mapping[str, PartySize]) -> list[JoinDimensions]:
    links = max(1, min(size.rows for size in sizes.values()))
    return [
        JoinDimensions(
            links=links, rows=size.rows, bounds=tuple(t.bound for t in (*size.terms, CONSTANT))
        )
        for size in sizes.values()
    ]
