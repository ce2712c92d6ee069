"""The steps of the blind solve, from the padded moments to each party's own coefficients."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedvrl.learning.amounts import ScoreOutline
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.messages.join import Piece
from fedvrl.messages.steps import Role, Step
from fedvrl.methods import Solver
from fedvrl.privacy.disclosure import Disclosure, Protection, routine
from fedvrl.records import ArrayOf, Key, Record

ResidueArray = Annotated[NDArray[np.int32], ArrayOf(np.int32, 3)]

_MASKED = Disclosure("masked-residues", Protection.MASKED, "Its share of a step of the blind solve")


class Dealt(Record):
    """A party's part of the coordinator's matrices: the ``seed`` of a mask, or what is left."""

    seed: Key | None = None
    rest: tuple[ResidueArray, ...] = ()


class SurveyTerms(Step[bytes], solver=Solver.BLIND):
    """Work out the scaling of your terms, and tell the lead what it needs for the rotation."""

    disclosure = routine("survey-terms", "A request to scale its columns")
    returns = Disclosure(
        "sealed-survey", Protection.SEALED, "Which of its columns hold only 0 and 1, for the lead"
    )


class DrawnRotation(Record):
    """``strength`` is that of the borrowing in ``rados``."""

    sealed: bytes
    strength: float


class DrawRotation(Step[DrawnRotation], solver=Solver.BLIND, by=Role.LEAD):
    disclosure = Disclosure(
        "draw-rotation",
        Protection.SEALED,
        "Which of each party's columns hold only 0 and 1; in rados, a score for each of seven "
        "settings of the learner",
    )
    returns = Disclosure("sealed-rotation", Protection.SEALED, "A secret rotation for the parties")

    surveys: tuple[bytes, ...]


class AcceptRotation(Step[None], solver=Solver.BLIND):
    disclosure = Disclosure(
        "accept-rotation",
        Protection.SEALED,
        "A secret rotation, and which of each party's columns hold only 0 and 1",
    )

    sealed: bytes


class MaskTransform(Step[ResidueArray], solver=Solver.BLIND, once_for=("piece",)):
    disclosure = routine("mask-transform", "A request to mask the rotation of its columns")
    returns = _MASKED

    piece: Piece


class TakeStage(Step[ResidueArray], solver=Solver.BLIND, once_for=("stage", "piece")):
    """One piece of a ``Stage`` of ``fedvrl.join.blind``."""

    disclosure = Disclosure(
        "take-stage",
        Protection.MASKED,
        "A share of the totals over the joined table, to rotate without seeing",
        coordinator="The totals after a secret rotation: how much the joined columns vary, and "
        "follow the label, along their main directions, but not what those directions are.\n"
        "The label's average and spread, and how well the model fits.",
    )
    returns = _MASKED

    stage: int = Field(ge=0, le=3)
    piece: Piece
    dealt: Dealt


class Unrotate(Step[dict[str, bytes]], solver=Solver.BLIND):
    """Turn a part of the solution back, and seal each other party's rows for it."""

    disclosure = Disclosure("unrotate", Protection.MASKED, "A share of the model in rotated form")
    returns = Disclosure(
        "sealed-weights", Protection.SEALED, "A share of each other party's weights, for that party"
    )

    scores: int = Field(ge=1, le=1 << 16)
    dealt: Dealt


class KeepUnrotated(Step[None], solver=Solver.BLIND):
    """The ``shares`` add up to its weights, over ``scale``. Only the lead gets the intercept."""

    disclosure = Disclosure(
        "keep-weights",
        Protection.TOTALS,
        "The model's weights for its own columns",
        receiver="The weights of its own columns.\nFor a numeric label, the lead gets the linked "
        "rows' mean and the score's spread, both rounded.",
    )

    shares: dict[str, bytes]
    scale: float
    intercept: float | tuple[float, ...] = 0.0
    outline: ScoreOutline | None = None
    linkage: LinkSettings | None = None
