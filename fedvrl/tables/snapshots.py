"""A partner's side of an as-of (point-in-time) join: a snapshot of each person for each month."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.errors import InputError
from fedvrl.study import Study
from fedvrl.tables.io.sheet import MAX_ROWS
from fedvrl.tables.months import Calendar, spelled
from fedvrl.tables.party import PartyTable, aggregated


def snapshots(
    study: Study,
    table: PartyTable,
    people: Int64s,
    count: bool | None,
    calendar: Calendar | None = None,
) -> PartyTable:
    """Each is ``aggregated`` from a person's rows in the window before its month.

    Somebody with no such row has no snapshot, and so is not linked at that date. The table's rows
    must be in the order of time. A batch is given its table's ``calendar``.
    """
    assert table.months is not None
    window = study.parties[table.name].window
    calendar = calendar or Calendar(filled=tuple(np.unique(table.months).tolist()), window=window)
    count = not pd.Index(people).is_unique if count is None else count
    months = calendar.snapshots
    ends = np.searchsorted(table.months, months)
    starts = np.searchsorted(table.months, months - window) if window else np.zeros_like(ends)
    spans = [(m, slice(a, b)) for m, a, b in zip(months, starts, ends, strict=True) if a < b]
    if sum(len(pd.unique(people[rows])) for _, rows in spans) > MAX_ROWS:
        raise InputError(
            f"{table.name} would have over {MAX_ROWS:,} snapshots, one of each person for each "
            f"month. Set a shorter window under [parties.{table.name}], or export fewer months."
        )
    bare = replace(table, identifiers=table.identifiers[[]], times={})
    parts, whose = [], []
    for _, rows in spans:
        own, who = pd.factorize(people[rows])
        parts.append(aggregated(study, bare.take(np.arange(rows.start, rows.stop)), own, count))
        whose.append(who)
    firsts, person = np.unique(people, return_index=True)[1], np.concatenate(whose)
    note = snapshots_note(table.name, len(table), len(firsts), len(person), calendar)
    return replace(
        table.take(firsts[person]),
        features=pd.concat([part.features for part in parts], ignore_index=True),
        shared=pd.concat([part.shared for part in parts], ignore_index=True),
        forms=parts[0].forms,
        people=person,
        months=np.repeat([month for month, _ in spans], [len(who) for who in whose]),
        calendar=calendar,
        times={},
        notes=(*table.notes, note),
        merged=True,
        unmerged=table.features,
    )


def snapshots_note(party: str, rows: int, people: int, count: int, calendar: Calendar) -> str:
    return (
        f"{party}: {rows:,} rows of {people:,} people are {count:,} snapshots now, for the months "
        f"from {spelled(calendar.snapshots[0])} on."
    )
