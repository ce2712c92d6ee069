"""Reading a party's rows to score, as the rows that trained its model were read."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fedvrl.linkage.loading import by_person
from fedvrl.linkage.people import without_placeholders
from fedvrl.study import Study
from fedvrl.tables.changes import changes, refusal
from fedvrl.tables.io.reading import Source
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import PartyFile
from fedvrl.tables.profile import TableProfile


def open_for_scoring(
    study: Study,
    party: str,
    data: Source | None = None,
    accept_changes: bool = False,
    *,
    unrelated: bool = False,
) -> Callable[[TableProfile | None], PartyTable]:
    """Open the party's table, or ``data``, to be read later as a model's training rows were.

    Reading raises ``ChangedData`` if the rows have clearly changed, unless ``accept_changes``. The
    table's ``notes`` name any other change. A model with no profile was trained on rows as they
    stood, so a partner's are not merged for it.

    ``unrelated`` is for the rows of requests. Each is read and linked exactly as it would be alone,
    so a cell such as 01/02/2024 is read as in training, whatever the other rows prove. Changes that
    are accepted are not looked for.
    """
    open_file = partial(PartyFile, study, party, data, training=False, use_truth=False)
    file = open_file()

    def read(profile: TableProfile | None) -> PartyTable:
        released = profile is None or profile.reading == 1
        source = open_file(released=True) if released else file
        known = profile or TableProfile(merged=False)
        table = source.rows_to_score(known.forms, known.spans, known.sizes, unrelated=unrelated)
        if profile and profile.merged:
            table = by_person(study, table, profile)
        found = [] if unrelated and accept_changes else list(changes(known, table, study))
        if known.placeholders:
            identifiers = without_placeholders(table.identifiers, known.placeholders)
            table = replace(table, identifiers=identifiers)
        if not accept_changes and (clear := [each.text for each in found if each.clear]):
            raise refusal(party, clear)
        lines = (*(each.text for each in found), *known.later_totals(study, table))
        return replace(table, notes=(*table.notes, *(f"{party}: {line}" for line in lines)))

    return read
