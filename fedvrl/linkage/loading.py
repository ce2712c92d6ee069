"""Loading a party's table: read its file, then find which of its rows are one person's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd

from fedvrl.linkage.people import find_people, one_row_each, without_placeholders
from fedvrl.study import Study
from fedvrl.tables.changes import changes, refusal
from fedvrl.tables.io.reading import Source
from fedvrl.tables.party import PartyTable, aggregated
from fedvrl.tables.party_file import PartyFile
from fedvrl.tables.profile import TableProfile
from fedvrl.tables.snapshots import snapshots


def load_party(
    study: Study,
    name: str,
    *,
    data: Source | None = None,
    need_label: bool = True,
    public: bool = False,
    use_truth: bool = True,
) -> PartyTable:
    """Read a party's table, or ``data`` in its place.

    A partner's rows become one a person, or with ``time`` one a person and month. Without
    ``need_label`` the rows are for linking people: none is held out, and ``labels`` is None. With
    ``public`` each row is read on its own, none is merged and no cell's value raises an error, as
    differential privacy needs. Without ``use_truth`` the truth column is not read, and may be
    absent.
    """
    if need_label:
        study.require_label()
    file = PartyFile(study, name, data, training=need_label, use_truth=use_truth, per_cell=public)
    table = file.rows() if need_label else replace(file.rows(), months=None)
    if name == study.lead and not public:  # first, since whole people are held out
        table = by_person(study, table)
    if need_label and study.parties[name].labels and name not in study.timed:
        table = file.with_labels(table)
    return table if public or name == study.lead else by_person(study, table)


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
    if table.months is not None:
        merged = snapshots(study, table, people, count)
    elif len(merged := aggregated(study, table, people, count, totalled)) == len(table):
        return merged
    identifiers = one_row_each(table.identifiers, people, study.linkage)
    if merged.calendar:
        identifiers = identifiers.take(merged.people).reset_index(drop=True)
    return replace(merged, identifiers=identifiers)


def open_for_scoring(
    study: Study,
    party: str,
    data: Source | None = None,
    accept_changes: bool = False,
    *,
    unrelated: bool = False,
) -> Callable[[TableProfile | None], PartyTable]:
    """Open the party's table, or ``data``, to be read later as a model's training rows were.

    Reading raises ``ChangedData`` if the rows have clearly changed, unless ``accept_changes``. The
    table's ``notes`` name any other change. A model with no profile was trained on rows as they
    stood, so a partner's are not merged for it.

    ``unrelated`` is for the rows of requests. Each is read and linked exactly as it would be alone,
    so a cell such as 01/02/2024 is read as in training, whatever the other rows prove. Changes that
    are accepted are not looked for.
    """
    open_file = partial(PartyFile, study, party, data, training=False, use_truth=False)
    file = open_file()

    def read(profile: TableProfile | None) -> PartyTable:
        released = profile is None or profile.reading == 1
        source = open_file(released=True) if released else file
        known = profile or TableProfile(merged=False)
        table = source.rows_to_score(known.forms, known.spans, known.sizes, unrelated=unrelated)
        if profile and profile.merged:
            table = by_person(study, table, profile)
        found = [] if unrelated and accept_changes else list(changes(known, table, study))
        if known.placeholders:
            identifiers = without_placeholders(table.identifiers, known.placeholders)
            table = replace(table, identifiers=identifiers)
        if not accept_changes and (clear := [each.text for each in found if each.clear]):
            raise refusal(party, clear)
        lines = (*(each.text for each in found), *known.later_totals(study, table))
        return replace(table, notes=(*table.notes, *(f"{party}: {line}" for line in lines)))

    return read
