"""One party's draft of a study: its headers, and what kind of thing each column holds.

A draft goes to whoever merges it with the others, so it has no cell, and no hash or range of any.
"""

import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from fedvrl.advice.column_guess import ColumnGuess
from fedvrl.advice.common_columns import MOST_SHARED_VALUES, SEX_CODINGS
from fedvrl.advice.proposal import PartyReading, Proposal, path_from
from fedvrl.errors import InputError
from fedvrl.names import find
from fedvrl.study.definition import check_party_name
from fedvrl.study.sections import FileLayout, Section, TaskName, days
from fedvrl.study.toml import explaining, read_toml, toml_text
from fedvrl.tables.outcomes import choose_task, suggest_positive, undecided

FORMAT = 1

_HOW_TO_WRITE_ONE = "Each party writes its own with `fedvrl init FILE --party NAME`."
_HEADING = """\
# One party's draft of a study. It has headers and kinds, and no cell of the table.
# Read it over, and send it to whoever runs `fedvrl init --merge`.

"""
_SAMPLE = 20_000
_YEAR = 365.25
_FEW_LABELS = 12
_RARE = 0.005


class ColumnKind(Section):
    """What a column holds, and no cell of it.

    ``means`` is what it seems to be, and ``like`` its kind as an identifier. ``levels`` and
    ``bits`` say how varied it is, and ``letters``, ``digits`` and ``words`` how long a value is.
    """

    holds: Literal["numbers", "dates", "text"]
    means: str | None = None
    like: str | None = None
    key: Literal["code", "serial"] | None = None
    unique: bool = False
    levels: int | None = None
    bits: float = 0
    letters: int = 0
    digits: int = 0
    words: int = 1
    years: int = 0
    coding: str | None = None
    dated_by: str | None = None
    task: TaskName | None = None
    own_words: bool = False
    undecided: bool = False
    stand_ins: bool = False
    unsettled: bool = False
    ignore: str | None = None
    doubt: str | None = None


