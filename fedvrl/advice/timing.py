"""Proposing the dates of an as-of join: a partner's ``time``, and the lead's ``as_of``."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedvrl.advice.column_guess import ColumnGuess, says_no_decision
from fedvrl.advice.proposal import PartyReading
from fedvrl.tables.history import History

_FILLED = 0.95


def history_by(party: PartyReading, naming: Sequence[ColumnGuess]) -> History | None:
    """The date that differs most among the rows which are equal in these columns, if any does."""
    if not (naming and party.times):
        return None
    named = pd.DataFrame({at: column.values for at, column in enumerate(naming)})
    people = named.groupby(list(named), dropna=False).ngroup().to_numpy()
    alone = len(people) + np.arange(len(people))
    return History.of(party.times, np.where(named.isna().all(axis=1), alone, people))


def tells_rows_apart(party: PartyReading, column: ColumnGuess) -> bool:
    """Whether it dates a person's rows, whichever columns turn out to name the person."""
    namings = [party.personal] if party.personal else [[c] for c in party.columns if c.is_key]
    found = (history_by(party, naming) for naming in namings if column.header in party.times)
    return any(history and history.column == column.header for history in found)


def decision_dates(lead: PartyReading, history: History | None = None) -> list[str]:
    """The dates on which the lead's predictions may be made, the likeliest first.

    Of two the earlier is safer: it may lose a partner's rows, where the later may leak them.
    Most rows must come after the start of the partner's ``history``.
    """
    usable = {
        name: (says_no_decision(name), np.nanmedian(days))
        for name, days in lead.times.items()
        if np.isfinite(days).mean() >= _FILLED
        and (history is None or np.nanmedian(days) > history.first)
    }
    return sorted(usable, key=usable.__getitem__)
