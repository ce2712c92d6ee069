"""``fedvrl check`` and a real run agree on whether a method can run, on randomly drawn studies."""

from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest

from fedvrl import InputError, Study, methods
from fedvrl.advice.review import review
from simulations.federation import Federation, load_tables
from strategies import strategy_for

STUDIES, FIRST, OFTEN, KEY_BITS = 420, 100, 20, 512
FEDERATED = methods.names(lambda method: method.federated)
NAMES = ("bank", "insurer", "telco")
LEVELS = [f"v{level}" for level in range(38)]
WIDTHS = {"constant": (0, 0), "narrow": (1, 0), "usual": (4, 0), "wide": (3, 7)}
"""A partner's numbers, and its columns of 38 levels."""

REFUSALS = {
    *("task", "two-parties", "linker", "nothing-to-link-on", "labels"),
    *("wild-value", "weight"),
    *("public-bounds", "too-wide", "too-narrow", "too-few-rows", "too-few-links", "small-group"),
}
CHOICES = {
    "task": {"binary": 6, "regression": 2, "multiclass": 2},
    "weight": {False: 3, True: 1},
    "lead hosts": {False: 1, True: 2},
    "engine": {"paillier": 3, "shares": 1, "clear": 1},
    "linker": {"keys": 4, "clk": 1, "exact": 1, "cosine": 1, "no identifiers": 1},
    "width": {"constant": 1, "narrow": 2, "usual": 8, "wide": 1},
    "parties": {2: 3, 3: 1},
    "blind solve": {False: 1, True: 2},
    "rows": {8: 1, 26: 1, 120: 8},
    "labels everywhere": {False: 1, True: 1},
    "public columns": {False: 1, True: 2},
}


def drawn(seed):
    rng = np.random.default_rng(seed)
    case = {
        name: list(odds)[rng.choice(len(odds), p=np.divide([*odds.values()], sum(odds.values())))]
        for name, odds in CHOICES.items()
    }
    if case["lead hosts"]:
        case["parties"] = 2
    if case["width"] == "wide" and case["rows"] == 120:
        case["rows"] = 600  # enough for its terms, so that only the width can refuse it
    return case


def study_of(case, seed):
    """Every party has the same people, with a clean code, so the links are known beforehand."""
    rng, rows = np.random.default_rng(seed), case["rows"]
    everyone = {"code": [f"P{n:05}" for n in rng.permutation(10**5)[:rows]]}
    everyone |= {name: rng.uniform(-3, 3, rows).round(3) for name in ("age", "size")}
    label = {
        "binary": rng.permutation(rows) % 2,
        "regression": rng.uniform(-3, 3, rows).round(3),
        "multiclass": np.take(["a", "b", "c"], rng.permutation(rows) % 3),
    }[case["task"]]
    columns = {name: {"bounds": [-3, 3]} for name in ("age", "size", "y")}
    parties = {}
    for name in NAMES[: case["parties"]]:
        numbers, categories = WIDTHS[case["width"] if name == "insurer" else "usual"]
        own = {f"{name}{n}": rng.uniform(-3, 3, rows).round(3) for n in range(numbers)}
        own = own or {f"{name}0": np.ones(rows)}
        columns |= {column: {"bounds": [-3, 3]} for column in own}
        for n in range(categories):
            own[f"kind{n}"] = np.take(LEVELS, rng.permutation(rows) % len(LEVELS))
            columns[f"kind{n}"] = {"categories": LEVELS}
        if labelled := name == "bank" or case["labels everywhere"]:
            own["y"] = label
        if name == "bank" and case["weight"]:
            own["w"] = rng.uniform(0.5, 2, rows).round(2)
        parties[name] = {"data": pd.DataFrame(everyone | own), "labels": labelled}
    if case["task"] != "regression":
        del columns["y"]
    linkage = {"method": case["linker"], "identifiers": ["code"]}
    return Study(
        label="y",
        task=case["task"],
        holdout=0,
        shared=["age", "size"],
        weight="w" if case["weight"] else None,
        coordinator="bank" if case["lead hosts"] else None,
        linkage={} if case["linker"] == "no identifiers" else linkage,
        privacy={"blind_solve": case["blind solve"]},
        trees={"count": 3, "depth": 2},
        columns=columns if case["public columns"] else {},
        parties=parties,
    )


def refusal_of_run(study, tables, method, engine, folder):
    """Any failure other than a refusal of the input fails the test."""
    try:
        strategy = strategy_for(study, method, engine)
        strategy.key_bits = KEY_BITS
        Federation(study, folder, tables).run(strategy)
    except InputError as refusal:
        return refusal
    return None


@cache
def checked(seed):
    case = drawn(seed)
    study = study_of(case, seed)
    return case, study, review(study, None, ",".join(FEDERATED), case["engine"]).methods


def require_agreement(seed, folder):
    case, study, outlooks = checked(seed)
    tables = load_tables(study)
    for method in FEDERATED:
        said = outlooks[method].refusal or outlooks[method].doubt  # no guess here: all are linked
        met = refusal_of_run(study, tables, method, case["engine"], folder)
        assert (said is None) == (met is None), f"{case} {method}: {said!r}, but {met!r}"
        assert met is None or met.code in REFUSALS


@cache
def telling():
    """The first studies, and each later one with a refusal or a run that is still rare."""
    seen, seeds = Counter(), []
    for seed in range(STUDIES):
        said = {m: own.refusal or own.doubt for m, own in checked(seed)[2].items()}
        kinds = {refusal.code if refusal else method for method, refusal in said.items()}
        if seed < FIRST or any(seen[kind] < OFTEN for kind in kinds):
            seen.update(kinds)
            seeds.append(seed)
    return seeds


@pytest.mark.slow
@pytest.mark.parametrize("part", range(FIRST))
def test_check_and_the_run_agree_on_many_studies(part, tmp_path):
    for seed in telling()[part::FIRST]:
        require_agreement(seed, tmp_path / str(seed))


@pytest.mark.slow
def test_the_studies_reach_every_kind_of_refusal_and_let_every_method_run():
    outlooks = [item for seed in telling() for item in checked(seed)[2].items()]
    said = [(method, outlook.refusal or outlook.doubt) for method, outlook in outlooks]
    runs = Counter(method for method, refusal in said if not refusal)
    assert min(runs[method] for method in FEDERATED) >= OFTEN
    assert {refusal.code for _, refusal in said if refusal} == REFUSALS
