"""The values that a study's keys take, as validated types."""

import sys
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PlainValidator

from fedvrl.names import fold


def days(moment: date) -> float:
    """A date as a number: days since 1970-01-01."""
    if isinstance(moment, datetime):
        return (moment.replace(tzinfo=None) - datetime(1970, 1, 1)).total_seconds() / 86400
    return float((moment - date(1970, 1, 1)).days)


def _plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that it holds."""
    return value.item() if type(value).__module__ == "numpy" and value.ndim == 0 else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _position(value: Any) -> Any:
    return days(value) if isinstance(value, date) else _number(value)


def _value(value: Any) -> str:
    value = _plain(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float | date):
        return str(value)
    raise ValueError("should be one value, as the files spell it")


def _auto_or_number(value: Any) -> float | Literal["auto"]:
    value = _plain(value)
    if value == "auto":
        return "auto"
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e300:
        raise ValueError('should be "auto" or a number that is not negative')
    return float(value)


def _source(value: Any) -> Any:
    if isinstance(value, Path) or (isinstance(value, str) and value.strip()):
        return Path(value)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(value, pandas.DataFrame):
        return value
    raise ValueError("should be a file's path, or in Python a pandas DataFrame")


def _name(name: str) -> str:
    if not name.strip():
        raise ValueError("should name a column")
    return name.strip()


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    seen: set[str] = set()
    for name in names:
        if fold(name) in seen:
            raise ValueError(f'lists "{name}" twice')
        seen.add(fold(name))
    return names


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _one_column_and_value(rule: dict[str, Any] | None) -> dict[str, Any] | None:
    if rule and (len(rule) > 1 or not isinstance(*rule.values(), str | int | float | date)):  # type: ignore[call-arg]
        raise ValueError("should be one column and a date or number: { opened = 2024-01-01 }")
    return rule or None


Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[tuple[Name, ...], AfterValidator(_distinct)]
Number = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_number)]
Position = Annotated[float, BeforeValidator(_position)]
Value = Annotated[str, BeforeValidator(_value)]
AutoOrNumber = Annotated[float | Literal["auto"], BeforeValidator(_auto_or_number)]
Values = Annotated[tuple[Value, ...], AfterValidator(_distinct)]
ONE_OR_MORE = BeforeValidator(_listed)
Cutoff = Annotated[dict[Name, Any] | None, AfterValidator(_one_column_and_value)]
TaskName = Literal["binary", "regression", "multiclass"]
Statistic = Literal["mean", "min", "max", "sum", "last", "count", "mode"]
IdentifierKind = Literal[
    "name", "date", "code", "text", "phone", "email", "organisation", "address"
]
Source = Annotated[Any, PlainValidator(_source)]
"""A ``Path`` or a pandas ``DataFrame``."""
