"""One party's release as the study and its column names fix it, before any row is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.features.encoding import MAX_TERMS, Features
from fedvrl.names import find
from fedvrl.privacy.gaussian import add_noise
from fedvrl.privacy.public_columns import public_features, require_public_knowledge
from fedvrl.rados.dp.cells import BlockCells
from fedvrl.rados.dp.embedding import Embedding
from fedvrl.rados.dp.release import ReleaseLayout, statistics
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable

_CHUNK_CELLS = 1 << 24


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
        chunk = 1 + _CHUNK_CELLS // (1 + len(self.features.terms))
        for start in range(0, len(table), chunk):
            rows = table.take(np.arange(start, min(start + chunk, len(table))))
            encoded = self.features.encode(rows.features)
            total += statistics(self.layout, encoded, self.cells.locate(rows.shared), rows.labels)
        return total

    def release(self, table: PartyTable, seed: int | None = None) -> Floats:
        """(epsilon, delta)-differentially private for ``table``, unless there is a ``seed``."""
        privacy = self.study.privacy
        return add_noise(self.exact(table), privacy.epsilon, privacy.delta, seed)
