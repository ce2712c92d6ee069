"""Whether a new model (the challenger) may replace the one in use (the champion) by itself.

The rule reads only figures that any comparison of two methods gives the lead.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Self

import pandas as pd

from fedvrl.arrays import Floats
from fedvrl.evaluation.quality import Figures, Gain
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.metrics import Estimate
from fedvrl.learning.tasks import REGRESSION
from fedvrl.methods import LOCAL
from fedvrl.tables.choosing import row_hashes
from fedvrl.tables.party import PartyTable

UNMEASURED = "It was not measured beside the model in use."

_NEGLIGIBLE = 0.003  # of an AUC or R²
_CLEARLY = 2.33  # standard errors: by chance once in a hundred


class Standing(Figures):
    """A model's ``metric`` as deployed, on so many held-out ``rows``, with its ``gains`` over the
    lead's own models. ``sample`` is one digest of all those people and their labels.
    """

    metric: str
    value: float
    standard_error: float | None = None
    gains: dict[str, Gain]
    rows: int
    sample: str | None = None

    @classmethod
    def of(
        cls,
        table: PartyTable,
        rows: LabelledRows,
        value: float,
        gains: Mapping[str, Gain],
        known: Floats,
    ) -> Self:
        """The standard error is that of scores which are ``known``: its own, or the lead's."""
        hashes = row_hashes(table.identifiers) ^ row_hashes(pd.DataFrame({"y": 1.0 * rows.labels}))
        hashes.sort()
        return cls(
            metric=metric_title(rows.task is REGRESSION),
            value=value,
            standard_error=Estimate.of(*rows.influences(known), rows.people).standard_error,
            gains=dict(gains),
            rows=len(rows),
            sample=hashlib.sha256(hashes.tobytes()).hexdigest(),
        )

    def __str__(self) -> str:
        return f"{self.metric} {self.value:.3f}"


def metric_title(numeric: bool) -> str:
    return "R²" if numeric else "AUC"


def objection(
    new: Standing, old: Standing, recorded: Standing | None, *, flattered: bool = False
) -> str:
    """Why the new model must not go into use by itself; nothing if it may.

    ``old`` is the model in use on the same people, and ``recorded`` is how it did when it was new.
    It is ``flattered`` if it may have been trained on them, so that only its record is fair.
    """
    if old.value - new.value > _paired_margin(new, old) and not (flattered and recorded):
        unfair = " That one may have been trained on these people." * flattered
        return (
            f"It is worse than the model in use on the same held-out people: {new} against "
            f"{old.value:.3f}.{unfair}"
        )
    if recorded is None:
        gain = new.gains[LOCAL.name]
        if gain.low > 0:
            return ""
        return (
            "No figure is recorded for the model in use, and the new one is not clearly better "
            "than the lead's own, as after a broken export."
        )
    if not _clearly_below(new, recorded):
        return ""
    return (
        f"Its {new} is clearly below the {recorded.value:.3f} recorded for the model in use, which "
        f"itself now has {old.value:.3f}. Check the parties' files: a broken export spoils both."
    )


def _gain_error(one: Standing, other: Standing) -> tuple[float, float]:
    """How much less ``one`` gains, and the standard error of that if the two are independent.

    It is over the rival that gives the least error.
    """
    pairs = [(gain, other.gains[name]) for name, gain in one.gains.items() if name in other.gains]
    error, less = min(
        (math.hypot(a.standard_error, b.standard_error), b.value - a.value) for a, b in pairs
    )
    return less, error


def _paired_margin(one: Standing, other: Standing) -> float:
    """On the same people two models' gains move together, so this is several standard errors of
    their difference. That error itself is not opened.
    """
    return _NEGLIGIBLE + _gain_error(one, other)[1]


def _clearly_below(new: Standing, recorded: Standing) -> bool:
    """On other people the figure itself varies widely. Its gain varies less, and so shows a
    partner's broken export sooner; but a gain also falls when the lead's own columns improve.
    """
    fall = recorded.value - new.value
    if new.sample == recorded.sample:
        return fall > _paired_margin(new, recorded)
    now = new.standard_error or 0.0
    less, error = _gain_error(new, recorded)
    return (
        fall > _NEGLIGIBLE + _CLEARLY * math.hypot(now, recorded.standard_error or now)
        or min(fall, less) > _NEGLIGIBLE + _CLEARLY * error
    )
