"""Linking for the models that release 0.1.0 stored, which keep the links that they always had.

Format 1 has four kinds of identifier, takes each row for a person, and links placeholders like any
other value. Nothing is trained in it any more.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fedvrl.linkage import kinds, schema
from fedvrl.linkage.cleaning import Preparation, Prepared, standardise
from fedvrl.linkage.identifiers import FORMAT, CleanCells, Format, Identifier, LinkSettings, Profile
from fedvrl.study.sections import Linkage
from fedvrl.tables.parsing import normalise
from fedvrl.tables.party import PartyTable


class Format2(Preparation):
    """It knows no lists in a cell, and no counts of days but a spreadsheet's."""

    def describe(self, table: PartyTable, linkage: Linkage) -> list[Profile]:
        return schema.describe(table.identifiers, linkage, table.people)


class Format1(Preparation):
    placeholders_found = (
        "At least {rows} have a placeholder or too little in their identifiers. A model from an "
        "earlier fedvrl links them as it always did, perhaps to strangers. Train again to mend "
        "that."
    )

    def describe(self, table: PartyTable, linkage: Linkage) -> list[Profile]:
        profiles = []
        for name in linkage.identifiers:
            column, kind = table.identifiers[name], linkage.kinds.get(name)
            if not kind and (sample := kinds.ColumnSample.of(column)).values:
                kind = kinds.plain_kind(sample)
            profiles.append(schema.describe_column(column, kind))
        return profiles

    def agree(
        self, linkage: Linkage, profiles: Mapping[str, Sequence[Profile]]
    ) -> tuple[tuple[Identifier, ...], list[str]]:
        return schema.agree_on_columns(linkage.identifiers, profiles)

    def people(self, table: PartyTable, settings: LinkSettings) -> None:
        return None

    def prepare(
        self, table: PartyTable, settings: LinkSettings, suspects: Sequence[kinds.Suspects] = ()
    ) -> Prepared:
        """What today's format would blank is only counted, for the warning."""
        today = super().prepare(table, settings, suspects)
        columns = [
            _spelled(table.identifiers[i.column], i, table.name) for i in settings.identifiers
        ]
        doubtful = max(today.thin, today.placeholders)
        return Prepared(columns, today.people, np.zeros(len(table), bool), placeholders=doubtful)


def preparation(format: Format) -> Preparation:
    return Format1() if format == 1 else Format2() if format == 2 else Preparation()


def link_format(model_format: int) -> Format:
    """The format in which a stored model that was trained without linkage links new rows."""
    return 1 if model_format == 1 else 2 if model_format == 2 else FORMAT


def _spelled(column: "pd.Series[str]", identifier: Identifier, party: str) -> CleanCells:
    if identifier.kind != "code":
        return standardise(column, identifier, party)
    cells = CleanCells.of(column)
    return cells.respelled([normalise.code(value) for value in cells.values])
