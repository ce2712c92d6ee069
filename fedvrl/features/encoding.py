"""From a party's columns to the integers that are learned from.

A numeric column is clipped at its declared bounds, or else at its ``min_group``-th most extreme
values, and that range, or each piece of it, is mapped to +-32767. Categories and bins become 0/1
terms. The encoding is part of the model: the same for every method, and applied again in scoring.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from fedvrl.arrays import Floats, Integers
from fedvrl.errors import InputError
from fedvrl.features.codings import (
    Coding,
    Cutter,
    Encoded,
    Levels,
    Scaled,
    choose_cuts,
    fit_levels,
    fit_numbers,
    public_coding,
)
from fedvrl.features.terms import Term
from fedvrl.names import find
from fedvrl.records import Record
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.study.toml import toml_key
from fedvrl.tables.io.sheet import Sheet, counted, listing, quote
from fedvrl.tables.parsing import cells, numbers
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.parsing.forms import Form
from fedvrl.tables.party import PartyTable

MAX_TERMS = 4_000
_FEW_STRANGERS = 0.05

_log = logging.getLogger(__name__)


class Features(Record):
    """How each column is encoded. It holds level names and ranges, so it stays with its party."""

    codings: tuple[Annotated[Coding, Field(discriminator="kind")], ...]

    @classmethod
    def of(cls, table: PartyTable, study: Study) -> Self:
        """The encoding that suits a party's training rows. ``min_group`` counts people."""
        return cls.fit(_one_row_each(table), study, table.forms)

    @classmethod
    def fit(cls, frame: pd.DataFrame, study: Study, forms: Mapping[str, Form] = {}) -> Self:
        """Choose the encoding from training rows, which were read from a file in these ``forms``.

        No level, bin or flag covers fewer than ``min_group`` rows. A column that is left with
        one value gets no term.
        """
        cutter = choose_cuts if study.basis == "binned" else None
        return cls._within_limit(list(_fitted(frame, study, forms, cutter)))

    @classmethod
    def for_trees(cls, table: PartyTable, study: Study, *, cuts: Cutter, levels: int) -> Self:
        """Bins and at most ``levels`` levels, whatever the basis, and of any width."""
        return cls(codings=tuple(_fitted(_one_row_each(table), study, table.forms, cuts, levels)))

    @classmethod
    def public(cls, column_names: Iterable[str], study: Study) -> Self:
        """The encoding that ``[columns]`` alone gives, whatever the rows hold.

        A number is followed by its missing flag, and a missing one sits at the midpoint. Levels
        and bins are followed by one last term, for missing and undeclared values.
        """
        declared = {name: study.column(name) for name in column_names}
        if lacking := [name for name, column in declared.items() if column is None]:
            key = toml_key(lacking[0])
            raise InputError(
                f"Differential privacy needs public bounds or categories for {listing(lacking)}. "
                f"Under [columns], add {key} = {{ bounds = [LOW, HIGH] }} or {key} = "
                "{ categories = [...] } for each, from what is known without the data."
            )
        return cls._within_limit(
            [public_coding(n, c, study) for n, c in declared.items() if c is not None]
        )

    @classmethod
    def _within_limit(cls, codings: list[Coding]) -> Self:
        features = cls(codings=tuple(codings))
        if (width := len(features.terms)) > MAX_TERMS:
            raise InputError(
                f"The columns give {width:,} terms, and the limit for a party is {MAX_TERMS:,}. "
                'List fewer under features, or use basis = "linear".'
            )
        return features

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that ``encode`` reads."""
        return tuple(coding.column for coding in self.codings)

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(term for coding in self.codings for term in coding.terms())

    def labels(self) -> tuple[str, ...]:
        """A readable name for each term. These quote cells."""
        return tuple(label for coding in self.codings for label in coding.labels())

    def units(self) -> tuple[Floats, Floats]:
        """(scale, offset), each (terms,): a term in its own units is scale * integer + offset."""
        pairs = [pair for coding in self.codings for pair in coding.units()]
        scale, offset = np.array(pairs, dtype=np.float64).reshape(-1, 2).T
        return scale, offset

    def encode(self, frame: pd.DataFrame) -> Encoded:
        """(rows, terms) from a party's features, or from any DataFrame with those columns."""
        matrix = np.zeros((len(frame), len(self.terms)), dtype=np.int16, order="F")
        start = 0
        for coding, values in self._read(frame):
            stop = start + len(coding.terms())
            coding.encode(values, matrix[:, start:stop])
            start = stop
        return np.ascontiguousarray(matrix)

    def codes(self, frame: pd.DataFrame) -> Encoded:
        """(rows, columns): which of its column's terms each cell sets. For bins and levels only."""
        matrix = np.zeros((len(frame), len(self.codings)), dtype=np.int16)
        for at, codes in enumerate(self.each_codes(frame)):
            matrix[:, at] = codes
        return matrix

    def each_codes(self, frame: pd.DataFrame) -> Iterator[Integers]:
        """The same, a column at a time."""
        for coding, values in self._read(frame):
            assert not isinstance(coding, Scaled)
            yield coding.codes(values)

    def _read(self, frame: pd.DataFrame) -> Iterator[tuple[Coding, Any]]:
        """Each coding with its column: numbers, or canonical text."""
        if frame.columns.inferred_type != "string":
            frame = frame.rename(columns=str)
        if PERSON_ROWS in self.columns and not find(PERSON_ROWS, frame.columns):
            frame = frame.assign(**{PERSON_ROWS: np.nan})  # the model made it, so nobody owes it
        headers = list(frame.columns)
        found = {name: find(name, headers) or "" for name in self.columns}
        if lacking := [name for name, header in found.items() if not header]:
            raise InputError(
                f"The rows to score lack {listing(lacking)}, which the model uses. "
                f"Their columns are {listing(headers, 12)}."
            )
        if twice := [header for header in found.values() if headers.count(header) > 1]:
            raise InputError(f"The rows to score have two columns {quote(twice[0])}. Drop one.")
        pairs = [(coding, found[coding.column]) for coding in self.codings]
        forms = {h: c.form or Form("number") for c, h in pairs if not isinstance(c, Levels)}
        reader = ColumnReader(Sheet("The rows to score", frame=frame), forms)
        for coding, header in pairs:
            if isinstance(coding, Levels):
                keep = (*filter(None, coding.levels), *coding.stand_ins)
                values = cells.categories(frame[header], keep)
                if (strangers := coding.strangers(values)) > max(1, _FEW_STRANGERS * len(frame)):
                    _log.warning(
                        "%s has a value that the model does not know in %s. It counts as the "
                        "commonest value: check that the column is coded as in training.",
                        quote(header),
                        counted(strangers, "row"),
                    )
            elif not (coding.stand_ins or coding.dates) and cells.holds_numbers(
                held := frame[header]
            ):
                values = numbers.finite(held.to_numpy(np.float64, na_value=np.nan))
            else:
                values = reader.numeric(header, coding.stand_ins, is_date=coding.dates)
            if reader.sheet.notes:  # they quote cells, which a log must not
                _log.warning(
                    "Some cells of %s are not plain numbers or dates. Any that cannot be read "
                    "count as missing: check that the column is written as in training.",
                    quote(header),
                )
                reader.sheet.notes.clear()
            yield coding, values


