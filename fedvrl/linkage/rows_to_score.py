"""Reading a party's rows to score, as the rows that trained its model were read."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Protocol

from fedvrl.crypto.randomness import fresh_key
from fedvrl.linkage.large_loading import load_batches
from fedvrl.linkage.loading import by_person, whole_or_sampled
from fedvrl.linkage.people import without_placeholders
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.changes import changes, refusal
from fedvrl.tables.history import TotalledInBatches
from fedvrl.tables.io.reading import Source
from fedvrl.tables.io.sheet import Sheet
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import PartyFile, scan_party
from fedvrl.tables.profile import TableProfile
from fedvrl.tables.scanning import Sampled


class Reader(Protocol):
    def __call__(self, profile: TableProfile | None, key: bytes = b"", /) -> Table:
        """A large partner's people are ordered by its secret ``key``: by default, a fresh one."""


def open_for_scoring(
    study: Study,
    party: str,
    data: Source | None = None,
    accept_changes: bool = False,
    *,
    unrelated: bool = False,
) -> Reader:
    """Open the party's table, or ``data``, to be read later as a model's training rows were.

    Reading raises ``ChangedData`` if the rows have clearly changed, unless ``accept_changes``. The
    table's ``notes`` name any other change. A model with no profile was trained on rows as they
    stood, so a partner's are not merged for it. A large partner's come in batches, unless the
    model is an earlier release's.

    ``unrelated`` is for the rows of requests. Each is read and linked exactly as it would be alone,
    so a cell such as 01/02/2024 is read as in training, whatever the other rows prove. Changes that
    are accepted are not looked for.
    """
    open_file = partial(PartyFile, study, party, training=False, use_truth=False)
    scan = partial(scan_party, study, party, data, whole=party == study.lead)
    opened = whole_or_sampled(scan())
    file = open_file(opened.sheet if isinstance(opened, Sampled) else opened)

    def read(profile: TableProfile | None, key: bytes = b"") -> Table:
        known = profile or TableProfile(merged=False)
        released, large = known.reading == 1, isinstance(opened, Sampled)
        if isinstance(opened, Sampled) and known.merged and not released:
            table = _in_batches(study, known, opened, scan(), open_file, key or fresh_key())
        else:
            source = open_file(data, released=released) if released or large else file
            rows = source.rows_to_score(known.forms, known.spans, known.sizes, unrelated=unrelated)
            table = by_person(study, rows, known) if known.merged else rows
        found = [] if unrelated and accept_changes else list(changes(known, table, study))
        if known.placeholders and isinstance(table, PartyTable):
            identifiers = without_placeholders(table.identifiers, known.placeholders)
            table = replace(table, identifiers=identifiers)
        if not accept_changes and (clear := [each.text for each in found if each.clear]):
            raise refusal(party, clear)
        lines = (*(each.text for each in found), *known.later_totals(study, table.sample))
        return _noting(table, (f"{party}: {line}" for line in lines))

    return read


def _in_batches(
    study: Study,
    trained: TableProfile,
    sampled: Sampled,
    sheets: Iterable[Sheet],
    open_file: Callable[[Sheet], PartyFile],
    key: bytes,
) -> Table:
    sample = open_file(sampled.sheet).rows_to_score(trained.forms, trained.spans, trained.sizes)
    like = trained if trained.forms else TableProfile.of(sample, study)  # a private model has none
    asked = study.parties[sample.name].aggregate.values()
    totals = trained.counted or any({"sum", "count"} & set(each) for each in asked)
    days = TotalledInBatches(**dict(trained.totalled)) if totals and trained.totalled else None
    sizes = list[int]()

    def read(sheet: Sheet) -> PartyTable:
        rows = open_file(sheet).rows_to_score(like.forms, like.spans, like.sizes)
        sizes.append(len(rows))
        if days:
            days.note(rows.times)
        return rows

    judging = trained.model_copy(update={"totalled": days})
    table = load_batches(study, sampled, sample, sheets, read, key, judging)
    return _noting(table, days.checked(table.name, sum(sizes) / len(table)) if days else ())


def _noting(table: Table, notes: Iterable[str]) -> Table:
    if isinstance(table, PartyTable):
        return replace(table, notes=(*table.notes, *notes))
    return replace(table, like=replace(table.like, notes=(*table.notes, *notes)))
