"""Every pair of settings is refused by the plan, or gives calibrated scores near a plain reference.

Each pair is in a study that runs, unless the plan refuses every study that has it. The tables are
generated, so each person's expected label is known.
"""

import itertools
import random
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

from fedvrl import InputError, Study, compare, predict, train
from fedvrl.methods import choose_engine, method_named, names
from fedvrl.plan import plan
from strategies.base import ProtocolStrategy

SETTINGS = {
    "task": ("binary", "regression", "multiclass"),
    "weights": (False, True),
    "repeats": ("nobody", "lead", "partner", "both"),
    "mode": ("third", "two"),
    "engine": ("paillier", "shares", "clear"),
    "method": names(lambda method: not method.ideal),
    "linker": ("keys", "exact", "clk", "cosine"),
    "by date": (False, True),
    "parties": (2, 3),
}
PEOPLE = 8000
ON_LOOK_ALIKES = ("linked", "linked-trees", "linked-logistic")
PUBLISHED = ("drl", "radoboost")
NEED_LABELS = ("linked-labels", *PUBLISHED)
CLASSES = np.array(["low", "mid", "top"])


def population(case, people, rng):
    """The lead's rows, with every party's columns. Weights undo keeping a third of the lowest."""
    table = pd.DataFrame(rng.normal(size=(people, 3)).round(3), columns=["own", "claims", "calls"])
    table["who"] = [f"P{n}" for n in rng.choice(10**9, people, replace=False) + 10**9]
    table["age"], table["zone"] = rng.integers(20, 70, people), rng.choice(list("abc"), people)
    table["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        rng.integers(0, 1000, people), "D"
    )
    table["claims"] += (table.age - 45) / 30
    if case["repeats"] in ("lead", "both"):
        table = table.loc[table.index.repeat(rng.integers(1, 3, people))].reset_index(drop=True)
        table["own"] = rng.normal(size=len(table)).round(3)
    score = (table.own + 0.8 * table.claims + 0.5 * table.calls * (case["parties"] > 2)).to_numpy()
    if case["task"] == "regression":
        table["due"] = 10 + 1.5 * score
        table["y"] = table.due + 1.5 * rng.normal(size=len(table))
        lowest = table.y < 10
    elif case["task"] == "binary":
        table["due"] = expit(score - 1.5)
        table["y"] = (rng.random(len(table)) < table.due).astype(int)
        lowest = table.y == 0
    else:
        chances = softmax(np.outer(score, [-0.6, 0, 0.6]) + np.array([0.5, 0, -0.5]), axis=1)
        table["due"] = chances[:, 2]
        table["y"] = CLASSES[(rng.random((len(table), 1)) > chances.cumsum(axis=1)).sum(axis=1)]
        lowest = table.y == "low"
    table["w"] = np.where(lowest & case["weights"], 3.0, 1.0)
    table = table[rng.random(len(table)) < 1 / table.w]
    return table.assign(row=[f"R{n}" for n in table.index])


