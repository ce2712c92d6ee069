"""A file's identifiers made ready to encode: no placeholders, and one record for each person."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from fedvrl.arrays import Bools, Int64s
from fedvrl.errors import PublicInputError
from fedvrl.linkage import dates, day_counts, kinds, schema, several, spelling
from fedvrl.linkage.identifiers import (
    FORMAT,
    CleanCells,
    Format,
    Identifier,
    LinkSettings,
    Profile,
    combinations,
)
from fedvrl.study.sections import Linkage
from fedvrl.tables.parsing import normalise
from fedvrl.tables.party import PartyTable

_MARGIN = 4
"""Bits beyond log2(people): at most one row in sixteen then has a stranger who agrees with it."""

_MOST_NEEDED = 2 / 3
"""Of a complete row's information. Where even that is little, weak identifiers still link."""


@dataclass(frozen=True)
class Cleaned:
    """Columns in the agreed spelling, with placeholders blank.

    ``informative`` is (columns, rows): the cells that help to tell people apart. ``placeholders``
    has the cells that were made blank, in the same shape, and ``suspects`` the values behind both.
    """

    identifiers: Sequence[Identifier]
    columns: list[CleanCells]
    informative: Bools
    placeholders: Bools
    suspects: Sequence[kinds.Suspects] = ()

    @property
    def blank(self) -> Bools:
        """The rows that had nothing in the first place."""
        filled = np.any([cells.filled for cells in self.columns], axis=0)
        return np.asarray(~filled & ~self.placeholders.any(axis=0))

    @property
    def identifiable(self) -> Bools:
        """The rows with enough left to tell them from strangers. ``any_of`` says so itself."""
        bits = np.array([max(1, identifier.information) for identifier in self.identifiers])
        needed = min(self.identifiers[0].size + _MARGIN, _MOST_NEEDED * bits.sum())
        listed = any(identifier.lists for identifier in self.identifiers)
        return np.asarray(bits @ self.informative >= (1 if listed else needed))

    def sources(self, people: Int64s) -> list[Int64s]:
        """For each column, the row that has each person's best value; -1 if none has a value."""
        return [_vote(cells, people) for cells in self.columns]

    def by_person(self, people: Int64s) -> "Cleaned":
        """Row ``p`` is person ``p``'s, for people numbered from 0 without a gap."""
        if np.array_equal(people, np.arange(len(people))):
            return self
        sources = self.sources(people)
        pairs = list(zip(self.columns, self.informative, sources, strict=True))
        return Cleaned(
            self.identifiers,
            [cells.take(rows) for cells, _, rows in pairs],
            np.array([informative[rows] & (rows >= 0) for _, informative, rows in pairs]),
            np.array([np.bincount(people, marks) > 0 for marks in self.placeholders]),
        )


def clean(
    frame: pd.DataFrame,
    identifiers: Sequence[Identifier],
    party: str,
    people: Int64s | None,
    *,
    alone: bool = False,
    known: Sequence[kinds.Suspects] = (),
    format: Format = FORMAT,
) -> Cleaned:
    """There must be a row and an identifier. If ``alone``, no row has a say in another's.

    In a batch, the placeholders are those ``known`` from the table's sample.
    """
    columns = [standardise(frame[i.column], i, party, alone=alone) for i in identifiers]
    if alone:
        suspects = list(map(kinds.listed_placeholders, columns))
    elif known:
        suspects = list(map(kinds.Suspects.among, known, columns))
    else:
        suspects = kinds.find_placeholders(columns, [i.kind for i in identifiers], people, format)
    pairs = list(zip(columns, suspects, strict=True))
    marked = np.array([found.placeholder[cells.index] for cells, found in pairs])
    informative = np.array([cells.filled & ~found.common[cells.index] for cells, found in pairs])
    columns = [cells.without(found.placeholder) for cells, found in pairs]
    known = known or [kinds.Suspects.of(*pair) for pair in pairs]
    return Cleaned(identifiers, columns, informative & ~marked, marked, known)


