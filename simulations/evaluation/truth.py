"""The true join, which only a simulation knows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.linkage.as_of import rows_as_of
from fedvrl.linkage.links import LinkageFacts
from fedvrl.tables.party import PartyTable

Join = dict[str, Int64s]
"""For each party, its row in each joined row."""


def has_truth(tables: Mapping[str, PartyTable]) -> bool:
    return all(table.truth is not None for table in tables.values())


def people(tables: Mapping[str, PartyTable]) -> dict[str, Int64s]:
    """A number for the person in each row, the same at every party; -1 where it is blank."""
    truths = [pd.Series(table.truth, dtype="str") for table in tables.values()]
    pooled = pd.concat(truths, ignore_index=True)
    codes, _ = pd.factorize(pooled.mask(pooled == ""))
    ends = np.cumsum([len(truth) for truth in truths])[:-1]
    return dict(zip(tables, np.split(codes.astype(np.int64), ends), strict=True))


def true_join(tables: Mapping[str, PartyTable]) -> Join:
    """Each of the lead's rows whose person every party has, with each partner's first row of it.

    Under ``as_of`` that is the person's snapshot for the row's date, and there may be none.
    """
    (lead, who), *others = people(tables).items()
    firsts = {name: np.unique(theirs, return_index=True) for name, theirs in others}
    rows = np.flatnonzero(who >= 0)
    for known, _ in firsts.values():
        rows = rows[np.isin(who[rows], known)]
    found = {name: at[np.searchsorted(known, who[rows])] for name, (known, at) in firsts.items()}
    found = {name: rows_as_of(tables[lead], rows, tables[name], own) for name, own in found.items()}
    known = np.min(list(found.values()), axis=0) >= 0
    return {name: own[known] for name, own in {lead: rows, **found}.items()}


def linkage_accuracy(tables: Mapping[str, PartyTable], links: Join) -> LinkageFacts:
    """Precision over links, recall over people, and F1. A right link has one person's rows."""
    who = people(tables)
    linked = np.array([who[name][links[name]] for name in tables])
    right = linked[0, (linked == linked[0]).all(axis=0) & (linked[0] >= 0)]
    lead = next(iter(tables))
    possible = len(np.unique(who[lead][true_join(tables)[lead]]))
    precision = len(right) / max(linked.shape[1], 1)
    recall = len(np.unique(right)) / max(possible, 1)
    f1 = 2 * precision * recall / (precision + recall) if len(right) else 0.0
    return {"precision": precision, "recall": recall, "f1": f1}
