"""What is public of an evaluation on shares: its sizes, the figures that it opens, and their noise.

The lead knows its own scores and labels, so any exact figure on the linked rows would be an
equation about who is linked. No histogram is opened, and every figure gets noise that a partner
draws. This is not differential privacy: the noise is sized so that the figures stay useful.
"""

import math
from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from fedvrl.arrays import Floats, Int64s
from fedvrl.evaluation.grouping import MOST_GROUPS
from fedvrl.evaluation.leaks import ProbeKind, side_count
from fedvrl.features.terms import Term
from fedvrl.learning.joint import GRID
from fedvrl.records import Record
from fedvrl.two_party.counts import LinkCounts

STEPS_A_LOGIT, STEPS_A_DEVIATION = round(1 / GRID), 128
"""Scores are whole steps: of log-odds, or of a numeric label's standard deviation."""

STEPS_A_WIDTH = 128
"""Of the softplus that keeps an amount from being negative."""

MOST_LOGIT_STEPS, MOST_NUMBER_STEPS = 2047, 4095
BINS, DECILES = 256, 10
OWN_DIRECTIONS = 4
"""In a blend: an intercept, and each of the lead's own models."""

COLUMN = Term(column="", kind="numeric", bound=2**18)
"""Every column of the joined table."""

TALLIES = ("people", "rows", "cases", "others", "case trend", "other trend", "mean", "square")
"""The lead's columns whose totals over the linked rows are opened."""

UNITS = {
    "weights": 2**10,
    "side weights": 2**10,
    "tallies": 2**10,
    "outcome scale": 2**10,
    "group limits": 2**10,
    "worth": 2**16,
    "width": 2**4,
    "sharpness": 2**18,
    "basis": 2**10,
    "dual basis": 2**30,
    "curvature": 2**30,
    "slope": 2**30,
}
"""The fixed points of the lead's inputs. Those not listed are integers."""

RARITY_WEIGHT = 3
"""For its noise, a figure is taken to rest on at most one in so many of the linked cases."""

LOSS_NOISE = {"log_loss": 2, "mae": 2}
"""What a badly scored person adds to a total, where that is over 1."""

MOST_WEIGHT = 16
"""Of a row, in people: ``LeadView.one_person`` keeps it under 14."""

NOISE_UNIT, OPENED_UNIT = 2**20, 2**16

_EVEN_STEPS = 25
_LEVEL_NOISE, _GAIN_NOISE, _LONE_NOISE = 0.0024, 0.0014, 0.0022
_VALUE_NOISE = 0.0015
_GROUP_CAUTION = 3  # a person counts for more in a group, and no partner is asked about groups

GroupCounts = tuple[Annotated[int, Field(ge=2, le=MOST_GROUPS)], ...]


class Removal(Record):
    """A model without a ``whole`` partner, or without some of its columns.

    The ``party`` joins other columns to stand at these ``places`` among its own for the model. One
    that scores with any partner needs none for a whole partner, which is then simply absent.
    """

    party: int = Field(ge=1)
    places: tuple[Annotated[int, Field(ge=0)], ...]
    whole: bool = False


class ModelOutline(Record):
    """A model's ``kind``, and what is public of it.

    It scores the rows that ``any_partner`` knows, or else only those that all of them know.
    The parties at the places ``left_out`` count as knowing nobody.
    """

    kind: str | None
    layout: str
    any_partner: bool = False
    left_out: tuple[int, ...] = ()


class ModelShape(ModelOutline):
    """With how many columns each party joins for it."""

    widths: tuple[int, ...]
    removals: tuple[Removal, ...] = ()

    def of(self, party: int) -> tuple[Removal, ...]:
        return tuple(removal for removal in self.removals if removal.party == party)

    def replacing(self, party: int) -> int:
        """How many more columns the party joins for its removals."""
        return sum(len(removal.places) for removal in self.of(party))


class Column(NamedTuple):
    """Scores of one of the lead's models (a rival) or of a joint one, on some of the rows.

    A ``blend`` adds the joint model to the lead's own, and the ``own blend`` is of those alone.
    ``rows`` may be the number of a group.
    """

    rows: Literal["joined", "all"] | int
    scores: Literal[
        "rival", "joint", "blend", "own blend", "without lead", "without partners", "removal"
    ]
    number: int = 0
    removal: int = 0


class Comparison(NamedTuple):
    """A headline figure, or a difference of two. Its standard error is always opened.

    Its value is opened only with a ``usual_noise``. The other values follow from those, and a
    second noisy copy would average the noise out. A detail is one ``among`` so many of its kind
    that a person moves.
    """

    ours: Column
    theirs: Column | None
    usual_noise: float = 0.0
    among: int = 0

    @property
    def is_linked_gain(self) -> bool:
        """Such a gain's noise is its own draw less the first rival's, which that sum cancels."""
        return self.theirs == Column("joined", "rival") and bool(self.usual_noise)


