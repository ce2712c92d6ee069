"""What a party brings to a scoring run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedvrl.errors import InputError
from fedvrl.messages.scoring import MOST_REASONS
from fedvrl.tables.party import PartyTable
from fedvrl.tables.profile import TableProfile


@dataclass(frozen=True)
class ScoringContext:
    """``models`` gives the folder that holds the party's part of a method's model.

    ``rows`` reads the lead's rows to score, or the rows in which a partner looks them up, by the
    model's profile. A partner without it uses its training table.
    ``deliver`` takes the lead's scores, each with so many ``reasons``.
    """

    models: Callable[[str], Path]
    rows: Callable[[TableProfile | None], PartyTable] | None = None
    deliver: Callable[[pd.DataFrame], None] | None = None
    reasons: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.reasons, int) and 0 <= self.reasons <= MOST_REASONS):
            raise InputError(f"reasons is how many to give for each score, up to {MOST_REASONS}.")
