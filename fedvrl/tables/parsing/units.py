"""Percentages and currencies among a column's numbers."""

from typing import Literal

import numpy as np

from fedvrl.arrays import Bools, Floats

Percent = Literal["points", "fractions"]
"""Whether a column holds 12% as 12 or as 0.12."""

_SIGNS = {"EUR": "€", "GBP": "£", "JPY": "¥", "CNY": "¥", "INR": "₹", "PLN": "zł", "CZK": "Kč"}
_SIGNS |= dict.fromkeys(("USD", "AUD", "CAD", "NZD", "SGD", "HKD", "MXN", "BRL"), "$")
_SIGNS |= dict.fromkeys(("SEK", "NOK", "DKK"), "kr") | {"Rs": "₹"}


class Shown(float):
    """A workbook's number in a percent format. It is the stored one: 0.12 for 12%."""


def percent_of(values: Floats, typed: Bools, shown: Bools, usual: float = 0) -> Percent | None:
    """The unit of the plain cells, beside those ``typed`` with a sign or ``shown`` with one.

    None if there are no percentages, or neither plain cells nor their ``usual`` size.
    """
    sizes, signed = np.abs(values) / np.where(typed, 100, 1), typed | shown
    plain, marked = sizes[~signed & (sizes > 0)], sizes[signed & (sizes > 0)]
    if not ((usual or len(plain)) and len(marked)):
        return None
    return "points" if (usual or np.median(plain)) > 10 * np.median(marked) else "fractions"


def usual_percent(values: Floats, typed: Bools, shown: Bools) -> Percent | None:
    """The unit of a column that has only one kind of cell."""
    if shown.any() or typed.any():
        return "fractions" if shown.any() else "points"
    sizes = np.abs(values)
    return "fractions" if 10 * np.sum(sizes > 1) < np.sum(sizes > 0) else None


def in_unit(values: Floats, typed: Bools, shown: Bools, unit: Percent | None) -> Floats:
    """With no ``unit``, each cell is the number that its file holds."""
    moved, factor = (shown, 100) if unit == "points" else (typed, 0.01)
    if unit is None or not moved.any():
        return values
    return np.where(moved, np.round(values * factor, 12), values)


def are_one_currency(units: set[str]) -> bool:
    """Whether these signs and codes may all stand for one currency, as $, US$ and USD do."""
    units = {unit.rstrip(".") for unit in units} - {"", "%"}
    signs = {
        _SIGNS.get(unit) or unit.lstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ") or unit for unit in units
    }
    return len(signs) <= 1 and sum(len(unit) == 3 and unit.isalpha() for unit in units) <= 1
