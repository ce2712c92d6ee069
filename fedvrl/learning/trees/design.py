"""The table that ``linked-trees`` is trained on: each party's cuts, and all that is public of it.

A cut is a yes/no question about one column. Only ranks count, so a wild value does no harm. Every
role derives the same steps from a ``TreeDesign``.
"""

import base64
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field, model_validator

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.crypto.randomness import Words, seeded_key, words
from fedvrl.crypto.sharing.backend import Bits
from fedvrl.crypto.sharing.circuit import Secret
from fedvrl.crypto.sharing.logarithms import LOG_UNIT, Logarithmic
from fedvrl.features.codings import Binned, Coding
from fedvrl.features.encoding import Features
from fedvrl.features.knots import gaps
from fedvrl.learning.joint import GRID
from fedvrl.learning.metrics import probability
from fedvrl.learning.tasks import BINARY, REGRESSION, task_named
from fedvrl.records import Record
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

SCORE_UNIT = round(64 / GRID)
"""The integer for one unit of log-odds, or for the spread of the start's errors in regression."""

START_UNIT = SCORE_UNIT // 8
"""The same for the scores that boosting starts from, which must fit 16 bits."""

AMOUNT_UNIT = 256
"""The integer for the largest label, under a log link."""

WEIGHT_UNIT, MOST_WEIGHT = 16, 512
MOST_START, MOST_EFFECT_OCTAVES = 12, 10
START_BOUND, REPEATS_BOUND = MOST_START * START_UNIT, MOST_EFFECT_OCTAVES * LOG_UNIT

_WIDE = 40  # columns, past which a level draws twice the candidates
_CANDIDATES = 16
_MOST_CELLS = 120_000_000  # of the joined table, at four bytes each
_NARROW_CAPACITY = 2**30 * WEIGHT_UNIT // MOST_WEIGHT  # were only the heaviest rows linked
_NARROW_UNITS = 1 << 7, 1 << 12  # the least and the most, of a weighted gradient in four bytes
_ROWS_A_TREE, _FEWEST_TREES = 10, 6

_TAILS = np.array([0.005, 0.01, 0.02, 0.04])
_FEWEST_BINS, _MOST_BINS, _LEVELS_A_BIN, _CUTS_A_PARTY = 4, 16, 4, 1600


@dataclass(frozen=True)
class Loss:
    """``curves`` gives, at each score, the fitted value, the Hessian and any further curve.

    Fitted values and gradients are in units of ``most_gradient``. Scores are read to within
    ``step``, and wrap around past ``most_score``. Boosting does not get there: the start is clipped
    far below, and gradients vanish or turn.

    A gradient's variance is ``dispersion`` times its Hessian, before the design effect; with None,
    it is measured. ``ridge`` is added to a leaf's Hessian, and ``most_leaf`` bounds its value.
    """

    curves: Callable[[Floats], Floats]
    most_gradient: float = 1.0
    step: float = 0.17
    most_score: float = 40
    dispersion: float | None = 1.0
    ridge: float = 5
    most_leaf: float = 1


def _logistic_curves(log_odds: Floats) -> Floats:
    fitted = probability(log_odds)
    return np.array([fitted, fitted * (1 - fitted)])


def _squared_error_curves(errors: Floats) -> Floats:
    """A score is already a prediction's error, in spreads of the start's. Its square is third."""
    fitted = np.clip(errors / SQUARED_ERROR.most_gradient, -1, 1)
    return np.array([fitted, np.ones(len(errors)), fitted**2])


def _poisson_curves(scores: Floats) -> Floats:
    """Amounts are shares of the largest. The link is a softplus: a log link, but for the top."""
    return np.array([np.minimum(np.logaddexp(0, scores), 1), probability(scores)])


LOG_LOSS = Loss(_logistic_curves, step=0.33)
POISSON = Loss(_poisson_curves, dispersion=1 / 128, ridge=5 / 128, most_leaf=0.5)
SQUARED_ERROR = Loss(
    _squared_error_curves, most_gradient=8.0, most_score=20, dispersion=None, ridge=20, most_leaf=2
)


