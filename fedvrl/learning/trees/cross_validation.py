"""Boosting on one table's codes, by cross-validation.

scikit-learn's histogram trees are fitted to each of four folds' complements. The folds choose the
leaves of a tree, the number of trees and the share of a smooth trend, and the model is the mean of
the four. So it costs no refit, and every training row has a score from trees that never saw it.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.crypto.cores import on_all_cores, without_native_threads
from fedvrl.learning.trees.forest import (
    Forest,
    LossName,
    Tree,
    TreeInput,
    add_leaves,
    fit_trend,
    input_matrix,
    tree_of,
)

FOLDS = 4
LEAVES = (6, 31)
MOST_ROUNDS = 400

_FIRST_ROUNDS = 30
_PATIENCE = 10
_ROWS_FOR_LARGE_TREES = 1000
_FEW_LEVELS = 12
_LARGE_LEVEL, _MOST_LARGE_LEVELS = 50, 100

_ROUGH_ROUNDS, _ROUGH_LEAVES, _ROUGH_RATE = 20, 8, 0.3


@dataclass(frozen=True)
class CodedColumn:
    """Its codes run below ``codes``. The first ``ordered`` are bins, and the rest have no order."""

    codes: int
    ordered: int


@dataclass(frozen=True)
class Examples:
    """``labels`` are places among ``classes``; or numbers, if there are no classes."""

    codes: Integers
    columns: Sequence[CodedColumn]
    labels: NDArray[Any]
    classes: int
    weights: Floats | None
    people: Int64s
    loss: LossName

    def in_order(self) -> Int64s:
        """The rows in an order that does not depend on the one that they came in."""
        return np.lexsort((self.labels, *self.codes.T, self.people))

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1

    def targets(self) -> Floats:
        """(rows, outputs): the number, or 1 and 0 for each class that has a score."""
        if self.classes > 2:
            return np.asarray(np.eye(self.classes)[self.labels])
        return self.labels[:, None].astype(np.float64)


def cross_validated(
    examples: Examples, seed: int, given: Int64s | None = None
) -> tuple[tuple[Forest, ...], Floats]:
    """Forests whose mean is the model, and the out-of-fold scores: (rows, outputs).

    A person's rows are in one fold, which may be ``given``. The rows' order makes no difference.
    """
    order = examples.in_order()
    dealt = _folds(examples.people[order], examples.labels[order], seed)
    fold_of = dealt if given is None else given[order]
    folds = [_Fold(examples, order[fold_of != k], order[fold_of == k], seed) for k in range(FOLDS)]
    folds = [fold for fold in folds if len(fold.tested)]
    sizes = LEAVES if len(order) >= _ROWS_FOR_LARGE_TREES else LEAVES[:1]
    trials = [_Fit(folds[0], leaves) for leaves in sizes]
    with _quietly():
        first = trials[np.argmin(list(on_all_cores(lambda fit: _grow([fit]).min(), trials)))]
        fits = [first, *(_Fit(fold, first.leaves) for fold in folds[1:])]
        return _with_trend(fits, int(_grow(fits).argmin()))


def roughly_fitted(examples: Examples, seed: int) -> tuple[Forest, ...]:
    """One forest of a few small trees, which a single fold stops early."""
    order = examples.in_order()
    tested = _folds(examples.people[order], examples.labels[order], seed) == 0
    fold = _Fold(examples, order[~tested], order[tested], seed)
    fit = _Fit(fold, _ROUGH_LEAVES, _ROUGH_RATE)
    with _quietly():
        rounds = int(np.argmin(fit.extend(_ROUGH_ROUNDS))) * bool(examples.columns)
        return _with_trend([fit], rounds)[0]


@contextmanager
def _quietly() -> Iterator[None]:
    from sklearn.exceptions import ConvergenceWarning

    with without_native_threads(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a poor trend gets no share
        yield


def _with_trend(fits: Sequence["_Fit"], rounds: int) -> tuple[tuple[Forest, ...], Floats]:
    """The forests of so many rounds, blended with their trends; and the tested rows' scores."""
    folds, forests = [fit.fold for fit in fits], [fit.forest(rounds) for fit in fits]
    examples = folds[0].examples

    def tested(each: Sequence[Forest]) -> Floats:
        scores = np.zeros((len(examples.codes), examples.outputs))
        for fold, forest in zip(folds, each, strict=True):
            scores[fold.tested] = forest.score(examples.codes[fold.tested])
        return scores

    own = tested(forests)
    if not forests[0].inputs:
        return tuple(forests), own
    shares, trends = np.linspace(0, 1, 11), list(on_all_cores(_Fold.trend, folds))
    moves = tested(trends) - own
    losses = [sum(f.loss(own[f.tested] + s * moves[f.tested]) for f in folds) for s in shares]
    share = float(shares[np.argmin(losses)])
    blends = (forest.blended(trend, share) for forest, trend in zip(forests, trends, strict=True))
    return tuple(blends), own + share * moves


