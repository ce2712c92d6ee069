"""The true join, which only a simulation knows."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.linkage.as_of import rows_as_of
from fedvrl.linkage.excerpts import Excerpts, Join
from fedvrl.linkage.links import LinkageFacts
from fedvrl.linkage.patterns import ABSENT, complete, presence
from fedvrl.tables.batches import Table
from fedvrl.tables.party import PartyTable


def has_truth(tables: Mapping[str, Table]) -> bool:
    return all(table.sample.truth is not None for table in tables.values())


def people(tables: Mapping[str, PartyTable]) -> dict[str, Int64s]:
    """A number for the person in each row, the same at every party; -1 where it is blank."""
    truths = [pd.Series(table.truth, dtype="str") for table in tables.values()]
    pooled = pd.concat(truths, ignore_index=True)
    codes, _ = pd.factorize(pooled.mask(pooled == ""))
    ends = np.cumsum([len(truth) for truth in truths])[:-1]
    return dict(zip(tables, np.split(codes.astype(np.int64), ends), strict=True))


def true_join(tables: Mapping[str, PartyTable], *, any_partner: bool = False) -> Join:
    """Each of the lead's rows whose person every party has, with each partner's first row of it.

    With ``any_partner`` one is enough, and the others are ``ABSENT``. Under ``as_of`` a partner's
    row is the person's snapshot for the date, and there may be none.
    """
    (lead, who), *others = people(tables).items()
    rows = {lead: np.flatnonzero(who >= 0)}
    for name, theirs in others:
        known, firsts = np.unique(theirs, return_index=True)
        own = np.append(firsts, ABSENT)[pd.Index(known).get_indexer(pd.Index(who[rows[lead]]))]
        found = own != ABSENT
        own[found] = rows_as_of(tables[lead], rows[lead][found], tables[name], own[found])
        rows[name] = own
    kept = presence(rows).any(axis=1)
    return {name: own[kept] for name, own in rows.items()} if any_partner else complete(rows)


def linkage_accuracy(whole: Mapping[str, Table], links: Join) -> LinkageFacts:
    """Precision over links, recall over people, and F1. A right link has one person's rows.

    Where some partners are absent, each partner's part of a link counts as one.
    """
    lead, *partners = whole
    excerpts = Excerpts.of(whole, lead, links)
    tables, links = excerpts.tables, excerpts.within(links)
    apart = not presence(links).all()
    counts = np.zeros(4)
    for names in [(lead, name) for name in partners] if apart else [(lead, *partners)]:
        some, rows = {n: tables[n] for n in names}, complete({n: links[n] for n in names})
        who = people(some)
        linked = np.array([who[name][rows[name]] for name in names])
        right = linked[0, (linked == linked[0]).all(axis=0) & (linked[0] >= 0)]
        possible = len(np.unique(who[lead][true_join(some)[lead]]))
        counts += len(right), len(np.unique(right)), linked.shape[1], possible
    precision, recall = (counts[:2] / np.maximum(counts[2:], 1)).tolist()
    f1 = 2 * precision * recall / (precision + recall) if counts[0] else 0.0
    return {"precision": precision, "recall": recall, "f1": f1}
