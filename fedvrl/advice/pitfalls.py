"""What would spoil a study's result: in one party's file, or where the parties' files disagree.

Warnings may quote cells, so they stay with their reader.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fedvrl.advice import wild_values
from fedvrl.advice.column_guess import (
    PERSONAL,
    UNRELATED,
    agreement,
    distance,
    header_meaning,
    looks_like_an_id,
)
from fedvrl.advice.common_columns import equal_rows
from fedvrl.arrays import Int64s
from fedvrl.errors import InputError
from fedvrl.evaluation.leaks import Leak, find_leaks, future_rows, presence_leaks, uncut_history
from fedvrl.features.codings import Levels
from fedvrl.features.encoding import Features
from fedvrl.linkage import spelling
from fedvrl.linkage.as_of import rows_as_of
from fedvrl.linkage.patterns import ABSENT
from fedvrl.linkage.people import identifier_notes
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.study.toml import toml_key, toml_value
from fedvrl.tables.id_columns import spelling_free
from fedvrl.tables.io.sheet import counted, listing, quote
from fedvrl.tables.parsing import cells, normalise
from fedvrl.tables.parsing.cells import Text
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import load_evaluation

FEW_OF_A_CLASS = 50
ENOUGH_ROWS = 50_000

_MORE_THAN_NAMESAKES = 0.1


def leaks(
    study: Study, tables: Mapping[str, PartyTable], join: Mapping[str, Int64s] | None = None
) -> list[Leak]:
    """Each party's leaks: by its own labels, or else by the lead's, if the lead's file is here.

    Rows are paired by the ``join``, if there is one. A joined evaluation table is searched too.
    """
    lead, found = tables.get(study.lead), list[Leak]()
    for name, table in tables.items():
        if table.labels is not None:
            found += find_leaks(study, name, table.features, table.labels)
        if lead is not None and lead.labels is not None and table is not lead:
            ours, theirs = (join[lead.name], join[name]) if join else known_pairs(lead, table)
            ours, theirs = ours[theirs != ABSENT], theirs[theirs != ABSENT]
            found += presence_leaks(study, name, np.isin(np.arange(len(lead)), ours), lead.labels)
            if table.labels is None:
                found += find_leaks(study, name, table.features.iloc[theirs], lead.labels[ours])
    if lead is not None:
        histories = {n: h for n, table in tables.items() if (h := uncut_history(study, table))}
        found += future_rows(study, lead, histories)
    if study.evaluation is not None and study.label and len(tables) == len(study.names):
        for name, table in load_evaluation(study, tables).items():
            found += find_leaks(study, name, table.features, table.labels)
    return list({(leak.party, leak.column): leak for leak in found}.values())


def warnings(
    study: Study, tables: Mapping[str, PartyTable], found: Sequence[Leak] | None = None
) -> list[str]:
    """All that ``check`` and every kind of run say of these tables: every party's, or just one.

    ``found`` are their ``leaks``, if those are known already.
    """
    said = [str(leak) for leak in (leaks(study, tables) if found is None else found)]
    for table in tables.values():
        if study.lead not in tables:
            said += _uncut(study, table)
        with suppress(InputError):  # too wide to encode, as a run's refusal says
            said += of_party(study, table, Features.of(table.take(~table.held_out), study))
    return said + list(of_parties(study, tables) if len(tables) == len(study.names) else ())


def _uncut(study: Study, table: PartyTable) -> Iterator[str]:
    """Without the lead's file, it cannot be known whether a partner's rows come too late."""
    if (history := uncut_history(study, table)) and not study.parties[table.name].until:
        yield (
            f"{table.name} has several rows a person, told apart by {quote(history.column)}, and "
            f"nothing keeps out those from after the outcome. If {study.lead}'s rows have a date, "
            f'add as_of = "THAT COLUMN" under [study], and time = {toml_value(history.column)} '
            f"under [parties.{table.name}]. If not, add until there."
        )


def of_party(study: Study, table: PartyTable, features: Features) -> Iterator[str]:
    """The warnings that one party's file gives on its own."""
    ignore = f"add it to ignore under [parties.{table.name}]"
    for name, column in _columns(table.features):
        subject = f"{table.name}: {quote(name)}"
        is_date = name in table.dates
        if not is_date and looks_like_an_id(name, column):
            yield f"{subject} looks like an ID but is a feature. Make it the id, or {ignore}."
        elif header_meaning(name) in PERSONAL - {"date_of_birth", "postcode"}:
            yield f"{subject} identifies people but is a feature. To leave it out, {ignore}."
        else:
            yield from _pooled(subject, column, features, name)
    yield from wild_values.warnings(study, table)
    for name, column in dict(_columns(table.features) + _columns(table.shared)).items():
        yield from _undeclared_values(f"{table.name}: {quote(name)}", column, study, name)
    if table.labels is not None:
        yield from _few_of_a_class(study, table)
    if study.label and not features.terms and table.name != study.lead:
        yield f"{table.name} has no usable feature, so it can add nothing. Check its section."
    yield from _weak_identifiers(study, table)


