"""Rows to score are read as the training rows were, and a changed export is named."""

import numpy as np
import pandas as pd
import pytest

from fedvrl import ChangedData, predict, train
from fedvrl.features.encoding import Features
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.tables.profile import TableProfile
from tests.tables.customers import IDENTIFIERS, customers, study_of
from tests.tables.test_people import monthly
from tests.tables.test_people import study_of as study_by_key


def trained(study, party="bank", **options):
    table = load_party(study, party, **options)
    return TableProfile.model_validate_json(TableProfile.of(table).model_dump_json())


@pytest.fixture(scope="module")
def changes():
    study = study_of(
        customers(1000), bank={"id": "customer_no"}, linkage={"identifiers": IDENTIFIERS}
    )
    profile = trained(study)
    return lambda rows: open_for_scoring(study, "bank", rows, accept_changes=True)(profile).notes


@pytest.mark.parametrize(
    ("training", "batch", "expected"),
    [
        (["1.250.000", "250.000"], ["250.000", "95.653"], [250000, 95653]),
        (["1.234,5", "7"], ["1,234", "2.500"], [1.234, 2500]),
        (["0,5", "12,25"], ["1,234", "75"], [1.234, 75]),
        (["0.5", "1.234"], ["1.230", "75"], [1.23, 75]),
        (["1.250.000", "250.000"], ["250.000", "0.5"], [250, 0.5]),
        (["01/13/1970", "01/02/1970"], ["01/02/1970", "02/01/1970"], [1, 31]),
        (["01.13.1970", "01.02.1970"], ["01.02.1970", "02.01.1970"], [1, 31]),
        ([19700101 + day for day in range(20)], [19700102, 19700201], [1, 31]),
    ],
)
def test_a_batch_that_leaves_it_open_is_read_as_in_training(training, batch, expected):
    study = study_of(pd.DataFrame({"x": training * 20, "default": [0, 1] * 10 * len(training)}))
    rows = pd.DataFrame({"x": batch, "unused": ["01/02/2024", "02/01/2024"]})
    table = open_for_scoring(study, "bank", rows)(trained(study))
    assert table.features.to_dict("list") == {"x": expected}
    features = Features.of(load_party(study, "bank"), study)
    assert (features.encode(rows) == features.encode(table.features)).all()


@pytest.mark.parametrize("rows", [1, 5, 30, 3000])
def test_more_of_the_same_people_raise_no_warning(changes, rows):
    assert [changes(customers(rows, seed)) for seed in (1, 2, 3)] == [()] * 3


@pytest.mark.parametrize(
    ("column", "change", "told"),
    [
        ("income", lambda c: None, "is blank in 100%"),
        ("income", lambda c: c.where(c.index % 2 == 0), "is blank in 50%"),
        ("income", lambda c: c / 1000, "times smaller"),
        ("income", lambda c: c * 0, "far outside"),
        ("rate", lambda c: c * 100, "times larger"),
        ("balance", lambda c: c + 8000, "shifted far"),
        ("opened", lambda c: c - pd.Timedelta(days=2000), "shifted far"),
        ("sex", lambda c: c.where(c.index % 9 > 0, "x"), "that training lacked in 7 rows"),
        ("city", lambda c: "", "is blank in 100%"),
        ("surname", lambda c: "", "is blank in 100%"),
        ("surname", lambda c: "UNKNOWN", "has one value in 100%"),
        ("postcode", lambda c: c.str[:2], "written otherwise"),
        ("date_of_birth", lambda c: c.dt.strftime("%m/%d/%Y"), "written otherwise"),
    ],
)
def test_a_changed_column_is_named_and_no_other(changes, column, change, told):
    rows = customers(60, seed=1)
    [note] = changes(rows.assign(**{column: change(rows[column])}))
    assert f'"{column}"' in note
    assert told in note


def test_a_partner_is_merged_for_scoring_only_if_it_was_for_training():
    rows = monthly(0).drop(columns=["row", "y"])
    study, once = study_by_key(rows), rows.drop_duplicates("key")
    fewer = open_for_scoring(study, "insurer", once, True)(trained(study, "insurer"))
    assert (fewer.features["person_rows"] == 1).all()
    assert "shrunk from 1,098 rows to 300" in fewer.notes[0]
    assert len(open_for_scoring(study, "insurer")(trained(study, "insurer", data=once))) == 300
    private = trained(study, "insurer", public=True)
    assert private == TableProfile(reading=2, merged=False)
    for profile in None, private:
        table = open_for_scoring(study, "insurer", rows.assign(spend=np.nan))(profile)
        assert len(table) == len(rows)
        assert table.notes == ('insurer: "spend" is blank in every row. Check the export.',)


def test_a_stored_model_scores_with_its_profile(tmp_path, caplog):
    partner = monthly(1).drop(columns=["row", "y"])
    rng, keys = np.random.default_rng(0), partner["key"].unique()
    income = rng.integers(100, 2000, len(keys)) * 1000 + 1
    lead = pd.DataFrame({"key": keys, "y": income > rng.normal(1e6, 3e5, len(keys))})
    lead["income"] = [f"{number:,}".replace(",", ".") for number in income]
    study = study_by_key(partner, lead, insurer={"aggregate": {"spend": "max"}})
    model = train(study, engine="clear", out=tmp_path)
    small = lead[income < 1e6].iloc[:8]
    scores = predict(study, tmp_path, {"bank": small})
    joined = small.assign(spend_max=small["key"].map(partner.groupby("key")["spend"].max()))
    joined["person_rows"] = small["key"].map(partner["key"].value_counts())
    plain = joined.assign(income=income[small.index])
    np.testing.assert_allclose(scores["score"], model.decision_function(plain), atol=0.01)
    assert (model.decision_function(joined) == model.decision_function(plain)).all()
    with pytest.raises(ChangedData, match=r'"income" is blank .* --accept-changes'):
        predict(study, tmp_path, {"bank": lead.assign(income="")})
    predict(study, tmp_path, {"bank": lead.assign(income="")}, accept_changes=True)
    assert 'bank: "income" is blank in 100% of the rows' in caplog.text
