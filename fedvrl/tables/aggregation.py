"""A partner's rows of one person as one row. What a person gets depends on their own rows alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.errors import InputError
from fedvrl.linkage.people import find_people, one_row_each
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.study.values import Statistic
from fedvrl.tables.io.sheet import quote
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.conventions import Form
from fedvrl.tables.parsing.stand_ins import numbers_of
from fedvrl.tables.table import PartyTable


def by_person(study: Study, table: PartyTable, *, count: bool | None = None) -> PartyTable:
    """The lead's table with its ``people`` found, or a partner's with one row for each.

    Who is one person follows from ``person``, or else from the identifiers alone. ``count`` adds
    the feature ``person_rows``: by default if anybody has several rows, but to a ``per_cell``
    table only if ``[columns]`` declares it.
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
    _, first, sizes = np.unique(people, return_index=True, return_counts=True)
    repeats = len(first) < len(table)
    if count is None and study.label:
        count = bool(find(PERSON_ROWS, study.columns)) if table.per_cell else repeats
    if not (repeats or count or spec.aggregate):
        return replace(table, merged=True)
    features, forms = _features(study, table, people)
    if count:
        features.setdefault(PERSON_ROWS, sizes.astype(np.float64))

    if (labels := table.labels) is not None:
        usual: Statistic = "mean" if study.task == "regression" else "mode"
        labels = _summary(pd.Series(labels), people, usual).to_numpy()
    shared = {
        key: _summary(c, people, "mode", study.missing(str(key))) for key, c in table.shared.items()
    }
    by = quote(spec.person) if spec.person else "their identifiers"
    note = f"{table.name}: {len(table):,} rows are {len(first):,} people by {by}, one row each now."
    return replace(
        table.take(first),
        features=pd.DataFrame(features, index=pd.RangeIndex(len(first))),
        shared=pd.DataFrame(shared, index=pd.RangeIndex(len(first))),
        identifiers=one_row_each(table.identifiers, people, study.linkage),
        labels=labels,
        forms={**table.forms, **forms},
        notes=(*table.notes, *[note] * repeats),
        merged=True,
        unmerged=table.features,
    )


def _features(
    study: Study, table: PartyTable, people: Int64s
) -> tuple[dict[str, Any], dict[str, Form]]:
    """The features for ``people`` 0, 1, ..., and the forms of the new ones.

    A column keeps its name, as its mean or its commonest level, unless ``aggregate`` lists it:
    then it gives COLUMN_STATISTIC for each statistic.
    """
    party, features, forms = table.name, table.features, table.forms
    asked = study.parties[party].aggregate
    columns: dict[str, Any] = {}
    made: dict[str, Form] = {}
    for label, column in features.items():
        name, numeric = str(label), cells.holds_numbers(column)
        missing = study.missing(name)
        if (listed := find(name, asked)) is None:
            columns[name] = _summary(column, people, "mean" if numeric else "mode", missing)
            continue
        for statistic in asked[listed]:
            new, place = f"{listed}_{statistic}", f"aggregate under [parties.{party}]"
            if not numeric and statistic not in ("mode", "last", "count"):
                raise InputError(
                    f"{place} asks for the {statistic} of {quote(name)}, which holds categories. "
                    "Ask for its mode, last or count, or declare its bounds under [columns]."
                )
            if find(new, map(str, features.columns)):
                raise InputError(f"{place} would make a second {quote(new)}. Rename that column.")
            columns[new] = _summary(column, people, statistic, missing)
            made[new] = Form("number") if statistic in ("sum", "count") else forms[name]
    return columns, made


def _summary(
    column: "pd.Series[Any]", people: Int64s, statistic: Statistic, missing: Sequence[str] = ()
) -> "pd.Series[Any]":
    """One statistic of each person's cells, blanks aside.

    Among numbers a stand-in counts only for a person who has nothing else, and never in a sum.
    """
    unknown = np.zeros(len(column), dtype=bool)
    if cells.holds_numbers(column):
        unknown = np.isin(column, numbers_of(missing))
    known = column.mask(unknown)
    if statistic == "count":
        return known.groupby(people).count().astype(np.float64)
    if statistic == "sum":
        return known.groupby(people).sum(min_count=1)
    found = _mode(known, people) if statistic == "mode" else known.groupby(people).agg(statistic)
    return found.fillna(_mode(column.where(unknown), people)) if unknown.any() else found


def _mode(column: "pd.Series[Any]", people: Int64s) -> "pd.Series[Any]":
    """Of several that are as common, the least."""
    codes, values = pd.factorize(column, sort=True)
    pairs, counts = np.unique((people << 32 | codes)[codes >= 0], return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs >> 32))]
    who, first = np.unique(pairs >> 32, return_index=True)
    chosen = np.full(people.max(initial=-1) + 1, -1)
    chosen[who] = pairs[first] & 0xFFFFFFFF
    return pd.Series(values.array.take(chosen, allow_fill=True), dtype=column.dtype)
