"""What would spoil a study's result. Warnings may quote cells, so they stay with their reader."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.advice import heuristics
from fedvrl.advice.matching import equal_rows
from fedvrl.arrays import Int64s
from fedvrl.features.codings import Levels
from fedvrl.features.encoding import Features
from fedvrl.linkage import normalise
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.study.toml import toml_key
from fedvrl.tables.io.sheet import counted, listing, quote
from fedvrl.tables.keys import spelling_free
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.cells import Text
from fedvrl.tables.party import PartyTable

FEW_OF_A_CLASS = 50
_SAMPLE = 50_000
_MORE_THAN_NAMESAKES = 0.1


@dataclass(frozen=True)
class Leak:
    """A feature that gives the label away. Unlike other warnings, this quotes no cell."""

    party: str
    column: str
    why: str

    def __str__(self) -> str:
        return (
            f"{self.party}: {quote(self.column)} gives the label away: {self.why}. Unless it is "
            f"known before the outcome, add it to ignore under [parties.{self.party}]."
        )


def leaks(study: Study, tables: Mapping[str, PartyTable]) -> Iterator[Leak]:
    """Each party's leaks: by its own labels, or else by the lead's, if the lead's file is here."""
    lead = tables.get(study.lead)
    for table in tables.values():
        if table.labels is not None:
            yield from _leaks(table, np.arange(len(table)), table.labels)
        elif lead is not None and lead.labels is not None:
            rows, partners_rows = known_pairs(lead, table)
            yield from _leaks(table, partners_rows, lead.labels[rows])


def of_party(study: Study, table: PartyTable, features: Features) -> Iterator[str]:
    """The warnings that one party's file gives on its own."""
    ignore = f"add it to ignore under [parties.{table.name}]"
    for name, column in _columns(table.features):
        subject = f"{table.name}: {quote(name)}"
        is_date = name in table.dates
        if not is_date and heuristics.looks_like_an_id(name, column):
            yield f"{subject} looks like an ID but is a feature. Make it the id, or {ignore}."
        elif heuristics.meaning(name) in heuristics.PERSONAL - {"date_of_birth", "postcode"}:
            yield f"{subject} identifies people but is a feature. To leave it out, {ignore}."
        elif not is_date and (code := heuristics.stand_in(column)) is not None:
            yield (
                f"{subject} is {cells.number_text(code)} in {(column == code).mean():.0%} of the "
                "rows, far from its other values. If that means unknown, blank those cells, or "
                'set basis = "binned" under [study].'
            )
        else:
            yield from _pooled(subject, column, features, name)
    for name, column in dict(_columns(table.features) + _columns(table.shared)).items():
        yield from _undeclared_values(f"{table.name}: {quote(name)}", column, study, name)
    if table.labels is not None:
        yield from _few_of_a_class(study, table)
    if not features.terms and table.name != study.lead:
        yield f"{table.name} has no usable feature, so it can add nothing. Check its section."
    yield from _weak_identifiers(table)


def of_parties(study: Study, tables: Mapping[str, PartyTable]) -> Iterator[str]:
    """The warnings that need every party's file."""
    lead, *partners = (tables[name] for name in study.names)
    for partner in partners:
        rows, partners_rows = known_pairs(lead, partner)
        overlap = len(rows) > _MORE_THAN_NAMESAKES * min(len(lead), len(partner))
        for name in study.shared:
            ours_known = lead.shared[name].iloc[rows[:_SAMPLE]]
            theirs_known = partner.shared[name].iloc[partners_rows[:_SAMPLE]]
            if miscoded := list(_coded_differently(name, lead, partner)):
                yield from miscoded
            elif overlap and heuristics.agreement(ours_known, theirs_known) < heuristics.UNRELATED:
                yield (
                    f"The shared column {quote(name)} differs between {lead.name} and "
                    f"{partner.name} for the people known to be in both files. If codes are "
                    f"swapped, add recode under [parties.{partner.name}]. If they are two facts, "
                    f"remove it from shared, so that the model can use {partner.name}'s too."
                )
        if study.evaluation is not None and not len(rows):
            continue  # the study is meant for parties with nobody in common
        for name in study.linkage.identifiers:
            ours, theirs = (_vocabulary(table.identifiers[name]) for table in (lead, partner))
            if ours and theirs and not ours & theirs:
                yield (
                    f"The identifier {quote(name)} has no value in common at {lead.name} and "
                    f"{partner.name}. Check that it is the same thing, written the same way."
                )
        if lead.truth is not None and partner.truth is not None and not len(rows):
            yield f"No truth value of {lead.name} occurs at {partner.name}. Check both truth keys."
        assert lead.labels is not None
        if (
            partner.labels is not None
            and len(rows) > 20
            and (share := np.mean(lead.labels[rows] != partner.labels[partners_rows])) > 0.2
        ):
            yield (
                f"{lead.name} and {partner.name} give different labels to {share:.0%} of the "
                "people known to be in both files. Check that their labels mean the same."
            )
    used = [str(n) for table in tables.values() for n in (*table.features, *table.shared)]
    if unused := [name for name in study.columns if not find(name, set(used))]:
        yield f"[columns] declares {listing(unused)}, which no party uses. Check the spelling."


