"""Snapshots, the dates that choose them, and what is said when the dates do not fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedvrl import InputError, Study, compare, predict, train
from fedvrl.advice import pitfalls
from fedvrl.linkage.loading import load_party
from fedvrl.linkage.plain import link_tables
from fedvrl.linkage.rows_to_score import open_for_scoring
from fedvrl.tables.profile import TableProfile
from simulations.federation import load_tables
from tests.as_of.panel import FEATURES, Panel


def tiny(opened, days, *, lead=(), study=(), **telco):
    """One person. The statement in place n spends 2 ** n, so a sum says which were used."""
    loans = pd.DataFrame({"key": "K1", "opened": opened}).assign(bad=lambda f: f.index % 2)
    rows = pd.DataFrame({"key": "K1", "day": days, "spend": 2.0 ** np.arange(len(days))})
    return Study(
        **{"label": "bad", "as_of": "opened", "holdout": 0} | dict(study),
        linkage={"method": "exact", "identifiers": ["key"]},
        parties={
            "bank": {"data": loans, "labels": True, **dict(lead)},
            "telco": {"data": rows, "time": "day", "aggregate": {"spend": "sum"}} | telco,
        },
    )


def joined(study):
    tables = load_tables(study)
    rows = link_tables(tables, study, bytes(32)).rows
    return tables["telco"].features.iloc[rows["telco"]].set_index(rows["bank"]).sort_index()


def sums(study):
    return joined(study).spend_sum.to_dict()


@pytest.mark.parametrize("window", [None, 2])
def test_snapshots_are_those_of_pandas_where_whole_months_are_missing(window):
    panel = Panel.of(60, months=9, window=window, seed=1)
    panel = replace(panel, statements=panel.statements.query("day.dt.month not in (3, 4, 5)"))
    found = joined(panel.study(linker="exact"))
    expected = panel.joined.set_index("loan").loc[panel.loans.loan[found.index], FEATURES]
    assert len(found) == len(panel.joined)
    np.testing.assert_allclose(found, expected)


def test_a_row_gets_nothing_from_its_own_month_or_before_the_partner_met_the_person():
    opened = ["2024-01-31", "2024-02-01", "2024-02-29", "2024-03-01", "2031-01-01"]
    days = ["2024-01-01", "2024-01-31 23:59", "2024-02-01"]
    assert sums(tiny(opened, days)) == {1: 3, 2: 3, 3: 7, 4: 7}
    assert sums(tiny(opened, days, window=1)) == {1: 3, 2: 3, 3: 4}


@pytest.mark.parametrize(
    ("opened", "days"),
    [
        (["15/02/2024", "15/04/2024"], ["Jan 2024", "Mar 2024"]),
        ([20240215, 20240415], [202401, 202403]),
        (["Feb 15, 2024", "2024-04-15T10:00:00Z"], ["2024-01", "31.03.2024"]),
        (["2024-02", "2024Q2"], ["2023Q4", "2024Q1"]),
        ([2024, 2025], [2023, 2024]),
        (pd.to_datetime(["2024-12-31", "2025-01-01"]), ["2023", "2024"]),
    ],
)
def test_dates_may_be_spelled_in_any_way_and_a_period_counts_when_it_is_over(opened, days):
    assert sums(tiny(opened, days)) == {0: 1, 1: 3}


def test_a_row_without_a_real_date_is_never_joined():
    opened = ["2024-03-01", "", "soon", "9999-12-31", "2024-03-02", "2024-03-03", "2024-03-04"]
    study = tiny(opened, ["2024-01-05", "", "1900-01-01", "1970-01-01", "2024-02-05"])
    assert sums(study) == {0: 17, 4: 17, 5: 17, 6: 17}
    notes = " ".join(note for table in load_tables(study).values() for note in table.notes)
    assert '3 rows with no date in "opened"' in notes and '3 rows with no date in "day"' in notes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"opened": [3, 4]}, '"opened" in .* holds no dates, and as_of'),
        ({"opened": ["2024.02", "2024.03"]}, '"opened" in .* holds no dates, and as_of'),
        ({"days": ["a", "b"]}, '"day" in .* holds no dates, and time'),
        ({"days": ["01/02/2024", "01/03/2024"]}, "the day or the month first"),
        ({"study": {"as_of": "openned"}}, r'as_of under \[study\] names. Did you mean "opened"'),
        ({"study": {"as_of": None}}, 'needs as_of = "COLUMN"'),
        ({"study": {"shared": ["day"]}}, "dates the rows"),
        ({"time": None}, 'needs time = "COLUMN"'),
        ({"time": None, "window": 3}, "has a window, which needs time"),
        ({"window": 0}, "window"),
        ({"lead": {"time": "opened"}}, "bank is the lead"),
    ],
)
def test_a_mistake_gets_one_message(changes, message):
    given = {"opened": ["2024-03-01", "2024-04-01"], "days": ["2024-01-01", "2024-02-01"]}
    with pytest.raises(InputError, match=message):
        load_tables(tiny(**given | changes))


def test_rows_that_the_partners_months_do_not_cover_are_counted():
    def said(opened, **telco):
        study = tiny(opened, ["2024-01-01", "2024-02-01", "2024-03-01"], **telco)
        return [w for w in pitfalls.warnings(study, load_tables(study)) if "run from" in w]

    assert not said(["2024-03-09", "2024-04-30"], window=2)
    [early] = said(["2023-12-09", "2024-01-09", "2024-02-09", "2024-04-09"], window=2)
    assert "2 rows cannot be linked" in early and "1 row has a window of 2" in early
    [late] = said(["2024-04-09", "2024-05-09"])
    assert "2024-01 to 2024-03" in late and "1 row has a later date" in late


@pytest.mark.slow
def test_a_score_does_not_depend_on_how_far_the_export_goes(tmp_path, caplog):
    panel = Panel.of(400, months=12)
    study = panel.study()
    train(study, engine="clear", out=tmp_path)
    july = panel.loans.assign(opened=pd.Timestamp("2022-07-15"))
    short = panel.statements.query("4 <= day.dt.month <= 6")
    whole = predict(study, tmp_path, {"bank": july})
    pd.testing.assert_frame_equal(whole, predict(study, tmp_path, {"bank": july, "telco": short}))
    caplog.clear()
    predict(study, tmp_path, {"bank": july, "telco": short.query("day.dt.month > 4")})
    assert "counts and sums come out lower" in caplog.text
    with pytest.raises(InputError, match="trained with window = 3"):
        predict(panel.study(telco={"window": 5}), tmp_path)


def test_without_a_window_a_later_batch_is_warned_of():
    days, later = (
        ["2024-01-01", "2024-02-01"],
        pd.DataFrame({"key": ["K1"], "opened": "2024-09-01"}),
    )
    for window in None, 2:
        study = tiny(["2024-02-01", "2024-03-01"], days, window=window)
        profile = TableProfile.of(load_party(study, "bank"))
        notes = open_for_scoring(study, "bank", later)(profile).notes
        assert any("Set a window" in note for note in notes) == (window is None)


def monthly(first, last, spell):
    months = pd.date_range("2023-01-01", periods=24, freq="MS")[first:last]
    rows = pd.DataFrame({"key": ["K1", "K2"]}).merge(pd.DataFrame({"day": spell(months)}), "cross")
    return rows.assign(spend=10.0)


@pytest.mark.parametrize(
    ("spell", "until"),
    [
        (lambda m: m, ("2024-01-01", "2024-03-01")),
        (lambda m: m + pd.offsets.MonthEnd(), (None, None)),
        (lambda m: m.year * 100 + m.month, (202401, 202403)),
        (lambda m: m.year * 12 + m.month - 24276, (13, 15)),
    ],
)
def test_moving_until_on_leaves_a_count_and_a_sum_their_meaning(spell, until):
    def study(rows, end):
        cut = {"data": rows, "time": None, "until": end and {"day": end}}
        return tiny(["2030-01-01"] * 2, ["2024-01-01"], study={"as_of": None}, **cut)

    profile = TableProfile.of(load_party(study(monthly(6, 12, spell), until[0]), "telco"))
    for first in 6, 8:
        scored = open_for_scoring(study(monthly(first, 14, spell), until[1]), "telco")(profile)
        assert scored.features[["spend_sum", "person_rows"]].to_numpy().tolist() == [[60, 6]] * 2
    with pytest.raises(InputError, match="cover a shorter time than in training"):
        open_for_scoring(study(monthly(10, 14, spell), until[1]), "telco")(profile)


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({}, True),
        ({"ignore": ["day"], "lead": {"ignore": ["opened"]}}, True),
        ({"opened": [20240210, 20240310], "days": [202401, 202402, 202403]}, True),
        ({"days": ["Jan 2024", "Feb 2024", "Mar 2024"]}, True),
        ({"days": ["2023Q4", "2024Q1", "2024Q2"]}, True),
        ({"days": ["2023-01-01", "2024-01-01", "2024-01-01"]}, True),
        ({"opened": ["10/02/24", "10/03/24"], "lead": {"ignore": ["opened"]}}, True),
        ({"study": {"as_of": None, "columns": {"day": {"categories": ["2024-01-01"]}}}}, True),
        ({"until": {"day": "2024-04-01"}}, True),
        ({"until": {"day": "2024-02-01"}}, False),
        ({"opened": ["2024-04-01", "2024-05-01"]}, False),
        ({"opened": ["2015-04-01", "2016-05-01"], "until": {"day": "2024-04-01"}}, False),
        ({"opened": [7.5, 8.5]}, False),
        ({"days": ["2024-03-01"] * 3}, False),
        ({"study": {"as_of": None, "columns": {"day": {"known_in_advance": True}}}}, False),
        ({"study": {}, "time": "day"}, False),
    ],
)
def test_rows_that_run_past_the_leads_dates_are_found(changes, found):
    days = ["2024-01-01", "2024-02-01", "2024-03-01"]
    given = {"opened": ["2024-02-10", "2024-03-10"], "days": days, "time": None}
    study = tiny(**given | {"study": {"as_of": None}} | changes)
    leaks = [str(leak) for leak in pitfalls.leaks(study, load_tables(study))]
    assert len(leaks) == found
    assert all('as_of = "opened" under [study], and time = "day"' in leak for leak in leaks)


@pytest.mark.parametrize("command", ["compare", "rehearse"])
def test_future_rows_are_never_worth_it(command, public_data, cli, tmp_path):
    study = Study.load(public_data / "reported/future-in-partner-rows")
    dated = study.parties | {"b": dict(study.parties["b"]) | {"time": "month"}}
    keyed = study.replace(as_of="opened", parties=dated)
    for each, answers in (study, ["Cannot tell"]), (keyed, ["Not worth it", "Cannot tell"]):
        (path := tmp_path / "study.toml").write_text(each.to_toml(tmp_path))
        out = tmp_path / str(len(answers))
        ran = cli(command, path, "--engine", "shares", "--methods", "local,linked", "--out", out)
        said = " ".join(ran.out.split())
        assert any(f"{answer}. As deployed" in said for answer in answers), ran.err
        assert ('time = "month" under [parties.b]' in said) == (each is study)
    assert abs(compare(keyed, "linked", engine="clear").verdict.gain.value) < 0.01