def standardise(
    column: "pd.Series[str]", identifier: Identifier, party: str, *, alone: bool = False
) -> CleanCells:
    """A party's column in the agreed spelling."""
    cells = CleanCells.of(column)
    values, spell = cells.values, normalise.text
    groups = [[value] for value in values] if alone else [values]
    match identifier.kind:
        case "date":
            order = identifier.orders.get(party, "ymd")
            if epoch := identifier.epochs.get(party):
                values = day_counts.as_dates(values, epoch)
            century, day_month = identifier.century, identifier.day_month
            return cells.respelled(
                dates.canonical(values, order, century=century, day_month=day_month)
            )
        case "phone":
            spelled = (spelling.spell_phones(group, identifier.country) for group in groups)
            return cells.respelled([*chain(*spelled)])
        case kind if kind == "code" or identifier.kept is not None:
            spelled = (spelling.spell_codes(group, identifier.kept) for group in groups)
            return cells.respelled([*chain(*spelled)])
        case "email":
            spell = spelling.spell_email
        case "organisation":
            spell = spelling.spell_organisation
        case "address":
            spell = spelling.spell_address
        case _ if identifier.free_text:
            spell = normalise.phrase
    return cells.respelled([spell(value) for value in values])


def _require_as_trained(column: "pd.Series[str]", identifier: Identifier, party: str) -> None:
    """In scoring, refuse lists or counts of days that the stored settings would misread."""
    found = ""
    if not identifier.several and several.most_in(column) > 1:
        found = "holds lists"
    elif identifier.kind == "date":
        order = identifier.orders.get(party, "ymd")
        fits = day_counts.describe(column, Profile(kind="code", orders=(order,))).get("epochs")
        trained = identifier.epochs.get(party)  # with none, counts pass for a spreadsheet's
        if fits and not (trained in fits if trained else set(fits) <= {"excel", "excel-1904"}):
            found = "holds counts from another day"
    if found:
        raise PublicInputError(
            f'"{identifier.column}" at {party} {found}, unlike in training, and few rows would '
            "link. Export it as it was then, or train again."
        )


def _doubtful_cells(column: "pd.Series[str]", identifier: Identifier) -> Iterator["pd.Series[str]"]:
    """Each cell by itself that may be a list, or a count of days."""
    for value in set(column.tolist()):
        if several.may_be_a_list(value) or (
            identifier.kind == "date" and day_counts.may_be_a_count(value)
        ):
            yield pd.Series([value], dtype="str", name=column.name)


def _vote(cells: CleanCells, people: Int64s) -> Int64s:
    """The value that most of a person's rows have. Of equals, the one that most others have.

    That is seldom the typo. Then the longer wins, and then a hash: never the order of the rows.
    """
    rows = np.flatnonzero(cells.filled)
    chosen = np.full(people.max() + 1, -1)
    chosen[people[rows[::-1]]] = rows[::-1]
    disputed = np.zeros(len(chosen), bool)
    disputed[people[rows][cells.index[rows] != cells.index[chosen[people[rows]]]]] = True
    rows = rows[disputed[people[rows]]]
    if len(rows):
        values, owners = cells.index[rows], people[rows]
        ballots = combinations([values, owners])
        lots = pd.util.hash_array(np.array(cells.values, object)[values])
        ranks = (lots, cells.lengths[values], cells.counts[values], np.bincount(ballots)[ballots])
        order = np.lexsort((-rows, *ranks, owners))
        last = order[np.diff(owners[order], append=-1) != 0]
        chosen[owners[last]] = rows[last]
    return chosen


@dataclass(frozen=True)
class Prepared:
    """A party's identifiers as a linker gets them: row ``p`` of ``columns`` is person ``p``.

    ``people`` has the person of each of the table's rows, and ``blank`` marks the people who must
    get no link. ``thin`` and ``placeholders`` count rows.
    """

    columns: list[CleanCells]
    people: Int64s
    blank: Bools
    thin: int = 0
    placeholders: int = 0
    suspects: Sequence[kinds.Suspects] = ()