def known_pairs(lead: PartyTable, partner: PartyTable) -> tuple[Int64s, Int64s]:
    """Rows that are the same person, by the truth, or else by equal identifiers."""
    if lead.truth is not None and partner.truth is not None:
        return equal_rows(pd.Series(lead.truth), pd.Series(partner.truth))
    if not lead.identifiers.shape[1]:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    as_written = equal_rows(_identity(lead.identifiers), _identity(partner.identifiers))
    if len(as_written[0]) > _MORE_THAN_NAMESAKES * min(len(lead), len(partner)):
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
    return pd.util.hash_pandas_object(pd.DataFrame(folded), index=False)


def _columns(frame: pd.DataFrame) -> "list[tuple[str, pd.Series[Any]]]":
    return [(str(name), column) for name, column in frame.items()]


def _vocabulary(column: "pd.Series[str]") -> set[str]:
    """The words of a column. Digits are kept apart from it in pairs, as dates are respelled."""
    values = column.drop_duplicates().sort_values().head(_SAMPLE)
    found = {normalise.code(word) for value in values for word in (value, *normalise.words(value))}
    years = {
        part for word in found if len(word) == 8 and word.isdigit() for part in (word[:4], word[4:])
    }
    return (found | years) - {""}


def _leaks(table: PartyTable, rows: Int64s, labels: Any) -> Iterator[Leak]:
    step = 1 + len(rows) // _SAMPLE
    for name, column in _columns(table.features.iloc[rows[::step]]):
        alone, one_sided = heuristics.leak(column, labels[::step])
        if alone >= heuristics.LEAK_AUC or one_sided:
            why = f"on its own it has an AUC of {alone:.3f}"
            if alone < heuristics.LEAK_AUC:
                why = "some of its values mark most of the rarer class, and nobody else"
            yield Leak(table.name, name, why)


def _few_of_a_class(study: Study, table: PartyTable) -> Iterator[str]:
    assert table.labels is not None
    parts = {"training": table.labels[~table.held_out]}
    if table.name == study.lead and study.evaluation is None:
        parts["held-out"] = table.labels[table.held_out]
        if not study.holdout and not study.holdout_from:
            del parts["held-out"]
            yield "holdout is 0, so `fedvrl compare` has no rows to score the methods on."
    for part, labels in parts.items():
        count, kind = min(
            (int((labels > 0).sum()), "positive"), (int((labels < 0).sum()), "negative")
        )
        if count < FEW_OF_A_CLASS:
            effect = (
                "the model will be noisy" if part == "training" else "only a large gain can show"
            )
            yield (
                f"{table.name} has too few {kind}s: {count} among its {len(labels):,} {part} rows, "
                f"so {effect}. Bring more rows, for at least {FEW_OF_A_CLASS} {kind}s there."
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
    declared, known = study.column(name), column.dropna()
    if declared is None or known.empty:
        return
    if declared.categories:
        outside = known[~known.isin([cells.canonical(level) for level in declared.categories])]
        what = f"not among its categories, such as {listing(outside.value_counts().index[:3])}"
    else:
        outside = known[~known.between(*declared.bounds or (-np.inf, np.inf))]
        what = "outside its bounds, and are clipped"
    if len(outside) > 0.05 * len(known):
        yield f"{subject} has {counted(len(outside), 'value')} that are {what}. Check [columns]."


def _weak_identifiers(table: PartyTable) -> Iterator[str]:
    if not table.identifiers.shape[1]:
        return
    for name, column in _columns(table.identifiers):
        if (share := (column == "").mean()) > 0.5:
            yield f"{table.name}: the identifier {quote(name)} is blank in {share:.0%} of the rows."
    if (share := _identity(table.identifiers).duplicated(keep=False).mean()) > 0.1:
        yield (
            f"{table.name}: {share:.0%} of the rows have the same identifiers as another row, and "
            "links are one to one. Keep one row for each person, or add identifiers."
        )


def _coded_differently(name: str, lead: PartyTable, partner: PartyTable) -> Iterator[str]:
    ours, theirs = lead.shared[name].dropna(), partner.shared[name].dropna()
    gap = heuristics.distance(ours, theirs)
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
