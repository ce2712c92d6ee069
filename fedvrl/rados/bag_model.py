"""Learning from label proportions: a party without labels fits its columns to the bags' shares.

The log-odds of a bag's share of positives are the mean of an additive model of the party's own
columns, plus whatever else makes bags differ: the shared columns, and the lead's. That rest is a
Gaussian process, so the party's columns get credit only for what it explains less well. The fit
is the Laplace approximation (Rasmussen and Williams 2006, section 3.4), averaged over how much the
columns matter, which includes not at all.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.features.codings import Coding
from fedvrl.features.encoding import Features
from fedvrl.learning.metrics import probability
from fedvrl.learning.trees.design import ordered_terms, quantile_cuts
from fedvrl.learning.trees.forest import Forest, TreeInput
from fedvrl.learning.trees.local import LocalTrees
from fedvrl.rados.bags import BagTree
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.matrices import Matrix, blocks_of, matrix_of

_BINS, _LEVELS, _WAVES = 32, 30, 4
_STRENGTHS = (0.0, 1.0, 4.0)  # prior variances of all that the party's columns add to the log-odds
_ADDITIVE, _SMOOTH, _ROUGH = 0.025, 0.02, 0.01  # those of the shared columns' effects on a bag
_LENGTH = 1.5  # of the smooth ones, in standard deviations
_NEWTON_STEPS = 4
_SHARE_STEPS = 1024


def noisy_proportions(
    bags: BagTree, members: Int64s, positive: Bools, epsilon: float, seed: int | None
) -> Floats:
    """At the lead: each bag's share of positives, epsilon-differentially private for the labels.

    Each row is one person's and is in one bag, so one label moves one count by 1. The shares are
    rounded, so that their low bits say nothing of the count or the bag's size.
    """
    from diffprivlib.mechanisms import Laplace

    mechanism = Laplace(epsilon=epsilon, sensitivity=1, random_state=seed)
    exact = bags.sums(members, positive.astype(np.float64)[:, None])[:, 0].tolist()
    noisy = np.array([mechanism.randomise(count) for count in exact])
    return np.asarray(np.rint(noisy / bags.counts(members) * _SHARE_STEPS) / _SHARE_STEPS + 0.0)


@dataclass(frozen=True)
class BaggedTable:
    """A party's own and shared columns as terms, and their means in the bags that it has rows in.

    ``tables`` has the terms of each column's codes, and ``column`` the column of each term. Its own
    terms are scaled so that their prior variances add up to about 1.
    """

    features: Features
    tables: list[Floats]
    column: Int64s
    shared: Bools
    variances: Floats
    filled: Bools
    counts: Floats
    means: Floats

    @classmethod
    def of(cls, features: Features, codes: Matrix, bags: BagTree, members: Int64s) -> Self:
        is_shared = np.isin(features.columns, [axis.rule.column for axis in bags.axes])
        scales = np.where(is_shared, 1, max(1, int((~is_shared).sum())) ** -0.5)
        counts, tables, sums, variances = bags.counts(members), [], [], []
        widths, done = [len(coding.terms()) for coding in features.codings], 0
        tallies = [np.zeros(len(bags) * width, np.int64) for width in widths]
        for block in blocks_of(codes):
            own, done = members[done : done + len(block)], done + len(block)
            for tally, width, code in zip(tallies, widths, block.T, strict=True):
                tally += np.bincount(own * width + code, minlength=len(tally))
        for coding, tally, scale in zip(features.codings, tallies, scales, strict=True):
            rows = (cells := tally.reshape(len(bags), -1)).sum(axis=0)
            tables.append(table := scale * terms_of(coding, rows))
            sums.append(cells @ table)
            variances.append(rows @ table**2 / len(members))
        column = np.repeat(np.arange(len(tables)), [table.shape[1] for table in tables])
        filled = counts > 0
        means = np.hstack([np.zeros((len(bags), 0)), *sums])[filled] / counts[filled, None]
        spread = np.concatenate([np.zeros(0), *variances])
        return cls(
            features, tables, column, is_shared[column], spread, filled, counts[filled], means
        )

    def slopes(self, terms: Bools, targets: Floats) -> Floats:
        """Of the bags' ``targets`` on these terms, by least squares."""
        weighted = self.means[:, terms].T * self.counts
        gram = weighted @ self.means[:, terms] + np.eye(len(weighted))
        return np.asarray(np.linalg.solve(gram, weighted @ targets))

    def as_trees(self, weights: Floats) -> LocalTrees:
        """The additive model with these weights on the terms, on the columns that have any."""
        used = np.unique(self.column[weights != 0]).tolist()
        adds = [self.tables[at] @ weights[self.column == at, None] for at in used]
        forest = Forest(
            inputs=tuple(TreeInput(column=at, values=(0.0,) * len(a)) for at, a in enumerate(adds)),
            base=(0.0,),
            trees=(),
            trend={at: table.tolist() for at, table in enumerate(adds)},
        )
        features = Features(codings=tuple(self.features.codings[at] for at in used))
        return LocalTrees(features=features, forests=(forest,))


def coarse_codes(table: Table, study: Study) -> tuple[Features, Matrix]:
    """The table's own and shared columns, in the bins and levels that a bag model uses."""
    sample, cuts = table.sample, partial(quantile_cuts, bins=_BINS)
    features = Features.for_trees(
        sample.with_shared(sample.shared), study, cuts=cuts, levels=_LEVELS
    )
    doing = f"{table.name} bins its columns"
    return features, matrix_of(table, lambda batch: features.codes(batch.columns), doing, "shared")


