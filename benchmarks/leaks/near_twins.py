"""The coordinator reads one person's row from two yes/no columns that differ only in that person.

In second moments, the difference of those two columns' rows is that person's row. Under ``linked``
it is a joined row, and under ``rados`` a row of the party whose own covariance is opened.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.leaks import Finding
from fedvrl import Study
from fedvrl.features.terms import ungrouped
from fedvrl.messages.join import PrepareRows
from fedvrl.messages.rados import FormBlocks, ShowOwnMoments
from simulations.federation import Federation
from strategies import strategy_for
from strategies.hidden_table import HiddenTable

ROWS, FLAGS = 300, 12
MEASURE = "share of the person's yes/no cells read"


def measure(quick: bool = False) -> list[Finding]:
    def share(attack: Callable[[int, bool], float], protected: bool) -> float:
        return float(np.mean([attack(seed, protected) for seed in range(2 if quick else 30)]))

    attacks = {"8: a joined row": _joined_row, "8: a party's row, in rados": _own_row}
    return [
        Finding(title, MEASURE, share(attack, False), share(attack, True), 0.5)
        for title, attack in attacks.items()
    ]


def _study(seed: int) -> tuple[Study, pd.Series]:
    """And the row of the one person who has a claim that was not paid."""
    rng = np.random.default_rng(seed)
    names = [f"flag{number:02}" for number in range(2 * FLAGS)]
    table = pd.DataFrame(rng.integers(0, 2, (ROWS, 2 * FLAGS)), columns=names)
    table["claim"] = table["paid"] = rng.integers(0, 2, ROWS)
    table.loc[0, ["claim", "paid"]] = 1, 0
    table["y"] = (table[names[0]] + table[names[-1]] + rng.normal(size=ROWS) > 1).astype(int)
    table["zone"], table["code"] = rng.choice(list("abc"), ROWS), [f"P{n:05}" for n in table.index]
    study = Study(
        label="y",
        holdout=0,
        seed=seed,
        shared=["zone"],
        linkage={"method": "exact", "identifiers": ["code"]},
        parties={
            "bank": {"data": table[["code", "zone", "y", *names[:FLAGS]]], "labels": True},
            "insurer": {"data": table[["code", "zone", "claim", "paid", *names[FLAGS:]]]},
        },
    )
    return study, table.loc[0, names]


def _received(study: Study, method: str, *steps: type) -> list[list]:
    """Each step's replies, the bank's first, from the messages of a run."""
    with TemporaryDirectory() as folder:
        federation = Federation(study, Path(folder), record=True)
        federation.run(strategy_for(study, method, "shares"))
    sent = [each.payload for each in sorted(federation.sent, key=lambda each: each.sender)]
    return [[payload for payload in sent if isinstance(payload, step.Reply)] for step in steps]


@patch("fedvrl.join.lone_rows._PASSES", 0)
def _joined_row(seed: int, protected: bool) -> float:
    """The row stays, as it would if the columns also differed in rows that are not linked."""
    study, row = _study(seed)
    name, opened = "rotated_gram" if protected else "gram", []
    open_it = getattr(HiddenTable, name)

    def noted(table: HiddenTable):
        opened.append((yield from open_it(table)))
        return opened[0]

    with patch.object(HiddenTable, name, noted):
        [shapes] = _received(
            study.replace(privacy={"blind_solve": protected}), "linked", PrepareRows
        )
    columns = [term.column for shape in shapes for term in shape.terms]
    if not protected:
        return _read(opened[0], columns, row)
    # The twins' difference is the direction that varies least, and that much a rotation shows.
    features = np.flatnonzero(columns)
    moments = opened[0][0][np.ix_(features, features)]
    values, vectors = np.linalg.eigh(moments)
    guess = moments @ vectors[:, np.argmax(values > 1e-6)]
    return _correct(guess > 0, [columns[at] for at in features], row)


def _own_row(seed: int, protected: bool) -> float:
    study, row = _study(seed)
    with ExitStack() as stack:
        if not protected:
            unmerged = lambda x, terms, *_: ungrouped(terms)  # noqa: E731
            stack.enter_context(patch("clients.protocols.rados.without_near_twins", unmerged))
        formed, own = _received(study, "rados", FormBlocks, ShowOwnMoments)
    moments = ROWS * (own[1].covariance + np.outer(own[1].mean, own[1].mean))
    return _read(moments, [term.column for term in formed[1].shape.terms], row)


def _read(moments: np.ndarray, columns: list[str], row: pd.Series) -> float:
    """A column's last term is 1 for a yes."""
    last = {name: at for at, name in enumerate(columns)}
    difference = moments[last["claim"]] - moments[last["paid"]]
    return _correct(difference > difference[last["claim"]] / 2, columns, row)


def _correct(guess: np.ndarray, columns: list[str], row: pd.Series) -> float:
    said = {name: yes for name, yes in zip(columns, guess, strict=True) if name in row}
    return float(np.mean([row[name] == yes for name, yes in said.items()]))
