"""The paper's experiment: its domains with their published errors, and one fold of one domain.

A fold splits the columns between two parties, adds noise, links in every way, and boosts.

These are our choices: ten stratified folds, each with a new deal of the columns; standardised
columns; and the first party's copy of the shared ones. The published errors look like single deals,
and the deal decides what a bad linkage can damage, so ours differ from them.
"""

import tomllib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import numpy as np

from fedvrl.arrays import Floats, Int64s, Integers
from fedvrl.errors import InputError
from simulations.data.datasets import PublicTable, public_table
from simulations.data.noise import label_exchanges, noisy_shared
from simulations.diagnostics.theory import Swaps
from simulations.papers.linkage_impact.algorithms import (
    adaboost,
    error_rate,
    greedy_rl,
    greedy_rl_by_class,
    learned_labels,
)

CREDIT = (
    'Published errors: Nock et al., "The Impact of Record Linkage on Learning from Feature '
    'Partitioned Data", ICML 2021, Table A2 of the supplement'
)
NOISE_LEVELS = (0.05, 0.1, 0.3)
NEIGHBOURS = {f"knn{k}": k for k in (1, 2, 5, 10)}
LABEL_NOISE = {"true_labels": 0.0} | {f"n.{n:02}": n / 100 for n in (1, 2, 3, 4, 5, 10, 15, 20)}
LINKAGES = ("ideal", "greedy", *NEIGHBOURS, *LABEL_NOISE)
FOLDS = 10
ROUNDS = 1000
MARGIN_EDGES = np.linspace(-1, 1, 81)
"""Bins of margins, in units of a fold's largest margin."""


@dataclass(frozen=True)
class Domain:
    """A public table, and which of its features both parties hold."""

    name: str
    table: PublicTable
    shared: tuple[int, ...]
    rows: int | None
    """Only the table's first rows are used, where the paper used fewer than there are."""
    published: Mapping[float, Mapping[str, float]]
    """For each noise level and linkage, the test error in percent."""

    def load(self, data: Path | None = None) -> tuple[Floats, Integers]:
        """Features (rows, columns), with a missing value at its column's median, and labels +-1."""
        frame = self.table.load(data).iloc[: self.rows]
        y = 2 * frame.pop(self.table.label).to_numpy(np.int64) - 1
        try:
            frame = frame.astype(float)
        except ValueError as error:
            raise InputError(
                f"{self.table.locate(data)} should hold only numbers: {error}. Replace it."
            ) from error
        return frame.fillna(frame.median()).fillna(0.0).to_numpy(), y


@cache
def paper_domains() -> Mapping[str, Domain]:
    """Every domain, in the paper's order."""
    entries = tomllib.loads(
        files("simulations.papers.linkage_impact").joinpath("domains.toml").read_text("utf-8")
    )
    return {
        name: Domain(
            name,
            public_table(entry["table"]),
            tuple(entry["shared"]),
            entry.get("rows"),
            {float(p): dict(zip(LINKAGES, row, strict=True)) for p, row in entry["errors"].items()},
        )
        for name, entry in entries.items()
    }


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
