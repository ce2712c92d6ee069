"""The lead tells whether one customer is linked, from counts and totals about all the others.

A customer with seven rows shows in the links less the people. Anybody shows in the difference
between two runs: in the number of links, or in the shift that calibrates the unlinked. Half of the
time the partner has the customer. The lead knows which of its other people are linked.
"""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.leaks import Finding
from fedvrl import Study
from fedvrl.messages.join import BeginJoin
from fedvrl.messages.models import ShiftUnlinked
from simulations.federation import Federation
from strategies import strategy_for

PEOPLE, LOANS = 400, 7
_UNPROTECTED = {
    "strategies.protocols.join.padded_links": lambda *_: 0,
    "strategies.protocols.join.rounded_down": lambda people, _: people,
    "clients.protocols.models.noise": lambda *_: np.zeros(1, np.int64),
}


def measure(quick: bool = False) -> list[Finding]:
    seeds = range(16 if quick else 100)
    with ExitStack() as patches:
        for name, replacement in _UNPROTECTED.items():
            patches.enter_context(patch(name, replacement))
        unprotected = np.mean([_guesses(seed) for seed in seeds], axis=0)
    by_default = np.mean([_guesses(seed) for seed in seeds], axis=0)
    names = ("a customer with many rows", "one more link", "one fewer in the unlinked totals")
    return [
        Finding(f"7: who is linked, from {name}", "share told rightly", *figures, 0.5)
        for name, *figures in zip(names, unprotected, by_default, strict=True)
    ]


def _guesses(seed: int) -> list[float]:
    """For each attack, how often it orders a world with the customer linked and one without."""
    (many, _), (none, _) = (_view(seed, LOANS, linked) for linked in (True, False))
    (one, moved), (without, shift) = (_view(seed, 1, linked) for linked in (True, False))
    gaps = many.links - many.people - none.links + none.people, one.links - without.links
    return [(1 + float(np.sign(gap))) / 2 for gap in (*gaps, moved - shift)]


def _view(seed: int, rows: int, linked: bool) -> tuple[BeginJoin, float]:
    """The customer is a negative among unlinked people who are mostly positives."""
    rng, person = np.random.default_rng(seed), np.arange(PEOPLE)
    known = (person > 0) & (person < rng.integers(200, 300))
    y = (person > 0) & (rng.random(PEOPLE) < np.where(known, 0.3, 0.8))
    table = pd.DataFrame({"code": [f"P{48213 + 7 * n}" for n in person], "y": y})
    bank = table.loc[person.repeat(np.r_[rows, rng.integers(1, 1 + min(rows, 3), PEOPLE - 1)])]
    bank = bank.assign(own=rng.normal(size=len(bank)))
    known[0] = linked
    insurer = table[["code"]].assign(x=rng.normal(size=PEOPLE))
    insurer.loc[~known, "code"] += "Q"
    study = Study(
        label="y",
        holdout=0,
        linkage={"method": "exact", "identifiers": ["code"]},
        parties={"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}},
        seed=2 * seed + linked,
    )
    with TemporaryDirectory() as folder:
        federation = Federation(study, Path(folder), record=True)
        federation.run(strategy_for(study, "linked", "shares"))
    seen = {type(sent.payload): sent.payload for sent in federation.sent if sent.receiver == "bank"}
    return seen[BeginJoin], float(seen[ShiftUnlinked].shifts[0])