class Draft(FileLayout):
    """``positive`` is there only if the party gave it. ``dates_to_go_by`` are for ``as_of``."""

    format: int
    party: str
    data: str
    label: str | None = None
    positive: str | None = None
    id: str | None = None
    person: str | None = None
    weight: str | None = None
    time: str | None = None
    dates_to_go_by: tuple[str, ...] = ()
    columns: dict[str, ColumnKind] = Field(min_length=1)

    @classmethod
    def of(cls, proposal: Proposal[PartyReading], positive: str | None, folder: Path) -> Self:
        """From a proposal for one party, to be kept in ``folder``."""
        [party] = proposal.parties
        if sum(map(_is_headed_by_a_cell, party.columns)) >= max(2, len(party.columns) / 4):
            raise InputError(
                f"The headers of {party.sheet.name} look like a row of data, which a draft would "
                "show to whoever gets it. Add a header row to the file."
            )
        kinds = {column.header: _kind_of(proposal, party, column) for column in party.columns}
        if proposal.label:
            kinds[proposal.label] = ColumnKind(
                holds="numbers" if proposal.task == "regression" else "text",
                **_as_label(party, proposal.label, positive, proposal.task),
            )
        return cls.model_validate(
            {
                "format": FORMAT,
                "party": party.name,
                "data": path_from(folder, party.path),
                "label": proposal.label or None,
                "positive": positive if proposal.label else None,
                "id": party.id,
                "person": party.person,
                "weight": proposal.weight,
                "time": party.time,
                "dates_to_go_by": party.decision_dates(),
                "columns": kinds,
                **party.layout,
            }
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        document = read_toml(path, "draft", _HOW_TO_WRITE_ONE)
        own = document.pop("draft", None)
        if not isinstance(own, dict) or set(document) - {"columns"}:
            raise InputError(f"{path} is not a party's draft. {_HOW_TO_WRITE_ONE}")
        if isinstance(found := own.get("format"), int) and found > FORMAT:
            raise InputError(
                f"{path} has format {found}, and this fedvrl reads up to {FORMAT}. Upgrade fedvrl."
            )
        keys = {"draft": cls.model_fields, "columns.NAME": ColumnKind.model_fields}
        with explaining(path, keys, "draft"):
            draft = cls.model_validate(own | document)
            check_party_name(draft.party)
        return draft

    def to_toml(self) -> str:
        own = self.model_dump(exclude_defaults=True)
        columns = own.pop("columns")
        own = dict.fromkeys(("format", "party", "data")) | own
        return _HEADING + toml_text({"draft": own, "columns": columns})


@dataclass(eq=False)
class DraftedColumn:
    """A column as a draft describes it. With ``parts``, it is those joined into a full name."""

    header: str
    kind: ColumnKind
    parts: tuple[str, ...] = ()

    @property
    def meaning(self) -> str | None:
        return self.kind.means

    @property
    def words(self) -> float:
        return self.kind.words

    @property
    def is_numeric(self) -> bool:
        return self.kind.holds != "text"

    @property
    def is_date(self) -> bool:
        return self.kind.holds == "dates"

    def joined_with(self, surname: "DraftedColumn") -> "DraftedColumn":
        kind = ColumnKind(holds="text", means="name", words=2)
        return DraftedColumn("name", kind, (self.header, surname.header))


def _is_headed_by_a_cell(column: ColumnGuess) -> bool:
    """Whether its header is one of its values, or a number, date or address of their form.

    A year or a column's number is a usual header.
    """

    def form(text: str) -> str:
        return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", text))

    header, some = column.header.casefold(), column.text.head(_SAMPLE).str.casefold()
    if re.fullmatch(r"\d{1,4}", header):
        return False
    if re.search(r"[\d@]", header):
        return form(header) in map(form, some.head(100))
    return bool((some == header).any())


def _kind_of(proposal: Proposal[PartyReading], party: PartyReading, c: ColumnGuess) -> ColumnKind:
    header, times = c.header, party.times.get(c.header)
    facts: dict[str, Any] = {
        "holds": "dates" if c.is_date else "numbers" if c.is_numeric else "text",
        "means": c.meaning or ("date_of_birth" if _are_birth_dates(c) else None),
        "levels": _levels(c) if c.distinct <= MOST_SHARED_VALUES and not c.is_key else None,
        "unique": c.is_id and c.distinct == len(c.values),
        "stand_ins": bool(find(header, proposal.missing)),
        "unsettled": header in party.unsettled,
        "ignore": party.ignore.get(header),
        "doubt": party.doubts.get(header),
    }
    if times is not None or (c.is_date and c.values.count()):
        early, late = np.nanquantile(c.values if times is None else times, [0.05, 0.95])
        facts["years"] = int(np.ceil((late - early) / _YEAR))
    elif c.is_key or c.kind:
        facts |= _shape(c)
    if c.is_key:
        history = party.history_by([c])
        facts |= {
            "key": "serial" if _is_serial(c) else "code",
            "dated_by": history and history.column,
        }
    if c.meaning == "sex":
        codings = (name for name, pair in SEX_CODINGS.items() if set(pair) <= c.vocabulary)
        facts["coding"] = next(codings, None)
    if not proposal.label and c.distinct > 1 and not (c.meaning or c.is_key or c.is_date):
        few = c.distinct <= _FEW_LABELS  # the label may yet be named, in the merge
        facts |= _as_label(party, header) if few else {}
    return ColumnKind(**facts)


def _as_label(
    party: PartyReading, header: str, positive: str | None = None, task: TaskName | None = None
) -> dict[str, Any]:
    missing = undecided(party.sheet, header, positive)
    task = task or choose_task(party.sheet, header, missing=missing)
    return {
        "task": task,
        "own_words": task == "binary" and bool(suggest_positive(party.sheet, header, missing)),
        "undecided": task != "regression" and bool(missing),
    }


def _levels(column: ColumnGuess) -> int:
    """How many values it has, less the rare ones, such as typos."""
    common = (column.values.value_counts(normalize=True) >= _RARE).sum()
    return max(int(common), min(2, column.distinct))


def _shape(column: ColumnGuess) -> dict[str, Any]:
    """How varied and how long its values are. Given names are fewer than surnames."""
    text = column.text[column.text != ""].head(_SAMPLE)
    if text.empty:
        return {}
    shares = text.str.casefold().value_counts(normalize=True)
    digits = text.str.count(r"\d")
    return {
        "like": column.kind,
        "bits": round(float(-(shares @ np.log2(shares))), 1),
        "letters": round(
            (text.str.replace(r"[\s[:punct:]]", "", regex=True).str.len() - digits).median()
        ),
        "digits": round(digits.median()),
        "words": round(column.words),
    }


def _is_serial(column: ColumnGuess) -> bool:
    """Whether its digits count up nearly without a gap, as two files' row numbers both do."""
    digits = column.text.str.replace(r"\D", "", regex=True)
    numbers = digits[digits != ""].str[-15:].astype(np.int64)
    return bool(len(numbers) and numbers.max() - numbers.min() <= 1.5 * column.distinct)


def _are_birth_dates(column: ColumnGuess) -> bool:
    """Whether dates lie as adults' births do: over decades, and hardly any of them lately."""
    if not (column.is_date and column.kind):
        return False
    oldest, middle, youngest = days(date.today()) - column.values.quantile([0.05, 0.5, 0.95])
    return bool(oldest - youngest > 20 * _YEAR and middle > 25 * _YEAR and youngest > 10 * _YEAR)