def _columns(frame: pd.DataFrame) -> "list[tuple[str, pd.Series[Any]]]":
    return [(str(name), column) for name, column in frame.items()]


def _few_of_a_class(study: Study, table: PartyTable) -> Iterator[str]:
    assert table.labels is not None
    parts = {"training": ~np.isin(table.people, table.people[table.held_out])}
    if table.name == study.lead and study.evaluation is None and study.holds_out:
        parts["held-out"] = table.held_out
    labels = table.labels
    if study.task == "binary":
        kinds = {"positives": labels > 0, "negatives": labels < 0}
    else:
        kinds = {f"of {quote(name)}": labels == at for at, name in enumerate(table.classes or ())}
        kinds = kinds or {"people": np.ones(len(labels), dtype=bool)}
    for part, rows in parts.items():
        count, kind = min((len(pd.unique(table.people[rows & of])), k) for k, of in kinds.items())
        if count < FEW_OF_A_CLASS:
            effect = (
                "the model will be noisy" if part == "training" else "only a large gain can show"
            )
            people = len(pd.unique(table.people[rows]))
            unit = "rows" if people == rows.sum() else "people"
            yield (
                f"{table.name} has too few {kind}: {count} among its {people:,} {part} {unit}, "
                f"so {effect}. Bring more {unit}, for at least {FEW_OF_A_CLASS} {kind} there."
            )


def _pooled(subject: str, column: "pd.Series[Any]", features: Features, name: str) -> Iterator[str]:
    if cells.holds_numbers(column) or column.nunique() < 2:
        return
    coding = next((c for c in features.codings if c.column == name), None)
    levels = coding.levels if isinstance(coding, Levels) else ()
    if (share := 1 - column.dropna().isin(levels).mean()) > 0.5:
        yield (
            f"{subject} has {column.nunique():,} different values, and {share:.0%} of the rows are "
            "pooled as rare. If they are numbers, remove the words among them; else group them."
        )


def _undeclared_values(
    subject: str, column: "pd.Series[Any]", study: Study, name: str
) -> Iterator[str]:
    declared, known = study.column(name), wild_values.known_values(study, name, column).dropna()
    if declared is None or known.empty:
        return
    if declared.categories:
        outside = known[~known.isin(cells.levels(declared.categories))]
        what = f"not among its categories, such as {listing(outside.value_counts().index[:3])}"
    else:
        outside = known[~known.between(*declared.bounds or (-np.inf, np.inf))]
        what = "outside its bounds, and are clipped"
    if len(outside) > 0.05 * len(known):
        yield f"{subject} has {counted(len(outside), 'value')} that are {what}. Check [columns]."


