"""One party's release as the study and its column names fix it, before any row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import MAX_TERMS, Features
from fedvrl.names import find
from fedvrl.privacy.gaussian import add_noise
from fedvrl.rados.dp.cells import BlockCells, declared
from fedvrl.rados.dp.embedding import Embedding
from fedvrl.rados.dp.release import ReleaseLayout, statistics
from fedvrl.study import Study
from fedvrl.study.toml import toml_key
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
        features, cells = Features.public(_fitting(study, columns), study), BlockCells.of(study)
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


def require_public_knowledge(study: Study, columns: Mapping[str, Sequence[str]]) -> None:
    """Raise one error with a line for each of these parties' columns that ``[columns]`` lacks.

    Whether an undeclared column holds numbers is itself a fact about the rows, so its line
    leaves the form open.
    """
    holders = dict.fromkeys(study.shared, "shared")
    for party, names in columns.items():
        holders |= {name: party for name in names if name not in holders}
    lines = [
        f"{toml_key(name)} = {{ ... }}  # {holder}"
        for name, holder in holders.items()
        if study.column(name) is None
    ]
    if lines:
        raise PublicInputError(
            "dp-rados needs public bounds or categories for every feature and shared column. "
            "Add these lines to the study, filled in from what is known without looking at the "
            'data: bounds = [LOW, HIGH] for numbers and dates, or else categories = ["A", "B"]. '
            "`fedvrl check` shows which each column needs.\n\n[columns]\n" + "\n".join(lines)
        )


def _fitting(study: Study, columns: Sequence[str]) -> list[str]:
    """Without the widest categories, if a model could not hold a term for each of their levels."""
    known = {name: declared(study, name) for name in columns}
    sizes = {name: 2 + len(c.categories or c.cuts or ()) for name, c in known.items()}
    while sum(sizes.values()) > MAX_TERMS:
        del sizes[max(sizes, key=sizes.__getitem__)]
    return list(sizes)
