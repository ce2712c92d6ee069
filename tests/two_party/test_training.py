import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from fedvrl import InputError, Model
from fedvrl.two_party.moments import Sizes, TableSummary
from fedvrl.two_party.solve import Coefficients, LinkedTotals, deviations
from fedvrl.two_party.table import STANDARD_UNIT
from strategies.methods.two_party import _line
from strategies.protocols.solve import OwnSolution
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
    assert (run.outcome.rounds, len(run.strategy.links)) == (10, 120)
    assert find_leaks(run.federation, secrets) == set()


@pytest.mark.slow
def test_the_default_ridge_gives_that_model_less_its_overconfidence(tmp_path):
    ridge = pair.train(study := pair.study(), tmp_path).outcome.facts["ridge"]
    found = scores(tmp_path)
    pair.train(pair.with_a_third(study).replace(ridge=ridge), tmp_path)
    slope, shift = np.polyfit(expected := scores(tmp_path), found, 1)
    np.testing.assert_allclose(found, slope * expected + shift, atol=1e-3)
    assert 0.5 < slope < 1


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
    rng, links, ridge, study = np.random.default_rng(0), 1000, 0.03, pair.study()
    x = rng.normal(size=(links, 3))
    y = np.sign(intercept + slope * x[:, 0] + rng.logistic(size=links))
    z = np.column_stack([x, np.ones(links)])
    target = z.T @ (y - y.mean()) / y.std()
    *theta, constant = np.linalg.solve(z.T @ z + links * ridge * np.diag([1, 1, 1, 0]), target)
    side = TableSummary(rows=4 * links, people=4 * links, binary=(), heaviest=32)
    sizes, unit = Sizes(lead=side, partner=side, links=links), STANDARD_UNIT**2
    opened = links * unit, round(noise * deviations(sizes)[1] * unit)
    totals = LinkedTotals.estimated(opened, sizes, y.std())
    own = Coefficients(np.array([constant]), [], np.array([np.dot(theta, theta), 0]))
    solved = OwnSolution(own, b"", target @ [*theta, constant], totals, y.mean(), y.std())

    scale, shift = _line(study, sizes, solved, ridge)
    score = (x @ theta)[:, None]
    best = LogisticRegression(C=1e6).fit(score, y)
    assert 0.5 < scale / best.coef_[0, 0] < 2
    assert shift == pytest.approx(best.intercept_[0], abs=np.log(2))


def test_a_level_that_is_likely_to_be_small_is_merged_beforehand(tmp_path):
    frame = studies.table(360)
    frame.loc[120::20, "shade"] = "ultramarine"  # 12 at the partner, of whom 6 are linked
    pair.train(pair.study(frame=frame), tmp_path)
    partner = Model.load(tmp_path).parts["insurer"].joint
    shades = [c.value for c in partner.coefficients if c.term.startswith("shade")]
    assert (len(shades), len(set(shades))) == (4, 3)


@pytest.mark.parametrize(
    ("column", "rows", "value"),
    [
        ("shade", slice(237, 330), "ultramarine"),
        ("outcome", slice(123, 240), "flourishing"),
        ("x1", slice(123, 240), 500.0),
    ],
)
def test_a_small_group_on_either_side_opens_nothing(column, rows, value, tmp_path):
    frame = studies.table(360)
    frame.loc[rows, column] = value
    with pytest.raises(InputError, match="Nobody can see which"):
        pair.train(pair.study(frame=frame), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_lead_may_have_nothing_but_the_label(tmp_path):
    pair.train(pair.study(lead_rows=lambda bank: bank[["customer", "outcome"]]), tmp_path)
    assert np.corrcoef(scores(tmp_path), UNSEEN["x2"])[0, 1] > 0.6