def study_of(case, people, seed=0):
    rng = np.random.default_rng(seed)
    table, method = population(case, people, rng), method_named(case["method"])
    everywhere = ["y"] * (method.name in NEED_LABELS or (not method.linked and seed % 2))
    common = ["who", "truth", "age", "zone"]
    table["truth"] = table.who
    own = [*common, "row", "own", "y", *["w"] * case["weights"], *["opened"] * case["by date"]]
    parties = {"bank": {"data": table[own], "labels": True, "id": "row", "truth": "truth"}}
    for name, column in [("insurer", "claims"), ("telco", "calls")][: case["parties"] - 1]:
        theirs = table.drop_duplicates("who").sample(frac=0.85, random_state=rng)
        if case["repeats"] in ("partner", "both"):
            theirs = pd.concat([theirs, theirs.sample(frac=0.3, random_state=rng)])
        data = theirs[[*common, column, *everywhere]]
        if case["mode"] == "two" and method.name == "linked":  # which needs three terms there
            digits = data.who.str[-2:].astype(int)
            data = data.assign(visits=digits // 10, branch=digits % 10)
        parties[name] = {"data": data, "labels": bool(everywhere), "truth": "truth"}
    columns = {
        name: {"bounds": [-4, 4]} for name in ("own", "claims", "calls")[: 1 + case["parties"]]
    }
    columns |= {"age": {"bounds": [20, 70]}, "zone": {"categories": list("abc")}}
    settings = {"weight": "w"} if case["weights"] else {}
    if case["task"] == "regression":
        columns["y"] = {"bounds": [0, 20]}
    if case["mode"] == "two":
        settings["coordinator"] = "bank"
    settings |= {"holdout_from": {"opened": "2021-09-01"}} if case["by date"] else {"holdout": 0.4}
    return table, Study(
        label="y",
        task=case["task"],
        seed=seed,
        shared=["age", "zone"],
        linkage={"method": case["linker"], "identifiers": ["who"], "kinds": {"who": "code"}},
        privacy={"epsilon": 4},
        trees={"count": 30},
        columns=columns,
        parties=parties,
        **settings,
    )


@cache
def agreed(task, weights, mode, linker, parties, everywhere):
    """None where the study itself is refused."""
    method = "linked-labels" if everywhere else "linked"
    case = {"task": task, "weights": weights, "mode": mode, "linker": linker, "parties": parties}
    with suppress(InputError):
        return study_of(case | {"repeats": "nobody", "by date": False, "method": method}, 20)[1]


def is_refused(case):
    chosen = [case[name] for name in ("task", "weights", "mode", "linker", "parties")]
    if study := agreed(*chosen, case["method"] in NEED_LABELS):
        with suppress(InputError):
            plan(study, method_named(case["method"]), choose_engine(case["engine"]))
            return False
    return True


def pairs_of(case):
    return set(itertools.combinations(case.items(), 2))


@cache
def covering():
    """Studies that run, chosen greedily; and the pairs that are in no study that could."""
    rng, planned = random.Random(0), [n for n in SETTINGS if n not in ("repeats", "by date")]
    cases = [
        dict(zip(planned, v, strict=True))
        for v in itertools.product(*(SETTINGS[n] for n in planned))
    ]
    allowed = [
        {name: (case | {"repeats": repeats, "by date": by_date})[name] for name in SETTINGS}
        for case in cases
        if not is_refused(case)
        for repeats, by_date in itertools.product(SETTINGS["repeats"], SETTINGS["by date"])
    ]
    rng.shuffle(allowed)
    pairs = [pairs_of(case) for case in allowed]
    left, chosen = set().union(*pairs), []
    every = {
        ((a, x), (b, y))
        for a, b in itertools.combinations(SETTINGS, 2)
        for x, y in itertools.product(SETTINGS[a], SETTINGS[b])
    }
    refused = every - left
    while left:
        best = max(range(len(allowed)), key=lambda at: len(pairs[at] & left))
        chosen.append(allowed[best])
        left -= pairs[best]
    return chosen, refused


def calibration(task, predicted, due, weights):
    """Predicted over expected, and the slope of the expected label on the prediction."""
    ratio = np.average(predicted, weights=weights) / np.average(due, weights=weights)
    if task == "regression":
        return ratio, np.polyfit(predicted, due, 1, w=np.sqrt(weights))[0]
    odds = np.tile(logit(np.clip(predicted, 1e-6, 1 - 1e-6)), 2)[:, None]
    sides, shares = np.arange(len(odds)) < len(due), np.r_[weights * due, weights * (1 - due)]
    return ratio, LogisticRegression(C=1e6).fit(odds, sides, shares).coef_.item()


def faults(case, seed, folder):
    """One that links the right people must be near the true join; any other, the lead's own.

    A published learner is weaker than either by its nature, so it is held to its own direction.
    """
    table, study = study_of(case, PEOPLE, seed)
    method = method_named(name := case["method"])
    plain = "local"
    if method.linked and not method.private and case["linker"] != "cosine":
        plain = "ideal-trees" if method.flexible else "ideal"
    if case["linker"] == "cosine" and method.federated and name not in ON_LOOK_ALIKES:
        train(study, name, engine=case["engine"], out=folder)
        with pytest.raises(InputError, match=r"only look alike|the means to read them"):
            predict(study, folder)
        return []
    results = compare(study, [name, plain], engine=case["engine"], out=folder)
    if name in results.skipped:
        return [f"{case}: {results.skipped[name]}"]
    scores = pd.read_csv(folder / "scores.csv")
    rows = table.set_index("row").loc[scores.id]
    predicted = scores[f"{name}:top" if case["task"] == "multiclass" else name].to_numpy()
    ratio, slope = calibration(case["task"], predicted, rows.due.to_numpy(), rows.w.to_numpy())
    gains = results.to_frame().net_gain
    behind = gains[plain] - gains[name]
    if name in PUBLISHED:
        opened = study.replace(privacy={"blind_solve": False})
        behind = abs(
            compare(opened, [name], engine="clear").methods[name].auc - results.methods[name].auc
        )
    right = 0.9 <= ratio <= 1.1 and 0.8 <= slope <= 1.25 and behind <= 0.02
    return [] if right else [f"{case}: mean {ratio:.2f}, slope {slope:.2f}, behind {behind:.3f}"]


@pytest.fixture(autouse=True)
def short_keys(monkeypatch):
    monkeypatch.setattr(ProtocolStrategy, "key_bits", 512)


@pytest.mark.slow
@pytest.mark.parametrize("method", SETTINGS["method"])
def test_every_pair_of_settings_that_runs_is_right(tmp_path, method):
    cases = [(case, seed) for seed, case in enumerate(covering()[0]) if case["method"] == method]
    assert cases
    assert [fault for case in cases for fault in faults(*case, tmp_path)] == []


@pytest.mark.slow
@pytest.mark.parametrize("weights", SETTINGS["weights"])
@pytest.mark.parametrize("task", SETTINGS["task"])
def test_trees_between_two_parties_are_right_for_every_label(tmp_path, task, weights):
    case = {"task": task, "weights": weights, "repeats": "both", "mode": "two", "parties": 2}
    case |= {"engine": "paillier", "method": "linked-trees", "linker": "keys", "by date": weights}
    assert faults(case, 0, tmp_path) == []


@pytest.mark.slow
def test_the_plan_refuses_only_pairs_that_a_method_or_two_parties_cannot_serve():
    kinds = {(first[0], second[0]) for first, second in covering()[1]}
    with_method = {("task", "method"), ("weights", "method"), ("mode", "method")}
    assert kinds == with_method | {("method", "linker"), ("mode", "parties")}
