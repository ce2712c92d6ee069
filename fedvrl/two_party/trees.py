"""The circuits of ``linked-trees`` between two parties."""

from functools import lru_cache, partial

import numpy as np

from fedvrl.arrays import Integers
from fedvrl.crypto.oblivious.backend import TwoPartyBackend
from fedvrl.crypto.oblivious.circuit import TwoPartyCircuit
from fedvrl.crypto.oblivious.machine import Schedule
from fedvrl.crypto.oblivious.stored_rows import shared_bits
from fedvrl.crypto.sharing.backend import Bits
from fedvrl.crypto.sharing.circuit import Secret, concatenate
from fedvrl.learning.trees.design import TreeDesign, TreeLayout
from fedvrl.learning.trees.programs import (
    keep_forest,
    open_scores,
)
from fedvrl.learning.trees.reasons import ReasonPlan
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.join import lead_columns

STORED_ROWS = "stored rows"
"""In scoring, the lead's input of that name is its ``Choice``, and the partner's its ``RowKey``."""


@lru_cache(maxsize=2)
def training_schedule(design: TreeDesign, counts: LinkCounts, names: tuple[str, ...]) -> Schedule:
    """The splits and the leaves stay in shares, and nothing is opened."""
    ours, theirs = ((1,) * sum(widths) for widths in design.widths)
    start = tuple(bound.bit_length() + (bound > 1) for bound in design.lead_bounds)
    join = counts.join(start + ours, theirs)
    table = partial(join.linked_rows, least=counts.linked, padded=counts.padded, count=design.rows)
    terms = design.first_cut + design.cuts
    backend = TwoPartyBackend(design.word_bytes, terms, design.rows, design.mark, table)
    keep_forest(backend, design)
    return backend.schedule(names)


def blank_row(matrix: Integers, design: TreeDesign) -> Integers:
    """For the lead's ``matrix``. It has the design effect, which is read from any one row."""
    blank = np.zeros(matrix.shape[1], matrix.dtype)
    blank[design.mark - 1] = matrix[0, design.mark - 1]
    return blank


@lru_cache(maxsize=64)  # a service scores batches of every small size
def scoring_schedule(
    layout: TreeLayout,
    partner_cuts: int,
    rows: int,
    names: tuple[str, ...],
    reasons: ReasonPlan | None = None,
) -> Schedule:
    """``open_scores`` on the lead's ``marked`` rows, and the stored rows that it chose for them."""

    def table(circuit: TwoPartyCircuit) -> Secret:
        own = lead_columns(circuit, 1 + layout.cuts - partner_cuts, rows)
        bits = shared_bits(circuit, circuit.private(STORED_ROWS), rows, partner_cuts)
        theirs = circuit.local("widen", bits.shape, lambda own: own.astype(circuit.dtype), bits)
        return concatenate([own, theirs])

    backend = TwoPartyBackend(layout.word_bytes, 1 + layout.cuts, rows, join=table)
    open_scores(backend, layout, Bits(backend.table, 1), names[0], reasons=reasons)
    return backend.schedule(names)
