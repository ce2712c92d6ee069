"""A whole model, for whoever has every party's part and a joined table."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fedvrl.arrays import Bools, Floats
from fedvrl.crypto.randomness import seeded_key
from fedvrl.errors import InputError
from fedvrl.learning.parts import PART_SUFFIX, ModelPart
from fedvrl.learning.summed import SummedPart
from fedvrl.learning.tasks import BINARY, MULTICLASS, REGRESSION, Task, task_named
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.names import find, fold
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.tables.io.reading import Source

Frames = Mapping[str, pd.DataFrame]
Present = Mapping[str, Bools]

_REFUSES_FROM = 3  # the format of a part


class Model:
    """Scores a joined DataFrame as a fitted scikit-learn classifier or regressor would.

    Columns go by their names in the study. Where two parties have a feature of the same name,
    name the columns ``PARTY.COLUMN``; a party that finds no such column takes the plain one.

    If the model takes any partner, give it a left join. A partner counts as absent from a row in
    which all of its columns are missing, or else as a True/False column ``PARTY.linked`` says.
    """

    def __init__(self, parts: Iterable[ModelPart]) -> None:
        given = {part.party: part for part in parts}
        if len({(part.model, type(part.joint)) for part in given.values()}) != 1:
            raise InputError("The model parts are not all from one training. Train again.")
        parties = next(iter(given.values())).parties
        self.parts = {name: given[name] for name in parties}
        self._lead = given[parties[0]]

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Read the parts that ``fedvrl train --out folder`` wrote."""
        folder = Path(folder)
        paths = list(folder.glob(f"*{PART_SUFFIX}"))
        if not paths:
            raise InputError(f"{folder} holds no model. Name the folder that training wrote.")
        path = max(paths, key=lambda path: path.stat().st_mtime_ns)
        newest = ModelPart.read(path)
        read = {newest.party: newest} if path.name == f"{newest.party}{PART_SUFFIX}" else {}
        return cls(read.get(party) or ModelPart.load(folder, party) for party in newest.parties)

    @staticmethod
    def load_part(folder: str | os.PathLike[str], party: str) -> ModelPart:
        """One party's part alone, as it has it after a real run. It has a ``summary()`` too."""
        return ModelPart.load(Path(folder), party)

    @property
    def method(self) -> str:
        return self._lead.method

    @property
    def task(self) -> Task:
        return task_named(self._lead.task)

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, as numbers or booleans if they are such. Of two, the negative is first."""
        if self.task is REGRESSION:
            raise AttributeError("A regression model has no classes.")
        classes = self._lead.classes or ("0", "1")
        if {name.lower() for name in classes} == {"false", "true"}:
            return np.array([name.lower() == "true" for name in classes])
        try:
            return np.asarray(pd.to_numeric(list(classes)))
        except ValueError:
            return np.array(classes, dtype=object)

    def numbered(self) -> Self:
        """The same model with classes 0, 1, ... in the order of ``classes_``, for scikit-learn."""
        numbers = tuple(map(str, range(len(self.classes_))))
        lead = self._lead.model_copy(update={"classes": numbers})
        return type(self)({**self.parts, lead.party: lead}.values())

    def decision_function(self, joined: pd.DataFrame) -> Floats:
        """The log-odds of the positive class, the predicted number, or a logit for each class."""
        frames = {name: _own_columns(joined, name) for name in self.parts}
        partners = self._lead.parties[1:] if self._lead.any_partner else ()
        present = {name: _known(joined, frames[name], self.parts[name]) for name in partners}
        for name, part in self.parts.items():
            _require_merged(part, frames[name])
            if part.profile:
                frames[name] = part.profile.of_joined(frames[name], name)
        return self.joint_scores(frames, present)

    def one_row_each(self, study: Study, party: str, data: Source | None = None) -> pd.DataFrame:
        """A partner's file, or ``data``, with each person's rows merged as ``predict`` does it.

        It has the identifiers and the features, ready to be joined to the lead's rows. With
        ``time`` a person has a row for each month, for dates from ``valid_from`` and before any
        ``valid_until``.
        """
        study.party(party)
        read = open_for_scoring(study, party, data, accept_changes=True)
        table = read(self.parts[party].profile, seeded_key(study.seed, party)).in_memory()
        merged = table.features.combine_first(table.identifiers)
        if table.calendar is None or table.months is None:
            return merged
        return merged.join(table.calendar.validity(table.months))

    def predict_proba(self, joined: pd.DataFrame) -> Floats:
        """One column for each of ``classes_``."""
        if self.task is REGRESSION:
            raise InputError("A regression model gives no probabilities. Use predict.")
        chances = self.task.expected(self.decision_function(joined))
        return np.column_stack([1 - chances, chances]) if self.task is BINARY else chances

    def predict(self, joined: pd.DataFrame) -> NDArray[Any]:
        """The likeliest class, or the predicted number."""
        if self.task is REGRESSION:
            return self.decision_function(joined)
        return self.classes_.take(self._likeliest(joined))

    def score(
        self, joined: pd.DataFrame, labels: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """The share of rows whose class is predicted right; for a number, R²."""
        truth = np.asarray(labels)
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float64)
        if self.task is REGRESSION:
            return self.task.headline(truth.astype(np.float64), self.predict(joined), weights)
        classes = self.classes_.tolist()
        open_ended = classes[0] == f"not {classes[1]}" and truth.dtype.kind in "OUT"
        if not open_ended and set(classes).isdisjoint(truth.tolist()):
            raise InputError(
                f"None of these labels is among the model's classes, {classes}. Spell them as in "
                "training, or for labels of 0, 1, ... use model.numbered()."
            )
        if self.task is BINARY:  # any label but the positive one is negative, as in training
            right = self._likeliest(joined) == (truth == self.classes_[1])
        else:
            right = self.predict(joined) == truth
        return float(np.average(right, weights=weights))

    def joint_scores(self, frames: Frames, present: Present | None = None) -> Floats:
        """The whole score of joined rows, from each party's own columns of them.

        ``present`` marks the rows that each partner knows, by default all. The others may hold
        anything. A row that is not linked by the model's rule gets the lead's own score.
        """
        joints, own = [part.joint for part in self.parts.values()], [frames[n] for n in self.parts]
        if (marks := self._partial(present, len(own[0]))) is None:
            return joints[0].joined_scores(joints, own)
        scores, any_partner = np.array(self.unlinked_scores(own[0])), self._lead.any_partner
        if (rows := marks.any(axis=1) if any_partner else marks.all(axis=1)).any():
            own = [frame.iloc[np.flatnonzero(rows)] for frame in own]
            scores[rows] = (
                joints[0].partial_scores(joints, own, marks[rows])
                if any_partner
                else joints[0].joined_scores(joints, own)
            )
        return scores

    def unlinked_scores(self, lead_frame: pd.DataFrame) -> Floats:
        """What ``predict`` across the parties gives a row that is not linked."""
        return self._lead.unlinked_scores(lead_frame)

    def part_scores(self, frames: Frames, present: Present | None = None) -> dict[str, Floats]:
        """Each party's share of the score. Empty, if the score is no sum over the parties."""
        if (marks := self._partial(present, len(frames[self._lead.party]))) is None:
            shares = {name: part.joint.share(frames[name]) for name, part in self.parts.items()}
            return {name: share for name, share in shares.items() if share is not None}
        joints = [part.joint for part in self.parts.values() if isinstance(part.joint, SummedPart)]
        if not (joints and self._lead.any_partner):
            return {}
        found = SummedPart.partial_shares(joints, [frames[name] for name in self.parts], marks)
        return dict(zip(self.parts, found, strict=True))

    def _partial(self, present: Present | None, rows: int) -> Bools | None:
        """(rows, partners), unless every partner knows every row."""
        partners = self._lead.parties[1:]
        present = present or dict.fromkeys(partners, np.ones(rows, np.bool_))
        marks = np.column_stack([present[n] & (n not in self._lead.left_out) for n in partners])
        return None if marks.all() else marks

    def coefficients(self) -> pd.DataFrame:
        """Party, term and coefficient: the score for each of the column's own units."""
        return self.summary().loc[:, :"coefficient"]

    def summary(self) -> pd.DataFrame:
        """The coefficients with ``standard_error`` and a 95% interval, ``low`` to ``high``.

        For yes/no, also ``odds_ratio`` and its interval. Only ``linked-logistic`` estimates all
        these: for any other method they are NaN, since its coefficients are not for inference.
        """
        named = {"classes": self._lead.classes}
        tables = [part.model_copy(update=named).summary() for part in self.parts.values()]
        return pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)

    def fit(self, joined: pd.DataFrame, labels: ArrayLike) -> Self:
        """Refuses. It is there because scikit-learn's tools look for it."""
        raise InputError(
            "A Model is trained across the parties, by fedvrl.train. For a tool that would fit "
            "it again, wrap it in sklearn.frozen.FrozenEstimator."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        tags = Tags(None, TargetTags(required=True))
        tags.input_tags = InputTags(categorical=True, string=True, allow_nan=True)
        if self.task is REGRESSION:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=self.task is MULTICLASS)
            if (classes := self.classes_.tolist()) != sorted(classes):
                warnings.warn(
                    f"scikit-learn takes classes to be in sorted order, and {classes} are not, so "
                    "its AUC, log loss and calibration will be wrong. Give it model.numbered(), "
                    "and the labels as 0, 1, ... in that order.",
                    stacklevel=1,
                )
        return tags

    def _likeliest(self, joined: pd.DataFrame) -> NDArray[np.intp]:
        scores = self.decision_function(joined)
        return (scores > 0).astype(np.intp) if self.task is BINARY else scores.argmax(axis=1)

    def __repr__(self) -> str:
        return f"<Model {self.method} of {self._lead.label!r}: {', '.join(self.parts)}>"


