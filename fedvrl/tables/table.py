"""One party's table, with each column in its role."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.tables.parsing.conventions import Form


@dataclass(frozen=True, eq=False)
class PartyTable:
    """Row-aligned columns of one party. Nothing here may leave the party as it is.

    A column of ``features`` or ``shared`` is float64 with NaN, or canonical text with NA; the
    lead's features include the shared columns. ``identifiers`` is text, with "" for a blank.
    ``ids`` are as the file spells them. ``truth`` is canonical, and a blank one equals no other.

    ``labels`` are +-1 for a yes/no task, where ``classes`` spells the negative and the positive
    one; float64 for regression; and places in ``classes`` for multiclass. Only the lead has
    ``weights`` (positive) and ``baseline`` (finite), if the study names them. Rows of one person
    have one number in ``people``. ``per_cell`` says that no row's reading depended on another
    row, as differential privacy needs. ``forms`` says how the file wrote each column,
    and ``pinned`` has the settings that a ``per_cell`` read of it would need.

    ``merged`` says that the rows have been made one a person, from the features ``unmerged``.
    ``whole`` is the table as it was
    before rows with no label or weight were left out, if any were.
    """

    name: str
    ids: NDArray[Any] = field(repr=False)
    features: pd.DataFrame = field(repr=False)
    shared: pd.DataFrame = field(repr=False)
    identifiers: pd.DataFrame = field(repr=False)
    labels: NDArray[Any] | None = field(repr=False)
    truth: NDArray[Any] | None = field(repr=False)
    held_out: Bools = field(repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    classes: tuple[str, ...] | None = field(default=None, repr=False)
    per_cell: bool = field(default=False, repr=False)
    forms: Mapping[str, Form] = field(default_factory=dict, repr=False)
    weights: Floats | None = field(default=None, repr=False)
    baseline: Floats | None = field(default=None, repr=False)
    people: Int64s = field(default_factory=lambda: np.zeros(0, np.int64), repr=False)
    pinned: Mapping[str, str | int] = field(default_factory=dict, repr=False)
    merged: bool = field(default=False, repr=False)
    unmerged: pd.DataFrame | None = field(default=None, repr=False)
    whole: "PartyTable | None" = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not len(self.people):
            object.__setattr__(self, "people", np.arange(len(self.ids)))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def dates(self) -> frozenset[str]:
        """The columns whose numbers are days since 1970."""
        return frozenset(name for name, form in self.forms.items() if form.kind == "date")

    @property
    def file_features(self) -> pd.DataFrame:
        """The features with a row for each of the file's."""
        return self.features if self.unmerged is None else self.unmerged

    def take(self, rows: NDArray[Any]) -> Self:
        """The table of the given positions, in their order, or of a mask's rows."""
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp)
        return replace(
            self,
            ids=self.ids[rows],
            features=self.features.take(rows).reset_index(drop=True),
            shared=self.shared.take(rows).reset_index(drop=True),
            identifiers=self.identifiers.take(rows).reset_index(drop=True),
            labels=None if self.labels is None else self.labels[rows],
            truth=None if self.truth is None else self.truth[rows],
            held_out=self.held_out[rows],
            weights=None if self.weights is None else self.weights[rows],
            baseline=None if self.baseline is None else self.baseline[rows],
            people=self.people[rows],
            whole=None,
            unmerged=None,
        )
