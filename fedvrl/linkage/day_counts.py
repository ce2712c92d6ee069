"""Dates among the identifiers that one party has as counts, such as SAS's days since 1960.

The counts alone may fit two epochs. The one is taken under which the party's years are like those
of the others, so each party tells three deciles of its years.
"""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedvrl.arrays import Floats
from fedvrl.errors import PublicInputError
from fedvrl.linkage.dates import parts
from fedvrl.linkage.identifiers import CleanCells, Profile
from fedvrl.study.toml import toml_key
from fedvrl.tables.parsing import dates
from fedvrl.tables.parsing.epochs import EPOCHS, Name

_LEAST_DATES = 100
"""Of fewer different dates no deciles are told."""

_YEAR = 365.25
_EARLIEST = -90 * _YEAR
_SOME = 0.1
_NEAR = 3
_MOSTLY = 0.9
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def describe(column: "pd.Series[str]", profile: Profile) -> dict[str, Any]:
    """What a profile gains: the ``epochs`` that fit the column's counts, and its ``years``."""
    cells, born = CleanCells.of(column), dates.is_of_birth(str(column.name))
    counts, epochs = _counts(cells.values)[cells.index], list[Name]()
    counts = counts[np.isfinite(counts)]
    if len(counts) > _SOME * cells.filled.sum() and not _are_spelled(counts, profile):
        latest = (date.today().year - 1969 + (0 if born else 30)) * _YEAR
        fits = [
            n for n, e in EPOCHS.items() if e.within(counts, _EARLIEST, latest).mean() > _MOSTLY
        ]
        unit = min((EPOCHS[name].per_day for name in fits), default=1)
        epochs = sorted((n for n in fits if EPOCHS[n].per_day == unit), key=lambda n: n != "excel")
    if epochs:
        days = EPOCHS[epochs[0]].days(counts)
        return {"kind": "date", "epochs": tuple(epochs), "years": _deciles(days)} | (
            {"orders": (), "century": True} if len(counts) > _MOSTLY * cells.filled.sum() else {}
        )
    if profile.kind != "date":
        return {}
    text = pa.array(cells.values, pa.large_string())
    readings = dates.DateReadings.of(text, dates.first_short_year(str(column.name)))
    return {"years": _deciles(readings.values("day-first")[cells.index])}


def may_be_counts(column: "pd.Series[str]", profile: Profile) -> bool:
    """Whether a column of codes is numbers that the default reading of dates would get wrong."""
    some = column[column != ""]
    some = some.iloc[:: 1 + len(some) // 1000]
    counts = _counts(some.tolist())
    if np.isfinite(counts).mean() < _MOSTLY or some.str.fullmatch(r"\d{5}(\.0)?").mean() > _MOSTLY:
        return False
    return not _are_spelled(counts[np.isfinite(counts)], profile)


def may_be_a_count(value: str) -> bool:
    """Whether it is a number, and no date such as 19900403."""
    return bool(_NUMBER.fullmatch(value)) and not _COMPACT.fullmatch(value)


def with_zeros(column: "pd.Series[str]") -> "pd.Series[str]":
    """Dates such as 030490, of which some were saved as numbers and lost their first zeros."""
    if not column.str.fullmatch(r"\d{6}").any():
        return column
    return column.mask(column.str.fullmatch(r"\d{3,5}"), column.str.zfill(6))


def _counts(values: Sequence[str]) -> Floats:
    return np.asarray(pd.to_numeric(np.array(values, object), errors="coerce"), np.float64)


def _are_spelled(counts: Floats, profile: Profile) -> bool:
    """Whether the numbers are years, or dates such as 19900403 and 030490."""
    some = np.unique(counts)
    some = some[:: 1 + len(some) // 200]
    order = profile.orders[0] if profile.orders else "ymd"
    read = [parts(f"{number:06.0f}", order) for number in some]
    spelled = np.mean([bool(found and found.plausible) for found in read]) > 0.6
    return bool(spelled or np.isfinite(dates.from_periods(counts)).mean() > _MOSTLY)


def _deciles(days: Floats) -> tuple[int, ...]:
    days = days[np.abs(days) < -_EARLIEST * 1.5]
    if len(np.unique(days)) < _LEAST_DATES:
        return ()
    return tuple(round(1970 + day / _YEAR) for day in np.quantile(days, [0.1, 0.5, 0.9]).tolist())


def agree(column: str, seen: Mapping[str, Profile], warnings: list[str]) -> dict[str, Name]:
    """The epoch of each party that has counts. If all have, the first party's sets the scale."""
    for party in (party for party, profile in seen.items() if profile.counts):
        raise PublicInputError(
            f'"{column}" holds dates, but other numbers at {party}. If those count days or '
            f'seconds, add kinds = {{ {toml_key(column)} = "date" }} under [linkage].'
        )
    counting = sorted((p for p in seen if seen[p].epochs), key=lambda p: len(seen[p].epochs))
    spelling = [profile for profile in seen.values() if not profile.epochs]
    chosen: dict[str, Name] = {}
    years = next((np.array(profile.years, float) for profile in spelling if profile.years), None)
    for party in counting:
        profile, first = seen[party], next(iter(chosen.values()), None)
        if not (spelling or first):
            chosen[party] = profile.epochs[0]
            years = np.array(profile.years, float) if profile.years else None
            continue
        found = _likeliest(profile, years)
        if found is None and first in profile.epochs and not spelling:
            found = first
        if found is None:
            readings = " or ".join(EPOCHS[name].words for name in profile.epochs)
            raise PublicInputError(
                f'"{column}" at {party} holds numbers, which may be {readings}, and the other '
                f"parties' dates do not settle which. Have {party} export dates, as 1990-04-03."
            )
        chosen[party] = found
    if spelling or len(set(chosen.values())) > 1:
        warnings += [
            f'The numbers in "{column}" at {party} are read as {EPOCHS[name].words}. If they are '
            "not, export dates, as 1990-04-03."
            for party, name in chosen.items()
        ]
    return chosen


def _likeliest(profile: Profile, years: Floats | None) -> Name | None:
    """The rare epoch of 1904 lies only four years from the usual one, so it must fit closely."""
    usual = sorted(set(profile.epochs) - {"excel-1904"}) or profile.epochs
    if years is None or not profile.years:
        return usual[0] if len(usual) == 1 else None
    start = EPOCHS[profile.epochs[0]].start
    gaps = {n: profile.years - years + (EPOCHS[n].start - start) / _YEAR for n in profile.epochs}
    if "excel-1904" in gaps and np.abs(gaps["excel-1904"]).max() < 1.5:
        return "excel-1904"
    best = min(usual, key=lambda name: abs(gaps[name].mean()))
    alike = abs(gaps[best].mean()) <= _NEAR and np.ptp(gaps[best]) <= 2 * _NEAR
    return best if len(usual) == 1 or alike else None


def as_dates(values: Sequence[str], name: Name) -> list[str]:
    """The counts among ``values`` as 1990-04-03.

    A time that is on the quarter hour and late in the day is the next local midnight, in UTC.
    """
    counts, epoch = _counts(values), EPOCHS[name]
    days = epoch.days(counts)
    if epoch.per_day > 1:
        days = days + 11.01 / 24 * (counts % (epoch.per_day / 96) == 0)
    return [
        dates.iso(day) if abs(day) < -_EARLIEST * 3 else value
        for value, day in zip(values, days.tolist(), strict=True)
    ]