@dataclass(frozen=True)
class TreeDesign:
    """``widths[party][column]`` is that column's cuts. Some of the ``rows`` may be blank.

    A ``narrow`` design has weights, and words of four bytes all the same: two parties can sum no
    wider ones. Its gradients are rounded at random after they are weighted. With
    ``any_partner``, each partner's last cut is its presence.
    """

    rows: int
    widths: tuple[tuple[int, ...], ...]
    outputs: int
    classifies: bool
    weighted: bool
    count: int
    depth: int
    seed: int
    log_link: bool = False
    narrow: bool = False
    any_partner: bool = False

    @classmethod
    def of(
        cls,
        study: Study,
        links: int,
        widths: tuple[tuple[int, ...], ...],
        outputs: int,
        log_link: bool,
    ) -> Self:
        """The design for a study and the public sizes of its join.

        A very wide table is sampled further than ``max_rows``, and a small one gets fewer trees.
        A number or several classes hold more to learn than yes and no, and get twice the trees.
        """
        settings, weighted, task = study.trees, bool(study.weight), task_named(study.task)
        cells = _MOST_CELLS * 4 // word_bytes(study) * max(1, settings.max_rows / 2e5)
        rows = min(links, settings.max_rows, int(cells / max(1, sum(map(sum, widths)))))
        if narrow := weighted and word_bytes(study) == 4:
            rows = min(rows, _NARROW_CAPACITY // _NARROW_UNITS[0])
        return cls(
            rows=rows,
            widths=widths,
            outputs=outputs,
            classifies=task is not REGRESSION,
            weighted=weighted,
            count=min(
                settings.count * (1 if task is BINARY else 2),
                max(_FEWEST_TREES, rows // _ROWS_A_TREE),
            ),
            depth=settings.depth,
            seed=study.seed,
            log_link=task is REGRESSION and log_link,
            narrow=narrow,
            any_partner=len(widths) > 2,
        )

    @property
    def trees_at_once(self) -> int:
        """How many trees get their leaves at once. Every task takes about as many rounds."""
        return 3 if self.classifies and self.outputs == 1 else 6

    @property
    def learning_rate(self) -> float:
        """The share of a Newton step that each of those takes."""
        return 0.27 if self.trees_at_once == 3 else 0.2

    @property
    def first_cut(self) -> int:
        return 2 * self.outputs + 2 + self.weighted

    @property
    def mark(self) -> int:
        """The term that is 1 in a link, and 0 in a blank row."""
        return 2 * self.outputs + 1

    @property
    def cuts(self) -> int:
        return sum(map(sum, self.widths))

    @property
    def word_bytes(self) -> Literal[4, 8]:
        return 8 if self.weighted and not self.narrow else 4

    @property
    def lead_bounds(self) -> tuple[int, ...]:
        """The largest integer in each term before the ``first_cut``."""
        by_output = (START_BOUND,) * self.outputs + (self.target_unit,) * self.outputs
        return (*by_output, REPEATS_BOUND, 1, *[MOST_WEIGHT] * self.weighted)

    @property
    def leaves(self) -> int:
        return int(2**self.depth)

    @property
    def loss(self) -> Loss:
        return LOG_LOSS if self.classifies else POISSON if self.log_link else SQUARED_ERROR

    @property
    def target_unit(self) -> int:
        return AMOUNT_UNIT if self.log_link else 1

    @property
    def capacity(self) -> int:
        """The integer that the gradients of all the rows may add up to, at the mean weight.

        It is a power of two, so that sums fill the look-up tables and are read most finely.
        """
        if self.narrow:
            return min(_NARROW_CAPACITY, _NARROW_UNITS[1] << (self.rows.bit_length() - 1))
        return 2**40 if self.weighted else 2**30

    @property
    def row_unit(self) -> int:
        """The integer for the largest gradient of a row, before it is weighted."""
        if self.narrow:
            return self.unit * AMOUNT_UNIT
        most = self.capacity // (self.rows * (WEIGHT_UNIT if self.weighted else 1))
        return max(1, most // self.target_unit) * self.target_unit

    @property
    def unit(self) -> int:
        """The same, after it is weighted."""
        if self.narrow:
            return self.capacity // self.rows
        return self.row_unit * (WEIGHT_UNIT if self.weighted else 1)

    @property
    def spare_bits(self) -> int:
        """Those of a gradient that cuts can be chosen without, which saves a byte of each word.

        Rounding at random to 32nds adds at most about a 32nd to the variance of a class's
        gradients, however rare it is. A number's errors may be of any size, so they keep all.
        """
        return 8 * (self.classifies and self.unit >= 32 << 8)

    @property
    def most_weight(self) -> float:
        return MOST_WEIGHT / WEIGHT_UNIT if self.weighted else 1

    @property
    def most_sum(self) -> float:
        """Of the weighted gradients or Hessians of any rows."""
        return self.most_weight * self.capacity / self.unit

    @cached_property
    def candidates(self) -> Int64s:
        """(trees, depth, candidates): the cuts that each level chooses from, drawn in public.

        A column's chance grows as the root of its cuts, and a party's as the root of its columns'.
        So neither a yes/no column nor a small partner is crowded out. More partners get more
        candidates, and their presence is always among them.
        """
        chances = []
        for widths in map(np.array, self.widths):
            chances.append(np.repeat(widths**-0.5, widths) / np.sqrt(np.sqrt(widths).sum()))
        wide = sum(map(len, self.widths)) > _WIDE
        partners = len(self.widths) - 1
        drawn = (
            _CANDIDATES * (1 + max(wide, min(partners - 1, 2) / 2)) + partners * self.any_partner
        )
        draws = words(seeded_key(self.seed, "candidate cuts"), self.count * self.depth * self.cuts)
        waits = -np.log((draws + 0.5) / 2.0**64).reshape(self.count, self.depth, self.cuts)
        if self.any_partner:
            waits[..., np.cumsum(list(map(sum, self.widths)))[1:] - 1] = 0
        return np.argsort(waits / np.concatenate(chances), kind="stable")[..., : int(drawn)].copy()


@dataclass(frozen=True)
class TrainingTable:
    """The joined integers, (terms, rows), read as what they stand for.

    First come each output's starting scores and targets, the logarithm of the design effect (the
    same in every link), the ``mark`` and any weights. The cuts follow.
    """

    table: Secret
    design: TreeDesign

    def scores_and_targets(self) -> tuple[Secret, Secret]:
        outputs = self.design.outputs
        both = self.table[: 2 * outputs].refreshed()
        scores = both[:outputs].read_as(START_UNIT).to(SCORE_UNIT)
        return scores, both[outputs:].read_as(self.design.target_unit).to(self.design.row_unit)

    def design_effect(self) -> Logarithmic:
        log2 = self.table[2 * self.design.outputs, 0].refreshed().read_as(LOG_UNIT)
        return Logarithmic(log2.within(MOST_EFFECT_OCTAVES, signed=False), MOST_EFFECT_OCTAVES)

    def blank_derivatives(self) -> Secret:
        """The loss's at a score and a target of zero in the blank rows, and zeros in the others."""
        design = self.design
        at_zero = np.rint(design.loss.curves(np.zeros(1)) * design.row_unit).astype(np.int64)
        at_zero[0] *= -1
        blanks = 1 - self.table[design.mark][None].refreshed()
        return (blanks * at_zero.repeat(design.outputs, axis=0)).read_as(design.row_unit)

    def weights(self) -> Secret:
        whole = self.table[self.design.first_cut - 1].within(MOST_WEIGHT + 1, signed=False)
        return whole.read_as(WEIGHT_UNIT)

    @property
    def cuts(self) -> Bits:
        return Bits(self.table, self.design.first_cut)


class TreeLayout(Record):
    """What is public of the trees. ``candidates`` is in base64, as little-endian 32-bit words."""

    count: int = Field(ge=1)
    depth: int = Field(ge=1, le=16)
    outputs: int = Field(ge=1)
    cuts: int = Field(ge=1)
    word_bytes: Literal[4, 8]
    candidates: str

    @model_validator(mode="after")
    def _candidates_are_cuts(self) -> Self:
        if not 0 <= self.drawn.max() < self.cuts:
            raise ValueError("needs candidates among its cuts")
        return self

    @classmethod
    def of(cls, design: TreeDesign) -> Self:
        return cls(
            count=design.count,
            depth=design.depth,
            outputs=design.outputs,
            cuts=design.cuts,
            word_bytes=design.word_bytes,
            candidates=packed(design.candidates.astype("<u4")),
        )

    @property
    def drawn(self) -> Int64s:
        """(trees, depth, candidates)."""
        return unpacked(self.candidates, 4, (self.count, self.depth, -1)).astype(np.int64)


def word_bytes(study: Study) -> Literal[4, 8]:
    return 8 if study.weight and not study.coordinator else 4


def has_log_link(lead_bounds: Sequence[int]) -> bool:
    """The bound of the lead's targets shows whether they are amounts."""
    return AMOUNT_UNIT in lead_bounds[1:2]


def packed(words: Words) -> str:
    return base64.b64encode(words.tobytes()).decode()


def unpacked(text: str, word_bytes: int, shape: tuple[int, ...]) -> Words:
    return np.frombuffer(base64.b64decode(text, validate=True), f"<u{word_bytes}").reshape(shape)


def quantile_cuts(values: Floats, min_group: int, bins: int) -> tuple[float, ...]:
    """Cuts for about ``bins`` bins (a, b], each with ``min_group`` values or more.

    A value that fills much of the column gets a bin of its own and counts as one bin's worth, so
    the other bins go to the rest. Any wide gap is cut too. So are the tails, where there are
    few bins: a risky 1% would be lost in a sixteenth of the rows.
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
    tails = len(values) * _TAILS[: int(np.searchsorted(_TAILS, 0.75 / bins)) * (bins >= 8)]
    ends = np.rint([*gaps(distinct.repeat(counts), min_group), *tails, *len(values) - tails])
    edges = [0, len(values)]
    for edge in below[np.append(np.searchsorted(below, ends), wanted[wanted >= 0])].tolist():
        at = bisect_left(edges, edge, 1)
        if min(edge - edges[at - 1], edges[at] - edge) >= max(1, min_group):
            edges.insert(at, edge)
    return tuple(distinct[np.searchsorted(below, edges[1:-1])].tolist())


def ordered_terms(coding: Coding) -> int:
    """How many of a column's terms are bins, which come first and in order."""
    return len(coding.cuts) + 1 if isinstance(coding, Binned) else 0


def coarse_features(table: PartyTable, study: Study) -> Features:
    """The bins that the joint trees cut. A party with very many columns gives each fewer."""
    bins = int(np.clip(_CUTS_A_PARTY // max(1, table.features.shape[1]), _FEWEST_BINS, _MOST_BINS))
    cuts = partial(quantile_cuts, bins=bins)
    return Features.for_trees(table, study, cuts=cuts, levels=_LEVELS_A_BIN * bins)


def cut_widths(features: Features, *, presence: bool = False) -> tuple[int, ...]:
    """The cuts of each column. A party with no column to use has one cut, which no row passes.

    A partner that may be absent has one more, for its ``presence``.
    """
    return (*(len(_passes(coding)) for coding in features.codings), *[1] * presence) or (1,)


def cut_matrix(
    features: Features, frame: pd.DataFrame, turned: Sequence[int] | None = None
) -> NDArray[np.int8]:
    """(rows, cuts) of 1 and 0: is the cell at most this number, this level, or missing?

    A partner that may be absent has some cuts ``turned`` round, and a last one that all rows pass.
    """
    width = sum(cut_widths(features, presence=turned is not None))
    return np.unpackbits(packed_cuts(features, frame, turned), axis=1, count=width).view(np.int8)


def packed_cuts(
    features: Features, frame: pd.DataFrame, turned: Sequence[int] | None = None
) -> NDArray[np.uint8]:
    """``cut_matrix`` with eight cuts to a byte. Each cell's code looks up its column's bits."""
    width = sum(cut_widths(features, presence=turned is not None))

    def as_words(bits: Bools, start: int) -> NDArray[np.uint64]:
        """(words, rows), of rows of bits that begin at the cut ``start``."""
        placed = np.pad(bits, ((0, 0), (start, width - start - bits.shape[1] + -width % 64)))
        return np.ascontiguousarray(np.packbits(placed, axis=1)).view(np.uint64).T.copy()

    flips = np.isin(np.arange(width), [] if turned is None else [*turned, width - 1])
    whole, start = as_words(flips[None], 0).repeat(len(frame), axis=1), 0
    for coding, codes in zip(features.codings, features.each_codes(frame), strict=True):
        passes = _passes(coding)
        for word, of_code in zip(whole, as_words(passes.T, start), strict=True):
            if of_code.any():
                word ^= of_code.take(codes)
        start += len(passes)
    return np.ascontiguousarray(whole.T.copy().view(np.uint8)[:, : -(-width // 8)])


def common_cuts(features: Features, frame: pd.DataFrame) -> tuple[int, ...]:
    """Those that most rows pass, which a partner that may be absent turns round.

    An absent partner's row passes no cut. It then goes with the majority, as a median row would.
    """
    passing = []
    for coding, codes in zip(features.codings, features.each_codes(frame), strict=True):
        passing += (_passes(coding) @ np.bincount(codes, minlength=len(coding.terms()))).tolist()
    return tuple(at for at, count in enumerate(passing) if 2 * count > len(frame))


def _passes(coding: Coding) -> Bools:
    """(cuts, codes). Stored models rest on this order."""
    codes, ordered = np.arange(len(coding.terms())), ordered_terms(coding)
    if len(codes) == 2:
        return np.array([[True, False]])
    return np.vstack([codes <= codes[: max(0, ordered - 1), None], codes == codes[ordered:, None]])
