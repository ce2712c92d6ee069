"""``linked-logistic`` against statsmodels on the joined table."""

import logging

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.genmod import families

from fedvrl import InputError, Model, Study, predict, train
from fedvrl.advice.review import review
from fedvrl.crypto.sharing.circuit import Circuit
from fedvrl.crypto.sharing.functions import MATRIX_UNIT, solve
from fedvrl.crypto.sharing.program import Program
from fedvrl.crypto.sharing.twin import run_in_clear
from fedvrl.learning.logistic import Estimates
from fedvrl.privacy.disclosure import COORDINATOR
from simulations.federation import Federation
from simulations.training import train_into
from strategies import strategy_for

METHOD = "linked-logistic"


def people(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "key": [f"K{i:05}" for i in range(rows)],
            "age": rng.integers(18, 80, rows),
            "debt": 1000 * rng.normal(size=rows),
            "smoker": (rng.random(rows) < 0.1).astype(int),
            "plan": rng.choice(["basic", "gold", "silver"], rows, p=[0.6, 0.15, 0.25]),
            "noise": rng.logistic(size=rows),
        }
    )
    table["risk"] = (
        0.03 * table.age + table.debt / 900 + 1.5 * table.smoker - (table.plan == "gold")
    )
    return table.assign(y=(table.risk + table.noise > 2.5).astype(int))


def study_of(table, lead=("age",), partners=(("debt", "smoker", "plan"),), **settings):
    parties = {"a": {"data": table[["key", "y", *lead]], "labels": True}}
    for name, columns in zip("bc", partners, strict=False):
        parties[name] = {"data": table[["key", *columns]].drop_duplicates("key")[::-1]}
    linkage = {"method": "exact", "identifiers": ["key"]}
    return Study(label="y", holdout=0, linkage=linkage, parties=parties, **settings)


def assert_agrees(model, fitted, errors=None):
    ours = model.summary().dropna(subset="standard_error").set_index("term")
    errors = fitted.bse if errors is None else errors
    theirs = pd.DataFrame({"value": fitted.params, "error": errors}).drop("Intercept")
    theirs.index = theirs.index.str.replace(r"\[T\.(\w+)\]", r" = \1", regex=True)
    assert set(ours.index) == set(theirs.index)
    assert ((ours.coefficient - theirs.value).abs() / theirs.error).max() < 0.05
    assert (ours.standard_error / theirs.error - 1).abs().max() < 0.02


FORMULA = "y ~ age + debt + smoker + plan"


def test_it_is_maximum_likelihood_on_shares_and_in_the_clear(tmp_path):
    table = people()
    study = study_of(table, partners=(("debt", "plan"), ("smoker",)))
    outcome = train_into(study, METHOD, "paillier", tmp_path)
    model, fitted = Model.load(tmp_path), smf.logit(FORMULA, table).fit(disp=0)
    assert_agrees(model, fitted)
    assert outcome.rounds <= 200 and not outcome.warnings
    np.testing.assert_allclose(model.predict_proba(table)[:, 1], fitted.predict(table), atol=2e-3)
    pd.testing.assert_frame_equal(model.summary(), train(study, METHOD, engine="clear").summary())
    scores = predict(study, tmp_path)
    np.testing.assert_allclose(scores.score, model.decision_function(table), atol=0.02)


def test_a_number_gets_least_squares_and_the_larger_of_two_standard_errors():
    table = people(400).assign(y=lambda t: 5e4 + 3000 * (t.risk + t.noise * (1 + 2 * t.smoker)))
    model = train(study_of(table, task="regression"), METHOD, engine="clear")
    fitted = smf.ols(FORMULA, table).fit()
    ratio = fitted.HC0_se / fitted.bse
    assert ratio["smoker"] > 1.5 and ratio.min() < 0.95
    assert_agrees(model, fitted, np.maximum(fitted.bse, fitted.HC0_se))
    np.testing.assert_allclose(model.predict(table), fitted.predict(table), rtol=1e-3)


def test_weights_get_the_sandwich_estimate():
    table = people().assign(w=np.random.default_rng(1).lognormal(size=1500))
    model = train(study_of(table, lead=("age", "w"), weight="w"), METHOD, engine="clear")
    binomial = families.Binomial()
    assert_agrees(
        model, smf.glm(FORMULA, table, family=binomial, var_weights=table.w).fit(cov_type="HC0")
    )


