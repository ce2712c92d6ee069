"""The sweep file: a table to split among parties, and the grid of conditions to try it under."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from fedvrl.errors import InputError
from fedvrl.methods import Need, choose, choose_engine, choose_methods, method_named
from fedvrl.study.definition import MAX_PARTIES
from fedvrl.study.sections import Names, Number, Section, Source, Value, Whole
from fedvrl.study.toml import explaining, read_toml
from simulations.data.datasets import is_public

AXES = (
    *("wrong_links", "typos", "overlap", "shared_noise", "label_noise"),
    *("parties", "shared_columns", "epsilon"),
)
STUDY_KEYS = (
    *("holdout", "basis", "ridge", "proportions", "coordinator"),
    *("linkage", "privacy", "columns"),
)
MOST_RUNS = 1_000_000

T = TypeVar("T")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def _once_each(values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise ValueError("needs at least one value")
    return tuple(dict.fromkeys(values))


Values = Annotated[tuple[T, ...], BeforeValidator(_listed), AfterValidator(_once_each)]
Share = Annotated[Number, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Condition:
    """One way to split the table among parties."""

    wrong_links: float
    typos: float
    overlap: float
    shared_noise: float
    label_noise: float
    parties: int
    seed: int
    shared_columns: int | None = None


class Setup(Section):
    """``[sweep]``: the table and its roles, as for ``fedvrl split``."""

    table: Source
    """A file, or a public table's name, which brings its own label and shared columns."""
    label: str | None = None
    """The column to predict."""
    positive: Value | None = None
    """Its value that means yes."""
    shared: Names | None = None
    """Columns that every party holds."""
    ignore: Names = ()
    """Columns to leave out."""
    holds: dict[str, Names] | None = None
    """Each party's own columns, the lead first. Without it, each seed deals them at random."""
    labels: Literal["lead", "all"] = "lead"
    """Who has the label."""
    rows: Whole | None = Field(None, ge=1)
    """Use a fixed random sample of so many rows."""
    engine: str = "clear"
    """The encrypted engines give the same models, more slowly."""


class Grid(Section):
    """``[grid]``: every combination is run. A single value may stand for a list of one."""

    wrong_links: Values[Share] = (0.0,)
    """The share of a partner's rows that carry another row's identifiers."""
    typos: Values[Share] = (0.1,)
    """The share of a partner's identifier cells with an error."""
    overlap: Values[Share] = (1.0,)
    """The share of each party's people whom the others have too."""
    shared_noise: Values[Share] = (0.0,)
    """The chance that a partner's shared cell moves to a nearby value."""
    label_noise: Values[Share] = (0.0,)
    """Exchanged labels at a partner, as a share of the rows. It needs ``labels = "all"``."""
    parties: Values[Annotated[Whole, Field(ge=2, le=MAX_PARTIES)]] = (2,)
    """How many parties there are, unless ``holds`` says."""
    shared_columns: Values[Annotated[Whole, Field(ge=0)] | None] = (None,)
    """So many of the shared columns, from the first. The others are then the lead's alone."""
    epsilon: Values[Annotated[Number, Field(gt=0)]] = (1.0,)
    """The budget of the private methods, and of the proportions in ``rados-trees``."""
    methods: Values[str] = ("local", "ideal", "linked", "dp-linked", "rados", "dp-rados")
    """Any methods of ``fedvrl compare``."""
    seeds: Values[Annotated[Whole, Field(ge=0, lt=2**63)]] = (0, 1, 2, 3, 4)
    """A count, or a list. A seed draws the people, the errors, the hold-out and the noise."""

    @field_validator("seeds", mode="before")
    @classmethod
    def _a_number_counts_them(cls, seeds: Any) -> Any:
        return list(range(min(seeds, MOST_RUNS + 1))) if type(seeds) is int else seeds

    @field_validator("methods")
    @classmethod
    def _are_known(cls, methods: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(method.name for method in choose_methods(methods))

    def conditions(self) -> Iterator[Condition]:
        axes = {axis: getattr(self, axis) for axis in AXES if axis != "epsilon"}
        axes["seed"] = self.seeds
        return (Condition(**dict(zip(axes, each, strict=True))) for each in product(*axes.values()))


class SweepPlan(Section):
    """A validated sweep file. ``study`` holds settings for every study that the sweep makes."""

    sweep: Setup
    grid: Grid = Grid()
    study: dict[str, Any] = {}

    @classmethod
    def load(cls, given: str | os.PathLike[str] | Mapping[str, Any]) -> Self:
        """From a sweep file, or a dict of its sections. A table's path is relative to the file."""
        if isinstance(given, Mapping):
            source, folder, text = "The sweep", Path(), dict(given)
        elif isinstance(given, str | os.PathLike):
            source, folder = str(given), Path(given).parent
            text = read_toml(Path(given), "sweep file", "docs/guides/experiments.md shows one.")
        else:
            raise InputError(f"A sweep is a file's path or a dict, not a {type(given).__name__}.")
        sections = {"sweep": Setup.model_fields, "grid": Grid.model_fields, "study": STUDY_KEYS}
        with explaining(source, sections):
            plan = cls.model_validate({"sweep": {}, **text})
            plan._check()
        if plan.sweep.holds is not None:
            grid = plan.grid.model_copy(update={"parties": (len(plan.sweep.holds),)})
            plan = plan.model_copy(update={"grid": grid})
        if not isinstance(named := plan.sweep.table, Path):
            return plan
        table = folder / named.expanduser()
        if is_public(str(named)) and not table.is_file():
            return plan
        located = plan.sweep.model_copy(update={"table": table.absolute()})
        return plan.model_copy(update={"sweep": located})

    def _check(self) -> None:
        grid = self.grid
        choose_engine(self.sweep.engine)
        for key in self.study:
            choose(key, STUDY_KEYS, "key of [study]")
        if isinstance(self.study.get("privacy"), dict) and "epsilon" in self.study["privacy"]:
            raise InputError("epsilon belongs under [grid].")
        if self.sweep.labels == "lead" and (
            any(grid.label_noise)
            or any(Need.CLASSES in method_named(m).needs for m in grid.methods)
        ):
            raise InputError(
                "label_noise and linked-labels are about the partners' labels. "
                'Add labels = "all" under [sweep].'
            )
        if self.sweep.holds is not None and "parties" in grid.model_fields_set:
            raise InputError("holds already fixes the parties. Remove it, or parties under [grid].")
        if math.prod(len(values) for _, values in grid) > MOST_RUNS:
            raise InputError(f"The grid has more than {MOST_RUNS:,} runs. Make it smaller.")
