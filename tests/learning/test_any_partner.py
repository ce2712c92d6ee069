"""A model uses whichever partners know the person, in training, scoring and evaluation."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from clients.party import ScoringContext
from fedvrl import InputError, Model, Study, compare, predict
from fedvrl.advice.review import review
from fedvrl.evaluation.quality import PartnerValue, Values
from fedvrl.evaluation.results import Evaluation, Verdict
from fedvrl.evaluation.value import to_drop
from fedvrl.linkage.patterns import ABSENT, presence, without_rare_patterns
from fedvrl.messages.index import IndexParts
from fedvrl.messages.join import BeginJoin
from fedvrl.messages.scoring import DeliverScores
from simulations.federation import Federation
from simulations.prediction import scoring_federation
from strategies.scoring import EvaluationStrategy, ScoringStrategy
from strategies.training import strategy_for
from tests.learning.studies import fitted

COLUMNS = {"telco": ["calls", "plan"], "shop": ["basket"], "gym": ["visits"]}


def people(rows=500, task="binary", seed=0, shares=(0.7, 0.5, 0.4)):
    """``calls`` repeats much of ``income``, and the shop's customers are the riskier."""
    rng = np.random.default_rng(seed)
    income, news, basket, visits = rng.normal(size=(4, rows))
    table = pd.DataFrame({"income": income, "calls": income + news, "basket": basket})
    table = table.assign(visits=visits, plan=rng.choice(["a", "b", "c"], rows))
    table["key"] = [f"K{row:05}" for row in range(rows)]
    for name, share in zip(COLUMNS, shares, strict=True):
        table[f"{name}.linked"] = rng.random(rows) < share
    risk = 1.5 * table.calls - 0.5 * income + 0.3 * basket + table["shop.linked"] - 1.5
    risk += rng.logistic(size=rows)
    labels = {"binary": 1 * (risk > 0), "multiclass": np.digitize(risk, [-2, 0.5])}
    return table.assign(y=labels.get(task, 1000 + 50 * risk), weight=rng.integers(1, 4, rows))


def study_of(table, task="binary", partners=tuple(COLUMNS), **settings):
    own = ["key", "income", "y", *filter(None, [settings.get("weight")])]
    parties = {"bank": {"data": table[own], "labels": True}}
    for name in partners:
        known = table[table[f"{name}.linked"]].drop_duplicates("key")
        parties[name] = {"data": known[["key", *COLUMNS[name]]]}
    linkage = {"method": "exact", "identifiers": ["key"]}
    settings = {"holdout": 0, "basis": "linear", **settings}
    return Study(label="y", task=task, linkage=linkage, parties=parties, **settings)


def marks(table):
    return table[[f"{name}.linked" for name in COLUMNS]].to_numpy()


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("binary", {}),
        pytest.param("binary", {"privacy": {"blind_solve": False}}, marks=pytest.mark.slow),
        pytest.param("regression", {"weight": "weight"}, marks=pytest.mark.slow),
        pytest.param("multiclass", {}, marks=pytest.mark.slow),
    ],
)
def test_every_engine_gives_one_model_and_predict_gives_its_scores(tmp_path, task, settings):
    table = people(300, task)
    table = pd.concat([table, table[:30]], ignore_index=True)
    study = study_of(table, task, **settings)
    plain, *others = (
        fitted(study, tmp_path / engine, engine)[0].decision_function(table)
        for engine in ("clear", "paillier", "shares")
    )
    for scores in others:
        np.testing.assert_allclose(scores, plain, rtol=1e-5, atol=1e-5)
    scored = predict(study, tmp_path / "shares")
    assert (scored.linked == marks(table).any(axis=1)).all()
    if task == "multiclass":
        found = Model.load(tmp_path / "shares").predict_proba(table).max(axis=1)
        np.testing.assert_allclose(scored.probability, found, atol=0.015)
    else:
        column, step = ("score", 0.01) if task == "binary" else ("prediction", 1)
        np.testing.assert_allclose(scored[column], plain, atol=1.51 * step)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
def test_the_open_solve_and_the_true_join_give_the_blind_model(tmp_path, task):
    table = people(3000, task)
    study = study_of(table, task, holdout=0.25)
    study = study.replace(
        parties={
            name: {"data": own.data.assign(who=own.data.key), "truth": "who", "labels": own.labels}
            for name, own in study.parties.items()
        }
    )
    found = []
    for privacy in {}, {"blind_solve": False}:
        compare(study.replace(privacy=privacy), "ideal,linked", engine="clear", out=tmp_path)
        scores = pd.read_csv(tmp_path / "scores.csv").query("is_linked")
        found += [scores.filter(regex=f"^{name}").to_numpy() for name in ("ideal", "linked")]
    assert all(np.abs(each - found[0]).max() < 0.06 * found[0].std() for each in found)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linked", "linked-trees"])