def _weak_identifiers(study: Study, table: PartyTable) -> Iterator[str]:
    if not table.identifiers.shape[1]:
        return
    for name, column in _columns(table.identifiers):
        if (share := (column == "").mean()) > 0.5:
            yield f"{table.name}: the identifier {quote(name)} is blank in {share:.0%} of the rows."
    notes = identifier_notes(table.identifiers, study.linkage, pd.factorize(table.people)[0])
    yield from (f"{table.name}: {note}" for note in notes)


def of_parties(study: Study, tables: Mapping[str, PartyTable]) -> Iterator[str]:
    """The warnings that need every party's file."""
    lead, *partners = (tables[name] for name in study.names)
    for partner in partners:
        if partner.calendar and lead.months is not None:
            yield from partner.calendar.cautions(lead.months, lead.name, partner.name)
        rows, partners_rows = known_pairs(lead, partner)
        by_truth = lead.truth is not None and partner.truth is not None
        overlap = by_truth or len(rows) > _MORE_THAN_NAMESAKES * min(len(lead), len(partner))
        for name in study.shared:
            ours_known = lead.shared[name].iloc[rows[:ENOUGH_ROWS]]
            theirs_known = partner.shared[name].iloc[partners_rows[:ENOUGH_ROWS]]
            if miscoded := list(_coded_differently(name, lead, partner)):
                yield from miscoded
            elif overlap and agreement(ours_known, theirs_known) < UNRELATED:
                yield (
                    f"The shared column {quote(name)} differs between {lead.name} and "
                    f"{partner.name} for the people known to be in both files. If codes are "
                    f"swapped, add recode under [parties.{partner.name}]. If they are two facts, "
                    f"remove it from shared, so that the model can use {partner.name}'s too."
                )
        if study.evaluation is not None and not len(rows):
            continue  # the study is meant for parties with nobody in common
        for name in study.linkage.identifiers:
            if _any_equal(lead.identifiers[name], partner.identifiers[name]):
                continue
            ours, theirs = (_vocabulary(table.identifiers[name]) for table in (lead, partner))
            if ours and theirs and not ours & theirs:
                yield (
                    f"The identifier {quote(name)} has no value in common at {lead.name} and "
                    f"{partner.name}. Check that it is the same thing, written the same way."
                )
        if by_truth and not len(rows):
            yield f"No truth value of {lead.name} occurs at {partner.name}. Check both truth keys."
        if (
            study.task == "binary"
            and lead.labels is not None
            and partner.labels is not None
            and overlap
            and len(rows) > 20
            and (share := np.mean(lead.labels[rows] != partner.labels[partners_rows])) > 0.2
        ):
            yield (
                f"{lead.name} and {partner.name} give different labels to {share:.0%} of the "
                "people known to be in both files. Check that their labels mean the same."
            )
    used = [str(n) for table in tables.values() for n in (*table.features, *table.shared)]
    used += [study.label, study.weight or "", study.baseline or "", PERSON_ROWS, *study.groups]
    used += [*study.linkage.identifiers, study.as_of or ""]
    for spec in study.parties.values():
        used += [*spec.aggregate, *(spec.until or ()), spec.person or "", spec.time or ""]
    used += [table.totalled.history.column for table in partners if table.totalled]
    if study.label and (unused := [name for name in study.columns if not find(name, set(used))]):
        yield f"[columns] declares {listing(unused)}, which no party uses. Check the spelling."


def known_pairs(lead: PartyTable, partner: PartyTable) -> tuple[Int64s, Int64s]:
    """Rows that are the same person, by the truth, or else by equal identifiers, as of any date."""
    ours, theirs = _same_people(lead, partner)
    theirs = rows_as_of(lead, ours, partner, theirs)
    return ours[theirs >= 0], theirs[theirs >= 0]


