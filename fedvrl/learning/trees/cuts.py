"""From a party's columns to what trees split on. Only ranks count, so a wild value does no harm."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats
from fedvrl.features.codings import Binned, Coding
from fedvrl.features.encoding import Features
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

BINS = 16

_FEWEST_BINS, _LEVELS_A_BIN, _CUTS_A_PARTY = 4, 4, 1600


def quantile_cuts(values: Floats, min_group: int, bins: int) -> tuple[float, ...]:
    """Cuts for about ``bins`` bins (a, b], each with ``min_group`` values or more.

    A value that fills much of the column gets a bin of its own and counts as one bin's worth, so
    the other bins go to the rest.
    """
    distinct, counts = np.unique(values, return_counts=True)
    share = counts.astype(np.float64)
    for _ in range(bins if counts.max() * bins > len(values) else 0):
        share = np.minimum(counts, share.sum() / bins)
    below, rank = np.cumsum(counts), np.cumsum(share)
    if len(distinct) <= bins:
        wanted = np.arange(len(distinct))
    else:
        wanted = np.searchsorted(rank - share / 2, np.arange(1, bins) * rank[-1] / bins) - 1
    cuts, taken = [], 0
    for place in np.unique(wanted[wanted >= 0]):
        if min(below[place] - taken, len(values) - below[place]) >= max(1, min_group):
            cuts.append(float(distinct[place]))
            taken = below[place]
    return tuple(cuts)


def ordered_terms(coding: Coding) -> int:
    """How many of a column's terms are bins, which come first and in order."""
    return len(coding.cuts) + 1 if isinstance(coding, Binned) else 0


def coarse_features(table: PartyTable, study: Study) -> Features:
    """For the hidden join. A party with very many columns gives each fewer bins."""
    bins = int(np.clip(_CUTS_A_PARTY // max(1, table.features.shape[1]), _FEWEST_BINS, BINS))
    cuts = partial(quantile_cuts, bins=bins)
    return Features.for_trees(table, study, cuts=cuts, levels=_LEVELS_A_BIN * bins)


def cut_widths(features: Features) -> tuple[int, ...]:
    """The cuts of each column. A party with no column to use has one cut, which no row passes."""
    return tuple(len(_passes(coding)) for coding in features.codings) or (1,)


def cut_matrix(features: Features, frame: pd.DataFrame) -> NDArray[np.int8]:
    """(rows, cuts) of 1 and 0: is the cell at most this number, this level, or missing?"""
    matrix = np.zeros((len(frame), sum(cut_widths(features))), np.int8)
    start = 0
    for coding, codes in zip(features.codings, features.codes(frame).T, strict=True):
        passes = _passes(coding)
        matrix[:, start : start + len(passes)] = passes.T[codes]
        start += len(passes)
    return matrix


def _passes(coding: Coding) -> Bools:
    """(cuts, codes). Stored models rest on this order."""
    codes, ordered = np.arange(len(coding.terms())), ordered_terms(coding)
    if len(codes) == 2:
        return np.array([[True, False]])
    return np.vstack([codes <= codes[: max(0, ordered - 1), None], codes == codes[ordered:, None]])
