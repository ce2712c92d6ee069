"""The weak-label experiments' results: as data, as a table, and as ROC curves."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from fedvrl.arrays import Floats, Integers
from fedvrl.evaluation.metrics import auc, error_rate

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
        from sklearn.metrics import roc_curve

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
        from simulations.plotting import COLOURS, legend_below, panels, save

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
