"""What a model remembers of a party's table, so that scoring notices a changed export."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from fedvrl.errors import ChangedData, PublicInputError
from fedvrl.names import find
from fedvrl.records import Record
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.tables.batches import Table, column_of
from fedvrl.tables.column_profile import RENAMED, ColumnProfile
from fedvrl.tables.history import Totalled
from fedvrl.tables.in_step import Pair, Sketch, strongest_pairs
from fedvrl.tables.io.sheet import counted, quote
from fedvrl.tables.parsing import cells, epochs, lists
from fedvrl.tables.parsing.forms import READING, Form
from fedvrl.tables.parsing.stand_ins import numbers_of
from fedvrl.tables.party import PartyTable

_RARER_LEVELS = 100
_FAR_DAYS = 50_000
_AGE = 25 * 365


class TableProfile(Record):
    """It holds quantiles and levels, so it stays with its party.

    ``merged`` says that the party's rows became one a person, and ``counted`` that they were
    counted. A table that was read for differential privacy leaves nothing here of its rows.
    ``reading`` is the version of the rules by which it was read. Earlier releases kept no
    ``people``, ``file_rows``, ``pairs`` or ``sketch``, nor the lead's ``placeholders``.

    A table that was joined as of dates has its ``last_month``, and a partner's its ``window``.
    Otherwise ``totalled`` has any time that a partner's counts and sums ran over.
    """

    reading: int = 1
    merged: bool
    counted: bool = False
    forms: dict[str, Form] = {}
    features: dict[str, ColumnProfile] = {}
    identifiers: dict[str, ColumnProfile] = {}
    last_month: int | None = None
    window: int | None = None
    totalled: Totalled | None = None
    people: int | None = None
    file_rows: int | None = None
    pairs: tuple[Pair, ...] = ()
    sketch: Sketch | None = None
    placeholders: dict[str, tuple[str, ...]] = {}

    @classmethod
    def of(cls, rows: Table, study: Study | None = None, *, private: bool = False) -> Self:
        """From the rows that trained. For a ``private`` model, no column is profiled.

        A large table's columns are profiled on its sample.
        """
        table = rows.sample
        counted = PERSON_ROWS in table.features
        forms = {} if table.per_cell else dict(table.forms)
        if private or table.per_cell:
            return cls(reading=READING, merged=table.merged, counted=counted, forms=forms)
        features = {
            name: ColumnProfile.of(
                table.features[name],
                _RARER_LEVELS,
                numbers_of(study.missing(name) if study else ()),
                dates=name in table.dates,
            )
            for name in table.features.columns
        }
        return cls(
            reading=READING,
            merged=table.merged,
            counted=counted,
            forms=forms,
            last_month=None if table.months is None else int(table.months.max()),
            window=table.calendar.window if table.calendar else None,
            totalled=table.totalled,
            features=features,
            identifiers={
                str(name): ColumnProfile.of_identifier(c) for name, c in table.identifiers.items()
            },
            people=people_in(rows),
            file_rows=file_rows(rows),
            pairs=strongest_pairs(table, features),
            sketch=Sketch.of(rows, features),
        )

    @cached_property
    def spans(self) -> dict[str, tuple[float, float]]:
        """The days between which most of each column's dates lay, far dates aside."""
        dated = {name for name, form in self.forms.items() if form.kind == "date"}
        near = {
            name: [cut for cut in column.cuts or () if abs(cut) < _FAR_DAYS]
            for name, column in self.features.items()
        }
        return {name: (cuts[0], cuts[-1]) for name, cuts in near.items() if cuts and name in dated}

    @cached_property
    def sizes(self) -> dict[str, float]:
        """Roughly how far from zero each column's numbers were."""
        cuts = {name: np.abs(column.cuts or ()) for name, column in self.features.items()}
        return {name: float(np.median(c[c > 0])) for name, c in cuts.items() if c.any()}

    def of_joined(self, frame: pd.DataFrame, party: str) -> pd.DataFrame:
        """A user's own rows, with the lists' features made, counts as days, and levels checked."""
        headers = {str(header): at for at, header in enumerate(frame.columns)}

        def column(name: str) -> "pd.Series[Any] | None":
            found = find(name, headers)
            return None if found is None else frame.iloc[:, headers[found]]

        levels, made = {}, {}
        for name, form in self.forms.items():
            if form.of_list and (listed := column(form.of_list.column)) is not None:
                made[name] = lists.features(listed, [form.of_list])[0]
            elif form.kind == "category" and (raw := column(name)) is not None:
                keep = self.features[name].levels if name in self.features else ()
                levels[name] = cells.series(cells.categories(raw, [*keep, *form.apart]))
        for name, span in self.spans.items() if self.reading > 1 else ():
            if (raw := column(name)) is not None and cells.holds_numbers(raw) and raw.count():
                counts = raw.to_numpy(np.float64, na_value=np.nan)
                fits = epochs.fitting(counts[np.isfinite(counts)], *span, later=epochs.YEARS_IN_USE)
                far = not span[0] - _AGE < np.nanmedian(counts) < span[1] + _AGE
                if far and len(fits) == 1:  # else they are days since 1970, as in a party's table
                    made[str(find(name, headers))] = epochs.EPOCHS[fits[0]].days(counts)
        for name, now in levels.items():
            if name in self.features and self.features[name].seems_renamed(now):
                said = RENAMED.format(column=quote(name), party=party)
                raise ChangedData(f"{said} Write the column as in training, or train again.")
        return frame.assign(**made) if made else frame

    def require_timing(self, study: Study, party: str) -> None:
        """Stop if the study would give the model's columns another meaning than in training."""
        spec, dated = study.parties[party], self.last_month is not None
        key = "as_of under [study]" if party == study.lead else f"time under [parties.{party}]"
        if dated != bool(study.as_of if party == study.lead else spec.time):
            then = f"with {key}" if dated else f"without {key}"
        elif self.window != spec.window:
            then = f"with window = {self.window}" if self.window else "with no window"
            then += f" under [parties.{party}]"
        else:
            return
        raise PublicInputError(
            f"The model was trained {then}, and the study differs. Set it back, or train again."
        )

    def later_totals(self, study: Study, table: PartyTable) -> Iterator[str]:
        """At the lead: with no window, counts and sums grow past any that the model has seen."""
        if table.name != study.lead or table.months is None or self.last_month is None:
            return
        later = int(np.sum(table.months > self.last_month))
        for name in study.timed if later else ():
            if not study.parties[name].window:
                yield (
                    f"{counted(later, 'row')} dated after all of training's. There, {name}'s "
                    "counts and sums run over more months than the model has seen, which can shift "
                    f"the scores. Set a window under [parties.{name}], and train again."
                )

    def outside(self, frame: pd.DataFrame) -> list[str]:
        """For each row, the names of the columns in which it lies far outside training."""
        named = [""] * len(frame)
        for name, column in frame.items():
            if then := self.features.get(str(name)):
                for row in np.flatnonzero(then.outside(column)):
                    named[row] += f", {name}" if named[row] else str(name)
        return named


def people_in(table: Table) -> int:
    """Of snapshots, in the fullest month: an export need only have the months that are asked of."""
    if table.sample.calendar and len(table):
        return int(np.bincount(column_of(table, "months")).max())
    return len(pd.unique(table.people)) if isinstance(table, PartyTable) else len(table)


def file_rows(table: Table) -> int | None:
    """The rows that a partner's people had before they were merged, if it counted them."""
    if not (PERSON_ROWS in (some := table.sample).features and some.merged and not some.calendar):
        return None
    return sum(int(batch.features[PERSON_ROWS].sum()) for batch in table.batches("features"))
