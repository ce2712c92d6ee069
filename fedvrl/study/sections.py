"""The sections of a study file, as validated types. ``fedvrl.study`` puts them together."""

import sys
from datetime import date, datetime
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    model_validator,
)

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


Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[tuple[Name, ...], AfterValidator(_distinct)]
Number = Annotated[float, BeforeValidator(_number)]
Whole = Annotated[int, BeforeValidator(_number)]
Position = Annotated[float, BeforeValidator(_position)]
Value = Annotated[str, BeforeValidator(_value)]
AutoOrNumber = Annotated[float | Literal["auto"], BeforeValidator(_auto_or_number)]
Source = Annotated[Any, PlainValidator(_source)]
"""A ``Path`` or a pandas ``DataFrame``."""


class Section(BaseModel):
    """Frozen, and with no key but the known ones."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Linkage(Section):
    """``[linkage]``: how rows are matched across the parties."""

    method: str = "clk"
    identifiers: Names = ()
    threshold: AutoOrNumber = "auto"
    kinds: dict[Name, Literal["name", "date", "code", "text"]] = {}

    @model_validator(mode="after")
    def _threshold_is_a_similarity(self) -> Self:
        if self.threshold != "auto" and self.threshold > 2:
            raise ValueError("has a threshold that no pair can reach: write 0.8, not 80")
        return self


class Privacy(Section):
    """``[privacy]``: the budget of ``dp-rados``, and the protections of the other methods."""

    epsilon: Number = Field(1.0, gt=0)
    delta: Number = Field(1e-6, gt=0, lt=1)
    min_group: Whole = Field(10, ge=1)
    blind_solve: bool = False


class Column(Section):
    """One entry of ``[columns]``: public knowledge. Dates are held as days since 1970."""

    bounds: tuple[Position, Position] | None = None
    cuts: tuple[Position, ...] | None = None
    categories: Annotated[tuple[Value, ...], AfterValidator(_distinct)] | None = None
    dates: bool = False

    @model_validator(mode="before")
    @classmethod
    def _notice_dates(cls, keys: Any) -> Any:
        if isinstance(keys, dict):
            lists = [keys.get("bounds"), keys.get("cuts")]
            given = [value for item in lists if isinstance(item, list | tuple) for value in item]
            if any(isinstance(value, date) for value in given):
                return {**keys, "dates": True}
        return keys

    @property
    def numeric(self) -> bool:
        """Whether the column holds numbers (or dates) and not categories."""
        return self.categories is None

    @model_validator(mode="after")
    def _is_of_one_type(self) -> Self:
        if (self.bounds is None and self.cuts is None) == (self.categories is None):
            raise ValueError("needs either categories, or bounds or cuts")
        if self.categories == ():
            raise ValueError("needs at least one category")
        if self.bounds and not self.bounds[0] < self.bounds[1]:
            raise ValueError("needs bounds = [low, high] with low under high")
        if any(a >= b for a, b in pairwise(self.cuts or ())):
            raise ValueError("needs its cuts in increasing order")
        low, high = self.bounds or (-float("inf"), float("inf"))
        if not all(low <= cut <= high for cut in self.cuts or ()):
            raise ValueError("has a cut outside its bounds")
        return self


class FileLayout(Section):
    """How a file was saved. Each key is needed only where the file itself leaves it open."""

    sheet: str | None = None
    header_row: Whole | None = Field(None, ge=1)
    separator: str | None = Field(None, min_length=1, max_length=1)
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first"] | None = None


class PartySpec(FileLayout):
    """``[parties.NAME]``: one party's table and the roles of its columns."""

    data: Source = Field(repr=False)
    labels: bool = False
    id: Name | None = None
    truth: Name | None = None
    rename: dict[Name, Name] = {}
    recode: dict[Name, dict[Value, Value]] = Field({}, repr=False)
    ignore: Names = ()
    features: Names | None = None

    @model_validator(mode="after")
    def _chooses_features_one_way(self) -> Self:
        if self.ignore and self.features is not None:
            raise ValueError("has both ignore and features; keep one of them")
        return self
