"""The paper's experiment on one fold: split the columns, add noise, link in every way, boost."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from simulations.papers.linkage_impact.adaboost import adaboost, error_rate
from simulations.papers.linkage_impact.domains import LABEL_NOISE, NEIGHBOURS, Domain
from simulations.papers.linkage_impact.greedy import greedy_rl, greedy_rl_by_class, learned_labels
from simulations.papers.linkage_impact.noise import label_exchanges, noisy_shared
from simulations.papers.linkage_impact.swaps import Swaps

FOLDS = 10
ROUNDS = 1000
MARGIN_EDGES = np.linspace(-1, 1, 81)
"""Bins of margins, in units of a fold's largest margin."""


@dataclass(frozen=True)
class FoldOutcome:
    """One linkage on one fold. Margins are those of the ideal model, on the training rows."""

    test_error: float
    training_error: float
    wrong_links: float
    between_classes: float
    """The share of links that join rows of different classes."""
    swaps: int
    xi: float
    immunity_margin: float
    """The largest margin at which the model errs, as a share of the largest margin of all."""
    immune_share: float
    errors_by_margin: Int64s


@dataclass(frozen=True)
class Fold:
    """``outcomes[p][linkage]``, and the training rows in each bin of margins."""

    outcomes: dict[float, dict[str, FoldOutcome]]
    rows_by_margin: Int64s


def run_fold(
    domain: Domain, x: Floats, y: Integers, fold: int, noise: Sequence[float], seed: int
) -> Fold:
    """Each fold draws its own split of the columns. Only training rows are linked.

    The draws depend on the seed, the domain, the fold and the noise level alone, so a part of
    the table comes out the same whether or not the rest is run.
    """
    key = [seed, zlib.crc32(domain.name.encode())]
    tested = _stratified_folds(y, np.random.default_rng(key)) == fold
    mean, spread = x[~tested].mean(axis=0), x[~tested].std(axis=0)
    x = (x - mean) / np.where(spread > 0, spread, 1.0)
    train, labels, shared = x[~tested], y[~tested], list(domain.shared)
    others = np.setdiff1d(np.arange(x.shape[1]), shared)
    dealt = np.random.default_rng([*key, 1, fold]).permutation(others)
    moved = np.isin(np.arange(x.shape[1]), dealt[len(dealt) // 2 :])

    margins = labels * (train @ adaboost(train, labels, 2 * ROUNDS))
    margins /= margins.max() if margins.max() > 0 else 1.0

    def outcome(partner: Int64s) -> FoldOutcome:
        theta = adaboost(np.where(moved, train[partner], train), labels, ROUNDS)
        errs, swaps = labels * (train @ theta) <= 0, Swaps.of(partner)
        immunity = float(margins[errs].max(initial=0.0))
        return FoldOutcome(
            test_error=error_rate(theta, x[tested], y[tested]),
            training_error=float(errs.mean()),
            wrong_links=float(np.mean(partner != np.arange(len(partner)))),
            between_classes=float(np.mean(labels[partner] != labels)),
            swaps=len(swaps),
            xi=swaps.xi(train[:, ~moved], train[:, moved]),
            immunity_margin=immunity,
            immune_share=float(np.mean(margins > immunity)),
            errors_by_margin=_binned(margins[errs]),
        )

    ideal, outcomes = outcome(np.arange(len(train))), {}
    for p in noise:
        rng = np.random.default_rng([*key, 2, fold, round(p * 1e9)])
        linked = _linkages(train[:, shared], labels, p, rng)
        outcomes[p] = {"ideal": ideal} | {name: outcome(partner) for name, partner in linked}
    return Fold(outcomes, _binned(margins))


def _linkages(
    a: Floats, labels: Integers, p: float, rng: np.random.Generator
) -> Iterator[tuple[str, Int64s]]:
    b = noisy_shared(a, p, rng)
    plain = greedy_rl(a, b, rng)
    yield "greedy", plain
    learned = learned_labels(a, b, labels, plain, list(NEIGHBOURS.values()), rng)
    for name, guessed in zip(NEIGHBOURS, learned, strict=True):
        yield name, greedy_rl_by_class(a, b, labels, guessed, rng)
    for name, share in LABEL_NOISE.items():
        noisy = labels[label_exchanges(labels, share, rng)]
        yield name, greedy_rl_by_class(a, b, labels, noisy, rng)


def _stratified_folds(y: Integers, rng: np.random.Generator) -> Int64s:
    """Each row's fold: the classes are shuffled, then dealt out in turn."""
    folds = np.empty(len(y), dtype=np.int64)
    folds[np.lexsort([rng.permutation(len(y)), y])] = np.arange(len(y)) % FOLDS
    return folds


def _binned(margins: Floats) -> Int64s:
    return np.histogram(np.clip(margins, -1, 1), MARGIN_EDGES)[0]
