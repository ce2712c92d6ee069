"""What a party brings to a scoring run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile


@dataclass(frozen=True)
class ScoringContext:
    """``models`` gives the folder that holds the party's part of a method's model.

    ``rows`` reads the lead's rows to score, or the rows in which a partner looks them up, by the
    model's profile. A partner without it uses its training table.
    ``deliver`` takes the lead's scores.
    """

    models: Callable[[str], Path]
    rows: Callable[[TableProfile | None], PartyTable] | None = None
    deliver: Callable[[pd.DataFrame], None] | None = None
