"""Choosing rows: those that are held out, and those before a party's ``until``.

A row is held out at random by a hash of the seed and of the row itself. So the choice is the same
on every runtime and in any row order, and one row more changes the training rows by that row at
most.
"""

from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.errors import InputError
from fedvrl.names import skeleton
from fedvrl.study import Study
from fedvrl.tables import id_columns
from fedvrl.tables.dating import read_days
from fedvrl.tables.io.sheet import Sheet, counted, quote
from fedvrl.tables.parsing import cells, dates
from fedvrl.tables.parsing.columns import ColumnReader
from fedvrl.tables.party import PartyTable
from fedvrl.tables.roles import Roles

Hashes = NDArray[np.uint64]


def held_out_at_random(study: Study, sheet: Sheet, roles: Roles, table: PartyTable) -> Bools:
    """Whole people, by a hash of their ``person``, their id, or else their values.

    A person with several rows goes by the least of their hashes. In a ``per_cell`` sheet, where no
    row's fate may depend on another, only ``person`` keeps rows together.
    """
    values = table.features, table.identifiers
    if sheet.per_cell and roles.identifiers:  # which rows train must not show their features
        values = table.features[[]], table.identifiers
    if header := roles.person or roles.id:
        key = id_columns.code(sheet, header, study.missing(header))
        hashes = row_hashes(pd.DataFrame({"id": cells.series(key)}))
        if key.null_count:
            hashes = np.where(cells.flags(key.is_null()), _hashes_of_values(*values), hashes)
    else:
        hashes = _hashes_of_values(*values)
    if (kinds := len(pd.unique(hashes))) < min(len(hashes) / 10, 500):
        sheet.note(
            f"equal rows are held out together, and only {kinds:,} differ, so the held-out rows "
            f"may be a poor sample. To mend that, {sheet.setting('an id for each row')}."
        )
    if not sheet.per_cell:
        hashes = pd.Series(hashes).groupby(table.people).transform("min").to_numpy()
    return held_out(hashes, study.holdout, study.seed)


def _hashes_of_values(features: pd.DataFrame, identifiers: pd.DataFrame) -> Hashes:
    columns = {f"feature {skeleton(str(name))}": column for name, column in features.items()}
    for name, column in identifiers.items():
        text = cells.on_distinct(cells.written(column), id_columns.spelling_free)
        columns[f"identifier {skeleton(str(name))}"] = cells.series(text)
    return row_hashes(pd.DataFrame(columns, index=features.index, copy=False))


def held_out_from(study: Study, reader: ColumnReader, header: str) -> Bools:
    """The rows at or after ``holdout_from``: out-of-time validation."""
    sheet, rule = reader.sheet, study.holdout_from or {}
    times, first = _against(study, reader, header, rule, "holdout_from")
    held: Bools = times >= first
    if blank := int(np.isnan(times).sum()):
        sheet.note(f"{counted(blank, 'row')} with no {quote(header)} kept for training.")
    if not sheet.per_cell and (held.all() or not held.any()):
        raise InputError(
            f"holdout_from holds out {'every' if held.any() else 'no'} row of {sheet.name}. Choose "
            f"a date or number within the range of {quote(header)}, in place of {_value(rule)}."
        )
    return held


def note_both_sides(sheet: Sheet, people: Int64s, held: Bools) -> None:
    """A person's rows are alike, so a model is never judged on somebody whom it was trained on."""
    both = np.isin(people, np.intersect1d(people[held], people[~held]))
    if both.any():
        sheet.note(
            f"holdout_from puts {len(np.unique(people[both])):,} of the "
            f"{len(np.unique(people[held])):,} held-out people on both sides. Models are judged "
            "only on people who are new to them, so `fedvrl compare` trains without their "
            f"{counted(int((both & ~held).sum()), 'earlier row')}, and real parties evaluate "
            f"without their {counted(int((both & held).sum()), 'later row')}."
        )


