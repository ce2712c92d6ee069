"""A whole model, for whoever has every party's part and a joined table."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from fedvrl.arrays import Floats
from fedvrl.errors import InputError
from fedvrl.learning.parts import PART_SUFFIX, ModelPart
from fedvrl.learning.tasks import BINARY
from fedvrl.names import fold


class Model:
    """Scores a joined DataFrame as a fitted scikit-learn classifier would.

    Columns go by their names in the study. Where two parties have a feature of the same name,
    name the columns ``PARTY.COLUMN``; a party that finds no such column takes the plain one.
    """

    def __init__(self, parts: Iterable[ModelPart]) -> None:
        given = {part.party: part for part in parts}
        if len({part.model for part in given.values()}) != 1:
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
        newest = ModelPart.read(max(paths, key=lambda path: path.stat().st_mtime_ns))
        return cls(ModelPart.load(folder, party) for party in newest.parties)

    @property
    def method(self) -> str:
        return self._lead.method

    @property
    def classes_(self) -> NDArray[Any]:
        """The negative and the positive label; as numbers or booleans if they are such."""
        classes = self._lead.classes or ("0", "1")
        if {name.lower() for name in classes} == {"false", "true"}:
            return np.array([name.lower() == "true" for name in classes])
        try:
            return np.asarray(pd.to_numeric(list(classes)))
        except ValueError:
            return np.array(classes, dtype=object)

    def decision_function(self, joined: pd.DataFrame) -> Floats:
        """The log-odds of the positive class."""
        frames = {name: _own_columns(joined, name) for name in self.parts}
        return np.asarray(sum(self.part_scores(frames).values()))

    def predict_proba(self, joined: pd.DataFrame) -> Floats:
        """One column for each of ``classes_``."""
        positive = BINARY.expected(self.decision_function(joined))
        return np.column_stack([1 - positive, positive])

    def predict(self, joined: pd.DataFrame) -> NDArray[Any]:
        return self.classes_.take((self.decision_function(joined) > 0).astype(np.intp))

    def score(self, joined: pd.DataFrame, labels: ArrayLike) -> float:
        """The share of rows whose class is predicted right."""
        positive = np.asarray(labels) == self.classes_[1]
        return float(np.mean((self.decision_function(joined) > 0) == positive))

    def part_scores(self, frames: Mapping[str, pd.DataFrame]) -> dict[str, Floats]:
        """Each party's share of the log-odds, from its own columns."""
        return {name: part.joint.score(frames[name]) for name, part in self.parts.items()}

    def coefficients(self) -> pd.DataFrame:
        """Party, term and coefficient: log-odds for each of the column's own units."""
        rows = [
            (name, coefficient.term, coefficient.value)
            for name, part in self.parts.items()
            for coefficient in part.joint.coefficients
        ]
        return pd.DataFrame(rows, columns=["party", "term", "coefficient"])

    def __sklearn_tags__(self) -> Any:
        """So that scikit-learn's scorers take it for a classifier."""
        from sklearn.utils import ClassifierTags, Tags, TargetTags

        return Tags(
            "classifier",
            TargetTags(required=True),
            classifier_tags=ClassifierTags(multi_class=False),
        )

    def __repr__(self) -> str:
        return f"<Model {self.method} of {self._lead.label!r}: {', '.join(self.parts)}>"


def _own_columns(joined: pd.DataFrame, party: str) -> pd.DataFrame:
    if not isinstance(joined, pd.DataFrame):
        raise InputError("A model finds its columns by name. Give it a pandas DataFrame.")
    prefix = f"{party}."
    own = {c: str(c)[len(prefix) :] for c in joined.columns if str(c).startswith(prefix)}
    shadowed = {fold(name) for name in own.values()}
    kept = [c for c in joined.columns if c in own or fold(str(c)) not in shadowed]
    return joined[kept].rename(columns=own)