class EvaluationDesign(Record):
    """The table has the lead's held-out ``rows``, with each person's, at most 2^depth, together.

    Each partner's first column says whether it knows the row. The lead's first is unused. The
    lead's best model is the first of the ``rivals``. Where its own scores crowd into a few bins,
    each bin is cut in ``ties`` parts by their order. After a party's columns for the models come
    those for their removals, and then its ``probes``.
    Between two parties, ``lists`` has the sizes of the two lists that they matched, and no links.
    ``groups`` has the number of groups of each column that the lead reports by.
    """

    task: Literal["binary", "regression", "multiclass"]
    rows: int = Field(ge=1)
    outputs: int = Field(ge=1)
    depth: int = Field(ge=0, le=23)
    ties: Literal[1, 4, 16]
    rivals: int = Field(ge=1, lt=OWN_DIRECTIONS)
    min_group: int = Field(ge=1)
    models: tuple[ModelShape, ...] = Field(min_length=1)
    probes: tuple[tuple[ProbeKind, ...], ...] = ()
    lists: LinkCounts | None = None
    groups: GroupCounts = ()

    @property
    def terms(self) -> list[int]:
        """How many columns of the table are each party's."""
        widths = [model.widths for model in self.models]
        widths += [tuple(map(len, self.probes))] if self.probes else []
        return [
            1 + sum(own) + sum(model.replacing(party) for model in self.models)
            for party, own in enumerate(zip(*widths, strict=True))
        ]

    def columns_of(self, number: int, removal: int | None = None) -> list[Int64s]:
        """Where in the table each party's columns for a model are, after any ``removal``."""
        model, earlier, found = self.models[number], self.models[:number], []
        starts = np.cumsum([0, *self.terms]) + 1
        for party, width in enumerate(model.widths):
            found.append(starts[party] + sum(m.widths[party] for m in earlier) + np.arange(width))
        if removal is not None:
            party, places = model.removals[removal].party, list(model.removals[removal].places)
            before = [*(r for m in earlier for r in m.removals), *model.removals[:removal]]
            start = starts[party] + sum(m.widths[party] for m in self.models)
            start += sum(len(each.places) for each in before if each.party == party)
            found[party][places] = start + np.arange(len(places))
        return found

    @property
    def cuts(self) -> int:
        """How many ways of cutting the label in two the probes are tried on."""
        return side_count(self.task)

    @property
    def noise_people(self) -> float:
        """The standard deviation of a total's noise, in what one person adds to that total."""
        return noise_people(self.rows)

    @property
    def group_noise(self) -> float:
        """The same for a group's total. More columns tell no more of a person than one does."""
        return noise_people(self.rows, len(self.groups))

    @property
    def least_people(self) -> int:
        """No model's figure is opened unless the noisy count of linked people reaches this."""
        return self.min_group + math.ceil(2 * self.noise_people)

    @property
    def comparisons(self) -> list[Comparison]:
        """A linked figure is the first rival's plus a gain, with no more noise than the rival's."""
        rivals = [Column("joined", "rival", number) for number in range(self.rivals)]
        listed = [Comparison(rivals[0], None, _LEVEL_NOISE)]
        for number, rival in enumerate(rivals):
            listed += _against(rival, rivals[:number], _GAIN_NOISE)
        for number in range(len(self.models)):
            linked = Column("joined", "joint", number)
            listed += _against(linked, rivals, _GAIN_NOISE)
            everywhere = [rival._replace(rows="all") for rival in rivals]
            listed += _against(linked._replace(rows="all"), everywhere, _LONE_NOISE)
            listed += [
                Comparison(Column("all", "blend", number), Column("all", "own blend"), _LONE_NOISE),
                Comparison(linked, linked._replace(scores="without lead"), 2 * _LONE_NOISE),
                Comparison(linked, linked._replace(scores="without partners"), 2 * _LONE_NOISE),
            ]
            deployed, count = linked._replace(rows="all"), len(self.models[number].removals)
            listed += [
                Comparison(deployed, Column("all", "removal", number, at), _VALUE_NOISE, count)
                for at in range(count)
            ]
            among = _GROUP_CAUTION * len(self.groups)
            listed += [
                Comparison(Column(at, "joint", number), Column(at, "rival"), 1, among)
                for at in range(sum(self.groups))
            ]
        return listed


def noise_people(rows: int, copies: int = 1) -> float:
    return (3 + math.sqrt(rows) / 20) * math.sqrt(copies)


def bin_of(steps: Floats) -> Floats:
    """For a score's distance from the centre. Bins are even near it, and widen in proportion."""
    reach = np.arcsinh(np.clip(steps, -MOST_LOGIT_STEPS, MOST_LOGIT_STEPS) / _EVEN_STEPS)
    return np.asarray(np.floor((reach / np.arcsinh(2048 / _EVEN_STEPS) + 1) * BINS / 2))


def stored_prefix(model: int) -> str:
    """What the names of this model's stored shares begin with."""
    return f"model {model}/"


def _against(ours: Column, rivals: list[Column], noise: float) -> list[Comparison]:
    return [Comparison(ours, rival, noise * (not rival.number)) for rival in rivals]


def noise_width(error: ArrayLike, people: ArrayLike, usual: float, among: int = 0) -> Floats:
    """Half the width of the uniform noise on a figure with this standard ``error``.

    It is a third of that error, and at most ``usual``. Where the figure rests on few effective
    ``people``, it grows to twice what one of them moves the figure by. Up to ``usual``, one
    detail ``among`` several has that times the root of their number, so that together they tell no
    more of a person than one would.
    """
    share = np.clip(2 * np.sqrt(np.divide(among, people)), 1 / 3, 2)
    few = np.minimum(2 / np.sqrt(people), np.divide(7, people) ** 2.5)
    return np.asarray(np.maximum(np.minimum(error * share, usual), error * few))


def error_noise_width(people: ArrayLike) -> Floats:
    """The same for the logarithm, to base 2, of a standard error."""
    return np.asarray(np.clip(np.divide(1, people), 0.08, 1))
