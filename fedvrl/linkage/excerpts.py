"""With every table at hand: the rows of a large partner that matter to a study of the lead's.

Measures and warnings that pair rows in the clear work on these, and so need no table whole.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.linkage.patterns import ABSENT
from fedvrl.tables.batches import BatchedTable, Table
from fedvrl.tables.parsing import cells
from fedvrl.tables.party import PartyTable
from fedvrl.workers import in_threads

Join = dict[str, Int64s]
"""For each party, its row in each joined row."""


@dataclass(frozen=True)
class Excerpts:
    """A table of one batch is all there. Of any other, ``places`` says which rows are."""

    tables: dict[str, PartyTable]
    places: dict[str, Int64s]

    @classmethod
    def of(
        cls,
        tables: Mapping[str, Table],
        lead: str,
        join: Mapping[str, Int64s] | None = None,
        sampled: int | None = None,
    ) -> Self:
        """Its sample, the rows in the ``join``, and those of the ``lead``'s people by the truth.

        With neither a join nor a truth, equal identifiers stand in. Fewer rows may be ``sampled``.
        """
        ours, places = tables[lead].in_memory() if lead in tables else None, {}
        for name, table in tables.items():
            if isinstance(table, BatchedTable):
                rows = [np.arange(len(table.sample))[:sampled], *([join[name]] if join else [])]
                if ours is not None and (_have_truth(ours, table.sample) or not join):
                    rows += _of_the_same_people(ours, table)
                places[name] = np.setdiff1d(np.concatenate(rows), [ABSENT])
        taken = {n: t.take(places[n]) if n in places else t.in_memory() for n, t in tables.items()}
        return cls(taken, places)

    def within(self, join: Mapping[str, Int64s]) -> Join:
        """The join that they were made for, by the excerpts' rows."""
        return {
            name: np.where(rows == ABSENT, ABSENT, np.searchsorted(self.places[name], rows))
            if name in self.places
            else rows
            for name, rows in join.items()
        }


def _have_truth(*tables: PartyTable) -> bool:
    return all(table.truth is not None for table in tables)


def _of_the_same_people(lead: PartyTable, partner: BatchedTable) -> list[Int64s]:
    by_truth = _have_truth(lead, partner.sample)
    if not by_truth and lead.identifiers.empty:
        return []
    who, found = partial(_who, by_truth=by_truth), []
    known = pc.unique(who(lead)).drop_null()
    known = known.filter(cells.matches(known, r"\S"))

    def among(batch: PartyTable) -> tuple[int, Int64s]:
        return len(batch), batch.people[cells.flags(pc.is_in(who(batch), known))]

    batches = partner.batches("truth" if by_truth else "identifiers")
    with progress.step(f"Looking for {lead.name}'s people at {partner.name}", len(partner)) as done:
        for count, rows in in_threads(among, batches):
            found.append(rows)
            done(count)
    return found


def _who(table: PartyTable, *, by_truth: bool) -> cells.Text:
    if by_truth:
        return pa.array(table.truth, pa.large_string())
    texts = (cells.written(column) for _, column in table.identifiers.items())
    return pc.ascii_ltrim(pc.ascii_lower(cells.joined(texts)), "0")
