from datetime import date, time

import numpy as np
import pandas as pd
import pytest

from fedvrl.errors import InputError
from fedvrl.linkage.loading import load_party
from fedvrl.study import Study
from fedvrl.tables.party_file import load_evaluation
from tests.tables.customers import customers, load, load_customers, study_of

FRAME = customers()


def labelled(values, **settings):
    return load(pd.DataFrame({"default": values, "x": range(len(values))}), **settings)


@pytest.mark.parametrize(
    ("values", "positive", "signs", "classes"),
    [
        ([0, 1], None, [-1, 1], ("0", "1")),
        ([1, -1], None, [1, -1], ("-1", "1")),
        (["Yes", "NO", "y"], None, [1, -1, 1], ("NO", "Yes")),
        (["Sí", "No", "SI"], None, [1, -1, 1], ("No", "Sí")),
        (["FALSCH", "WAHR"], None, [-1, 1], ("FALSCH", "WAHR")),
        (["ja", "nein"], "nein", [-1, 1], ("ja", "nein")),
        ([True, False], "yes", [1, -1], ("false", "true")),
        (["2", "4,0"], 4, [-1, 1], ("2", "4,0")),
        (["Bad", "good", "fair"], "BAD", [1, -1, -1], ("not Bad", "Bad")),
        (["+", "-"], "+", [1, -1], ("-", "+")),
        (["none", "severe"], "severe", [-1, 1], ("none", "severe")),
        ([-1, 0, 1], 0, [-1, 1, -1], ("not 0", "0")),
    ],
)
def test_labels_in_their_usual_spellings(values, positive, signs, classes):
    table = labelled(values, positive=positive)
    assert (table.labels.tolist(), table.classes) == (signs, classes)


@pytest.mark.parametrize(
    ("values", "positive", "message"),
    [
        (["yes", "YES", None], None, "only one class"),
        ([None, "NA"], None, "blank in every row"),
        (["good", "bad"], None, "Say which one is positive"),
        ([-1, 0, 1], None, "Say which one is positive"),
        (["good", "bad"], "bda", 'is never "bda".*Did you mean "bad"'),
    ],
)
def test_an_unusable_label_is_refused(values, positive, message):
    with pytest.raises(InputError, match=message):
        labelled(values, positive=positive)


def test_unlabelled_rows_are_left_out_of_training_but_not_of_scoring():
    study = study_of(pd.DataFrame({"default": ["yes", None, "no"], "x": [1, 2, 3]}))
    training, scoring = (load_party(study, "bank", need_label=need) for need in (True, False))
    assert training.ids.tolist() == ["1", "3"]
    assert "left out 1 row with no label" in training.notes[0]
    assert (len(scoring), scoring.labels, list(scoring.features)) == (3, None, ["x"])


def test_a_partner_never_has_the_label_or_shared_columns_as_features():
    study = study_of(FRAME, FRAME.rename(columns=str.upper), shared=["sex"])
    partner = load_party(study, "insurer")
    assert not {"DEFAULT", "SEX", "sex"} & set(partner.features)
    assert (partner.labels, list(partner.shared), partner.held_out.any()) == (None, ["sex"], False)
    assert "sex" in load_party(study, "bank").features
    with pytest.raises(InputError, match="is the label, so it cannot be a feature"):
        load(FRAME, {"features": ["income", "Default"]})


def test_a_missing_column_names_the_remedy():
    renamed = FRAME.rename(columns={"date_of_birth": "DOB"})
    with pytest.raises(InputError) as error:
        load_customers(renamed)
    assert str(error.value).endswith(
        'If "DOB" is the same, add rename = { DOB = "date_of_birth" } under [parties.bank].'
    )
    table = load_customers(renamed, rename={"dob": "date_of_birth"})
    assert table.identifiers.equals(load_customers(FRAME).identifiers)
    with pytest.raises(InputError, match=r'which ignore .* names. Did you mean "income"'):
        load(FRAME, {"ignore": ["incme"]})
    with pytest.raises(InputError, match="two columns called"):
        load(FRAME, {"rename": {"rate": "income"}})
    with pytest.raises(InputError, match='more than one column called "default"'):
        load(pd.concat([FRAME, FRAME["default"]], axis=1))


def test_a_real_node_neither_needs_nor_learns_from_the_truth():
    for truth in "customer_no", "absent":
        table = load_party(study_of(FRAME, bank={"truth": truth}), "bank", use_truth=False)
        assert table.truth is None
        assert truth not in table.features


def test_a_blank_truth_matches_nobody():
    frame = pd.DataFrame({"default": [0, 1, 1], "who": ["007", None, ""]})
    assert len(set(truth := load(frame, {"truth": "who"}).truth)) == 3
    assert truth[0] == "7"


@pytest.mark.parametrize("own", [{"id": "customer_no"}, {}])
def test_no_rows_fate_depends_on_another(own):
    frame = customers(2000)
    held = load_customers(frame, **own).held_out
    some = np.random.default_rng(0).permutation(2000)[:700]
    assert (load_customers(frame.iloc[some], **own).held_out == held[some]).all()
    assert abs(held.mean() - 0.25) < 0.03
    assert 0.03 < (load(frame, own, seed=1).held_out & held).mean() < 0.1


