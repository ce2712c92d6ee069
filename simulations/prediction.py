"""Score new rows across the parties, in this process."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import pandas as pd

from clients.desk import Desk
from fedvrl import progress
from fedvrl.learning.model import Model
from fedvrl.methods import choose
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable, load_party
from fedvrl.tables.reading import Source
from simulations.federation import Federation
from strategies.scoring import ScoringStrategy


def predict(
    study: Study | str | os.PathLike[str],
    model: str | os.PathLike[str],
    data: Mapping[str, Source] | None = None,
) -> pd.DataFrame:
    """Score each of the lead's rows by the scoring protocol, with the parts in folder ``model``.

    ``data`` gives a party a file or DataFrame in place of the study's. No label is needed. The
    columns are ``id``, ``score`` (log-odds), ``probability`` and ``linked``; a row that is not
    linked to every partner gets the lead's local model.
    """
    agreed, folder = study if isinstance(study, Study) else Study.load(study), Path(model)
    given = {choose(name, agreed.names, "party"): rows for name, rows in (data or {}).items()}
    trained = Model.load(folder)
    for part in trained.parts.values():
        part.check_fits(agreed)
    strategy = ScoringStrategy(agreed, trained.method)
    with progress.step("Reading the tables"):
        tables = {
            name: load_party(agreed, name, data=given.get(name), need_label=False)
            for name in agreed.names
        }
    delivered: list[pd.DataFrame] = []
    federation = scoring_federation(agreed, folder, tables, delivered.append)
    with progress.step("Scoring"):
        federation.run(strategy)
    return delivered[0]


def scoring_federation(
    study: Study,
    folder: Path,
    tables: Mapping[str, PartyTable],
    deliver: Callable[[pd.DataFrame], None],
    *,
    record: bool = False,
) -> Federation:
    """Parties that bring ``tables`` to a scoring, and have their model parts in ``folder``."""
    federation = Federation(study, folder, tables, record=record)
    for party in federation.parties.values():
        party.desk = _desk(folder, party.table, deliver)
    return federation


def _desk(folder: Path, table: PartyTable, deliver: Callable[[pd.DataFrame], None]) -> Desk:
    return Desk(lambda _: folder, lambda: table, deliver)