def test_every_pattern_of_presence_is_calibrated(tmp_path, method):
    model, new = (
        fitted(study_of(people(20_000)), tmp_path, "clear", method)[0],
        people(80_000, seed=1),
    )
    new["score"] = model.decision_function(new)
    for _, rows in new.groupby([f"{name}.linked" for name in COLUMNS]):
        assert abs(expit(rows.score).mean() - rows.y.mean()) < 0.03
        for half in (rows[rows.income > 0], rows[rows.income <= 0]):
            assert abs(expit(half.score).mean() - half.y.mean()) < 0.05


@pytest.mark.slow
def test_linked_logistic_is_the_missing_indicator_regression(tmp_path):
    from sklearn.linear_model import LogisticRegression

    table = people(4000)
    model, _ = fitted(study_of(table), tmp_path, "clear", "linked-logistic")
    table = table[marks(table).any(axis=1)]
    blocks = [pd.get_dummies(table[own], drop_first=True).assign(one=1) for own in COLUMNS.values()]
    x = np.hstack([own.to_numpy(float) * marks(table)[:, [at]] for at, own in enumerate(blocks)])
    x = np.column_stack([table.income, x])
    due = LogisticRegression(C=1e9, tol=1e-9).fit(x, table.y).decision_function(x)
    np.testing.assert_allclose(model.decision_function(table), due, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linked-trees", "linked-logistic"])
def test_circuits_score_whoever_one_partner_knows(tmp_path, method):
    table = people(900)
    table = pd.concat([table, table[:50]], ignore_index=True)
    study = study_of(table)
    model, _ = fitted(study, tmp_path, "shares", method)
    scored = predict(study, tmp_path)
    assert (scored.linked == marks(table).any(axis=1)).all()
    np.testing.assert_allclose(scored.score, model.decision_function(table), atol=0.0151)


@pytest.mark.slow
def test_a_left_join_needs_no_marks_and_an_earlier_model_still_needs_every_partner(tmp_path):
    table = people(300)
    study = study_of(table)
    model, _ = fitted(study, tmp_path)
    joined = study.parties["bank"].data
    for name in COLUMNS:
        joined = joined.merge(study.parties[name].data, how="left", on="key")
    np.testing.assert_allclose(model.decision_function(joined), model.decision_function(table))
    for path in tmp_path.glob("*.part.json"):
        part = json.loads(path.read_text())
        del part["any_partner"], part["checksum"], part["joint"]["substitutes"]
        path.write_text(json.dumps(part))
    assert (predict(study, tmp_path).linked == marks(table).all(axis=1)).all()


def test_no_party_is_sent_which_partners_know_a_person(tmp_path):
    table = people(300)
    study = study_of(table)
    _, training = fitted(study, tmp_path, "shares")
    for sent in (each for each in training.sent if isinstance(each.payload, BeginJoin)):
        told = sent.payload
        assert told.counted % 10 == 0 and told.absent % (told.links // 4 + 1) == 0
    tables = {name: party.table for name, party in training.parties.items()}
    scoring = scoring_federation(study, tmp_path, tables, lambda _: None, record=True)
    strategy = ScoringStrategy(study)
    scoring.run(strategy)
    [sums] = [each.payload.sums for each in scoring.sent if isinstance(each.payload, DeliverScores)]
    [blanks] = {e.payload.blanks for e in scoring.sent if isinstance(e.payload, IndexParts)}
    for name in COLUMNS:  # a blank's position is as distinct and as uniform as a person's
        positions, size = sums.positions[name], len(tables[name])
        assert len(set(positions)) == len(positions)
        assert abs(np.mean(positions < size) - size / (size + blanks)) < 0.1
    for sent in training.sent + scoring.sent:
        if (choice := getattr(sent.payload, "choice", None)) is not None:
            assert abs(np.unpackbits(choice.view(np.uint8)).mean() - 0.5) < 0.02


def knowing(table, name, known, task="binary", **settings):
    """A study in which this partner has only those of the lead's people, and many strangers."""
    table[f"{name}.linked"] = known
    study = study_of(table, task, **settings)
    strangers = people(200, seed=1).assign(key=lambda t: "S" + t.key)[["key", *COLUMNS[name]]]
    own = pd.concat([study.parties[name].data, strangers])
    return study.replace(parties={**study.parties, name: {"data": own}})


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_is_left_out(name, table, study, folder):
    model = Model.load(folder)
    assert {part.left_out for part in model.parts.values()} == {(name,)}
    scores, scored = model.decision_function(table), predict(study, folder)
    others = table.assign(**{f"{name}.linked": False})
    np.testing.assert_array_equal(scores, model.decision_function(others))
    assert (scored.linked == marks(others).any(axis=1)).all()
    if study.task == "binary":
        np.testing.assert_allclose(scored.score, scores, atol=0.0151)
    return model


@pytest.mark.parametrize(
    ("name", "count", "method", "engine", "settings"),
    [
        ("telco", 3, "linked", "shares", {}),
        slow("gym", 0, "linked", "paillier", {}),
        slow("gym", 3, "linked", "clear", {"privacy": {"blind_solve": False}}),
        slow("telco", 0, "linked-logistic", "shares", {}),
        slow("telco", 3, "linked-trees", "shares", {"trees": {"count": 3, "depth": 2}}),
    ],
)
def test_a_partner_with_too_few_links_is_left_out(tmp_path, name, count, method, engine, settings):
    table = people(400)
    study = knowing(table, name, table.index < count, **settings)
    _, training = fitted(study, tmp_path, engine, method)
    model = assert_is_left_out(name, table, study, tmp_path)
    assert 0 in [e.payload.counted for e in training.sent if isinstance(e.payload, BeginJoin)]
    if method != "linked-trees":
        assert not model.parts[name].joint.share(table).any()
        rest = study.replace(parties={n: p for n, p in study.parties.items() if n != name})
        due = fitted(rest, tmp_path / "rest", "clear", method)[0].decision_function(table)
        known = np.delete(marks(table), list(COLUMNS).index(name), axis=1).any(axis=1)
        np.testing.assert_allclose(model.decision_function(table)[known], due[known], atol=0.02)


@pytest.mark.parametrize(
    ("task", "method", "engine"),
    [
        ("binary", "linked", "clear"),
        slow("binary", "linked", "paillier"),
        slow("binary", "linked-logistic", "shares"),
        slow("multiclass", "linked", "shares"),
    ],
)
def test_a_partner_whose_people_nearly_all_have_one_label_is_left_out(
    tmp_path, task, method, engine
):
    table = people(400, task)
    known = table["telco.linked"] & ((table.y == 0) | (table.index < 10))
    study = knowing(table, "telco", known, task, partners=("telco", "shop"))
    fitted(study, tmp_path, engine, method)
    model = assert_is_left_out("telco", table.assign(**{"gym.linked": False}), study, tmp_path)
    assert not model.parts["telco"].joint.share(table).any()
    assert model.parts["shop"].joint.share(table).any()


@pytest.mark.slow
def test_a_partner_with_too_many_columns_for_its_links_is_left_out(tmp_path):
    table = people(400)
    table["gym.linked"] = table.index < 70
    table = table.join(pd.DataFrame(np.random.default_rng(1).random((400, 40))).add_prefix("x"))
    study = study_of(table)
    gym = table[:70].filter(regex="^(key|x)")
    study = study.replace(parties={**study.parties, "gym": {"data": gym}})
    assert not review(study, None, "linked", "clear").methods["linked"].doubt
    fitted(study, tmp_path)
    assert_is_left_out("gym", table, study, tmp_path)


def test_a_partner_under_its_own_min_links_is_left_out_until_none_is_left(tmp_path):
    federation = Federation(study := study_of(people(300)), tmp_path)

    def run(*strict):
        for party in map(federation.parties.get, strict):
            party.consent = replace(party.consent, min_links=290)
        return federation.run(strategy_for(study, "linked", "clear"))

    assert any("gym was left out" in each and "min_links" in each for each in run("gym").warnings)
    with pytest.raises(InputError, match=r"too few links with telco.* with shop.* with gym"):
        run("telco", "shop")


@pytest.mark.slow
@pytest.mark.parametrize("few", ["links", "of one label"])
def test_a_useless_candidate_does_not_cost_the_answer(tmp_path, few):
    table = people(3000)
    known = table.index < 12 if few == "links" else (table.index < 150) & (table.y == 0)
    study = knowing(table, "gym", known, holdout=0.3, partners=("gym", "telco"))
    results = compare(study, ["local", "linked"], engine="clear")
    assert (results.verdict.answer, results.verdict.drop) == ("worth it", ("gym",))
    assert results.value.parties["gym"].value == 0
    federation = Federation(study, tmp_path)
    federation.run(strategy_for(study, "linked", "clear"))
    for party in federation.parties.values():
        party.scoring = ScoringContext(lambda _: tmp_path)
    found = federation.run(EvaluationStrategy(study, ["local", "linked"])).value.qualities["linked"]
    assert found.auc_deployed == pytest.approx(results.methods["linked"].auc_deployed, abs=0.006)
    assert found.value.parties["gym"].value == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("method", ["linked", slow("linked-logistic")])
def test_check_and_the_run_both_leave_out_a_short_file(tmp_path, method):
    table = people(300)
    study = study_of(table.assign(**{"gym.linked": table.index < 12}))
    outlook = review(study, None, method, "clear").methods[method]
    assert not (outlook.refusal or outlook.doubt) and "leaves out gym" in outlook.remark
    assert fitted(study, tmp_path, "clear", method)[0].parts["bank"].left_out == ("gym",)


def test_a_class_that_is_rare_at_one_partner_is_pooled(tmp_path):
    table = people(500, "multiclass")
    table["gym.linked"] &= (table.y != 2) | (table.index < 20)
    model, _ = fitted(study_of(table, "multiclass"), tmp_path)
    assert len(set(model.parts["gym"].joint.coefficients[0].value)) == 2


def test_open_moments_need_enough_people_whom_every_partner_knows(tmp_path):
    table = people(300)
    table["gym.linked"] = ~table["shop.linked"] | (table.index < 8)
    with pytest.raises(InputError, match="every partner is in"):
        fitted(study_of(table, privacy={"blind_solve": False}), tmp_path)
    fitted(study_of(table), tmp_path)


@pytest.mark.parametrize("partners", [2, 4, 10])
def test_no_pattern_in_training_is_rare_and_no_partner_is_squeezed_out(partners):
    known = np.random.default_rng(0).random((partners, 4000)) < 0.4
    known[0, 3:] |= known[1, 3:]
    known[:2, :3] = [[False], [True]]
    rows = {"lead": np.arange(4000)} | dict(enumerate(np.where(known, np.arange(4000), ABSENT)))
    kept = presence(without_rare_patterns(rows, rows["lead"], 20))
    sizes = np.unique(kept, axis=0, return_counts=True)[1]
    assert sizes.min() >= 20 and len(sizes) <= 127
    assert (kept.sum(axis=0) > 0.5 * known.sum(axis=1)).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["linked", "linked-trees", "linked-logistic", "dp-linked"])
def test_the_evaluation_on_shares_measures_each_model_by_its_own_rule(tmp_path, method):
    bounds = {name: {"bounds": [-4, 4]} for name in ("income", "calls", "basket", "visits")}
    columns = bounds | {"plan": {"categories": ["a", "b", "c"]}}
    study = study_of(people(6000), holdout=0.4, columns=columns, positive="1")
    plain = compare(study, ["local", method], engine="clear").methods[method]
    federation = Federation(study, tmp_path)
    federation.run(strategy_for(study, method, "clear"))
    for party in federation.parties.values():
        party.scoring = ScoringContext(lambda _: tmp_path)
    found = federation.run(EvaluationStrategy(study, ["local", method])).value.qualities[method]
    assert found.auc_deployed == pytest.approx(plain.auc_deployed, abs=0.006)
    assert found.auc == pytest.approx(plain.auc, abs=0.006)


@pytest.mark.slow
def test_what_one_partners_presence_says_is_not_put_down_to_anothers_columns(tmp_path):
    table = people(3000, "regression")
    table["y"] += 100 * table["shop.linked"]
    model, _ = fitted(study_of(table, "regression"), tmp_path, "clear")
    errors = (table.y - model.predict(table))[marks(table).any(axis=1)]
    by_pattern = errors.groupby([table[f"{name}.linked"] for name in COLUMNS])
    assert (by_pattern.mean().abs() < 3 * by_pattern.sem()).all()


def test_where_every_partner_may_be_worth_nothing_none_is_picked_to_drop():
    def dropped(answer, left_out=(), **values):
        each = {
            n: PartnerValue(value=v, low=v - 0.01, high=v + 0.01, coverage=1)
            for n, v in values.items()
        }
        verdict = Verdict(answer=answer, method="linked", reason="", min_gain=0.01)
        rows = Evaluation(rows=1000, positives=500, held_out=2000, joined_by="truth", cases=500)
        return to_drop(verdict, Values(parties=each), rows, left_out)

    assert dropped("cannot tell", weak=0.0029, noise=0.003) == ()
    assert dropped("cannot tell", good=0.009, noise=0.003) == ("noise",)
    assert dropped("cannot tell", ["tiny"], weak=-0.001, tiny=0) == ("tiny",)