def _known(joined: pd.DataFrame, own: pd.DataFrame, part: ModelPart) -> Bools:
    """The rows that this partner knows."""
    if (mark := f"{part.party}.linked") in joined and pd.api.types.is_bool_dtype(joined[mark]):
        return joined[mark].fillna(False).to_numpy(np.bool_)
    own, features = own.rename(columns=str), getattr(part.joint, "features", None)
    headers = [find(name, own.columns) for name in (features.columns if features else ())]
    filled = own[[header for header in headers if header]].notna().to_numpy()
    return np.asarray(filled.any(axis=1) | (not filled.size))


def _require_merged(part: ModelPart, frame: pd.DataFrame) -> None:
    """A plain join has neither the count of a person's rows nor their means.

    A model of an earlier release keeps its scores, so it only warns.
    """
    features = getattr(part.joint, "features", None)
    if not features or PERSON_ROWS not in features.columns or find(PERSON_ROWS, map(str, frame)):
        return
    message = (
        f"{part.party} has several rows for some people. The model was trained on each person's "
        f'rows merged, with their number as "{PERSON_ROWS}", which this table lacks. Join it from '
        f'model.one_row_each(study, "{part.party}"), or use predict.'
    )
    if part.format >= _REFUSES_FROM:
        raise InputError(message)
    warnings.warn(message, stacklevel=3)


def _own_columns(joined: pd.DataFrame, party: str) -> pd.DataFrame:
    if not isinstance(joined, pd.DataFrame):
        raise InputError("A model finds its columns by name. Give it a pandas DataFrame.")
    prefix = f"{party}."
    own = {c: str(c)[len(prefix) :] for c in joined.columns if str(c).startswith(prefix)}
    shadowed = {fold(name) for name in own.values()}
    kept = [c for c in joined.columns if c in own or fold(str(c)) not in shadowed]
    return joined[kept].rename(columns=own)
