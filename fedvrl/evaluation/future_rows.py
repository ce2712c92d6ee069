"""Leakage from the future: a partner's rows run past the lead's dates, and nothing cuts them."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedvrl.evaluation.leaks import Leak, known_in_advance
from fedvrl.names import find
from fedvrl.study import Study
from fedvrl.tables.history import History
from fedvrl.tables.party import PartyTable


def uncut_history(study: Study, partner: PartyTable) -> History | None:
    """That of a partner without ``time``, unless the study says that its dates do no harm."""
    history = partner.totalled.history if partner.totalled else None
    return None if history and known_in_advance(study, partner.name, history.column) else history


def future_rows(study: Study, lead: PartyTable, histories: Mapping[str, History]) -> Iterator[Leak]:
    """One for each partner with rows from on or after some date of the lead's rows.

    An ``until`` is trusted against dates that mostly precede the partner's rows, as that of
    becoming a customer does. Under ``as_of`` only that date counts.
    """
    named = find(study.as_of or next(iter(study.holdout_from or ()), ""), lead.times)
    times = {named: lead.times[named]} if named and study.as_of else lead.times
    for party, history in histories.items():
        trusted = study.parties[party].until and not study.as_of
        overtaken = {
            name: (name == named, history.share_within(days))
            for name, days in times.items()
            if history.overtakes(days) and not (trusted and np.nanmedian(days) < history.first)
        }
        if overtaken:
            yield Leak.of_later_rows(
                party, history.column, max(overtaken, key=overtaken.__getitem__)
            )
