"""A partner's encodings as the coordinator keeps them, and the look-up of new rows among them.

A look-up gives the links that matching against the whole file would.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from fedvrl.errors import MalformedMessage, PublicInputError
from fedvrl.linkage import sending, steps
from fedvrl.linkage.as_of import at_their_dates
from fedvrl.linkage.encodings import Decoys, EncodedRows, Encodings, Pairs
from fedvrl.linkage.filing import Filed
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.linker import Linker
from fedvrl.linkage.links import FileFacts, Links, PeopleRows, counted, for_every_row, from_pairs
from fedvrl.records import IntVector, Record, WordMatrix
from fedvrl.study import Study


class FileIndex(Record):
    """An entry for each person who can be linked, as in ``Encodings``, and the row of each.

    ``codes`` has no columns where ``filed`` holds all of them. ``snapshots`` files each snapshot
    under its person's row plus one, and ``months`` has the code of each one's month.
    """

    facts: FileFacts
    rows: IntVector
    codes: WordMatrix
    people: IntVector
    strangers: Decoys
    guards: WordMatrix | None
    filed: Filed | None
    snapshots: Filed | None = None
    whose: IntVector | None = None
    months: dict[str, IntVector] = {}

    @classmethod
    def of(cls, name: str, file: EncodedRows, settings: LinkSettings) -> Self:
        steps.require_fitting(name, file, settings)
        linker, (order, facts, _) = sending.fitted_linker(settings), counted(file)
        own = PeopleRows.of(file, order, None)
        codes, whose = own.people.codes, file.snapshots
        words = linker.filed_under(codes)
        return cls(
            facts=facts,
            rows=own.firsts,
            codes=codes[:, :0] if linker.looks_up_by_buckets else codes,
            people=own.people.people,
            strangers=file.strangers,
            guards=own.people.guards,
            filed=None if words is None else Filed.of(words),
            snapshots=None if whose is None else Filed.of(whose.astype(np.uint64)[:, None] + 1),
            whose=whose,
            months=file.months,
        )

    @property
    def bits(self) -> int:
        return self.filed.bits if self.filed else 0

    def pairs(self, linker: Linker, ours: PeopleRows, trained: Mapping[str, float]) -> Pairs:
        if not (len(ours.rows) and len(self.rows)):
            return Pairs.none()
        people = Encodings(self.codes, self.people, self.strangers, self.guards)
        found = linker.match_filed(ours.people, people, self.filed, trained)
        return for_every_row(found, ours, PeopleRows(self.rows, self.rows[:0], self.rows, people))

    def at_their_dates(self, pairs: Pairs, lead: EncodedRows, name: str) -> Pairs:
        if self.snapshots is None or self.whose is None:
            return at_their_dates(pairs, lead, None, {}, name)
        some = self.snapshots.holding(pairs.partner.astype(np.uint64) + 1)
        months = {party: own[some] for party, own in self.months.items()}
        dated = at_their_dates(pairs, lead, self.whose[some], months, name)
        return replace(dated, partner=some[dated.partner])


def look_up(
    study: Study, settings: LinkSettings, new: EncodedRows, indexes: Mapping[str, FileIndex]
) -> Links:
    """Link each of the lead's ``new`` rows on its own."""
    steps.require_fitting(study.lead, new, settings)
    linker, (order, facts, sizes) = sending.fitted_linker(settings), counted(new)
    if linker.looks_up_by_buckets and len(order) and new.buckets is None:
        raise MalformedMessage(f"{study.lead} did not say where to look its rows up.")
    ours, pairs = PeopleRows.of(new.model_copy(update={"owners": None}), order, None), {}
    for name, index in indexes.items():
        if name not in settings.calibrations:
            raise PublicInputError(steps.TRAINED_WITHOUT.format(name))
        found = index.pairs(linker, ours, settings.calibrations[name])
        pairs[name] = index.at_their_dates(found, new, name)
    counts = {study.lead: facts} | {name: index.facts for name, index in indexes.items()}
    snapshots = {name: index.whose for name, index in indexes.items() if index.whose is not None}
    links = from_pairs(pairs, order, sizes, counts, snapshots, settings)
    return steps.with_cautions(links, study)
