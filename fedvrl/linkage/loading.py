"""Loading a party's table: read its file, then find which of its rows are one person's."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from fedvrl.arrays import Bools
from fedvrl.crypto.randomness import seeded_key
from fedvrl.linkage.large_loading import load_batches, merged_rows
from fedvrl.linkage.people import find_people
from fedvrl.linkage.private_loading import require_room_for, with_person
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.tables.batches import Batch, BatchedTable, Table
from fedvrl.tables.io.reading import Source, stacked
from fedvrl.tables.io.sheet import Sheet, sample_rows
from fedvrl.tables.outcomes import labels_like
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import PartyFile, scan_party
from fedvrl.tables.profile import TableProfile
from fedvrl.tables.scanning import Notes, Sampled
from fedvrl.workers import start_workers

_PROFILED = 20_000
"""The rows from which a batch is told how large a column's numbers are, and when its dates lie."""


def load_party(
    study: Study,
    name: str,
    *,
    data: Source | None = None,
    need_label: bool = True,
    public: bool = False,
    use_truth: bool = True,
    key: bytes | None = None,
) -> Table:
    """Read a party's table, or ``data`` in its place.

    A partner's rows become one a person, or with ``time`` one a person and month. Without
    ``need_label`` the rows are for linking people: none is held out, and ``labels`` is None. With
    ``public`` each row is read on its own, none is merged and no cell's value raises an error, as
    differential privacy needs. Without ``use_truth`` the truth column is not read, and may be
    absent.

    A large partner's people are put in an order that follows from its secret ``key``. A
    simulation's follows from the seed.
    """
    if need_label:
        study.require_label()
    spec = study.party(name)
    labelled = need_label and spec.labels and name not in study.timed
    scan = partial(scan_party, study, name, data, whole=name == study.lead, per_cell=public)
    open_file = partial(
        PartyFile, study, name, training=need_label, use_truth=use_truth, per_cell=public
    )
    found = (
        _whole_or_per_cell(study, scan, open_file, labelled) if public else whole_or_sampled(scan())
    )
    if isinstance(found, BatchedTable):
        return found
    if isinstance(found, Sampled):
        file, labels = open_file(found.sheet), None
        sample = file.rows() if need_label else replace(file.rows(), months=None)
        like = TableProfile.of(sample.take(np.arange(len(sample))[:_PROFILED]), study)
        if labelled and file.roles.label:
            sample = file.with_labels(sample)
            labels = labels_like(study, file.sheet, file.roles.label)

        def read(sheet: Sheet) -> PartyTable:
            own = open_file(sheet)
            return own.rows_to_score(like.forms, like.spans, like.sizes, labelled=labels)

        return load_batches(study, found, sample, scan(), read, key or seeded_key(study.seed, name))
    file = open_file(found)
    table = file.rows() if need_label else replace(file.rows(), months=None)
    if name == study.lead and not public:  # first, since whole people are held out
        table = by_person(study, table)
    if labelled:
        table = file.with_labels(table)
    return table if public or name == study.lead else by_person(study, table)


def _whole_or_per_cell(
    study: Study,
    scan: Callable[[], Iterator[Sheet]],
    open_file: Callable[[Sheet], PartyFile],
    labelled: bool,
) -> Sheet | BatchedTable:
    """Under differential privacy each batch is read by itself, and nothing is learnt from a sample.

    The rows stay unmerged, and in the file's order. Batches might differ on the type of a column
    that is neither declared nor aggregated. No private method reads one, so it is left blank.
    """
    first = next(sheets := scan())
    if (second := next(sheets, None)) is None:
        return first
    require_room_for(study, open_file(first), sum(len(sheet.frame) for sheet in scan()))
    usable, notes, like = list[Bools](), Notes(), list[PartyTable]()

    def tables() -> Iterator["pa.Table"]:
        for sheet in chain([first, second], sheets):
            table = (file := open_file(sheet)).rows()
            features, shared = (_declared(study, table, f) for f in (table.features, table.shared))
            table = replace(table, features=features, shared=shared, people=np.arange(len(table)))
            table = file.with_labels(table) if labelled else table
            notes.add(sheet, table.notes)
            like[:] = like or [table.take(np.arange(0))]
            every = table if table.whole is None else table.whole
            usable.append(np.isin(every.people, table.people))
            yield with_person(study, file, every)

    stored = [batch.keeping(usable.pop(0)) for batch in Batch.all_of(tables())]
    size = sample_rows(first.frame.shape[1])
    return BatchedTable(replace(like[0], notes=notes.said()), stored, size)


def _declared(study: Study, table: PartyTable, frame: pd.DataFrame) -> pd.DataFrame:
    asked = study.parties[table.name].aggregate
    unread = [name for name in map(str, frame) if not (study.column(name) or find(name, asked))]
    return frame.assign(**dict.fromkeys(unread, np.nan))


def whole_or_sampled(sheets: Iterator[Sheet]) -> Sheet | Sampled:
    """All the rows, if they are no more than a sample would have, or come as one batch."""
    first = [next(sheets)]
    size = sample_rows(first[0].frame.shape[1])
    for sheet in sheets:
        first.append(sheet)
        if sum(len(each.frame) for each in first) > size:
            sampled = Sampled.of(chain(first, sheets), size)
            start_workers(__name__)
            return sampled
    return stacked(first)


def by_person(study: Study, table: PartyTable, trained: TableProfile | None = None) -> PartyTable:
    """The lead's table with its ``people`` found, or a partner's ``aggregated`` to a row for each.

    Who is one person follows from ``person``, or else from the identifiers alone.
    """
    if table.merged:
        return table
    spec, is_lead = study.parties[table.name], table.name == study.lead
    if table.per_cell and not is_lead:  # a blank label must not decide who is there
        table = replace(table if table.whole is None else table.whole, labels=None, per_cell=True)
    people = table.people if spec.person else find_people(table.identifiers, study.linkage)
    people = pd.factorize(people)[0]
    if is_lead:
        return replace(table, people=people)
    count, totalled = (trained.counted, trained.totalled) if trained else (None, None)
    return merged_rows(study, table, people, count, totalled)
