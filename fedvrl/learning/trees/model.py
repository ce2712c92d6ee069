"""The model of ``linked-trees``: the lead's start, each party's part, and how they score."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field, model_validator

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.backend import Backend, Bits
from fedvrl.crypto.sharing.circuit import Secret, concatenate
from fedvrl.crypto.sharing.functions import clamp
from fedvrl.crypto.sharing.logarithms import LOG_UNIT
from fedvrl.crypto.sharing.roles import signed
from fedvrl.errors import InputError, MalformedMessage, PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.learning.amounts import Softplus
from fedvrl.learning.joint import GRID, Cause, JointPart, Received, Scoring
from fedvrl.learning.metrics import probability
from fedvrl.learning.trees.design import (
    AMOUNT_UNIT,
    MOST_START,
    MOST_WEIGHT,
    POISSON,
    REPEATS_BOUND,
    SCORE_UNIT,
    SQUARED_ERROR,
    START_BOUND,
    WEIGHT_UNIT,
    TreeDesign,
    TreeLayout,
    cut_matrix,
    cut_widths,
    packed,
    unpacked,
)
from fedvrl.learning.trees.local import LocalTrees, fitted_labels, squeezed
from fedvrl.learning.trees.programs import (
    DAMAGED,
    LEAVES,
    MOST_LEAF,
    SCORING_TREES,
    SPLITS,
    STEPS,
    stored_forest,
    stored_shapes,
    tree_steps,
)
from fedvrl.learning.trees.reasons import REASONS, Causes, ReasonPlan, in_whole_steps, typical_rows
from fedvrl.records import Record
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile

_LARGE_LOSS = 0.4  # the least dispersion, in largest residuals: one alone then earns no leaf
_ROWS_AT_ONCE = 1 << 14
_DAMAGED = (
    "The model's parts are damaged, and do not belong together. Restore them from a copy, or "
    "train again."
)


class Start(Record):
    """The lead's own trees, whose scores the joint trees start from.

    ``spread`` is the label's units for one of the joint trees': 1, unless it is a number.
    ``unlinked`` is added to the scores of people whom no partner knows. For an amount, all is added
    before a ``softplus``.
    """

    trees: LocalTrees
    spread: float = Field(gt=0)
    unlinked: tuple[float, ...]
    softplus: Softplus | None = None

    @classmethod
    def train(cls, table: PartyTable, study: Study) -> tuple[Self, NDArray[np.int16], Floats]:
        """The start, its ``TreeDesign.first_cut`` columns of the joined table, and its scores."""
        trees, own = LocalTrees.train(table, study)
        scores, labels, spread = against_the_rest(own), fitted_labels(table, study), 1.0
        softplus, dispersion = Softplus() if trees.link == "floor" else None, 1.0
        if trees.link == "log":
            spread, rng = float(labels.max()), np.random.default_rng(study.seed)
            softplus = Softplus(width=spread, mean=np.average(labels, weights=table.weights))
            scores, shares = softplus.inverse(scores), labels[:, None] / spread
            targets = np.floor(AMOUNT_UNIT * shares + rng.random(shares.shape))
            fitted, hessians = POISSON.curves(scores / spread)
            residuals = shares - fitted
            mean = partial(np.average, weights=table.weights)
            usual = mean(residuals[:, 0] ** 2) / mean(hessians[:, 0])
            dispersion = max(usual, _LARGE_LOSS * residuals.max()) / (POISSON.dispersion or 1)
        elif table.classes is None:
            scores, targets = (residuals := scores - labels[:, None]), np.zeros(scores.shape)
            usual = np.sqrt(np.average(scores[:, 0] ** 2, weights=table.weights))
            spread = float(max(usual, abs(scores).max() / SQUARED_ERROR.most_gradient)) or 1.0
        else:
            targets = np.eye(len(table.classes))[labels, -scores.shape[1] :]
            residuals = targets - probability(scores)
        columns = [np.clip(scores / spread / MOST_START, -1, 1) * START_BOUND, targets]
        effect = np.log2(max(1, _design_effect(residuals, table) * dispersion))
        columns.append(np.full((len(table), 1), min(LOG_UNIT * effect, REPEATS_BOUND)))
        columns.append(np.ones((len(table), 1)))
        if table.weights is not None:
            columns.append(_whole_weights(table.weights, study.seed)[:, None])
        unlinked = (0.0,) * scores.shape[1]
        start = cls(trees=trees, spread=spread, unlinked=unlinked, softplus=softplus)
        return start, np.rint(np.hstack(columns)).astype(np.int16), own.reshape(len(own), -1)

    def sums(self, own: Floats) -> Floats:
        """(rows, outputs): its trees' scores, on the scale on which the joint trees add to them."""
        return against_the_rest(self.softplus.inverse(own) if self.softplus else own)

    def linked_scores(self, own: Floats, added: Floats) -> Floats:
        """From its trees' scores, and what the joint trees add: (rows, outputs)."""
        scores = self.sums(own) + self.spread * added
        if self.softplus:
            scores = self.softplus(scores)
        return squeezed(scores) if own.ndim == 1 else -np.logaddexp(0, -scores)

    def unlinked_scores(self, own: Floats) -> Floats:
        return self.linked_scores(own, np.array(self.unlinked))

    def joint_units(self, frame: pd.DataFrame, rise: float) -> tuple[Floats, Floats]:
        """As leaves would add them: its trees' moves, and what raises each row's score by ``rise``.

        Under a log link a leaf is nearly a logarithm, as a move is. A class's leaf is its log-odds
        against the rest, so its logit's move counts less the rest's, weighted by their chances.
        """
        from scipy.special import softmax

        moves, own = self.trees.moves(frame), self.trees.score(frame)
        if own.ndim == 2:
            rest = softmax(np.where(np.eye(own.shape[1]), -np.inf, own[:, None]), axis=2)
            return moves - rest @ moves, np.full(own.shape, rise)
        enough = (self.sums(own + rise) - self.sums(own)) / self.spread
        return moves if self.trees.link == "log" else moves / self.spread, enough

    def shifted(self, shifts: Floats) -> Self:
        """With ``shifts`` added to the log-odds of the unlinked, or in the label's units."""
        added = shifts / self.spread
        if self.softplus and self.softplus.width:
            added = np.log([self.softplus.raised(shifts[0]).mean / self.softplus.mean])
        return self.model_copy(update={"unlinked": tuple(added.tolist())})


