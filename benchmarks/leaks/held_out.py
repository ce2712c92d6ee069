"""The lead reads who is the partner's customer, and their yes/no columns, off the held-out rows.

Scoring those rows tells it who is linked, and the partner's share of each score. That share takes
one value for each pattern of four flags, which their public prevalences name. In an evaluation it
tries the same on every vector that it was sent or opened, and on its own estimate of the links.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.evaluation import Trained
from benchmarks.leaks import Finding
from clients.protocols import evaluation
from fedvrl import Model, Study, predict
from fedvrl.arrays import Bools, Floats
from fedvrl.learning.metrics import auc
from strategies import EvaluationStrategy

PREVALENCES = np.array([0.4, 0.3, 0.2, 0.1])
PATTERNS = np.array(list(product([0, 1], repeat=len(PREVALENCES))))


def measure(quick: bool = False) -> list[Finding]:
    people, rng = 1600 if quick else 6000, np.random.default_rng(0)
    flags, own = rng.random((people, 4)) < PREVALENCES, rng.normal(size=people)
    known, code = rng.random(people) < 0.6, {"code": [f"P{row:05}" for row in range(people)]}
    label = own + flags @ [0.4, -0.9, 1.9, 3.7] + rng.logistic(size=people) > 1
    bank = pd.DataFrame(code | {"own": own, "y": label})
    insurer = pd.DataFrame(code | {f"flag {n}": flags[:, n] * 1 for n in range(4)})[known]
    study = Study(
        label="y",
        holdout=0.5,
        linkage={"method": "exact", "identifiers": ["code"]},
        parties={"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}},
    )
    with TemporaryDirectory() as folder:
        trained = Trained.of(study, ("linked",), Path(folder))
        rows, evaluated = _view_of_an_evaluation(trained)
        scores = predict(study, trained.folder / "linked").iloc[rows]
        start = Model.load(trained.folder / "linked").parts["bank"].joint.share(bank.iloc[rows])
    scored = [scores["linked"].to_numpy(float), scores["score"].to_numpy() - start]
    known, flags = known[rows], flags[rows]

    def customers(guess: Floats, among: Bools) -> float:
        return auc(known[among], guess[among])

    def values(guess: Floats, among: Bools) -> float:
        return float((_decoded(guess[known]) == flags[known]).all(axis=1)[among[known]].mean())

    commonest = float((~flags[known]).all(axis=1).mean())
    return [
        Finding(attack, unit, _best(scored, success), _best(evaluated, success), chance)
        for attack, unit, success, chance in (
            ("2: who is a partner's customer", "AUC", customers, 0.5),
            ("3: a partner's four yes/no columns", "all four right", values, commonest),
        )
    ]


def _view_of_an_evaluation(trained: Trained) -> tuple[list[int], list[Floats]]:
    """The lead's rows in the run's order, and all that it has with a number for each of them."""
    federation = trained.federation(record=True)
    with patch.object(evaluation, "noisy_figures", wraps=evaluation.noisy_figures) as reading:
        federation.run(EvaluationStrategy(trained.study, "local,linked"))
    opened, lead = reading.call_args.args[1], federation.parties["bank"]
    assert lead._people
    rows = [int(code[1:]) for code in lead._people[1].identifiers.iloc[:, 0]]
    received = [
        message.payload.model_dump() for message in federation.sent if message.receiver == "bank"
    ]
    guesses = [opened.linked]
    for array in _arrays([opened.opened, received]):
        guesses.append(np.isin(np.arange(len(rows)), array) * 1.0)
        if array.size % len(rows) == 0:
            guesses += [*array.reshape(-1, len(rows)), *array.reshape(len(rows), -1).T]
    return rows, [guess.astype(np.float64) for guess in guesses]


def _arrays(value: object) -> Iterator[np.ndarray]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _arrays(each)


def _best(guesses: list[Floats], success: Callable[[Floats, Bools], float]) -> float:
    """The guess that does best on half the people, as if the lead knew those, on the others."""
    half = np.arange(len(guesses[0])) % 2 == 0
    return success(max(guesses, key=lambda guess: success(guess, half)), ~half)


def _decoded(shares: Floats) -> np.ndarray:
    """The commonest share has no flag. Four others add up to the rest, in order of prevalence."""
    levels = pd.Series(shares.round(2)).value_counts().index.to_numpy()[: len(PATTERNS)]
    if len(levels) <= len(PREVALENCES):
        return np.zeros((len(shares), len(PREVALENCES)), int)
    sums = [
        levels[0] + PATTERNS @ (np.array(four) - levels[0]) for four in combinations(levels[1:9], 4)
    ]
    best = min(sums, key=lambda each: np.abs(each - levels[:, None]).min(axis=1).sum())
    return np.asarray(PATTERNS[np.abs(shares[:, None] - best).argmin(axis=1)])
