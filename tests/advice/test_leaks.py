"""A column that gives the label away stops "worth it", wherever the run starts."""

import logging

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study
from fedvrl.advice import pitfalls
from simulations import compare, train
from simulations.federation import Federation, load_tables
from strategies import strategy_for
from strategies.scoring import EvaluationStrategy

KINDS = ("filled", "seldom filled", "blank", "zero", "date", "level", "flag", "echo")


def giveaway(kind, won, rng):
    """A column that is written after the outcome, or with no ``kind`` a strong and honest one."""
    size, amounts = len(won), rng.lognormal(6, 1, len(won)).round(2)
    chances = (0.55, 0.003) if kind == "seldom filled" else (rng.uniform(0.9, 0.98), 0.005)
    marked = rng.random(size) < np.where(won, *chances)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, size), "D")
    return {
        "filled": np.where(marked, amounts, np.nan),
        "seldom filled": np.where(marked, amounts, np.nan),
        "blank": np.where(marked, None, rng.choice(["price", "timing", "rival"], size)),
        "zero": np.where(marked, amounts, 0),
        "date": np.where(marked, days.strftime("%Y-%m-%d"), None),
        "level": np.where(marked, "signed", rng.choice(["new", "called", "met"], size)),
        "flag": marked.astype(int),
        "echo": won + rng.normal(0, 0.2, size),
        None: np.where(rng.random(size) < 0.2 + 0.3 * won, np.nan, won + rng.normal(0, 0.6, size)),
    }[kind]


def study_with(kind, seed=0, *, at="shop", task="binary", size=3000, **settings):
    rng = np.random.default_rng(seed)
    own, theirs, u, v = rng.normal(size=(4, size))
    won = own + theirs + rng.logistic(size=size) > rng.uniform(0.5, 1.5)
    label = {
        "binary": won.astype(int),
        "regression": won * rng.uniform(50, 100, size),
        "multiclass": np.where(won, "won", rng.choice(["lost", "open"], size)),
    }[task]
    key = [f"k{number:05}" for number in range(size)]
    frames = {
        "bank": pd.DataFrame({"key": key, "own": own, "y": label}),
        "shop": pd.DataFrame({"key": key, "theirs": theirs, "u": u, "v": v}),
    }
    frames[at]["closing"] = giveaway(kind, won, rng)
    return Study(
        label="y",
        task=task,
        linkage={
            "method": "keys" if "coordinator" in settings else "exact",
            "identifiers": ["key"],
        },
        parties={
            "bank": {"data": frames["bank"], "labels": True},
            "shop": {"data": frames["shop"].sample(frac=0.9, random_state=seed)},
        },
        **settings,
    )


def named(leaks):
    return [(leak.party, leak.column) for leak in leaks]


@pytest.mark.parametrize("kind", [*KINDS, None])
def test_each_kind_is_found_at_either_party_and_an_honest_column_is_not(kind):
    for seed, at in enumerate(["bank", "shop"]):
        study = study_with(kind, seed, at=at, size=1500)
        assert named(pitfalls.leaks(study, load_tables(study))) == [(at, "closing")] * bool(kind)


@pytest.mark.parametrize(("usual", "share"), [(0, 0.4), (np.nan, 0.2)])
def test_an_amount_that_only_some_of_one_outcome_have_gives_it_away(usual, share):
    study, rng = study_with(None), np.random.default_rng(1)
    bank = study.parties["bank"].data
    marked = (bank["y"] == 1) & (rng.random(len(bank)) < share)
    bank["recovered"] = np.where(marked, rng.lognormal(6, 1, len(bank)), usual)
    assert named(pitfalls.leaks(study, load_tables(study))) == [("bank", "recovered")]


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_being_filled_gives_other_labels_away_too(task):
    study = study_with("filled", task=task, size=1500)
    assert named(pitfalls.leaks(study, load_tables(study))) == [("shop", "closing")]


@pytest.mark.slow
def test_the_verdict_waits_until_the_column_is_dropped_or_marked():
    study = study_with("filled")
    verdict = compare(study, "linked", engine="clear").verdict
    assert (verdict.answer, verdict.baseline is None) == ("cannot tell", False)
    assert '"closing" at shop' in verdict.reason
    assert "reaches min_gain" not in verdict.reason
    shop = study.parties["shop"].model_copy(update={"ignore": ("closing",)})
    for mended in (
        study.replace(columns={"Closing": {"known_in_advance": True}}),
        study.replace(parties=study.parties | {"shop": shop}),
    ):
        results = compare(mended, "linked", engine="clear")
        assert (results.verdict.answer, results.warnings) == ("worth it", ())


def test_training_gives_the_warnings_of_the_check(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fedvrl.train"), "handlers", [caplog.handler])
    train(study_with("zero", size=400), engine="clear")
    assert '"closing" gives the label away' in caplog.text


def evaluated(study, method, folder):
    """As on real nodes, where no role has both the labels and a partner's columns."""
    federation = Federation(study, folder)
    federation.run(strategy_for(study, method, "paillier" if study.coordinator else "shares"))
    return named(federation.run(EvaluationStrategy(study, [method])).value.leaks)


@pytest.mark.slow
def test_a_partner_that_has_rows_for_one_outcome_only_gives_it_away(tmp_path):
    study = study_with(None)
    won, shop = study.parties["bank"].data["y"], study.parties["shop"].data
    rows = shop[(won[shop.index] == 1) | (shop.index % 12 == 0)]
    study = study.replace(parties=study.parties | {"shop": {"data": rows}})
    assert compare(study, "linked", engine="clear").verdict.answer == "cannot tell"
    assert evaluated(study, "linked", tmp_path) == [("shop", "person_rows")]
    marked = study.replace(columns={"person_rows": {"known_in_advance": True}})
    assert compare(marked, "linked", engine="clear").verdict.answer == "worth it"


@pytest.mark.slow
@pytest.mark.parametrize("mode", [{}, {"coordinator": "bank"}], ids=["on shares", "two parties"])
@pytest.mark.parametrize("kind", [*KINDS, None])
def test_real_parties_find_a_partners_column(kind, mode, tmp_path):
    study = study_with(kind, 2, size=3000, **mode)
    assert evaluated(study, "linked", tmp_path) == [("shop", "closing")] * bool(kind)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "settings", "found"),
    [
        ("linked-trees", {"trees": {"count": 5}}, [("shop", "closing")]),
        ("linked", {"task": "regression"}, [("shop", "closing")]),
        ("linked", {"task": "multiclass"}, [("shop", "closing")]),
        ("linked", {"at": "bank"}, [("bank", "closing")]),
        ("linked", {"columns": {"closing": {"known_in_advance": True}}}, []),
    ],
)
def test_real_parties_find_it_for_any_model_and_label(method, settings, found, tmp_path):
    assert evaluated(study_with("filled", 3, **settings), method, tmp_path) == found