def _same_people(lead: PartyTable, partner: PartyTable) -> tuple[Int64s, Int64s]:
    if lead.truth is not None and partner.truth is not None:
        return equal_rows(pd.Series(lead.truth), pd.Series(partner.truth))
    if not lead.identifiers.shape[1]:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    as_written = equal_rows(_identity(lead.identifiers), _identity(partner.identifiers))
    if len(as_written[0]) > _MORE_THAN_NAMESAKES * min(len(lead), partner.people.max() + 1):
        return as_written
    ours, theirs = (table.identifiers.apply(_respelled) for table in (lead, partner))
    usable = [name for name in ours if _distinct(ours[name]) & _distinct(theirs[name])]
    if not usable or _identity(ours[usable]).duplicated(keep=False).mean() > 0.02:
        return as_written
    return equal_rows(_identity(ours[usable]), _identity(theirs[usable]))


def _respelled(column: "pd.Series[str]") -> "pd.Series[str]":
    """Identifiers in one spelling, and with a name's words in one order."""

    def convert(values: Text) -> Text:
        texts = [
            "".join(sorted(words)) if "".join(words := normalise.words(value)).isalpha() else value
            for value in values.to_pylist()
        ]
        return spelling_free(cells.written(pd.Series(texts, dtype="str")))

    return cells.series(cells.on_distinct(cells.written(column), convert))


def _distinct(column: "pd.Series[str]") -> set[str]:
    return set(column.drop_duplicates().tolist()) - {""}


def _identity(identifiers: pd.DataFrame) -> "pd.Series[Any]":
    folded = {name: cells.series(cells.categories(column)) for name, column in identifiers.items()}
    return pd.util.hash_pandas_object(pd.DataFrame(folded).dropna(how="all"), index=False)


def _any_equal(ours: "pd.Series[str]", theirs: "pd.Series[str]") -> bool:
    return bool(pc.any(pc.is_in(cells.written(theirs), cells.written(ours[ours != ""]))).as_py())


def _vocabulary(column: "pd.Series[str]") -> set[str]:
    """The words of a column. Digits are kept apart from it in pairs, as dates are respelled."""
    values = spelling.restored(column.drop_duplicates().sort_values().head(ENOUGH_ROWS).tolist())[0]
    found = {normalise.code(word) for value in values for word in (value, *normalise.words(value))}
    years = {
        part for word in found if len(word) == 8 and word.isdigit() for part in (word[:4], word[4:])
    }
    ends = {word[-8:] for word in found if len(word) > 8 and word.isdigit()}  # as of phone numbers
    return (found | years | ends) - {""}


def _coded_differently(name: str, lead: PartyTable, partner: PartyTable) -> Iterator[str]:
    ours, theirs = lead.shared[name].dropna(), partner.shared[name].dropna()
    gap = distance(ours, theirs)
    coded = not cells.holds_numbers(ours) or max(ours.nunique(), theirs.nunique()) <= 20
    foreign = max((~ours.isin(theirs.unique())).mean(), (~theirs.isin(ours.unique())).mean())
    if gap <= 0.3 and not (coded and foreign > 0.05):
        return
    found = f"{lead.name} has {_spread(ours, theirs)}; {partner.name} has {_spread(theirs, ours)}"
    how = "coded differently" if gap > 0.9 or (coded and foreign > 0.05) else "spread differently"
    remedy = "If the units differ, convert one file"
    if coded:
        remedy = (
            f'If the codes differ, add recode = {{ {toml_key(name)} = {{ OLD = "NEW" }} }} under '
            f"[parties.{partner.name}] to turn them into {lead.name}'s"
        )
    yield f"The shared column {quote(name)} is {how}: {found}. {remedy}, or remove it from shared."


def _spread(column: "pd.Series[Any]", other: "pd.Series[Any]") -> str:
    if column.empty:
        return "no values"
    if cells.holds_numbers(column) and column.nunique() > 20:
        low, middle, high = column.quantile([0.05, 0.5, 0.95])
        return f"mostly {low:g} to {high:g}, median {middle:g}"
    shares = column.value_counts(normalize=True)
    if len(shares) > 5:  # show what the other party lacks
        shares = shares.iloc[np.argsort(shares.index.isin(other.unique()), kind="stable")]
    return ", ".join(f"{quote(cells.spell(v))} ({s:.0%})" for v, s in shares.head(5).items())