@pytest.mark.parametrize("start", [date(2022, 1, 1), "2022-01-01"])
@pytest.mark.parametrize("form", ["%F", "%d/%m/%Y", "%Y%m%d"])
def test_holdout_from_keeps_the_later_rows(start, form):
    table = load(
        FRAME.assign(opened=FRAME["opened"].dt.strftime(form)), holdout_from={"Opened": start}
    )
    assert (table.held_out == (FRAME["opened"] >= "2022-01-01")).all()
    assert "opened" not in table.features


def test_the_people_on_both_sides_of_holdout_from_are_counted():
    rows = {"who": [*"aaaabbcde"], "year": [1, 1, 1, 2, 1, 2, 2, 1, 1], "default": [0, 1, 1] * 3}
    frame = pd.DataFrame(rows)
    (note,) = load(frame, {"person": "who"}, holdout_from={"year": 2}).notes
    assert "2 of the 3 held-out people" in note
    assert "their 4 earlier rows" in note
    assert "their 2 later rows" in note
    assert not load(frame[6:], {"person": "who"}, holdout_from={"year": 2}).notes


def test_holdout_from_must_split_the_rows():
    assert (
        load(FRAME, holdout_from={"income": 50000}).held_out == (FRAME["income"] >= 50000)
    ).all()
    with pytest.raises(InputError, match="holds out no row"):
        load(FRAME, holdout_from={"opened": date(2030, 1, 1)})


def test_a_declared_column_takes_its_type_from_the_study():
    frame = pd.DataFrame({"default": [0, 1], "a": ["x", "y"], "b": [1.0, 2.0], "c": ["NA", "?"]})
    columns = {"a": {"bounds": [0, 1]}, "b": {"categories": [1, 2]}, "c": {"categories": ["NA"]}}
    features = load(frame, columns=columns).features
    assert features["a"].dtype == float
    assert features["b"].tolist() == ["1", "2"]
    assert features["c"].fillna("").tolist() == ["na", ""]


def test_a_public_reading_refuses_no_value():
    frame = pd.DataFrame({"default": ["yes", "maybe"], "x": ["01/02/2024", "03/04/2024"]})
    table = load_party(study_of(frame, columns={"x": {"bounds": [0, 1]}}), "bank", public=True)
    assert (table.labels.tolist(), table.per_cell) == ([1], True)


def test_the_evaluation_table_is_cut_among_the_parties():
    bank = pd.DataFrame({"default": [0, 1], "sex": ["f", "m"], "x": [1, 2], "code": ["1", "a"]})
    insurer = pd.DataFrame({"sex": ["f", "m"], "x": [3, 4]})
    joined = bank.rename(columns={"x": "bank.x"}).assign(code=[1, 2], **{"insurer.x": [7, 8]})
    study = study_of(bank, insurer, shared=["sex"], evaluation=joined)
    tables = {name: load_party(study, name) for name in study.names}
    parts = load_evaluation(study, tables)
    assert parts["bank"].features.to_dict("list") == {
        "sex": ["f", "m"],
        "x": [1, 2],
        "code": ["1", "2"],
    }
    assert parts["insurer"].features.to_dict("list") == {"x": [7, 8]}
    assert parts["bank"].labels.tolist() == [-1, 1]
    with pytest.raises(InputError, match=r'no column "bank\.x"'):
        load_evaluation(study.replace(evaluation=bank), tables)


@pytest.mark.parametrize(
    ("values", "days"),
    [
        (pd.to_timedelta(["36h", "-6h", None]), [1.5, -0.25, np.nan]),
        ([time(6), time(18), None], [0.25, 0.75, np.nan]),
        (["2 days", "1 day, 12:00:00", "30:00"], [2, 1.5, 1.25]),
    ],
)
def test_durations_and_times_of_day_are_numbers_of_days(values, days):
    table = load(pd.DataFrame({"default": [0, 1, 0], "x": values}))
    np.testing.assert_allclose(table.features["x"], days)


def test_columns_renamed_to_one_identifier_are_joined():
    frame = pd.DataFrame(
        {"default": [0, 1], "last": ["Ng", "Roy"], "first": ["Al", None], "x": [1, 2]}
    )
    party = {"data": frame, "labels": True, "rename": {"first": "name", "last": "name"}}
    study = Study(label="default", parties={"a": party, "b": {"data": frame}})
    table = load_party(study.replace(linkage={"identifiers": ["name"]}), "a")
    assert (table.identifiers["name"].tolist(), list(table.features)) == (["Al Ng", "Roy"], ["x"])
    with pytest.raises(InputError, match='two columns called "name"'):
        load_party(study, "a")


def test_a_spreadsheets_day_numbers_among_declared_dates_leave_a_note():
    rows = pd.DataFrame({"start": [31452, 45000], "default": [0, 1]})
    table = load(rows, columns={"start": {"bounds": [0, 20000], "dates": True}})
    assert "spreadsheet's day numbers" in table.notes[0]
