"""The two experiments of Hardy, Henecka and Nock on learning with no linkage and few labels.

The paper gives ROC curves that our copy lacks, and does not say how its mixture was drawn. So
these are the same comparisons on the same kind of data, and no match with its figures is claimed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve
from sklearn.model_selection import GridSearchCV

from fedvrl import progress
from fedvrl.arrays import Floats, Integers
from fedvrl.crypto.paillier.keypair import KEY_BITS
from fedvrl.learning.boosting import radoboost
from fedvrl.learning.metrics import auc, error_rate
from fedvrl.learning.model import Model
from fedvrl.methods import choose, choose_engine
from fedvrl.rados.drl import rados, random_subsets
from fedvrl.study import Study
from simulations.data.datasets import public_table
from simulations.federation import Federation
from simulations.plotting import COLOURS, legend_below, panels, save
from strategies.methods.rados import RadoStrategy

DOMAINS = ("gaussians", "splice")
LABEL = "label"

_RIDGE = 1e4  # RadoBoost's omega, against rados that sum thousands of rows
_FEDERATED = (
    ("drl", "auto", "DRL"),
    ("radoboost", "auto", "RadoBoost"),
    ("radoboost", _RIDGE, "RadoBoost, ridge"),
    ("rados", "auto", "rados"),
)


FALSE_POSITIVE_RATES = np.linspace(0, 1, 41) ** 2
"""Where each ROC curve is sampled: more densely where it is steep."""

_NOTE = "These results have not been compared with the paper's curves, and claim no match."
_PANELS = {"both": "labels at both", "A": "labels at A alone", "B": "labels at B alone"}


@dataclass(frozen=True)
class Learner:
    """``input`` is "examples" or "rados". ``columns`` is "joined", "unlinked" or "A alone"."""

    learner: str
    input: str
    columns: str
    labels: str
    encrypted: bool = False

    @property
    def caption(self) -> str:
        columns = "" if self.columns == "unlinked" else f", {self.columns}"
        return self.learner + columns + ", encrypted" * self.encrypted


@dataclass(frozen=True)
class Curve:
    domain: str
    learner: Learner
    auc: float
    error: float
    true_positive_rates: tuple[float, ...]

    @classmethod
    def of(cls, domain: str, learner: Learner, labels: Integers, scores: Floats) -> Self:
        rates = np.interp(FALSE_POSITIVE_RATES, *roc_curve(labels, scores)[:2]).round(4)
        quality = auc(labels, scores), error_rate(labels, scores)
        return cls(domain, learner, *quality, tuple(rates.tolist()))


@dataclass(frozen=True)
class WeakLabels:
    curves: tuple[Curve, ...]
    seed: int
    credits: tuple[str, ...] = ()

    @property
    def domains(self) -> list[str]:
        return list(dict.fromkeys(curve.domain for curve in self.curves))

    def document(self) -> dict[str, Any]:
        rows = [{**asdict(curve), **asdict(curve.learner)} for curve in self.curves]
        return {
            "format": 1,
            "experiment": "weak-labels",
            "seed": self.seed,
            "false_positive_rates": FALSE_POSITIVE_RATES.round(6).tolist(),
            "rows": rows,
            "notes": [_NOTE, *self.credits],
        }

    def show(self) -> Group:
        table = Table(
            title="Learning without linkage: test AUC",
            box=box.SIMPLE_HEAD,
            collapse_padding=True,
            pad_edge=False,
        )
        for header in "Learner", "From", "Columns", "Labels", "Encrypted":
            table.add_column(header)
        for domain in self.domains:
            table.add_column(domain, justify="right")
        aucs = {(curve.learner, curve.domain): curve.auc for curve in self.curves}
        for one in dict.fromkeys(curve.learner for curve in self.curves):
            cells = one.learner, one.input, one.columns, one.labels, "yes" * one.encrypted
            table.add_row(*cells, *(f"{aucs[one, domain]:.3f}" for domain in self.domains))
        return Group(table, *(Text(note, style="dim") for note in (_NOTE, *self.credits)))

    def draw(self, folder: Path) -> Path:
        """One panel for each experiment and holder of the labels, in ``weak-labels-roc.png``."""
        figure, places = panels(len(self.domains) * len(_PANELS), len(_PANELS))
        names = list(dict.fromkeys(curve.learner.learner for curve in self.curves))
        styles = {"joined": "--", "unlinked": "-", "A alone": ":", "B alone": "-."}
        wanted = [(domain, labels) for domain in self.domains for labels in _PANELS]
        for axes, (domain, labels) in zip(places, wanted, strict=True):
            axes.plot([0, 1], [0, 1], color="lightgrey", linewidth=0.5)
            axes.set_title(f"{domain}: {_PANELS[labels]}", fontsize=10)
            for curve in self.curves:
                one = curve.learner
                is_ceiling = one.input == "examples" and one.columns == "joined"
                if curve.domain == domain and (one.labels == labels or is_ceiling):
                    axes.plot(
                        FALSE_POSITIVE_RATES,
                        curve.true_positive_rates,
                        "x" if one.encrypted else styles[one.columns],
                        color="black"
                        if one.input == "examples"
                        else COLOURS[names.index(one.learner)],
                        linewidth=1.1,
                        markersize=3,
                        label=one.caption,
                    )
        legend_below(figure, "false positive rate", "true positive rate")
        return save(figure, folder / "weak-labels-roc.png")


@dataclass(frozen=True)
class Experiment:
    """Joined tables with a ``LABEL`` of 0 or 1, and which columns parties A and B hold."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    shared: list[str]
    own: dict[str, list[str]]


