"""The sections of a study file, and the values that their keys take, as validated types."""

import sys
from datetime import date, datetime
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from fedvrl.names import find, fold

TaskName = Literal["binary", "regression", "multiclass"]
Statistic = Literal["mean", "min", "max", "sum", "last", "count", "mode"]
IdentifierKind = Literal[
    "name", "date", "code", "text", "phone", "email", "organisation", "address"
]
PERSON_ROWS = "person_rows"
"""The feature that counts the rows which a partner has of a person."""

RARER, UNDECIDED = "(the rarer)", "(undecided)"
"""What a study that quotes no cell has for a label's ``positive``, and for its ``missing``."""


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
Source = Annotated[Any, PlainValidator(_source)]
"""A ``Path`` or a pandas ``DataFrame``."""


class Section(BaseModel):
    """Frozen, and with no key but the known ones.

    A dump holds a key of ``dumped_if_set`` only where it is not at its default. List each new key
    there: ledgers and parties know a study by the digest of its dump, which must not change.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    dumped_if_set: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _dump(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        unset = {key for key in self.dumped_if_set if getattr(self, key) == fields[key].default}
        return {key: value for key, value in dump(self).items() if key not in unset}


class Linkage(Section):
    """``[linkage]``: how rows are matched across the parties."""

    dumped_if_set = ("must_agree", "any_of")

    method: str = "keys"
    """``keys``, ``exact``, ``clk``, ``cosine`` or a linker of your own."""
    identifiers: Names = ()
    """Columns that every party has and that tell people apart."""
    threshold: AutoOrNumber = "auto"
    """The least score of a link, such as its share of match keys. It needs ``method``."""
    kinds: dict[Name, IdentifierKind] = {}
    """``{ born = "date" }`` says what an identifier holds, in place of a guess."""
    must_agree: Names = ()
    """Identifiers that may not differ in a link."""
    any_of: tuple[Names, ...] = ()
    """For ``exact``: lists of columns, of which any one links if all its columns agree."""

    @property
    def names_method(self) -> bool:
        return "method" in self.model_fields_set

    @property
    def exact(self) -> bool:
        """Whether only equal values match. That also decides who is one person within a file."""
        return self.method == "exact"

    @field_validator("must_agree", "any_of")
    @classmethod
    def _in_the_identifiers_spelling(cls, given: Any, info: ValidationInfo) -> Any:
        known = info.data.get("identifiers", ())

        def spelled(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(spelled, item))
            if found := find(item, known):
                return found
            raise ValueError(f'names "{item}", which is not in identifiers. Add it there')

        return spelled(given)

    @model_validator(mode="after")
    def _keys_suit_each_other(self) -> Self:
        if self.any_of and not self.exact:
            raise ValueError('has any_of, which needs method = "exact"')
        if not all(self.any_of):
            raise ValueError("has an empty list in any_of")
        if self.threshold != "auto" and self.threshold > 2:
            raise ValueError("has a threshold that no pair can reach: write 0.8, not 80")
        return self


class Privacy(Section):
    """``[privacy]``: the budget of the private methods, and the protections of the others."""

    epsilon: Number = Field(1.0, gt=0)
    """The budget of one differentially private run."""
    delta: Number = Field(1e-6, gt=0, lt=1)
    """The delta of that guarantee. Keep it well under 1 / rows."""
    min_group: Whole = Field(10, ge=1)
    """No block, level or bin with fewer rows is told apart."""
    blind_solve: bool = True
    """Solve without opening the joined moments. ``false`` needs ``reveal_moments``."""

    @property
    def asks_for_blind_solve(self) -> bool:
        """Whether the study says so itself, which it had to before that was the default."""
        return self.blind_solve and "blind_solve" in self.model_fields_set


class TreeSettings(Section):
    """``[trees]``: the size of ``linked-trees``."""

    count: Whole = Field(80, ge=1, le=2000)
    """The number of trees, at most one for 10 links. Regression and multiclass grow twice that."""
    depth: Whole = Field(4, ge=1, le=6)
    """Their depth, up to 6."""
    max_rows: Whole = Field(200_000, ge=100)
    """Linked rows past this are sampled."""


class Column(Section):
    """One entry of ``[columns]``: public knowledge about a column, for every party that has it."""

    dumped_if_set = ("missing", "known_in_advance")

    bounds: tuple[Position, Position] | None = None
    """The column holds numbers or dates, and is clipped to this range."""
    cuts: tuple[Position, ...] | None = None
    """The edges of its bins, for blocks, groups and differential privacy."""
    categories: Values | None = None
    """The column holds these levels, even if they look like numbers. Others are pooled."""
    dates: bool = False
    """The bounds and cuts are days since 1970. Writing them as dates sets this."""
    missing: Annotated[Values, ONE_OR_MORE] = ()
    """Stand-ins for "unknown", such as -9. In a feature each is a level of its own."""
    known_in_advance: bool = False
    """The column seems to give the label away, but is really known before it."""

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

    @property
    def has_type(self) -> bool:
        """Whether it says what the column holds, and not only its stand-ins."""
        return (self.bounds, self.cuts, self.categories) != (None, None, None)

    @model_validator(mode="after")
    def _is_of_one_type(self) -> Self:
        unbounded = self.bounds is None and self.cuts is None
        alone = bool(self.missing) or "known_in_advance" in self.model_fields_set
        if unbounded == (self.categories is None) and (self.has_type or not alone):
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
    """The sheet of a workbook."""
    header_row: Whole | None = Field(None, ge=1)
    """The header's row, counted from 1."""
    separator: str | None = Field(None, min_length=1, max_length=1)
    """The character between cells."""
    encoding: str | None = None
    """A Python codec, such as ``cp1250``."""
    decimal: Literal[".", ","] | None = None
    """Settles cells such as ``1.234``."""
    dates: Literal["day-first", "month-first"] | None = None
    """Settles features such as ``01/02/2024``."""


