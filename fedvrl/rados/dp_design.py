"""A party's ``dp-rados`` release as the study and its columns fix it, before any row is read.

Its cells are combinations of the shared columns' bins, from public knowledge. Every cell is
released, empty or not, and a row's cell depends on that row alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fedvrl.arrays import Floats, Int64s
from fedvrl.features.encoding import MAX_TERMS, Features
from fedvrl.names import find
from fedvrl.privacy.gaussian import add_noise, noise_scale
from fedvrl.privacy.public_columns import public_features, require_public_knowledge
from fedvrl.rados.dp_release import Embedding, ReleaseLayout, statistics
from fedvrl.study import Column, Study
from fedvrl.tables.parsing.cells import canonical
from fedvrl.tables.party import PartyTable

MOST_CELLS = 64

_CELLS_AT_UNIT_NOISE = 72
_EVEN_BINS = 8

_ENCODED_AT_ONCE = 1 << 24


def affordable_cells(epsilon: float, delta: float) -> int:
    """Each cell gets the same noise however few rows it has, so a small budget wants few."""
    return min(max(int(_CELLS_AT_UNIT_NOISE / noise_scale(epsilon, delta)), 1), MOST_CELLS)


@dataclass(frozen=True)
class BlockCells:
    """Into how many ``bins`` each shared column is cut. Columns left whole are not listed."""

    study: Study
    bins: dict[str, int]

    @classmethod
    def of(cls, study: Study) -> Self:
        """The shared columns take turns, in the study's order, to gain a bin."""
        limit = affordable_cells(study.privacy.epsilon, study.privacy.delta)
        bins = dict.fromkeys(study.shared, 1)
        for wanted in range(2, limit + 1):
            for name in bins:
                fits = math.prod((bins | {name: wanted}).values()) <= limit
                if fits and wanted <= _finest(declared(study, name)):
                    bins[name] = wanted
        return cls(study, {name: count for name, count in bins.items() if count > 1})

    def __len__(self) -> int:
        return math.prod(self.bins.values())

    def locate(self, shared: pd.DataFrame) -> Int64s:
        """Each row's cell. A missing or undeclared value falls in its column's last bin."""
        cells = np.zeros(len(shared), np.int64)
        for name, count in self.bins.items():
            column = declared(self.study, name)
            if column.numeric:
                values = shared[name].to_numpy(np.float64, na_value=np.nan)
                cells = cells * count + np.searchsorted(_cuts(column, count), values)
            else:
                levels = [canonical(level) for level in column.categories or ()]
                bins = {level: at * count // len(levels) for at, level in enumerate(levels)}
                found = shared[name].map(bins).fillna(count - 1)
                cells = cells * count + found.to_numpy(np.int64)
        return cells


def declared(study: Study, name: str) -> Column:
    """What ``[columns]`` says of a column that is known to be there."""
    column = study.column(name)
    if column is None:
        raise ValueError("every column must be declared before a release is designed")
    return column


def _finest(column: Column) -> int:
    if column.categories is not None:
        return len(column.categories)
    return _EVEN_BINS if column.cuts is None else len(column.cuts) + 1


def _cuts(column: Column, bins: int) -> Floats:
    """Evenly spaced among the declared cuts, or else between the bounds."""
    if column.cuts is not None:
        return np.array(column.cuts)[np.arange(1, bins) * _finest(column) // bins - 1]
    assert column.bounds is not None
    return np.linspace(*column.bounds, bins + 1)[1:-1]


@dataclass(frozen=True)
class Design:
    """The party and the coordinator each work this out for themselves, and get the same."""

    study: Study
    features: Features
    cells: BlockCells
    layout: ReleaseLayout

    @classmethod
    def of(cls, study: Study, party: str, columns: Sequence[str]) -> Self:
        require_public_knowledge(study, {party: columns})
        features, cells = public_features(study, columns, MAX_TERMS), BlockCells.of(study)
        classes = 2 if study.parties[party].labels else 1
        layout = ReleaseLayout(Embedding.of(features.terms), classes, len(cells))
        return cls(study, features, cells, layout)

    @property
    def columns(self) -> Int64s:
        """A number for each coordinate's column: -1 if that column defines the cells."""
        owners = self.layout.embedding.owners
        defining = [find(name, self.cells.bins) is not None for name in self.features.columns]
        return np.where(np.array(defining, dtype=np.bool_)[owners], -1, owners)

    def exact(self, table: PartyTable) -> Floats:
        """The sum over the rows, before noise. It must never leave the party."""
        total = np.zeros(self.layout.size)
        chunk = 1 + _ENCODED_AT_ONCE // (1 + len(self.features.terms))
        for start in range(0, len(table), chunk):
            rows = table.take(np.arange(start, min(start + chunk, len(table))))
            encoded = self.features.encode(rows.features)
            total += statistics(self.layout, encoded, self.cells.locate(rows.shared), rows.labels)
        return total

    def release(self, table: PartyTable, seed: int | None = None) -> Floats:
        """(epsilon, delta)-differentially private for ``table``, unless there is a ``seed``."""
        privacy = self.study.privacy
        return add_noise(self.exact(table), privacy.epsilon, privacy.delta, seed)
