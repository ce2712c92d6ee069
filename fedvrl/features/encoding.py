"""From a party's columns to the integers that are learned from.

A numeric column is clipped at its declared bounds, or else at its ``min_group``-th most extreme
values, and that range is mapped to +-32767. Categories and bins become 0/1 terms. The encoding is
part of the model: the same for every method, and applied again in scoring.
"""

import logging
from collections.abc import Collection, Iterable
from typing import Annotated, Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, Field

from fedvrl.arrays import Floats
from fedvrl.errors import InputError
from fedvrl.features.binning import choose_cuts
from fedvrl.features.codings import Binned, Encoded, Levels, Scaled
from fedvrl.messages.rows import Term
from fedvrl.names import find
from fedvrl.study import Column, Study
from fedvrl.study.toml import toml_key
from fedvrl.tables.io.sheet import Sheet, counted, listing, quote
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.party import PartyTable

MAX_LEVELS = 60
MAX_TERMS = 4_000
_FEW_STRANGERS = 0.05

Coding = Scaled | Binned | Levels
_log = logging.getLogger(__name__)


class Features(BaseModel):
    """How each column is encoded. It holds level names and ranges, so it stays with its party."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    codings: tuple[Annotated[Coding, Field(discriminator="kind")], ...]

    @classmethod
    def of(cls, table: PartyTable, study: Study) -> Self:
        """The encoding that suits a party's training rows."""
        return cls.fit(table.features, study, table.dates)

    @classmethod
    def fit(cls, frame: pd.DataFrame, study: Study, dates: Collection[str] = ()) -> Self:
        """Choose the encoding from training rows, whose columns ``dates`` hold days.

        No level, bin or flag covers fewer than ``min_group`` rows. A column that is left with
        one value gets no term.
        """
        frame = frame.rename(columns=str)
        reader = ColumnReader(Sheet("The table", frame=frame))
        least = study.privacy.min_group
        codings: list[Coding] = []
        for name in frame.columns:
            declared = study.column(name)
            column = reader.typed(name, declared)
            coding: Coding
            if cells.holds_numbers(column):
                fit = _fit_bins if study.basis == "binned" else _fit_scale
                coding = fit(name, column.to_numpy(), declared, least)
                coding = coding.model_copy(update={"dates": name in {*dates, *reader.date_columns}})
            else:
                coding = _fit_levels(name, cells.written(column), declared, least)
            if len(coding.terms()) > (0 if isinstance(coding, Scaled) else 1):
                codings.append(coding)
        return cls._within_limit(codings)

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
                f"dp-rados needs public bounds or categories for {listing(lacking)}. Under "
                f"[columns], add {key} = {{ bounds = [LOW, HIGH] }} or {key} = "
                "{ categories = [...] } for each, from what is known without the data."
            )
        return cls._within_limit(
            [_public(n, c, study) for n, c in declared.items() if c is not None]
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
        headers = [str(header) for header in frame.columns]
        found = {name: find(name, headers) for name in self.columns}
        if lacking := [name for name, header in found.items() if header is None]:
            raise InputError(
                f"The rows to score lack {listing(lacking)}, which the model uses. "
                f"Their columns are {listing(headers, 12)}."
            )
        if twice := [header for header in found.values() if headers.count(header or "") > 1]:
            raise InputError(f"The rows to score have two columns {quote(twice[0])}. Drop one.")
        reader = ColumnReader(Sheet("The rows to score", frame=frame.set_axis(headers, axis=1)))
        matrix = np.zeros((len(frame), len(self.terms)), dtype=np.int16, order="F")
        start = 0
        for coding in self.codings:
            header, stop = found[coding.column] or "", start + len(coding.terms())
            if isinstance(coding, Levels):
                text = cells.categories(reader.sheet.frame[header], filter(None, coding.levels))
                coding.encode(text, matrix[:, start:stop])
                if (strangers := coding.strangers(text)) > _FEW_STRANGERS * len(frame):
                    _log.warning(
                        "%s has a value that the model does not know in %s. It counts as the "
                        "commonest value: check that the column is coded as in training.",
                        quote(header),
                        counted(strangers, "row"),
                    )
            else:
                coding.encode(reader.numeric(header, is_date=coding.dates), matrix[:, start:stop])
            if reader.sheet.notes:  # they quote cells, which a log must not
                _log.warning(
                    "Some cells of %s are not plain numbers or dates. Any that cannot be read "
                    "count as missing: check that the column is written as in training.",
                    quote(header),
                )
                reader.sheet.notes.clear()
            start = stop
        return np.ascontiguousarray(matrix)


def _fit_scale(name: str, values: Floats, declared: Column | None, least: int) -> Scaled:
    known = np.sort(values[~np.isnan(values)])
    flag = least <= len(known) <= len(values) - least
    if declared and declared.bounds:
        low, high = declared.bounds
    elif len(known) >= 2 * least:
        low, high = float(known[least - 1]), float(known[-least])
    else:
        low = high = 0.0
    known = np.clip(known, low, high)
    two_valued = not declared and bool(((known == low) | (known == high)).all())
    # The median is a value that many rows are near, so filled cells do not stand out.
    fill = float(known[len(known) // 2]) if len(known) else (low + high) / 2
    return Scaled(
        column=name, low=low, high=high, fill=fill, two_valued=two_valued, flag_missing=flag
    )


def _fit_bins(name: str, values: Floats, declared: Column | None, least: int) -> Binned:
    known = values[~np.isnan(values)]
    if len(known) < least:
        return Binned(column=name, cuts=(), missing=0)
    if declared and declared.bounds:
        known = np.clip(known, *declared.bounds)
    cuts = choose_cuts(known, least)
    if len(values) - len(known) >= least:
        return Binned(column=name, cuts=cuts, missing=len(cuts) + 1)
    return Binned(column=name, cuts=cuts, missing=int(np.searchsorted(cuts, np.median(known))))


def _fit_levels(name: str, text: cells.Text, declared: Column | None, least: int) -> Levels:
    tally = pc.value_counts(text)
    tally = tally.filter(pc.greater_equal(tally.field("counts"), least))
    counts: dict[str | None, int] = {row["values"]: row["counts"] for row in tally.to_pylist()}
    if declared:
        allowed = {None, *map(cells.canonical, declared.categories or ())}
        counts = {level: count for level, count in counts.items() if level in allowed}
    kept = sorted(counts, key=lambda level: (-counts[level], level is None, level))
    kept = kept if declared else kept[:MAX_LEVELS]
    pooled = len(text) - sum(counts[level] for level in kept)
    if 0 < pooled < least and kept:
        kept.pop()
    levels = tuple(sorted(kept, key=lambda level: (level is None, level)))
    other = len(levels) if pooled or not kept else levels.index(kept[0])
    return Levels(column=name, levels=levels, other=other)


def _public(name: str, column: Column, study: Study) -> Coding:
    if column.categories:
        levels = tuple(dict.fromkeys(map(cells.canonical, column.categories)))
        return Levels(column=name, levels=levels, other=len(levels))
    if column.bounds is None or (column.cuts and study.basis == "binned"):
        cuts = column.cuts or ()
        return Binned(column=name, cuts=cuts, missing=len(cuts) + 1, dates=column.dates)
    low, high = column.bounds
    middle = (low + high) / 2
    return Scaled(
        column=name, low=low, high=high, fill=middle, flag_missing=True, dates=column.dates
    )