@pytest.mark.slow
def test_the_rows_of_a_person_are_one_cluster():
    rng, once = np.random.default_rng(2), people(600)
    table = once.loc[rng.permutation(once.index.repeat(rng.integers(1, 7, 600)))].reset_index(
        drop=True
    )
    table["age"] = rng.integers(18, 80, len(table))
    model = train(study_of(table), METHOD, engine="shares")
    clusters = {"groups": table.key.factorize()[0], "use_correction": False}
    assert_agrees(
        model, smf.logit(FORMULA, table).fit(disp=0, cov_type="cluster", cov_kwds=clusters)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "column"),
    [
        ({"y": lambda t: (t.debt > 0).astype(int)}, "debt"),
        ({"y": lambda t: t.y * (1 - t.smoker)}, "smoker"),
        ({"debt": lambda t: 3 * t.age}, "debt"),
        ({"debt": lambda t: 7 * t.smoker}, "debt"),
    ],
    ids=["separated", "one level separated", "collinear", "collinear at one party"],
)
def test_what_the_data_leave_open_is_finite_and_named(change, column, caplog):
    with caplog.at_level(logging.WARNING):
        summary = train(study_of(people().assign(**change)), METHOD, engine="clear").summary()
    assert np.isfinite(summary.coefficient).all()
    assert summary.set_index("term").loc[column, ["low", "high"]].prod() < 0
    assert "collinear, or separate the classes" in caplog.text
    assert any(line.startswith("b: the data") and column in line for line in caplog.messages)


def test_each_party_is_opened_its_own_estimates_and_the_coordinator_nothing(tmp_path):
    study = study_of(people(300))
    federation = Federation(study, tmp_path, record=True)
    federation.run(strategy_for(study, METHOD))
    kinds = {sent.payload.kind for sent in federation.sent}
    assert not kinds & {"deliver-weights", "multiply-shares", "released-masks", "clear-rows"}
    finishing = [sent for sent in federation.sent if sent.payload.kind == "finish-circuit"]
    words = {sent.receiver: sum(map(len, sent.payload.arrays)) // 8 for sent in finishing}
    assert words == {"a": 5 * 2, "b": 5 * 6} and COORDINATOR not in words


def test_an_unused_term_is_opened_as_zeros(tmp_path, monkeypatch):
    """Its variance would give a partner the joint model's residual variance."""
    opened, read = [], Estimates.read
    monkeypatch.setattr(Estimates, "read", lambda *a: opened.append(a[0]) or read(*a))
    train(
        study_of(people(300).assign(y=lambda t: t.risk + t.noise), task="regression"),
        METHOD,
        engine="clear",
    )
    assert [bool(term.any()) for term in opened[1][:4].T] == [True, True, False, True, True, False]


def test_a_row_that_decides_a_column_is_refused_until_the_study_bounds_it():
    table = people(300)
    table.loc[0, "debt"] = 1e6
    with pytest.raises(InputError, match='"debt"') as refusal:
        train(study_of(table), METHOD, engine="clear")
    assert (
        refusal.value.code == review(study_of(table)).methods[METHOD].refusal.code == "wild-value"
    )
    train(study_of(table, columns={"debt": {"bounds": [-3, 3]}}), METHOD, engine="clear")


def test_the_rare_exposure(public_data):
    folder = public_data / "troubles" / "rare-exposure"
    table = pd.read_csv(folder / "a.csv").merge(pd.read_csv(folder / "b.csv"), on="key")
    model = train(folder, METHOD, engine="clear")
    assert_agrees(model, smf.logit("y ~ u + exposed", table).fit(disp=0))
    assert model.summary().set_index("term").odds_ratio["exposed"] == pytest.approx(5.9, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_system_is_solved_as_numpy_solves_it(seed):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(8, 8)))[0]
    matrix, right = rotation * np.geomspace(1e-4, 1, 8) @ rotation.T, rng.normal(size=(8, 2))
    circuit = Circuit(8)
    a, b = circuit.input("a", (8, 8)) / MATRIX_UNIT, circuit.input("b", (8, 2)) / MATRIX_UNIT
    solved, _ = solve(a, b, 10, 0.002)
    circuit.keep("x", solved)
    inputs = {
        n: np.rint(v * MATRIX_UNIT).astype(np.int64) for n, v in {"a": matrix, "b": right}.items()
    }
    found, due = (
        run_in_clear(Program(circuit), inputs)["x"] / MATRIX_UNIT,
        np.linalg.solve(matrix, right),
    )
    assert np.linalg.norm(found - due) < 0.01 * np.linalg.norm(due)