def fit_to_bags(
    features: Features,
    codes: Matrix,
    bags: BagTree,
    members: Int64s,
    proportions: Floats,
    epsilon: float,
    usable: Collection[str],
) -> tuple[LocalTrees, Floats]:
    """The log-odds that the party's columns add to what the ``usable`` shared ones say.

    Also their mean in each bag, from a fit that did not see that bag's share. A party that fills
    the bags quite unlike the lead, as it would with other codes, adds nothing.
    """
    table = BaggedTable.of(features, codes, bags, members)
    shared, weights, left_out = table.shared, np.zeros(len(table.column)), np.zeros(len(bags))
    if shared.any() and not shared.all() and len(table.counts) > 2 and bags.are_filled(members):
        own, common = table.means[:, ~shared], table.means[:, shared]
        beyond = own - common @ table.slopes(shared, own)
        kept = _reliability(beyond, table.counts, table.variances[~shared], bags.overlap(members))
        weights[~shared], left_out[table.filled] = _posterior(
            own - (1 - kept) * beyond,
            common,
            beyond,
            proportions[table.filled],
            bags.sizes[table.filled],
            epsilon,
        )
        centring = np.isin(features.columns, list(usable))[table.column]
        weights[centring] = -table.slopes(centring, own @ weights[~shared])
    return table.as_trees(weights), left_out


def terms_of(coding: Coding, counts: Int64s) -> Floats:
    """(codes, terms), centred: a flag for each level, and cosines of a number's rank.

    The cosines are uncorrelated, and the k-th has a deviation of 1 / k, so a bend costs more than a
    trend. The flags together vary about as much as the cosines. ``counts`` has each code's rows.
    """
    count, ordered = len(coding.terms()), ordered_terms(coding)
    shares = np.pad(counts, (0, count - len(counts))) / counts.sum()
    flags = np.eye(count)[:, ordered:] - shares[ordered:]
    flags *= 1.2 / np.sqrt(max(float(shares[ordered:] @ (1 - shares[ordered:])), 0.1))
    known = shares[:ordered]
    orders = np.arange(1, min(_WAVES + 1, int((known > 0).sum())))
    waves = np.zeros((count, len(orders)))
    if len(orders):
        ranks = (np.cumsum(known) - known / 2) / known.sum()
        cosines = np.cos(np.pi * np.outer(ranks, orders))
        cosines -= known @ cosines / known.sum()
        triangle = np.linalg.qr(np.sqrt(known)[:, None] * cosines, mode="r")
        waves[:ordered] = cosines @ np.linalg.pinv(triangle, 1e-4) / orders
    return np.hstack([waves, flags])


def _reliability(beyond: Floats, counts: Floats, variances: Floats, overlap: float) -> Floats:
    """(bags, terms): how much of a bag's deviation the lead's people in that bag have too.

    They share all that comes from the kind of bag, and of what comes from sampling the ``overlap``.
    """
    sampling = variances / counts[:, None]
    kind = np.maximum(counts @ (beyond**2 - sampling) / counts.sum(), 0)
    return np.asarray((kind + overlap * sampling) / np.maximum(kind + sampling, 1e-12))


def _posterior(
    own: Floats, common: Floats, beyond: Floats, shares: Floats, sizes: Floats, epsilon: float
) -> tuple[Floats, Floats]:
    """The weights of the ``own`` terms, and each bag's ``beyond`` under those that left it out.

    Both are zero if the columns more likely do not matter than do.
    """
    from scipy.linalg import cho_factor, cho_solve

    rate = float(np.clip(shares @ sizes / sizes.sum(), 1 / sizes.sum(), 1 - 1 / sizes.sum()))
    squares = np.diag(products := common @ common.T)
    smooth = np.exp((2 * products - np.add.outer(squares, squares)) / (2 * _LENGTH**2))
    rest = 10 + _ADDITIVE * products + _SMOOTH * smooth + _ROUGH * np.eye(len(shares))
    columns, moved = own @ own.T, np.zeros(len(shares))
    for _ in range(_NEWTON_STEPS):
        fitted = probability(np.log(rate / (1 - rate)) + moved)
        slope = np.maximum(fitted * (1 - fitted), 0.1 * rate * (1 - rate))
        working = moved + (shares - fitted) / slope
        noise = 1 / (sizes * slope) + 2 / (epsilon * sizes * slope) ** 2
        kernel = np.mean(_STRENGTHS) * columns + rest
        moved = kernel @ cho_solve(cho_factor(kernel + np.diag(noise)), working)
    factors = [cho_factor(each * columns + rest + np.diag(noise)) for each in _STRENGTHS]
    duals = [cho_solve(factor, working) for factor in factors]
    evidence = np.array(
        [
            -a @ working / 2 - np.log(np.diag(f[0])).sum()
            for a, f in zip(duals, factors, strict=True)
        ]
    )
    chances = np.exp(evidence - np.logaddexp.reduce(evidence))
    weights, left_out = np.zeros(own.shape[1]), np.zeros(len(shares))
    if chances[0] > 0.5:
        return weights, left_out
    for strength, chance, factor, dual in zip(_STRENGTHS, chances, factors, duals, strict=True):
        if strength * chance > 1e-3:
            inverse = cho_solve(factor, np.eye(len(shares)))
            without = (own.T @ dual)[:, None] - own.T @ inverse * (dual / np.diag(inverse))
            weights += chance * strength * own.T @ dual
            left_out += chance * strength * np.einsum("bt,tb->b", beyond, without)
    return weights, left_out
