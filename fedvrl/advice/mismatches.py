"""Where the parties' files disagree. Warnings may quote cells, so they stay with their reader."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fedvrl.advice import heuristics
from fedvrl.advice.matching import equal_rows
from fedvrl.arrays import Int64s
from fedvrl.linkage import codes, normalise
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.study.sections import PERSON_ROWS
from fedvrl.study.toml import toml_key
from fedvrl.tables.io.sheet import listing, quote
from fedvrl.tables.keys import spelling_free
from fedvrl.tables.parsing import cells
from fedvrl.tables.parsing.cells import Text
from fedvrl.tables.party import PartyTable

_SAMPLE = 50_000
_MORE_THAN_NAMESAKES = 0.1


def of_parties(study: Study, tables: Mapping[str, PartyTable]) -> Iterator[str]:
    """The warnings that need every party's file."""
    lead, *partners = (tables[name] for name in study.names)
    for partner in partners:
        rows, partners_rows = known_pairs(lead, partner)
        by_truth = lead.truth is not None and partner.truth is not None
        overlap = by_truth or len(rows) > _MORE_THAN_NAMESAKES * min(len(lead), len(partner))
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
    used += [study.label, study.weight or "", study.baseline or "", PERSON_ROWS]
    used += study.linkage.identifiers
    for spec in study.parties.values():
        used += [*spec.aggregate, *(spec.until or ()), spec.person or ""]
    if study.label and (unused := [name for name in study.columns if not find(name, set(used))]):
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
    return pd.util.hash_pandas_object(pd.DataFrame(folded).dropna(how="all"), index=False)


def _vocabulary(column: "pd.Series[str]") -> set[str]:
    """The words of a column. Digits are kept apart from it in pairs, as dates are respelled."""
    values = codes.restored(column.drop_duplicates().sort_values().head(_SAMPLE).tolist())[0]
    found = {normalise.code(word) for value in values for word in (value, *normalise.words(value))}
    years = {
        part for word in found if len(word) == 8 and word.isdigit() for part in (word[:4], word[4:])
    }
    ends = {word[-8:] for word in found if len(word) > 8 and word.isdigit()}  # as of phone numbers
    return (found | years | ends) - {""}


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
