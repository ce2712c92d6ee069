import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from fedvrl import InputError, Model
from fedvrl.two_party import ridge as ridge_module
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.line import LinkedTotals, Solved
from fedvrl.two_party.ridge import RidgeDesign
from tests import studies
from tests.privacy.leaks import Secrets, find_leaks
from tests.two_party import pair

UNSEEN = studies.table(200, seed=1)


def scores(folder):
    return Model.load(folder).decision_function(UNSEEN)


def with_a_number(rows=360):
    frame, rng = studies.table(rows), np.random.default_rng(0)
    frame["outcome"] = 40 + 0.03 * frame["x0"] - 0.02 * frame["x2"] + rng.normal(size=rows)
    return frame.assign(w=rng.uniform(0.5, 3, rows))


@pytest.mark.parametrize(
    "settings", [{"ridge": 0.75}, {"ridge": 0.05, "task": "regression", "frame": with_a_number()}]
)
def test_the_model_is_the_blind_solves_with_a_third_organisation(settings, tmp_path, monkeypatch):
    study = pair.study(**settings)
    secrets = Secrets(monkeypatch)
    run = pair.train(study, tmp_path)
    found = scores(tmp_path)
    pair.train(pair.with_a_third(study).replace(ridge=run.outcome.facts["ridge"]), tmp_path)
    expected = scores(tmp_path)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert expected.std() > 0.5
    assert run.outcome.rounds <= 60 and len(run.strategy.links) == 120
    assert find_leaks(run.federation, secrets) == set()


@pytest.mark.slow
def test_the_default_ridge_gives_that_model_less_its_overconfidence(tmp_path):
    ridge = pair.train(study := pair.study(), tmp_path).outcome.facts["ridge"]
    found = scores(tmp_path)
    pair.train(pair.with_a_third(study).replace(ridge=ridge), tmp_path)
    slope, shift = np.polyfit(expected := scores(tmp_path), found, 1)
    np.testing.assert_allclose(found, slope * expected + shift, atol=1e-3)
    assert 0.5 < slope < 1


@pytest.mark.parametrize("heaviest", [1, 40])
@pytest.mark.parametrize("sizes", [(200, 5_000_000), (5_000_000, 200)])
def test_the_moments_fit_a_word_when_a_few_links_hold_all_of_a_columns_variance(sizes, heaviest):
    lead, partner = sizes
    counts = LinkCounts(rows=lead, people=lead, partner_people=partner, linked=100, padded=110)
    design = RidgeDesign(counts, (3, 3), 1, heaviest, "auto", 10, calibrates=True)
    assert max(sizes) * heaviest / design.divisor * ridge_module.UNIT**2 < 2**62
    assert design.least_ridge * design.expected_rows / design.divisor > 5e-5  # above the noise


@pytest.mark.slow
def test_making_room_for_such_moments_does_not_move_the_model(tmp_path, monkeypatch):
    pair.train(study := pair.study(), tmp_path)
    expected = scores(tmp_path)
    monkeypatch.setattr(ridge_module, "_LARGEST_MOMENT", 1 / 8)
    ridge_module.ridge_schedule.cache_clear()
    try:
        pair.train(study, tmp_path)
    finally:
        ridge_module.ridge_schedule.cache_clear()
    np.testing.assert_allclose(scores(tmp_path), expected, atol=2e-3)


def test_a_number_with_weights_and_repeated_people_is_fitted_as_in_the_clear(tmp_path):
    frame = with_a_number()
    study = pair.study(frame=frame, lead_rows=pair.repeated, task="regression", weight="w", ridge=0)
    run = pair.train(study, tmp_path)
    joined = study.parties["bank"].data.merge(study.parties["insurer"].data, on="customer")
    assert len(joined) > len(run.strategy.links) == 120

    model = Model.load(tmp_path)
    encoded = np.hstack([part.joint.features.encode(joined) for part in model.parts.values()])
    encoded = encoded / encoded.std(axis=0)
    plain = Ridge(1e-6).fit(encoded, joined["outcome"], joined["w"]).predict(encoded)
    fitted = sum(part.joint.score(joined) for part in model.parts.values())
    np.testing.assert_allclose(fitted, plain, atol=5e-3)


