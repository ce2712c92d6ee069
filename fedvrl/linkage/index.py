"""A partner's encodings as the coordinator keeps them, and the look-up of new rows among them.

A look-up gives the links that matching against the whole file would.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import cast

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.errors import MalformedMessage, PublicInputError
from fedvrl.linkage import sending, steps
from fedvrl.linkage.as_of import at_their_dates
from fedvrl.linkage.encodings import Decoys, EncodedRows, Encodings, Pairs, byte_order
from fedvrl.linkage.filing import Filed, Filing
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.key_parts import mixed
from fedvrl.linkage.linker import Linker
from fedvrl.linkage.links import FileFacts, Links, PeopleRows, counted, for_every_row, from_pairs
from fedvrl.linkage.pieces import joined
from fedvrl.linkage.sifting import Sieve
from fedvrl.records import IntVector, Record
from fedvrl.study import Study
from fedvrl.tall import Rows, Tall


class FileIndex(Record):
    """An entry for each person who can be linked, as in ``Encodings``, and the row of each.

    It has no ``codes``, ``people`` or ``ranks`` where ``filed`` holds all that a linker reads.
    ``whose`` has the row of each snapshot's person, and ``months`` the code of each one's month.
    """

    facts: FileFacts
    rows: Rows
    strangers: Decoys
    filed: Filed | None
    codes: Rows | None = None
    people: Rows | None = None
    ranks: Rows | None = None
    guards: Rows | None = None
    whose: IntVector | None = None
    months: dict[str, IntVector] = {}

    @property
    def bits(self) -> int:
        return self.filed.bits if self.filed else 0

    def pairs(self, linker: Linker, ours: PeopleRows, trained: Mapping[str, float]) -> Pairs:
        if not (len(ours.rows) and len(self.rows)):
            return Pairs.none()
        found = self._matched(linker, ours.people, trained)
        entries, places = found.partner, np.arange(len(found.partner))
        guards = None if self.guards is None else self.guards[entries]
        people = Encodings(np.empty((len(entries), 0), np.uint64), places, guards=guards)
        theirs = PeopleRows(places, places, self.rows[entries], people)
        return for_every_row(replace(found, partner=places), ours, theirs)

    def _matched(self, linker: Linker, new: Encodings, trained: Mapping[str, float]) -> Pairs:
        if self.filed is None:
            return linker.match_filed(new, self._everybody, None, trained)
        if linker.looks_up_by_buckets:
            sieve = cache(lambda: Sieve(*linker.sifted_by(new.codes, new=True)))
            count = len(self.rows)
            filed = self.filed.keeping(lambda words: sieve().passes(words[:, None]))
            unread = np.empty((count, 0), np.uint64), np.broadcast_to(np.int64(0), count)
            theirs = Encodings(*unread, self.strangers)
            return linker.match_filed(new, theirs, filed if linker.sifts else self.filed, trained)
        words = linker.filed_under(new.codes)
        assert not (words is None or self.codes is None or self.ranks is None)
        if not len(entries := self.filed.holding(words)):
            return Pairs.none()
        entries = entries[byte_order(self.codes[entries], self.ranks[entries])]
        found = linker.match_filed(new, self._encodings(entries), None, trained)
        return replace(found, partner=entries[found.partner])

    @cached_property
    def _everybody(self) -> Encodings:
        return self._encodings(slice(None))

    def _encodings(self, entries: Int64s | slice) -> Encodings:
        assert self.codes is not None and self.people is not None
        guards = None if self.guards is None else self.guards[entries]
        return Encodings(self.codes[entries], self.people[entries], self.strangers, guards)

    @cached_property
    def _snapshots(self) -> Filed:
        assert self.whose is not None
        return Filed.of(mixed(self.whose.astype(np.uint64)[:, None] + np.uint64(1)))

    def at_their_dates(self, pairs: Pairs, lead: EncodedRows, name: str) -> Pairs:
        if self.whose is None:
            return at_their_dates(pairs, lead, None, {}, name)
        some = self._snapshots.holding(mixed(pairs.partner.astype(np.uint64) + np.uint64(1)))
        months = {party: own[some] for party, own in self.months.items()}
        dated = at_their_dates(pairs, lead, self.whose[some], months, name)
        return replace(dated, partner=some[dated.partner])


class Indexing:
    """Takes the pieces of a file that began with this ``head``, and holds few of them in memory."""

    def __init__(self, name: str, head: EncodedRows, settings: LinkSettings) -> None:
        steps.require_fitting(name, head, settings)
        self._head, self._linker = head, sending.fitted_linker(settings)
        self._arrays, self._facts = defaultdict[str, Tall](Tall), Counter[str]()
        self._filing: Filing | None = None
        self._waiting: list[EncodedRows] = []

    def add(self, piece: EncodedRows) -> None:
        """A linker that does not sift needs the whole file, in the order of its encodings."""
        (self._file if self._linker.sifts else self._waiting.append)(piece)

    def result(self) -> FileIndex:
        if not self._arrays:
            self._file(joined(self._head, self._waiting) if self._waiting else self._head)
        return FileIndex(
            facts=cast(FileFacts, dict(self._facts)),
            strangers=self._head.strangers,
            filed=self._filing and self._filing.filed(),
            whose=self._head.snapshots,
            months=self._head.months,
            **{name: own.simplest() for name, own in self._arrays.items()},
        )

    def _file(self, piece: EncodedRows) -> None:
        order, facts, _ = counted(piece)
        own, start = PeopleRows.of(piece, order, None), self._facts["rows"]
        codes, first = own.people.codes, len(self._arrays["rows"])
        if (words := self._linker.filed_under(codes)) is not None:
            self._filing, usable = self._filing or Filing(), words != 0
            entries = np.arange(first, first + len(words), dtype=np.uint32)
            self._filing.add(words[usable], entries.repeat(usable.sum(axis=1)))
        arrays = {"rows": start + own.firsts, "guards": own.people.guards}
        if words is None or not self._linker.looks_up_by_buckets:
            people, ranks = start + own.people.people, piece.ranks[own.firsts]
            arrays |= {"codes": codes, "people": people, "ranks": ranks}
        for name, array in arrays.items():
            if array is not None:
                self._arrays[name].add(array)
        self._facts.update(cast(dict[str, int], facts))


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
