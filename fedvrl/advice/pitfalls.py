"""What would spoil a study's result. Warnings may quote cells, so they stay with their reader."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.advice import heuristics, wild_values
from fedvrl.advice.mismatches import known_pairs, of_parties
from fedvrl.arrays import Int64s
from fedvrl.features.codings import Levels
from fedvrl.features.encoding import Features
from fedvrl.linkage.people import identifier_notes
from fedvrl.study import Study
from fedvrl.tables.io.sheet import counted, listing, quote
from fedvrl.tables.parsing import cells
from fedvrl.tables.party import PartyTable

__all__ = ["Leak", "leaks", "of_parties", "of_party"]

FEW_OF_A_CLASS = 50
_SAMPLE = 50_000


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
            yield from _leaks(study, table, np.arange(len(table)), table.labels)
        elif lead is not None and lead.labels is not None:
            rows, partners_rows = known_pairs(lead, table)
            yield from _leaks(study, table, partners_rows, lead.labels[rows])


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


def _leaks(study: Study, table: PartyTable, rows: Int64s, labels: Any) -> Iterator[Leak]:
    step = 1 + len(rows) // _SAMPLE
    for name, column in _columns(table.features.iloc[rows[::step]]):
        alone, one_sided = heuristics.leak(column, labels[::step], study.task)
        if alone >= heuristics.LEAK_AUC or one_sided:
            why = f"on its own it has an AUC of {alone:.3f}"
            if alone < heuristics.LEAK_AUC:
                why = "some of its values mark most of the rarer class, and nobody else"
            yield Leak(table.name, name, why)


def _few_of_a_class(study: Study, table: PartyTable) -> Iterator[str]:
    assert table.labels is not None
    parts = {"training": ~np.isin(table.people, table.people[table.held_out])}
    if table.name == study.lead and study.evaluation is None:
        parts["held-out"] = table.held_out
        if not study.holdout and not study.holdout_from:
            del parts["held-out"]
            yield "holdout is 0, so `fedvrl compare` has no rows to score the methods on."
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
        outside = known[~known.isin([cells.canonical(level) for level in declared.categories])]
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