@pytest.mark.parametrize("noise", [-2, 2])
@pytest.mark.parametrize(("intercept", "slope"), [(0, 0.3), (-3.5, 0.7)])
def test_blurred_totals_leave_a_weak_model_roughly_calibrated(intercept, slope, noise):
    """One person has 32 rows, and the total of the labels is off by ``noise`` deviations."""
    rng, links, ridge = np.random.default_rng(0), 1000, 0.03
    x = rng.normal(size=(links, 3))
    y = np.sign(intercept + slope * x[:, 0] + rng.logistic(size=links))
    z = np.column_stack([x, np.ones(links)])
    target = z.T @ (y - y.mean()) / y.std()
    *theta, constant = np.linalg.solve(z.T @ z + links * ridge * np.diag([1, 1, 1, 0]), target)
    people = dict.fromkeys(["rows", "people", "partner_people"], 4 * links)
    counts = LinkCounts(**people, linked=links, padded=links)
    design = RidgeDesign(counts, (0, 3), 1, 32, "auto", 10, calibrates=True)
    totals = LinkedTotals.estimated([links, noise * design.deviations[1]], design, y.std())
    squares, explained = np.array([np.dot(theta, theta), 0]), target @ [*theta, constant]

    line = Solved(design, constant, squares, explained, totals, y.mean(), y.std()).to_log_odds()
    best = LogisticRegression(C=1e6).fit((x @ theta)[:, None], y)
    assert 0.5 < line.scale / best.coef_[0, 0] < 2
    assert line.intercept == pytest.approx(best.intercept_[0], abs=np.log(2))


@pytest.mark.parametrize(
    ("rows", "distinct"), [(slice(237, 330), 3), (slice(230, 330), 4), (slice(230, 245), 3)]
)
def test_a_level_is_merged_if_few_of_its_people_are_linked_or_nearly_all(rows, distinct, tmp_path):
    """The partner's people from 120 to 239 are linked."""
    frame = studies.table(360)
    frame.loc[rows, "shade"] = "ultramarine"
    pair.train(pair.study(frame=frame), tmp_path)
    partner = Model.load(tmp_path).parts["insurer"].joint
    shades = [c.value for c in partner.coefficients if c.term.startswith("shade")]
    assert (len(shades), len(set(shades))) == (4, distinct)


def test_a_number_that_hardly_varies_among_the_linked_is_dropped(tmp_path):
    frame = studies.table(360)
    frame.loc[123:240, "x1"] = 500.0
    pair.train(pair.study(frame=frame, basis="linear"), tmp_path)
    own = {c.term: c.value for c in Model.load(tmp_path).parts["bank"].joint.coefficients}
    assert own["x1"] == 0 != own["x0"]


def test_a_class_with_few_linked_people_stops_the_run(tmp_path):
    frame = studies.table(360)
    frame.loc[123:240, "outcome"] = "flourishing"
    with pytest.raises(InputError) as refusal:
        pair.train(pair.study(frame=frame), tmp_path)
    assert refusal.value.code == "small-group" and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_six_hundred_terms_are_fitted_as_in_the_clear_in_under_sixty_rounds(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(3000, 600))).add_prefix("x")
    y, keys = x.sum(axis=1) / 25 + rng.normal(size=3000), [f"C{7919 * n:08d}" for n in x.index]
    bank, insurer = (x.iloc[:, side::2].assign(customer=keys) for side in (0, 1))
    parties = {
        "bank": {"data": bank.assign(outcome=y), "labels": True},
        "insurer": {"data": insurer},
    }
    study = pair.study(task="regression", frame=with_a_number()).replace(
        parties=parties, basis="linear"
    )
    outcome = pair.train(study, tmp_path).outcome
    model = Model.load(tmp_path)
    encoded = np.hstack([part.joint.features.encode(x) for part in model.parts.values()])
    encoded = encoded / encoded.std(axis=0)
    plain = Ridge(outcome.facts["ridge"] * 3000).fit(encoded, y).predict(encoded)
    assert outcome.rounds <= 60
    assert np.std(model.decision_function(x) - plain) < 0.005 * plain.std()


@pytest.mark.slow
def test_a_lead_may_have_nothing_but_the_label(tmp_path):
    pair.train(pair.study(lead_rows=lambda bank: bank[["customer", "outcome"]]), tmp_path)
    assert np.corrcoef(scores(tmp_path), UNSEEN["x2"])[0, 1] > 0.6