class Preparation:
    """All that depends on the encoding's ``Format``: from a table to the columns for a linker."""

    placeholders_found = (
        "{rows} have a placeholder among their identifiers, such as one value on many people. It "
        'was taken for a blank, and "fedvrl check" names it.'
    )

    def describe(self, table: PartyTable, linkage: Linkage) -> list[Profile]:
        """Of lists, the first values are described."""
        frame = table.identifiers
        most = {name: several.most_in(frame[name]) for name in linkage.identifiers}
        frame = frame.assign(**{n: several.apart(frame[n], 1)[0] for n in most if most[n]})
        profiles = []
        for name, profile in zip(most, schema.describe(frame, linkage, table.people), strict=True):
            update: dict[str, object] = {"several": most[name]}
            named = name not in linkage.kinds and kinds.is_named_a_date(name)
            if profile.kind == "date" or (named and profile.kind == "code"):
                update |= day_counts.describe(frame[name], profile)
            elif profile.kind == "code":
                update["counts"] = day_counts.may_be_counts(frame[name], profile)
            profiles.append(profile.model_copy(update=update))
        return profiles

    def agree(
        self, linkage: Linkage, profiles: Mapping[str, Sequence[Profile]]
    ) -> tuple[tuple[Identifier, ...], list[str]]:
        return schema.agree(linkage, profiles)

    def people(self, table: PartyTable, settings: LinkSettings) -> Int64s | None:
        """Numbered as they come, so that a number says nothing. None if each row stands alone."""
        if settings.are_new(table.name):
            return None
        if (np.diff(table.people) > 0).all():
            return np.arange(len(table))
        return combinations([table.people])

    def prepare(
        self, table: PartyTable, settings: LinkSettings, suspects: Sequence[kinds.Suspects] = ()
    ) -> Prepared:
        """Spell the identifiers as agreed, and blank the placeholders and the rows too thin.

        A batch is given the ``suspects`` of its table's sample.
        """
        identifiers, known = settings.identifiers, self.people(table, settings)
        people = np.arange(len(table)) if known is None else known
        for identifier in identifiers:
            if identifier.column not in table.identifiers:
                raise PublicInputError(
                    f'The model links on "{identifier.column}", which is not among the identifiers '
                    "under [linkage]. Use the study that it was trained with."
                )
        if not (identifiers and len(table)):
            columns = [CleanCells([], np.empty(0, np.int64)) for _ in identifiers]
            return Prepared(columns, people, np.ones(people.max(initial=-1) + 1, bool))
        frame, alone = table.identifiers, table.unrelated
        for identifier in identifiers if settings.calibrations and settings.format > 2 else ():
            column = frame[identifier.column]
            for judged in _doubtful_cells(column, identifier) if alone else [column]:
                _require_as_trained(judged, identifier, table.name)
        split = {
            i.column: several.apart(frame[i.column], i.several) for i in identifiers if i.several
        }
        first = frame.assign(**{name: values[0] for name, values in split.items()})
        for i in identifiers if settings.format > 2 and not alone else ():
            if i.kind == "date" and not i.century and table.name not in i.epochs:
                first[i.column] = day_counts.with_zeros(first[i.column])
        cleaned = clean(
            first,
            identifiers,
            table.name,
            known,
            alone=alone,
            known=suspects,
            format=settings.format,
        )
        records = cleaned.by_person(people)
        columns, enough = records.columns, records.identifiable
        kept = np.where(enough, np.arange(len(enough)), -1)
        columns = [cells if enough.all() else cells.take(kept) for cells in columns]
        for place, identifier in enumerate(identifiers):
            own = suspects[place : place + 1]
            if later := [
                clean(nth.to_frame(), [identifier], table.name, known, alone=alone, known=own)
                .by_person(people)
                .columns[0]
                for nth in split.get(identifier.column, [])[1:]
            ]:
                columns[place] = several.together([columns[place], *(c.take(kept) for c in later)])
        blank = np.all([~cells.filled for cells in columns], axis=0)
        thin = int(np.sum((~enough & ~records.blank)[people]))
        marked = int(cleaned.placeholders.any(axis=0).sum())
        return Prepared(columns, people, blank, thin, marked, cleaned.suspects)
