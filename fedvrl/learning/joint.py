"""What a kind of joint model owns: its stored form, its scoring, and the reasons for a score.

A contribution is how far a column moves a row's score from that of the party's average training
row. Arrays of contributions are (rows, scores, causes), with one score unless there are classes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.crypto.randomness import Mask, Words
from fedvrl.crypto.sharing.backend import Backend
from fedvrl.crypto.sharing.circuit import Secret
from fedvrl.errors import Refusal
from fedvrl.learning.tasks import Task
from fedvrl.records import Record
from fedvrl.tables.party import PartyTable


class Cause(NamedTuple):
    """Candidates for a score's reasons: contributions, a code for each, and the codes' names."""

    moved: Floats
    codes: Int64s
    names: Sequence[str]

    @classmethod
    def of(cls, moved: Floats, names: Sequence[str]) -> Self:
        """With one contribution for each name. What adds the same to every class favours none."""
        relative = moved - moved.mean(axis=1, keepdims=True) if moved.shape[1] > 1 else moved
        return cls(relative, np.arange(len(names)), names)


@dataclass(frozen=True)
class Scoring:
    """What the lead asks of its partners for one model: a ``step`` to round to, and ``reasons``.

    ``partners`` are those whom a reason can name: each partner, or all of them as one.
    ``any_partner`` is the model's rule.
    """

    task: Task
    partners: tuple[str, ...]
    step: float
    reasons: int
    any_partner: bool = False


@dataclass(frozen=True)
class Received:
    """What a scoring run gives the lead for one model.

    ``positions`` is its row in each link. ``sums`` is (rows, width): the partners' words added up,
    or zeros where a row is not ``linked``. ``columns`` are those that partners let reasons name.
    ``opened`` gives what a circuit of the run, by its name, opened to the lead.
    """

    asked: Scoring
    positions: Int64s
    linked: Bools
    sums: Int64s
    columns: Mapping[str, Sequence[str]]
    opened: Callable[[str], Mapping[str, Int64s]]


class JointPart(Record, ABC):
    """One party's part of a joint model. A subclass is a kind of model, and its fields are stored.

    It is found again by its field ``kind``, a ``Literal`` with a default. Only the linear model is
    stored without one.

    In scoring, each partner sends ``partner_words`` under masks, and the lead gets their sums for
    the linked rows. A kind that needs more also gives its strategy a ``score`` protocol. In an
    evaluation nothing is opened: the ``circuit_`` and ``secret_`` methods score on shares.
    """

    kinds: ClassVar[dict[str, type["JointPart"]]] = {}
    joins_bits: ClassVar[bool] = False
    """Whether its ``circuit_columns`` are all 0 or 1."""
    mixes_parties: ClassVar[bool] = False
    """Whether what one party's column adds to a score depends on another party's."""

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        if "kind" in cls.model_fields:
            JointPart.kinds[cls.model_fields["kind"].default] = cls

    @classmethod
    @abstractmethod
    def joined_scores(cls, parts: Sequence[Self], frames: Sequence[pd.DataFrame]) -> Floats:
        """In the clear, from every party's part and its columns of the same rows, lead first."""

    @classmethod
    def partial_scores(
        cls, parts: Sequence[Self], frames: Sequence[pd.DataFrame], present: Bools
    ) -> Floats:
        """The same where only some are ``present``, (rows, partners), if it takes any partner."""
        raise NotImplementedError

    def substitute_scores(self, frame: pd.DataFrame) -> Floats | None:
        """At the lead: (rows, partners, outputs), if it adds something for an absent partner."""
        return None

    @abstractmethod
    def lead_scores(self, frame: pd.DataFrame, received: Received) -> tuple[Floats, Floats]:
        """At the lead: each row's score, and how much of it the partners added."""

    @abstractmethod
    def own_cause(self, frame: pd.DataFrame) -> Cause:
        """The contributions of this party's columns."""

    def inputs(self, table: PartyTable, *, unseen: bool = False) -> pd.DataFrame:
        """The frame by which it scores a table's rows: if ``unseen``, as if none had trained it."""
        return table.features

    def partner_causes(self, received: Received, added: Floats) -> list[Cause]:
        """At the lead. By default, all that the partners ``added`` is one cause."""
        moved = added[:, None, None] if added.ndim == 1 else added[:, :, None]
        together = " + ".join(received.asked.partners)
        return [Cause.of(moved * received.linked[:, None, None], [together])]

    @property
    def outputs(self) -> int:
        """How many numbers a score has: one, or one for each class."""
        return 1

    def width(self, asked: Scoring) -> int:
        """How many words a partner sends for each row."""
        return 1

    def partner_words(self, frame: pd.DataFrame, asked: Scoring, party: str, named: bool) -> Int64s:
        """At a partner: (rows, width). ``named`` says that its reasons may name its columns."""
        return np.zeros((len(frame), self.width(asked)), np.int64)

    def reason_names(self) -> tuple[str, ...]:
        """The columns that a partner's reasons can name."""
        return ()

    def circuit_columns(self, frame: pd.DataFrame, asked: Scoring, party: str) -> Integers:
        """(rows, width): what this party joins, so that a circuit can score the rows."""
        raise Refusal("A model of this kind cannot be measured without opening its scores.")

    def circuit_layout(self) -> str:
        """What is public of the model, and alike at every party, for ``secret_steps``."""
        return ""

    def circuit_shares(self) -> dict[str, Words]:
        """A helper's shares of the arrays that ``secret_steps`` takes as stored, by name."""
        return {}

    def circuit_start(self, frame: pd.DataFrame, step: float) -> tuple[Floats, float, float | None]:
        """At the lead: (rows, outputs) to which ``secret_steps`` are added, and what one is worth.

        For log-odds a step is always ``GRID``. Last is the width of any softplus on that sum.
        """
        raise NotImplementedError

    @classmethod
    def secret_steps(
        cls, backend: Backend, layout: str, columns: Sequence[Secret], prefix: str
    ) -> Secret:
        """(outputs, rows) in whole steps, from the parties' ``circuit_columns``, in 64-bit words.

        The names of its stored arrays begin with ``prefix``.
        """
        raise NotImplementedError

    @classmethod
    def secret_scores(cls, sums: Secret) -> Secret:
        """The scores, in steps, from the start plus the ``secret_steps``."""
        return sums

    @property
    def scores_unlinked(self) -> bool:
        """Whether it has ``unlinked_scores``. If not, the lead keeps a linear model for that."""
        return False

    def unlinked_scores(self, frame: pd.DataFrame) -> Floats:
        """At the lead, for people whom the partners do not know."""
        raise NotImplementedError

    def share(self, frame: pd.DataFrame) -> Floats | None:
        """This party's share of each score, if the score is a sum over the parties."""
        return None

    def finished(self, sums: Floats) -> Floats:
        """At the lead: the scores, from the sums of the parties' shares."""
        return sums

    @property
    def is_centred(self) -> bool:
        """Whether a row's contributions are the same whatever rows are scored with it."""
        return True

    def centred_on(self, frame: pd.DataFrame) -> Self:
        """With its contributions measured from the average of these training rows."""
        return self

    def summary(self, task: Task, classes: Sequence[str] | None) -> pd.DataFrame | None:
        """Its coefficients, if it has any."""
        return None

    def rounding(self, step: float) -> str:
        """A sentence for the user on how scoring rounds, if that needs saying."""
        return ""