def _one_row_each(table: PartyTable) -> pd.DataFrame:
    """One row of each person, whatever the rows' order."""
    if pd.Index(table.people).is_unique or table.features.empty:
        return table.features
    # Many people's snapshots are equal, and the same values would win for all of them.
    lots = table.identifiers.assign(**{"": table.months}) if table.calendar else table.features
    hashes = pd.util.hash_pandas_object(lots, index=False).to_numpy()
    order = np.argsort(hashes)
    return table.features.take(order[np.unique(table.people[order], return_index=True)[1]])


def _fitted(
    frame: pd.DataFrame,
    study: Study,
    forms: Mapping[str, Form],
    cutter: Cutter | None,
    levels: int | None = None,
) -> Iterator[Coding]:
    reader = ColumnReader(Sheet("The table", frame=frame.rename(columns=str)), forms)
    for name in reader.sheet.frame.columns:
        column = reader.typed(name, study.column(name), study.missing(name))
        coding: Coding
        if cells.holds_numbers(column):
            form = forms.get(name, reader.forms[name])
            dates = "date" in (form.kind, reader.forms[name].kind)
            coding = fit_numbers(name, column.to_numpy(), study, cutter)
            coding = coding.model_copy(update={"dates": dates, "form": form})
        else:
            coding = fit_levels(name, cells.written(column), study, levels)
        if len(coding.terms()) > (0 if isinstance(coding, Scaled) else 1):
            yield coding