def reproduce(
    data: Path | None = None, *, domains: Sequence[str] | None = None, seed: int = 0
) -> WeakLabels:
    """Run the experiments named in ``domains``, or both. Only Splice needs ``data``."""
    chosen = dict.fromkeys(choose(name, DOMAINS, "domain") for name in domains or DOMAINS)
    made = [gaussians(seed) if name == "gaussians" else splice(data, seed) for name in chosen]
    credits = (public_table("splice").credit,) if "splice" in chosen else ()
    return WeakLabels(tuple(curve for one in made for curve in run(one, seed)), seed, credits)


def gaussians(seed: int, train: int = 25_000, test: int = 75_000) -> Experiment:
    """Two Gaussians in 83 columns with one covariance, so that the best classifier is linear."""
    rng, rows, width = np.random.default_rng(seed), train + test, 83
    gap, loadings = rng.normal(0, 0.13, width), rng.normal(0, 0.25, (4, width))
    y = rng.integers(0, 2, rows)
    x = rng.normal(size=(rows, width)) + rng.normal(size=(rows, 4)) @ loadings
    names = [f"x{i + 1}" for i in range(width)]
    frame = pd.DataFrame(x + np.outer(2 * y - 1, gap), columns=names).assign(**{LABEL: y})
    own = {"A": names[3:43], "B": names[43:]}
    return Experiment("gaussians", frame.iloc[:train], frame.iloc[train:], names[:3], own)


def splice(data: Path | None, seed: int) -> Experiment:
    """The first ten positions shared, the other fifty dealt evenly, a quarter of rows to test."""
    table, rng = public_table("splice"), np.random.default_rng(seed)
    frame = table.load(data).rename(columns={table.label: LABEL}).sample(frac=1, random_state=rng)
    names = [name for name in frame.columns if name != LABEL]
    rest, test = rng.permutation(names[10:]).tolist(), len(frame) // 4
    own = {"A": rest[: len(rest) // 2], "B": rest[len(rest) // 2 :]}
    return Experiment("splice", frame.iloc[test:], frame.iloc[:test], names[:10], own)


def run(experiment: Experiment, seed: int, key_bits: int = KEY_BITS) -> list[Curve]:
    """Every learner's ROC curve. The distributed ones are the real strategies."""
    truth = np.where(experiment.test[LABEL] > 0, 1, -1)
    scored = [*_in_one_place(experiment, seed)]
    plans = [(*method, who, "clear") for who in ("AB", "A", "B") for method in _FEDERATED]
    plans.append(("drl", "auto", "DRL", "A", "paillier"))
    with progress.step(f"Learning {experiment.name} without linkage", len(plans)) as advance:
        for method, ridge, name, who, engine in plans:
            strategy = RadoStrategy(_study(experiment, who, ridge, seed), method, engine)
            strategy.key_bits = key_bits
            with TemporaryDirectory(prefix="fedvrl-") as folder:
                Federation(strategy.study, Path(folder)).run(strategy)
                scores = Model.load(folder).decision_function(experiment.test)
            labels = "both" if who == "AB" else who
            scored.append(
                (Learner(name, "rados", "unlinked", labels, choose_engine(engine).protects), scores)
            )
            advance(1)
    return [Curve.of(experiment.name, learner, truth, scores) for learner, scores in scored]


def _study(experiment: Experiment, labelled: str, ridge: float | str, seed: int) -> Study:
    parties = {
        name: {
            "data": experiment.train[[*experiment.shared, *own, *[LABEL] * (name in labelled)]],
            "labels": name in labelled,
        }
        for name, own in experiment.own.items()
    }
    return Study(
        label=LABEL,
        shared=experiment.shared,
        holdout=0,
        proportions="laplacian",
        ridge=ridge,
        seed=seed,
        parties=parties,
    )


def _in_one_place(experiment: Experiment, seed: int) -> Iterator[tuple[Learner, Floats]]:
    """The learners that see whole rows: each party alone, and the joined table."""
    y = np.where(experiment.train[LABEL] > 0, 1, -1)
    views = {f"{name} alone": (name, own) for name, own in experiment.own.items()}
    views["joined"] = "both", [name for own in experiment.own.values() for name in own]
    for view, (labels, own) in views.items():
        train, test = _standardised(experiment, [*experiment.shared, *own])
        search = GridSearchCV(LogisticRegression(max_iter=500), {"C": [0.01, 0.1, 1]}, cv=3)
        model = search.fit(train, y)
        yield Learner("logistic", "examples", view, labels), model.decision_function(test)
    subsets = random_subsets(len(y), min(1000, len(y) // 2), np.random.default_rng(seed))
    sums = np.vstack([rados(train, y, some) for some in np.array_split(subsets, 10)])
    for name, ridge in ("RadoBoost", 0.0), ("RadoBoost, ridge", _RIDGE):
        yield Learner(name, "rados", "joined", "both"), test @ radoboost(sums, ridge=ridge)


def _standardised(experiment: Experiment, columns: list[str]) -> tuple[Floats, Floats]:
    train = pd.get_dummies(experiment.train[columns], dtype=np.float64)
    test = pd.get_dummies(experiment.test[columns], dtype=np.float64)
    mean, spread = train.mean(), train.std().replace(0, 1)
    test = test.reindex(columns=train.columns, fill_value=0.0)
    return ((train - mean) / spread).to_numpy(), ((test - mean) / spread).to_numpy()