def against_the_rest(scores: Floats) -> Floats:
    """(rows, outputs). A softmax's logits become each class's log-odds against all the others."""
    if scores.ndim == 1:
        return scores[:, None]
    rest = [np.logaddexp.reduce(np.delete(scores, k, 1), axis=1) for k in range(scores.shape[1])]
    return np.asarray(scores - np.column_stack(rest))


def _design_effect(residuals: Floats, table: PartyTable) -> float:
    """How many times the variance of a sum of residuals grows because people have several rows.

    This is Kish's, as a ratio of the cluster-robust variance to that of independent rows.
    """
    if table.weights is not None:
        residuals = residuals * (table.weights / table.weights.max())[:, None]
    person = np.unique(table.people, return_inverse=True)[1]
    together = sum((np.bincount(person, column) ** 2).sum() for column in residuals.T)
    return max(1.0, float(together / ((residuals**2).sum() or 1)))


def _whole_weights(weights: Floats, seed: int) -> Floats:
    """Scaled so that a weighted sum's variance is its size, as a count's is; rounded at random."""
    weights = weights / weights.max()
    scaled = WEIGHT_UNIT * weights * weights.sum() / (weights**2).sum()
    rounded = np.floor(scaled + np.random.default_rng(seed).random(len(weights)))
    return np.asarray(np.minimum(rounded, MOST_WEIGHT))


