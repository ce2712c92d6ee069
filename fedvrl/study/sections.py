"""The sections of a study file, as validated types. ``fedvrl.study`` puts them together."""

from datetime import date
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from fedvrl.names import find
from fedvrl.study.values import (
    ONE_OR_MORE,
    AutoOrNumber,
    Cutoff,
    IdentifierKind,
    Name,
    Names,
    Number,
    Position,
    Source,
    Statistic,
    Value,
    Values,
    Whole,
)

PERSON_ROWS = "person_rows"
"""The feature that counts the rows which a partner has of a person."""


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

    method: str = "clk"
    identifiers: Names = ()
    threshold: AutoOrNumber = "auto"
    kinds: dict[Name, IdentifierKind] = {}
    must_agree: Names = ()
    any_of: tuple[Names, ...] = ()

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
    def _any_of_has_lists_for_exact(self) -> Self:
        if self.any_of and self.method != "exact":
            raise ValueError('has any_of, which needs method = "exact"')
        if not all(self.any_of):
            raise ValueError("has an empty list in any_of")
        return self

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


class TreeSettings(Section):
    """``[trees]``: the size of ``linked-trees``. Linked rows past ``max_rows`` are sampled."""

    count: Whole = Field(80, ge=1, le=2000)
    depth: Whole = Field(4, ge=1, le=6)
    max_rows: Whole = Field(200_000, ge=100)


class Column(Section):
    """One entry of ``[columns]``: public knowledge. Dates are held as days since 1970.

    ``missing`` lists stand-ins for "unknown". It is the one key that may stand alone.
    """

    dumped_if_set = ("missing",)

    bounds: tuple[Position, Position] | None = None
    cuts: tuple[Position, ...] | None = None
    categories: Values | None = None
    dates: bool = False
    missing: Annotated[Values, ONE_OR_MORE] = ()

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
        if unbounded == (self.categories is None) and (self.has_type or not self.missing):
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

    dumped_if_set = ("person", "aggregate", "until")

    data: Source = Field(repr=False)
    labels: bool = False
    id: Name | None = None
    truth: Name | None = None
    rename: dict[Name, Name] = {}
    recode: dict[Name, dict[Value, Value]] = Field({}, repr=False)
    ignore: Names = ()
    features: Names | None = None
    person: Name | None = None
    aggregate: dict[Name, Annotated[tuple[Statistic, ...], ONE_OR_MORE]] = {}
    until: Cutoff = None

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
        for column, statistics in self.aggregate.items():
            if not statistics or find(column, self.ignore):
                why = "which is in ignore too" if statistics else "with an empty list"
                raise ValueError(f'has "{column}" in aggregate, {why}')
        return self
