"""Scoring with any model whose score is a sum of the parties' shares."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.crypto.sharing.backend import Backend
from fedvrl.crypto.sharing.circuit import Secret, stack
from fedvrl.errors import MalformedMessage
from fedvrl.learning.amounts import Softplus
from fedvrl.learning.joint import GRID, Cause, JointPart, Received, Scoring, in_steps
from fedvrl.learning.tasks import REGRESSION

_FINEST = 2.0**-15  # of the furthest that a partner can move a predicted number


class SummedPart(JointPart):
    """A partner's words are its rounded share of the row's scores.

    If reasons are asked for, a place for each partner follows, with its contributions and then
    their codes. If the label is a number that is never negative, the lead's ``softplus`` makes a
    prediction of the whole score.
    """

    softplus: Softplus | None = None

    @abstractmethod
    def share(self, frame: pd.DataFrame) -> Floats:
        """(rows,), or (rows, classes)."""

    @abstractmethod
    def reach(self) -> float:
        """The furthest that its share can move a score."""

    def step(self, asked: float) -> float:
        """What one of a partner's words is worth, if the lead's part has the step ``asked``."""
        return asked

    def finished(self, sums: Floats) -> Floats:
        return self.softplus(sums) if self.softplus else sums

    @classmethod
    def joined_scores(cls, parts: Sequence[Self], frames: Sequence[pd.DataFrame]) -> Floats:
        shares = [part.share(frame) for part, frame in zip(parts, frames, strict=True)]
        return parts[0].finished(np.sum(shares, axis=0))

    @classmethod
    def partial_scores(
        cls, parts: Sequence[Self], frames: Sequence[pd.DataFrame], present: Bools
    ) -> Floats:
        return parts[0].finished(np.sum(cls.partial_shares(parts, frames, present), axis=0))

    @classmethod
    def partial_shares(
        cls, parts: Sequence[Self], frames: Sequence[pd.DataFrame], present: Bools
    ) -> list[Floats]:
        """Each party's share. The lead's includes its substitutes, and an absent partner's is 0."""
        shares = [parts[0].share(frames[0])]
        for part, frame, rows in zip(parts[1:], frames[1:], present.T, strict=True):
            shares.append(np.zeros(shares[0].shape))
            shares[-1][rows] = part.share(frame[rows])
        if (instead := parts[0].substitute_scores(frames[0])) is not None:
            shares[0] += (instead * ~present[:, :, None]).sum(axis=1).reshape(shares[0].shape)
        return shares

    def width(self, asked: Scoring) -> int:
        return self.outputs * (1 + len(asked.partners) * 2 * _reasons(asked))

    def partner_words(self, frame: pd.DataFrame, asked: Scoring, party: str, named: bool) -> Int64s:
        """It takes no finer step from the lead than its own part needs."""
        words, step = super().partner_words(frame, asked, party, named), self.step(asked.step)
        finest = self.reach() * _FINEST if asked.task is REGRESSION else GRID
        shares, reasons = self._places(words, asked)
        shares[:] = in_steps(self.share(frame), step, finest).reshape(shares.shape)
        if not _reasons(asked):
            return words
        (sizes, codes), moved = reasons[asked.partners.index(party)], self.own_cause(frame).moved
        if named:  # its columns are numbered from 1, and none that lowers a score is told
            top = np.argsort(-moved, axis=2, kind="stable")[:, :, : asked.reasons]
            moved = np.maximum(np.take_along_axis(moved, top, axis=2), 0)
            codes[:, :, : top.shape[2]] = (top + 1) * (moved > 0)
        else:
            moved = moved.sum(axis=2, keepdims=True)
        sizes[:, :, : moved.shape[2]] = in_steps(moved, step, finest)
        return words

    def lead_scores(self, frame: pd.DataFrame, received: Received) -> tuple[Floats, Floats]:
        own, (shares, _) = self.share(frame), self._places(received.sums, received.asked)
        added = shares.reshape(own.shape).astype(np.float64) * self.step(received.asked.step)
        scores = self.finished(own + added)
        if self.softplus and received.linked.any():
            added = scores - self.softplus(own + added[received.linked].mean())
        return scores, added

    def circuit_columns(self, frame: pd.DataFrame, asked: Scoring, party: str) -> Integers:
        words = self.partner_words(frame, asked, party, False)
        return words if party in asked.partners else words[:, :0]

    def circuit_start(self, frame: pd.DataFrame, step: float) -> tuple[Floats, float, float | None]:
        own, step = self.share(frame).reshape(len(frame), -1), self.step(step)
        if not (softplus := self.softplus):
            return own, step, None
        return softplus.line(own), step * softplus.slope, softplus.width

    @classmethod
    def secret_steps(
        cls, backend: Backend, layout: str, columns: Sequence[Secret], prefix: str
    ) -> Secret:
        return stack(columns).sum(axis=0)

    def partner_causes(self, received: Received, added: Floats) -> list[Cause]:
        causes, asked = [], received.asked
        shares, reasons = self._places(received.sums, asked)
        if not _reasons(asked):  # each partner's share is centred, so their sum is the cause
            moved = shares.astype(np.float64) * self.step(asked.step)
            return super().partner_causes(received, moved)
        for party, (sizes, codes) in zip(asked.partners, reasons, strict=True):
            names = [party, *(f"{party}.{column}" for column in received.columns.get(party, ()))]
            if ((codes < 0) | (codes >= len(names))).any():
                raise MalformedMessage(f"{party} gave a reason that is none of its columns.")
            causes.append(Cause(sizes * self.step(asked.step), codes, names))
        return causes

    def rounding(self, step: float) -> str:
        return f" Each partner's part of it is rounded to a grid of {self.step(step):g}."

    def _places(self, words: Int64s, asked: Scoring) -> tuple[Int64s, Int64s]:
        """Views of the words: (rows, scores), and (partners, 2, rows, scores, reasons)."""
        outputs = self.outputs
        shape = len(words), len(asked.partners), 2, outputs, _reasons(asked)
        return words[:, :outputs], np.moveaxis(words[:, outputs:].reshape(shape), 0, 2)


def _reasons(asked: Scoring) -> int:
    """How many a partner sends. A second sum over the partners would show which are present."""
    return 0 if asked.any_partner and len(asked.partners) == 1 else asked.reasons