def rows_before(
    study: Study, party: str, reader: ColumnReader, header: str
) -> tuple[Int64s, Floats]:
    """The rows known to come before ``until``, and their times. A partner's are put in order."""
    sheet, rule = reader.sheet, study.parties[party].until or {}
    times, end = _against(study, reader, header, rule, "until")
    if not (sheet.per_cell or sheet.partial or (times < end).any()):
        raise InputError(
            f"until under {sheet.section} leaves no row of {sheet.name}. Choose a date or number "
            f"after the first {quote(header)}, in place of {_value(rule)}."
        )
    for rows, why in ((times >= end, f"from {_value(rule)} on in"), (np.isnan(times), "with no")):
        if rows.any():
            sheet.note(f"until leaves out {counted(int(rows.sum()), 'row')} {why} {quote(header)}.")
    kept = np.flatnonzero(times < end)
    kept = kept if party == study.lead else kept[np.argsort(times[kept], kind="stable")]
    return kept, times[kept]


def _value(rule: Mapping[str, Any]) -> Any:
    return next(iter(rule.values()))


def _against(
    study: Study, reader: ColumnReader, header: str, rule: Mapping[str, Any], key: str
) -> tuple[Floats, float]:
    """A column and the rule's date or number, on one scale."""
    sheet, ((name, value),) = reader.sheet, rule.items()
    given = ColumnReader(Sheet(key, sheet.layout, sheet.section))
    given.sheet.frame = pd.DataFrame({name: pd.Series([value], dtype=object)})
    limit = given.numeric(name)[0]
    if np.isnan(limit):
        raise InputError(f"{key} needs a date or a number, not {quote(value)}.")
    is_date = isinstance(value, date) or bool(given.date_columns)
    times = (read_days if is_date else ColumnReader.known)(reader, header, study.missing(name))
    if header in reader.date_columns and not is_date and not sheet.per_cell:
        limit = dates.from_digits(np.array([limit]))[0]
    if is_date and not (sheet.per_cell or sheet.partial) and np.isnan(times).all():
        raise InputError(
            f"{key} has a date, but {quote(header)} in {sheet.name} holds no dates. Give it a "
            "number, or write the column as 2024-01-31."
        )
    return times, float(limit)


def row_hashes(frame: pd.DataFrame) -> Hashes:
    """64 bits for each row of a frame of float64 or canonical text, in any column order.

    Numbers count to single precision, because saving a file may change their last digits.
    """
    total = np.zeros(len(frame), dtype=np.uint64)
    for name, column in frame.items():
        salt = _hash_text(np.array([name], dtype=object))
        total += _mix(_hash_column(column) ^ salt)
    return total


def held_out(hashes: Hashes, share: float, seed: int) -> Bools:
    """Hold each row out with probability ``share``. A larger share holds out a superset."""
    draws = _mix(hashes ^ _mix(np.array([seed], dtype=np.uint64)))
    return (draws >> np.uint64(11)) < share * 2.0**53


def _hash_column(column: "pd.Series[Any]") -> Hashes:
    """A missing cell hashes to 0 in a column of either type."""
    if column.dtype.kind == "f":
        with np.errstate(over="ignore"):
            single = column.to_numpy(dtype=np.float32) + np.float32(0)
        hashes = _mix(single.view(np.uint32).astype(np.uint64))
        return np.where(np.isnan(single), np.uint64(0), hashes)
    codes, values = pd.factorize(column)
    return np.append(_hash_text(values.to_numpy(dtype=object)), np.uint64(0))[codes]


def _hash_text(values: NDArray[np.object_]) -> Hashes:
    """SipHash under a fixed key."""
    return pd.util.hash_array(values, hash_key="fedvrl hold-out.", categorize=False)


def _mix(x: Hashes) -> Hashes:
    """One step of SplitMix64 (Steele, Lea and Flood 2014)."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
