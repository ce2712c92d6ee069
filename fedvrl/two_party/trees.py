"""The circuits of ``linked-trees`` between two parties. Each begins with the oblivious join."""

from functools import lru_cache, partial

import numpy as np

from fedvrl.arrays import Integers
from fedvrl.crypto.oblivious.backend import TwoPartyBackend
from fedvrl.crypto.oblivious.machine import Schedule
from fedvrl.crypto.sharing.circuit import concatenate
from fedvrl.learning.trees.design import TreeDesign, TreeLayout
from fedvrl.learning.trees.programs import (
    ROW_STEPS,
    keep_forest,
    open_scores,
)
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.join import ObliviousJoin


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


@lru_cache(maxsize=2)
def scoring_schedule(
    layout: TreeLayout, lead_cuts: int, rows: tuple[int, int], names: tuple[str, ...]
) -> Schedule:
    """The lead gets ``ROW_STEPS``: the trees' rounded sum for each linked row, and else zeros.

    The table has all its ``rows``, so the partner does not learn how many are linked.
    """
    widths = (1,) * lead_cuts, (1,) * (layout.cuts - lead_cuts)
    join = ObliviousJoin(rows[0], *rows, widths, reuses=True)
    backend = TwoPartyBackend(layout.word_bytes, layout.cuts + 1, rows[0], join=join.known_rows)
    table = backend.table
    parts = table[lead_cuts : lead_cuts + 1], table[:lead_cuts], table[lead_cuts + 1 :]
    open_scores(backend, layout, concatenate(parts), names[0], ROW_STEPS)
    return backend.schedule(names)