def _folds(people: Int64s, labels: NDArray[Any], seed: int) -> Int64s:
    """People are dealt out in the order of their labels, so that a rare class is in every fold."""
    _, first, person = np.unique(people, return_index=True, return_inverse=True)
    shuffled = np.random.default_rng(seed).permutation(len(first))
    return np.asarray(np.argsort(np.lexsort((shuffled, labels[first])))[person] % FOLDS)


def _grow(fits: Sequence["_Fit"]) -> Floats:
    """The held-out loss after each round, from none, until more rounds have stopped helping."""
    rounds = max(_FIRST_ROUNDS, *(len(fit.losses) - 1 for fit in fits))
    while True:
        losses: Floats = np.sum(list(on_all_cores(partial(_Fit.extend, rounds=rounds), fits)), 0)
        if rounds >= MOST_ROUNDS or losses[:-_PATIENCE].min() <= losses.min() * 1.001:
            return losses
        rounds = min(MOST_ROUNDS, rounds * 3 // 2 + _PATIENCE)


class _Fold:
    def __init__(self, examples: Examples, trained: Int64s, tested: Int64s, seed: int) -> None:
        from sklearn.ensemble._hist_gradient_boosting.binning import _BinMapper

        self.examples, self.tested, self.seed = examples, tested, seed
        trained = trained if len(trained) else tested
        targets, codes = examples.targets(), examples.codes[trained]
        weights = np.ones(len(targets)) if examples.weights is None else examples.weights
        weights = weights / weights.mean()
        self.tested_targets, self.tested_weights = targets[tested], weights[tested]
        part = _folds(examples.people[trained], np.zeros(len(trained)), seed)
        self.inputs, matrix = _inputs(examples.columns, codes, targets[trained], part)
        self.tested_matrix = input_matrix(self.inputs, examples.codes[tested])
        labels, weights = examples.labels[trained], weights[trained]
        absent = np.setdiff1d(np.arange(examples.classes), labels)  # each gets half a row
        self.matrix = np.vstack([matrix, matrix[:1].repeat(len(absent), axis=0)])
        if not self.inputs:  # nothing to split on, which leaves the mean
            self.matrix = np.zeros((len(self.matrix), 1))
        self.labels = np.append(labels, absent)
        # Not in the fits' threads: binning empties the process's warning filters for a moment.
        self.bin_mapper = _BinMapper(random_state=seed % 2**32, n_threads=1)
        self.binned: NDArray[np.uint8] = self.bin_mapper.fit_transform(self.matrix)
        weighted = examples.weights is not None or len(absent)
        self.weights = np.append(weights, np.full(len(absent), 0.5)) if weighted else None

    def trend(self) -> Forest:
        return fit_trend(
            self.inputs, self.matrix, self.labels, self.weights, loss=self.examples.loss
        )

    def loss(self, scores: Floats) -> float:
        targets, classes = self.tested_targets, self.examples.classes
        if self.examples.loss == "poisson":  # half the deviance
            excess = scores - np.log(targets)
            return float(self.tested_weights @ (np.exp(scores) - targets * (1 + excess))[:, 0])
        if not classes:
            return float(self.tested_weights @ (scores - targets)[:, 0] ** 2)
        if classes == 2:
            total = np.maximum(scores[:, 0], 0) + np.log1p(np.exp(-abs(scores[:, 0])))
        else:
            total = np.logaddexp.reduce(scores, axis=1)
        return float(self.tested_weights @ (total - (targets * scores).sum(axis=1)))


class _Fit:
    """One fold's trees, which can be grown further."""

    def __init__(self, fold: _Fold, leaves: int, rate: float = 0.1) -> None:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        classes = fold.examples.classes
        self.fold, self.leaves = fold, leaves
        self.losses: list[float] = []
        self._trees: list[Tree] = []
        self._model = (
            HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
        )(
            loss=fold.examples.loss,
            learning_rate=rate,
            max_leaf_nodes=leaves,
            min_samples_leaf=int(np.clip(len(fold.labels) // 20, 2, 20)),
            l2_regularization=3.0,
            max_features=0.5,
            early_stopping=False,
            warm_start=True,
            random_state=fold.seed % 2**32,
        )

    def _binned(self, *_given: Any, **_named: Any) -> NDArray[np.uint8]:
        """scikit-learn would bin the fold's matrix again for each fit, which is a third of it."""
        self._model._bin_mapper = self.fold.bin_mapper
        return self.fold.binned

    def extend(self, rounds: int) -> list[float]:
        fold = self.fold
        if rounds >= len(self.losses):
            self._model._bin_data = self._binned
            self._model.set_params(max_iter=rounds).fit(fold.matrix, fold.labels, fold.weights)
            del self._model._bin_data  # a cycle would keep the fold in memory
        if not self.losses:
            self._scores = np.tile(self._model._baseline_prediction, (len(fold.tested), 1))
            self.losses.append(fold.loss(self._scores))
        for predictors in self._model._predictors[len(self.losses) - 1 :]:
            trees = [tree_of(each.nodes, output) for output, each in enumerate(predictors)]
            add_leaves(trees, fold.tested_matrix, self._scores)
            self._trees += trees
            self.losses.append(fold.loss(self._scores))
        return self.losses

    def forest(self, rounds: int) -> Forest:
        base = tuple(self._model._baseline_prediction[0].tolist())
        trees = tuple(self._trees[: rounds * len(base)])
        return Forest(inputs=self.fold.inputs, base=base, trees=trees)


def _inputs(
    columns: Sequence[CodedColumn], codes: Integers, targets: Floats, part: Int64s
) -> tuple[tuple[TreeInput, ...], Floats]:
    """A number gives its bin, and a flag for each kind of missing; a category, its label's mean.

    With many levels, a training row of a small one gets the mean over the other ``part``s, so that
    no tree can read its label back. A large level keeps one value, which trees can single out.
    With few, the levels are ranked; or, for several classes, flagged.
    """
    inputs: list[TreeInput] = []
    trained: list[Floats] = []

    def add(place: int, values: Floats, own: Floats | None = None) -> None:
        inputs.append(TreeInput(column=place, values=tuple(values.tolist())))
        trained.append(values[codes[:, place]] if own is None else own)

    for place, column in enumerate(columns):
        every, code = np.arange(float(column.codes)), codes[:, place]
        if column.ordered or column.codes == 2:
            add(place, every)
            for flagged in every[column.ordered :] if column.codes > 2 else ():
                add(place, 1.0 * (every == flagged))
        elif column.codes > _FEW_LEVELS:
            small = np.bincount(code)[code] < max(_LARGE_LEVEL, len(code) / _MOST_LARGE_LEVELS)
            for target in targets.T:
                means = _level_means(code, target, part >= 0, column.codes)
                own = means[code]
                for k in range(FOLDS):
                    rows = small & (part == k)
                    own[rows] = _level_means(code, target, part != k, column.codes)[code[rows]]
                add(place, means, own)
        elif targets.shape[1] > 1:
            for flagged in every:
                add(place, 1.0 * (every == flagged))
        else:
            sums = np.bincount(code, targets[:, 0] - targets.mean(), column.codes)
            means = sums / (np.bincount(code, minlength=column.codes) + 1)
            add(place, np.argsort(np.argsort(means)).astype(np.float64))
    return tuple(inputs), np.array(trained).reshape(len(inputs), len(codes)).T


def _level_means(code: Integers, target: Floats, rows: Bools, levels: int) -> Floats:
    """Each level's mean less the overall one, shrunk by empirical Bayes: to 0, if it is noise."""
    code, target = code[rows], target[rows]
    if not len(target) or not (spread := target.var()):
        return np.zeros(levels)
    counts = np.bincount(code, minlength=levels)
    sums = np.bincount(code, target - target.mean(), levels)
    freedom = np.count_nonzero(counts) - 1
    excess = (sums**2 / np.maximum(counts, 1)).sum() - (freedom + np.sqrt(2 * freedom)) * spread
    between = max(0.0, excess) / len(code)
    return np.asarray(between * sums / (between * counts + spread))
