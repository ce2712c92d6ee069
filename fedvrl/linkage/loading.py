"""Loading a party's table: read its file, then find which of its rows are one person's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd

from fedvrl.crypto.randomness import seeded_key
from fedvrl.linkage.large_loading import load_batches, merged_rows
from fedvrl.linkage.people import find_people
from fedvrl.linkage.private_loading import whole_or_per_cell
from fedvrl.study import Study
from fedvrl.tables.batches import BatchedTable, Table
from fedvrl.tables.io.reading import Source, stacked
from fedvrl.tables.io.sheet import Sheet, sample_rows
from fedvrl.tables.outcomes import labels_like
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import PartyFile, scan_party
from fedvrl.tables.profile import TableProfile
from fedvrl.tables.scanning import Sampled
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
        whole_or_per_cell(study, scan, open_file, labelled) if public else whole_or_sampled(scan())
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
