"""Dealing one table's rows to parties that share people but no ID."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fedvrl.crypto.randomness import generator, seeded_key
from simulations.data.people import mistype


def deal(
    table: pd.DataFrame,
    columns: Mapping[str, Sequence[str]],
    people: pd.DataFrame,
    *,
    overlap: float,
    typos: float,
    seed: int,
    id_column: str = "record",
    truth_column: str = "entity",
) -> dict[str, pd.DataFrame]:
    """Each party's ``columns`` for its rows, after an ID of its own, the truth and ``people``.

    Parties get equally many rows, in orders of their own. A share ``overlap`` of each party's
    rows is at every party, and the rest at no other. At every party but the first, a share
    ``typos`` of the identifier cells has an error.
    """
    rng, count = generator(seeded_key(seed, "dealing")), len(columns)
    common = round(len(table) * overlap / (overlap + count * (1 - overlap)))
    order = rng.permutation(len(table))
    shares = np.array_split(order[common:], count)
    frames = {}
    for index, (name, own) in enumerate(zip(columns, shares, strict=True)):
        rows = rng.permutation(np.concatenate([order[:common], own]))
        written = people.take(rows).reset_index(drop=True)
        if index and not written.empty:
            written = mistype(written, typos, int(rng.integers(2**31)))
        numbers = pd.Series(np.arange(1, len(rows) + 1)).astype("str")
        keys = pd.DataFrame({id_column: f"{name}-" + numbers, truth_column: rows + 1})
        values = table[list(columns[name])].take(rows).reset_index(drop=True)
        frames[name] = pd.concat([keys, written, values], axis=1)
    return frames