class TreePart(JointPart):
    """``features`` gives the party's own cuts. Only the lead has the ``start``.

    Each of the two helpers has ``shares`` of the splits and the leaves, in base64. One helper's
    are uniform words; added to the other's they are the model. A partner that may be absent has
    cuts that are ``turned``, as in ``cut_matrix``.
    """

    joins_bits: ClassVar[bool] = True
    mixes_parties: ClassVar[bool] = True

    kind: Literal["trees"] = "trees"
    features: Features
    layout: TreeLayout
    shares: dict[str, str]
    start: Start | None = None
    turned: tuple[int, ...] | None = None

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if self.shares and set(self.shares) != {SPLITS, LEAVES}:
            raise ValueError("needs shares of the splits and the leaves")
        if not all(0 <= cut < sum(cut_widths(self.features)) for cut in self.turned or ()):
            raise ValueError("needs turned cuts among its own")
        self.words()
        return self

    def cuts(self, frame: pd.DataFrame) -> NDArray[np.int8]:
        return cut_matrix(self.features, frame, self.turned)

    @classmethod
    def of(
        cls, features: Features, design: TreeDesign, kept: Mapping[str, Words], start: Start | None
    ) -> Self:
        shares = {name: packed(words) for name, words in kept.items()}
        return cls(features=features, layout=TreeLayout.of(design), shares=shares, start=start)

    def words(self) -> dict[str, Words]:
        layout, shapes = self.layout, stored_shapes(self.layout)
        return {n: unpacked(text, layout.word_bytes, shapes[n]) for n, text in self.shares.items()}

    @property
    def scores_unlinked(self) -> bool:
        return self.start is not None

    @property
    def _start(self) -> Start:
        if self.start is None:
            raise InputError(_DAMAGED)
        return self.start

    def unlinked_scores(self, frame: pd.DataFrame) -> Floats:
        return self._start.unlinked_scores(self._start.trees.score(frame))

    @classmethod
    def joined_scores(cls, parts: Sequence[Self], frames: Sequence[pd.DataFrame]) -> Floats:
        everybody = np.ones((len(frames[0]), len(parts) - 1), np.bool_)
        return cls.partial_scores(parts, frames, everybody)

    @classmethod
    def partial_scores(
        cls, parts: Sequence[Self], frames: Sequence[pd.DataFrame], present: Bools
    ) -> Floats:
        start, layout = parts[0]._start, parts[0].layout
        if not (parts[0].shares and parts[1].shares and parts[1].layout == layout):
            raise InputError(_DAMAGED)
        first, second, drawn = parts[0].words(), parts[1].words(), layout.drawn
        splits, leaves = (signed(first[name], second[name]) for name in (SPLITS, LEAVES))
        blocks = [parts[0].cuts(frames[0])]
        for part, frame, rows in zip(parts[1:], frames[1:], present.T, strict=True):
            own = part.cuts(frame[rows])
            blocks.append(np.zeros((len(rows), own.shape[1]), np.int8))
            blocks[-1][rows] = own
        cuts = np.hstack(blocks)
        if cuts.shape[1] != layout.cuts or not 0 <= splits.min() <= splits.max() < drawn.shape[2]:
            raise InputError(_DAMAGED)
        if not -MOST_LEAF <= leaves.min() <= leaves.max() <= MOST_LEAF:
            raise InputError(_DAMAGED)
        step = round(GRID * SCORE_UNIT)
        rounded = (tree_sums(drawn, splits, leaves, cuts) + step // 2) // step * step
        return start.linked_scores(start.trees.score(frames[0]), rounded / SCORE_UNIT)

    def lead_scores(self, frame: pd.DataFrame, received: Received) -> tuple[Floats, Floats]:
        """The partners' words are zeros. A circuit opens what the joint trees add to the start."""
        start, rows = self._start, received.positions
        own = start.trees.score(frame)
        scores = start.unlinked_scores(own)
        if len(rows):
            opened = received.opened(SCORING_TREES)
            if opened[DAMAGED].any():
                raise PublicInputError(_DAMAGED)
            steps = opened[STEPS][:, rows]
            scores[rows] = start.linked_scores(own[rows], steps.T / SCORE_UNIT)
        return scores, scores - start.linked_scores(own, np.zeros(self.layout.outputs))

    @property
    def outputs(self) -> int:
        return self.layout.outputs

    def circuit_columns(self, frame: pd.DataFrame, asked: Scoring, party: str) -> Integers:
        return self.cuts(frame)

    def circuit_layout(self) -> str:
        return self.layout.model_dump_json()

    def circuit_shares(self) -> dict[str, Words]:
        return self.words()

    def circuit_start(self, frame: pd.DataFrame, step: float) -> tuple[Floats, float, float | None]:
        start = self._start
        width = start.softplus.width if start.softplus else None
        return start.sums(start.trees.score(frame)), start.spread * GRID, width

    @classmethod
    def secret_steps(
        cls, backend: Backend, layout: str, columns: Sequence[Secret], prefix: str
    ) -> Secret:
        trees, cuts = TreeLayout.model_validate_json(layout), Bits(concatenate(columns))
        steps = tree_steps(backend, stored_forest(backend, trees, prefix), trees, cuts)
        return steps.read_as(round(GRID * SCORE_UNIT)).to(1)

    @classmethod
    def secret_scores(cls, sums: Secret) -> Secret:
        """As ``Start.linked_scores``: with classes, each one's logit is the log of its chance."""
        if len(sums) == 1:
            return sums
        log_odds = clamp(sums, round(20 / GRID))
        return log_odds.apply(lambda steps: -np.logaddexp(0, -steps * GRID) / GRID)

    def own_cause(self, frame: pd.DataFrame) -> Cause:
        """Only the lead has any contributions in the clear: those to its own trees."""
        trees = self._start.trees
        return Cause.of(trees.contributions(frame), trees.features.columns)

    def partner_causes(self, received: Received, added: Floats) -> list[Cause]:
        """Any reasons that the circuit ranked are a linked row's only ones, blanks included."""
        opened = received.opened(SCORING_TREES) if received.linked.any() else {}
        if REASONS not in opened:
            return super().partner_causes(received, added)
        names, codes = ["", *self.reason_names()], opened[REASONS].T
        for party in received.asked.partners:
            names += [f"{party}.{column}" for column in received.columns.get(party, ())]
        if ((codes < 0) | (codes >= len(names))).any():
            raise MalformedMessage("The trees gave a reason that is none of the parties' columns.")
        first = np.where(received.linked, np.inf, 0)[:, None, None]
        return [Cause(np.broadcast_to(first, codes.shape), codes, names)]

    def reason_names(self) -> tuple[str, ...]:
        """The columns that have cuts, and then any that only the lead's own trees use."""
        more = self.start.trees.features.columns if self.start else ()
        return tuple(dict.fromkeys((*self.features.columns, *more)))

    @property
    def causes(self) -> Causes:
        """A cause for each of its ``reason_names``."""
        widths = dict(zip(self.features.columns, cut_widths(self.features), strict=False))
        may_be_absent = self.turned is not None
        return Causes(
            widths=tuple(widths.get(column, 0) for column in self.reason_names()),
            cuts=sum(cut_widths(self.features, presence=may_be_absent)),
            may_be_absent=may_be_absent,
        )

    def typical_cuts(self, profile: TableProfile | None) -> NDArray[np.int8]:
        """This party's rows of the circuit's ``TYPICAL``."""
        return self.cuts(typical_rows(profile, self.features.columns)).T

    def own_moves(self, frame: pd.DataFrame, plan: ReasonPlan, least: float) -> Int64s:
        """At the lead: the circuit's ``OWN_MOVES``, if a reason must raise a score by ``least``."""
        trees, moves = self._start.trees, np.zeros((len(frame), self.outputs, plan.causes))
        places = [self.reason_names().index(column) for column in trees.features.columns]
        moves[:, :, places], enough = self._start.joint_units(frame, least)
        return in_whole_steps((moves - enough[:, :, None]).T)


def tree_sums(candidates: Int64s, splits: Int64s, leaves: Int64s, cuts: Integers) -> Int64s:
    """(rows, outputs): the leaves that each row of ``cuts`` reaches, added up."""
    sums = np.zeros((len(cuts), leaves.shape[1]), np.int64)
    for start in range(0, len(cuts), _ROWS_AT_ONCE):
        some = cuts[start : start + _ROWS_AT_ONCE]
        rows = np.arange(len(some))
        for levels, places, values in zip(candidates, splits, leaves, strict=True):
            node = np.zeros(len(some), np.int64)
            for level, drawn in enumerate(levels):
                chosen = drawn[places[2**level - 1 : 2 ** (level + 1) - 1]]
                node += (some[rows, chosen[node]] == 0) << level
            sums[start : start + _ROWS_AT_ONCE] += values.T[node]
    return sums