def reason_columns(
    causes: Sequence[Cause], scores: Floats, count: int, least: float
) -> pd.DataFrame:
    """``reason_1`` and so on: the causes that raise each score most, and by more than ``least``.

    For classes, they are those of the likeliest.
    """
    rows = np.arange(len(scores))
    chosen = scores.argmax(axis=1) if scores.ndim == 2 else np.zeros(len(rows), np.intp)
    names = [""]
    sizes, codes = [np.full((len(rows), count), least)], [np.zeros((len(rows), count), np.int64)]
    for cause in causes:
        sizes.append(cause.moved[rows, chosen])
        codes.append(np.broadcast_to(cause.codes, cause.moved.shape)[rows, chosen] + len(names))
        names += cause.names
    top = np.argsort(-np.hstack(sizes), axis=1, kind="stable")[:, :count]  # a blank wins a tie
    told = np.array(names, object)[np.take_along_axis(np.hstack(codes), top, axis=1)]
    return pd.DataFrame(told, columns=[f"reason_{place + 1}" for place in range(count)])


# Adding up the partners' parts of a score, so that the lead alone learns the sum.
#
# A partner rounds its part of each row's score to a step, ``GRID`` for log-odds, and adds a mask
# that is uniform modulo 2^64. The coordinator, which lacks the masks' key, adds the words of the
# linked rows. The lead takes the masks off. Arrays of words are (rows, numbers).


GRID = 0.01
"""The step, in log-odds, to which each partner rounds its part."""

_MOST_STEPS = 2.0**52  # so that the parts of 2,047 partners add up without wrapping


def step_for(spread: float) -> float:
    """For a numeric label: the power of two just under ``GRID`` of its standard deviation."""
    return 2.0 ** math.floor(math.log2(spread * GRID)) if spread > 0 else GRID


def in_steps(parts: Floats, step: float, finest: float = 0.0) -> Int64s:
    """Count the parts in whole ``step``s, after rounding them no more finely than ``finest``."""
    coarser = 2.0 ** math.ceil(math.log2(finest / step)) if finest > step else 1.0
    steps = np.rint(parts / (step * coarser)) * coarser
    return np.asarray(np.clip(steps, -_MOST_STEPS, _MOST_STEPS), np.int64)


def mask_parts(steps: Int64s, key: bytes, order: Int64s | None = None) -> Words:
    """At a partner: mask the parts of all its rows, as it does not know which are linked.

    Where it may be absent, blank rows follow, and the masks are used in an ``order`` that the lead
    does not know. The lead then cannot tell a blank's position from a person's.
    """
    mask = Mask(key, steps.shape[1], 8)
    if order is None:
        return steps.view(np.uint64) + mask.span(slice(0, len(steps)))
    return np.pad(steps, ((0, len(order) - len(steps)), (0, 0))).view(np.uint64) + mask.take(order)


def add_linked(masked: Iterable[tuple[Words, Int64s]]) -> Words:
    """At the coordinator: add up each link's words, given each partner's row in each link."""
    return np.asarray(np.sum([part[rows] for part, rows in masked], axis=0, dtype=np.uint64))


def unmask_sums(sums: Words, masks: Iterable[tuple[bytes, Int64s]]) -> Int64s:
    """At the lead: each link's sum of rounded parts, given each partner's key and positions."""
    for key, positions in masks:
        sums = sums - Mask(key, sums.shape[1], 8).take(positions)
    return sums.view(np.int64)