class PartySpec(FileLayout):
    """``[parties.NAME]``: one party's table and the roles of its columns."""

    dumped_if_set = ("person", "aggregate", "until", "time", "window")

    data: Source = Field(repr=False)
    """The party's table: a file, or a folder of them."""
    labels: bool = False
    """Whether it has the label. The first party that does is the lead."""
    id: Name | None = None
    """The column that names rows in output files. It never leaves the party."""
    truth: Name | None = None
    """In a simulation, a column whose equal values mean the same person."""
    rename: dict[Name, Name] = {}
    """``{ DOB = "born" }``. Several columns renamed to one identifier are joined."""
    recode: dict[Name, dict[Value, Value]] = Field({}, repr=False)
    """``{ sex = { female = "f" } }`` turns a shared column's codes into the lead's."""
    ignore: Names = ()
    """Columns to leave out."""
    features: Names | None = None
    """The columns to use, in place of all that have no other role."""
    person: Name | None = None
    """The column that says which rows are one person's. By default the identifiers do."""
    aggregate: dict[Name, Annotated[tuple[Statistic, ...], ONE_OR_MORE]] = {}
    """``{ balance = ["max"] }`` merges a partner's rows of a person into ``balance_max``."""
    until: Cutoff = None
    """``{ month = 2024-01-01 }`` uses only earlier rows. It limits a partner's scoring too."""
    time: Name | None = None
    """The date of each of a partner's rows, for ``as_of``."""
    window: Whole | None = Field(None, ge=1, le=1200)
    """How many months before ``as_of`` count. By default all do."""
    erased: Path | None = Field(None, exclude=True, repr=False)
    """The list of erased people, by default ``NAME.erased.json``."""

    def source_of(self, feature: str) -> str | None:
        """The column that ``aggregate`` makes this feature from, if it keeps that one's range."""
        for column, statistics in self.aggregate.items():
            if find(feature, [f"{column}_{s}" for s in statistics if s not in ("sum", "count")]):
                return column
        return None

    @model_validator(mode="after")
    def _chooses_features_one_way(self) -> Self:
        if self.ignore and self.features is not None:
            raise ValueError("has both ignore and features; keep one of them")
        if self.window and not self.time:
            raise ValueError('has a window, which needs time = "COLUMN", the date of each row')
        for column, statistics in self.aggregate.items():
            if not statistics or find(column, self.ignore):
                why = "which is in ignore too" if statistics else "with an empty list"
                raise ValueError(f'has "{column}" in aggregate, {why}')
        return self
