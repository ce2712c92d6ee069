"""Reasons that name a partner's columns under trees, through the whole scoring protocol."""

from functools import cache
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from fedvrl import train
from fedvrl.errors import Refusal
from fedvrl.learning.trees import cross_validation
from fedvrl.learning.trees.model import against_the_rest
from fedvrl.learning.trees.reasons import TYPICAL_ROWS
from fedvrl.messages.circuit import FinishCircuit
from fedvrl.messages.reasons import OutlineCauses
from simulations.prediction import scoring_federation
from tests.learning.studies import people, study_of
from tests.scoring.test_reasons import REASONS, TWO, scoring_with

COLUMNS = ["income", "job", "claims", "calls"]
NAMES = {"reveal_reasons": True}


@pytest.fixture(autouse=True)
def few_own_trees(monkeypatch):
    monkeypatch.setattr(cross_validation, "_FIRST_ROUNDS", 8)
    monkeypatch.setattr(cross_validation, "MOST_ROUNDS", 8)


def shapley_values(model, table, *, logs):
    """The plain reference, by column: of the score, its log, or the likeliest class's log-odds."""
    rows, others = pd.concat([table] * 30), table[:30].loc[np.repeat(table.index[:30], len(table))]
    likeliest = model.decision_function(table).reshape(len(table), -1).argmax(axis=1)

    @cache
    def worth(kept):
        scores = model.decision_function(others.assign(**{c: rows[c].to_numpy() for c in kept}))
        means = (
            against_the_rest(np.log(scores) if logs else scores).reshape(30, len(table), -1).mean(0)
        )
        return means[np.arange(len(table)), likeliest]

    values = pd.DataFrame(0.0, table.index, COLUMNS)
    for order in permutations(COLUMNS):
        for at, column in enumerate(order):
            values[column] += (
                worth(frozenset(order[: at + 1])) - worth(frozenset(order[:at]))
            ) / 24
    return values


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "task", "host"),
    [
        ("linked-trees", "binary", "bank"),
        ("linked-trees", "regression", None),
        ("linked-trees", "amount", None),
        ("linked-trees", "multiclass", None),
        ("rados-trees", "binary", None),
    ],
)
def test_a_consenting_partners_columns_are_named(tmp_path, method, task, host):
    table = people(kind := task.replace("amount", "regression"), 900, scale=1e-3)
    table = table.assign(y=np.exp(400 * (table.y - 0.05))) if task == "amount" else table
    study = study_of(table, kind, trees={"count": 15, "depth": 3})
    if host:
        study = study.replace(coordinator=host, linkage={"method": "keys", "identifiers": ["key"]})
    if method == "rados-trees":
        own = {"data": table[table.known][["key", "claims", "calls", "job", "y"]], "labels": True}
        study = study.replace(parties={**study.parties, "insurer": own}, shared=["job"])
    model = train(study, method, out=tmp_path)
    scores, _ = scoring_with(study, tmp_path, 2, method, insurer=NAMES)
    values = shapley_values(model, table[table.known], logs=task == "amount")
    raised = values.index[values.max(axis=1) > values.max(axis=1).median()]
    first = scores.reason_1[raised].str.removeprefix("insurer.")
    assert (first == values.loc[raised].idxmax(axis=1)).mean() > 0.85
    assert {"income", "insurer.claims", ""} <= set(scores.reason_1[table.known])
    assert set(scores[REASONS][~table.known].to_numpy().ravel()) == {"income", "job", ""}


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    """The insurer knows the first 450 of 600 people, and the telco the last 450."""
    table, folder = people(strangers=0), tmp_path_factory.mktemp("several")
    both = table.income + table.claims + table.calls + (table.job == "smith")
    table["y"] = (both > 1) * 1  # or so few trees find the telco's column only by luck
    study = study_of(table, partners=TWO, trees={"count": 12, "depth": 2})
    known = {"insurer": table[:450], "telco": table[150:]}
    parties = {name: {"data": rows[["key", *TWO[name]]]} for name, rows in known.items()}
    study = study.replace(parties={**study.parties, **parties})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_validation, "_FIRST_ROUNDS", 1)
        patch.setattr(cross_validation, "MOST_ROUNDS", 1)
        train(study, "linked-trees", engine="clear", out=folder)
    return study, folder


def test_of_several_partners_only_one_that_knows_the_person_gives_a_reason(several, monkeypatch):
    runs = []
    monkeypatch.setattr(
        "tests.scoring.test_reasons.scoring_federation",
        lambda *given, **more: (
            runs.append(scoring_federation(*given, record=True, **more)) or runs[0]
        ),
    )
    scores, charged = scoring_with(*several, 2, "linked-trees", insurer=NAMES, telco=NAMES)
    for name, absent in ("insurer.claims", slice(450, 600)), ("telco.calls", slice(150)):
        named = (scores[REASONS] == name).any(axis=1)
        assert named.sum() > 20 and not named[absent].any()
    assert charged == [2 * 600] * 2

    sent = runs[0].sent
    ends = {s.receiver: s.payload.arrays for s in sent if isinstance(s.payload, FinishCircuit)}
    assert [array.size // 4 for array in ends.pop("bank")] == [1, 600, 2 * 600]
    assert not any(ends.values())
    outlines = [s.payload for s in sent if isinstance(s.payload, OutlineCauses.Reply)]
    for outline in outlines:
        assert outline.typical.size == 4 * TYPICAL_ROWS * outline.causes.cuts
        assert abs(np.unpackbits(outline.typical).mean() - 0.5) < 0.03
    assert len(outlines) == 3


def test_one_partner_that_names_no_column_keeps_every_partners_unnamed(several):
    """One partner's columns change what the trees credit to another's."""
    consents = {"insurer": NAMES, "telco": {"reveal_share": True}}
    scores, charged = scoring_with(*several, 2, "linked-trees", **consents)
    assert set(scores[REASONS].to_numpy().ravel()) == {"", "income", "job", "insurer + telco"}
    assert charged == [600] * 2
    assert (
        scores.score
        == scoring_with(*several, 2, "linked-trees", insurer=NAMES, telco=NAMES)[0].score
    ).all()


def test_a_partner_refuses_reasons_that_it_did_not_allow(several, monkeypatch):
    monkeypatch.setattr("strategies.scoring.all", lambda _: True, raising=False)
    with pytest.raises(Refusal, match=r"telco declined.*reveal_reasons = true"):
        scoring_with(*several, 2, "linked-trees", insurer=NAMES, telco={"reveal_share": True})


def test_a_partner_refuses_reasons_that_it_did_not_charge_for(several, monkeypatch):
    monkeypatch.setattr("strategies.scoring.all", lambda _: False, raising=False)
    monkeypatch.setattr("strategies.rounds.Run.reasons", property(lambda _: 2, lambda *_: None))
    with pytest.raises(Refusal, match="insurer declined"):
        scoring_with(*several, 2, "linked-trees", insurer=NAMES, telco=NAMES)
