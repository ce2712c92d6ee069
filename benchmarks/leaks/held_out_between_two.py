"""A lead that coordinates tries to tell which of its held-out people its partner knows.

It sees which places of a shuffled list matched. It tries its own order of that list. It also looks
for its people's repeated match keys, which would tell each person's number of rows.
"""

from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.evaluation import Trained, made_up
from benchmarks.leaks import Finding
from clients.protocols import held_out
from fedvrl.learning.metrics import auc
from fedvrl.messages.evaluation import UnblindHeldOut
from fedvrl.messages.oblivious import KeepPairs
from strategies import EvaluationStrategy
from strategies.protocols import evaluation


def measure(quick: bool = False) -> list[Finding]:
    study = made_up("binary", 800 if quick else 4000, two=True)
    rng, lead = np.random.default_rng(0), study.parties["lead"].data
    assert isinstance(lead, pd.DataFrame)
    known = lead["code"].isin(study.parties["partner"].data["code"])  # type: ignore[index]
    # The worst case: whoever the partner knows has an odd number of rows. The lead is not told so.
    rows = lead.loc[lead.index.repeat(2 * rng.integers(1, 3, len(lead)) - known)]
    study = study.replace(parties=study.parties | {"lead": {"data": rows, "labels": True}})
    unshuffled = patch.object(held_out, "lead_shuffle", lambda _, count: np.arange(count))
    each_row = patch.object(held_out, "distinct_queries", lambda k, _: (k, np.arange(len(k))))
    with TemporaryDirectory() as folder:
        trained = Trained.of(study, ("linked",), Path(folder))
        usual, in_order, repeated = (
            _attacks(trained, set(lead["code"][known]), change)
            for change in (nullcontext(), unshuffled, each_row)
        )
    between = "2: who is a partner's customer, between two"
    return [
        Finding(f"{between}, by place", "AUC", in_order[0], usual[0], 0.5),
        Finding(f"{between}, by repeats", "AUC", repeated[1], usual[1], 0.5),
    ]


def _attacks(
    trained: Trained, known: set[str], change: AbstractContextManager[Any]
) -> tuple[float, float]:
    """All of the matching is over before the circuit, which is left out."""
    federation = trained.federation(record=True)
    with change, patch.object(evaluation, "run_circuit", _stop), suppress(_Matched):
        federation.run(EvaluationStrategy(trained.study, "linked"))
    sent = {message.payload.kind: vars(message.payload) for message in federation.sent}
    words, matched = sent[UnblindHeldOut.returns.kind]["value"], sent[KeepPairs.kind]["pairs"] >= 0
    people = federation.parties["lead"]._people
    assert people
    codes = people[1].identifiers.iloc[:, 0]
    truth, rows = codes.drop_duplicates().isin(known).to_numpy(), codes.value_counts(sort=False)
    copies = pd.Series(words[:, 0]).groupby(words[:, 0]).transform("size")
    rates = pd.Series(matched).groupby(copies).mean()
    by_repeats = rows.map(rates).fillna(rates.mean()).to_numpy()
    return auc(truth, matched[: len(truth)] * 1.0), auc(truth, by_repeats)


class _Matched(Exception):
    pass


def _stop(*given: object, **named: object) -> None:
    raise _Matched
