"""Seeded tables for each kind of trouble that once gave a wrong number under default settings.

Each has the lead's ``u``, the partner's ``v``, ``s`` and ``t``, the label ``y`` and its true mean.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from fedvrl import Study

WILD = {
    "999999999": lambda z, hit, rng: np.where(hit < 0.008, 999_999_999, 5000 + 1000 * z),
    "-9999 in a third": lambda z, hit, rng: np.where(hit < 0.3, -9999, z),
    "-1 in most": lambda z, hit, rng: np.where(hit < 0.6, -1, np.rint(60 + 9 * z)),
    "both ends": lambda z, hit, rng: np.select([hit < 0.02, hit < 0.05], [-999, 32767], z),
    "three codes": lambda z, hit, rng: np.where(hit < 0.09, rng.integers(997, 1000, len(z)), z),
    "99 in a scale": lambda z, hit, rng: np.where(hit < 0.05, 99, np.rint(5 + 2 * z).clip(0, 10)),
    "cents": lambda z, hit, rng: (50 + 5 * z) * np.where(hit < 0.1, 100, 1),
    "heavy tail": lambda z, hit, rng: np.exp(3 * z),
    "low tail": lambda z, hit, rng: -np.exp(-2.5 * z),
    "both tails": lambda z, hit, rng: np.sinh(3 * z),
}
AMOUNTS = {
    "claims": lambda mean, rng: (
        rng.binomial(1, mean.clip(max=20) / 20)
        * rng.lognormal(np.log(20) - 1.5**2 / 2, 1.5, len(mean))
    ),
    "pareto": lambda mean, rng: mean * (rng.random(len(mean)) < 0.2) * 5 * rng.pareto(2, len(mean)),
    "costs": lambda mean, rng: rng.gamma(0.8, mean / 0.8),
    "counts": lambda mean, rng: rng.poisson(mean),
    "rare counts": lambda mean, rng: 10 * rng.poisson(mean / 10),
}


def plain(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("uvst"))
    return table.assign(key=[f"K{row:06}" for row in range(rows)]), rng


def with_label(table, chances, rng):
    return table.assign(truth=chances, y=rng.binomial(1, chances))


def wild(kind, column="v", rows=3000, seed=0):
    """``clean`` is the column as it would be without the trouble."""
    table, rng = plain(rows, seed)
    table = with_label(table, expit(1.5 * table[column] + 0.5 * table.s - 1), rng)
    spoiled = WILD[kind](table[column], rng.random(rows), rng)
    return table.assign(clean=table[column], **{column: spoiled})


def risky_tail(share, column="v", low=False, rows=6000, seed=0):
    """One in twenty is positive, but 85% in that share of the column's highest or lowest values."""
    table, rng = plain(rows, seed)
    tail = table[column].rank(ascending=low, pct=True) <= share
    return with_label(table, np.where(tail, 0.85, expit(0.5 * table.t - 3)), rng)


def amounts(kind, strength=0.8, rows=6000, seed=0):
    """The mean is the product of an effect at each party."""
    table, rng = plain(rows, seed)
    mean = np.exp(strength * (0.6 * table.u + 0.8 * table.v) - strength**2 / 2).to_numpy()
    return table.assign(truth=mean, y=AMOUNTS[kind](mean, rng))


def case_control(negatives, positives=1, intercept=-3.0, rows=900, seed=0):
    """A sample in which each negative stands for so many people, and each positive too."""
    table, rng = plain(rows * max(negatives, positives), seed)
    table = with_label(table, expit(intercept + 0.8 * table.u + table.v), rng)
    table["w"] = np.where(table.y, positives, negatives)
    return table[rng.random(len(table)) * table.w < 1].head(rows)


def study_of(table, known=1.0, **settings):
    """The partner has the ``known`` share of the people."""
    own = ["key", "u", "y", *filter(None, [settings.get("weight")])]
    theirs = table[["key", "v", "s", "t"]].sample(frac=known, random_state=0)
    linkage = {"method": "keys" if settings.get("coordinator") else "exact", "identifiers": ["key"]}
    parties = {"a": {"data": table[own], "labels": True}, "b": {"data": theirs}}
    return Study(label="y", holdout=0, linkage=linkage, parties=parties, **settings)
