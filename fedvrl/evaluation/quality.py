"""The figures that sum up one method's scores on the held-out rows."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from fedvrl.learning.metrics import Estimate
from fedvrl.learning.tasks import REGRESSION, Task


class Figures(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Value(Figures):
    """A gain in AUC or R² as deployed, or the loss without something, with its 95% interval."""

    value: float
    low: float
    high: float


class Gain(Figures):
    """A difference in AUC, or in R² for regression, on the same rows, with its 95% interval.

    ``auc`` repeats ``value`` where that is an AUC. ``effective_people`` is how many people of
    equal influence the interval rests on.
    """

    value: float
    auc: float | None = None
    low: float
    high: float
    standard_error: float
    effective_people: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _value_from_auc(cls, given: Any) -> Any:
        """The first release stored ``auc`` alone."""
        return {"value": given.get("auc"), **given} if isinstance(given, dict) else given

    @classmethod
    def of(cls, gain: Estimate, task: Task) -> Self:
        low, high = gain.interval()
        return cls(
            value=gain.value,
            auc=None if task is REGRESSION else gain.value,
            low=low,
            high=high,
            standard_error=gain.standard_error,
            effective_people=round(gain.effective, 1),
        )

    @property
    def in_brief(self) -> Value:
        return Value(value=self.value, low=self.low, high=self.high)


class Group(Figures):
    """Some held-out rows: their ``share`` of the weight, and their mean prediction and outcome.

    For multiclass those are the chance given to the likeliest class, and how often it was right.
    """

    rows: int
    effective_people: float
    share: float
    predicted: float
    observed: float


class Decile(Group):
    """For yes/no labels, ``lift`` is its positive rate over that of all rows, and ``captured``
    the share of all positives that are in it or above it.
    """

    lift: float | None = None
    captured: float | None = None


def calibration(deciles: Sequence[Decile]) -> tuple[tuple[float, float, int], ...]:
    """Each decile's mean probability, share of positives and rows, from the lowest."""
    return tuple((round(d.predicted, 4), round(d.observed, 4), d.rows) for d in deciles[::-1])


class Segment(Group):
    """``metrics`` is empty where the labels differ too little to measure any."""

    metrics: dict[str, float] = {}


class GroupFigures(Figures):
    """One group's held-out rows, as deployed. ``baseline_`` figures are the lead's best model's.

    ``predicted`` is the mean prediction, to set beside the ``observed`` mean; for multiclass, the
    chance given to the likeliest class. ``selection_rate`` is the share whose probability is over
    a half. ``coverage`` is the share linked. A figure that is withheld is None or empty.
    """

    rows: int
    effective_people: float
    coverage: float | None = None
    observed: float | None = None
    metrics: dict[str, float] = {}
    baseline_metrics: dict[str, float] = {}
    gain: Gain | None = None
    predicted: float | None = None
    baseline_predicted: float
    selection_rate: float | None = None
    baseline_selection_rate: float | None = None


Measure = Literal["selection_rate", "predicted", "headline"]


class Gap(Figures):
    """Two ``groups`` that the joint model sets further apart than the baseline does, beyond chance.

    The one with the lower ``joint`` figure comes first.
    """

    column: str
    measure: Measure
    groups: tuple[str, str]
    baseline: tuple[float, float]
    joint: tuple[float, float]


class PartnerValue(Value):
    """``coverage`` is the share of the held-out rows that are linked to this partner."""

    coverage: float


class Values(Figures):
    """``columns`` are named PARTY.COLUMN. ``sets`` are of columns that repeat each other."""

    parties: dict[str, PartnerValue] = {}
    columns: dict[str, Value] = {}
    sets: dict[str, Value] = {}


class MethodFigures(Figures):
    """A method's figures. Those that its task lacks are None or empty.

    The measured figures are on the held-out rows that a partner has. The deployed ones are on
    all the lead's held-out rows, as scoring would serve them; ``segments`` has those for the
    "linked" and the "unlinked" rows apart. ``gain`` and ``gain_deployed`` are over ``local``;
    ``gains`` and ``gains_deployed`` are over each of the lead's own models. ``added`` is what the
    deployed scores add to the best blend of those.

    ``contributions`` is what the headline figure loses when a party's share of the score is left
    out. ``roc`` holds (false, true) positive rates. ``deciles`` starts at the highest scores, and
    ``calibration`` holds their (mean probability, positive share, rows), from the lowest.
    Only a joint model has a ``value``, ``groups`` by column and name, and their widened ``gaps``.
    """

    auc: float | None = None
    error: float | None = None
    mean_probability: float | None = None
    auc_deployed: float | None = None
    gain_deployed: Gain | None = None
    metrics: dict[str, float] = {}
    metrics_deployed: dict[str, float] = {}
    gains: dict[str, Gain] = {}
    gains_deployed: dict[str, Gain] = {}
    added: Gain | None = None
    segments: dict[str, Segment] = {}
    contributions: dict[str, float] = {}
    deciles: tuple[Decile, ...] = ()
    roc: tuple[tuple[float, float], ...] = ()
    calibration: tuple[tuple[float, float, int], ...] = ()
    value: Values | None = None
    groups: dict[str, dict[str, GroupFigures]] = {}
    gaps: tuple[Gap, ...] = ()

    @property
    def headline(self) -> float | None:
        """The AUC, or R² for regression."""
        return self.metrics.get(REGRESSION.metric, self.auc)

    @property
    def headline_deployed(self) -> float | None:
        return self.metrics_deployed.get(REGRESSION.metric, self.auc_deployed)


class Quality(MethodFigures):
    """The figures of a method that was scored."""

    gain: Gain
