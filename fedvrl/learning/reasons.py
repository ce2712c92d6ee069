"""What raised each score most: one of the lead's columns, a partner, or a partner's column.

A contribution is how far a column moves a row's score from that of the party's average training
row. Arrays of contributions are (rows, scores, causes), with one score unless there are classes.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.learning.parts import ModelPart
from fedvrl.learning.trees.part import TreePart

Cause = tuple[Floats, Int64s, Sequence[str]]
"""Contributions, a code for each, and the codes' names."""

WHOLE = 0
"""The code of a partner as a whole. Its columns are numbered from 1."""

LEAST_STEPS = 10
"""A reason raises a score by more than this many of the model's rounding steps.

That is 0.1 in log-odds, or 5 to 10% of a numeric label's standard deviation.
"""


def contributions(part: ModelPart, frame: pd.DataFrame) -> tuple[Floats, tuple[str, ...]]:
    """Of each of the party's columns to the joint model, and their names.

    Of trees, only the lead has any: those to its own trees.
    """
    if isinstance(part.joint, TreePart):
        assert part.joint.start is not None
        trees = part.joint.start.trees
        moved = trees.contributions(frame)
        return _relative(moved[:, None] if moved.ndim == 2 else moved), trees.features.columns
    return _relative(part.joint.contributions(frame)), part.joint.features.columns


def largest(moved: Floats, count: int, *, by_column: bool) -> tuple[Floats, Int64s]:
    """What a partner tells: ``count`` contributions and their codes, with zeros for none.

    Without ``by_column`` the first is its whole share. No column that lowers a score is told.
    """
    sizes = np.zeros((*moved.shape[:2], count))
    codes = np.full(sizes.shape, WHOLE)
    if by_column:
        top = np.argsort(-moved, axis=2, kind="stable")[:, :, :count]
        raised = np.maximum(np.take_along_axis(moved, top, axis=2), 0)
        sizes[:, :, : top.shape[2]], codes[:, :, : top.shape[2]] = raised, (top + 1) * (raised > 0)
    else:
        sizes[:, :, 0] = moved.sum(axis=2)
    return sizes, codes


def reason_columns(causes: Sequence[Cause], scores: Floats, count: int) -> pd.DataFrame:
    """``reason_1`` and so on. For classes, they are those of the likeliest.

    The first cause is the blank one of :func:`own_causes`, which may fill any number of places.
    """
    rows = np.arange(len(scores))
    chosen = scores.argmax(axis=1) if scores.ndim == 2 else np.zeros(len(rows), np.intp)
    names: list[str] = []
    sizes, codes = [], []
    for moved, numbered, named in [*[causes[0]] * count, *causes[1:]]:
        sizes.append(moved[rows, chosen])
        codes.append(np.broadcast_to(numbered, moved.shape)[rows, chosen] + len(names))
        names += named
    top = np.argsort(-np.hstack(sizes), axis=1, kind="stable")[:, :count]  # a blank wins a tie
    told = np.array(names, object)[np.take_along_axis(np.hstack(codes), top, axis=1)]
    return pd.DataFrame(told, columns=[f"reason_{place + 1}" for place in range(count)])


def own_causes(part: ModelPart, frame: pd.DataFrame, linked: Int64s) -> list[Cause]:
    """A blank that any reason must beat; then the lead's columns, in each row's own model.

    ``linked`` lists the rows that the joint model scored.
    """
    moved, names = contributions(part, frame)
    least = np.full((*moved.shape[:2], 1), LEAST_STEPS * part.step)
    causes: list[Cause] = [(least, np.array([WHOLE]), [""]), (moved, np.arange(len(names)), names)]
    if part.local:
        alone, names = _relative(part.local.contributions(frame)), part.local.features.columns
        moved[np.setdiff1d(np.arange(len(frame)), linked)], alone[linked] = 0, 0
        causes.append((alone, np.arange(len(names)), names))
    return causes


def joint_cause(added: Floats, linked: Bools, name: str) -> Cause:
    """All that joint trees ``added`` to the lead's own, as one cause."""
    moved = added[:, None, None] if added.ndim == 1 else added[:, :, None]
    return _relative(moved) * linked[:, None, None], np.array([WHOLE]), [name]


def _relative(moved: Floats) -> Floats:
    """What adds the same to every class's logit favours none."""
    return moved - moved.mean(axis=1, keepdims=True) if moved.shape[1] > 1 else moved
