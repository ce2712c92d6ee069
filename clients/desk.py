"""What a party brings to a scoring run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import permutation
from fedvrl.tables.party import PartyTable


@dataclass(frozen=True)
class Desk:
    """``models`` gives the folder that holds the party's part of a method's model.

    ``rows`` reads the lead's rows to score, or the rows in which a partner looks them up. A
    partner without it uses its training table. ``deliver`` takes the lead's scores.
    """

    models: Callable[[str], Path]
    rows: Callable[[], PartyTable] | None = None
    deliver: Callable[[pd.DataFrame], None] | None = None


def scoring_order(table: PartyTable, key: bytes) -> Int64s:
    """A shuffle in which rows with equal identifiers keep the order of the file.

    Their encodings are equal, so that shows nothing. A tie between them is then broken the same
    way in every run, and the same rows get the same scores.
    """
    order = permutation(key, len(table))
    known_by = table.identifiers if len(table.identifiers.columns) else table.shared
    if known_by.empty:
        return order
    person = pd.util.hash_pandas_object(known_by, index=False).to_numpy()
    order[np.argsort(person[order], kind="stable")] = np.argsort(person, kind="stable")
    return order
