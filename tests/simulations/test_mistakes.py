"""Spoiled files and wrong arguments, as they reach the Python functions."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fedvrl import InputError, Study
from fedvrl.linkage.loading import load_party
from fedvrl.report.page import report_page
from simulations import compare, predict, split, train
from simulations.app import apps
from tests import studies

pytestmark = pytest.mark.slow  # whole runs, from tables to results


def with_partners(study, **columns):
    spec = study.parties["insurer"]
    insurer = {**dict(spec), "data": spec.data.assign(**columns)}
    return study.replace(parties={"bank": study.parties["bank"], "insurer": insurer})


def test_a_partners_leak_reaches_the_verdict_and_the_page():
    study = studies.study(1500, overlap=1)
    sound = compare(study, "local,linked", engine="clear")
    assert sound.warnings == ()
    assert "Caution" not in sound.verdict.reason

    outcome = study.parties["bank"].data.set_index("entity")["outcome"]
    leaky = with_partners(study, **{"<written off>": lambda rows: rows["entity"].map(outcome)})
    results = compare(leaky, "local,linked", engine="clear")
    assert 'given away by "<written off>" at insurer' in results.verdict.reason
    assert "Caution: the label is given away" in report_page(results)
    assert "\nWarning: insurer" in repr(results)
    assert "<written off>" not in results._repr_html_()


def test_warnings_that_quote_cells_stay_out_of_the_page():
    study = with_partners(studies.study(1500, shared=["zone"]), zone="secret-level")
    results = compare(study.replace(columns={}), "local")
    assert "secret-level" in results.warnings[0]
    assert "secret-level" not in report_page(results)
    assert "1 warning about these files" in report_page(results)


def test_parties_meant_to_have_nobody_in_common_get_no_warning():
    assert compare(studies.study(1000, overlap=0), "local").warnings == ()


def test_the_frame_of_results_has_numbers_even_where_none_is_known():
    frame = compare(studies.study(300), "local").to_frame()
    assert all(pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes)


def test_split_keeps_dates_that_never_repeat():
    table = studies.table(100).assign(
        opened=pd.date_range("2020", periods=100).strftime("%d/%m/%Y")
    )
    study = split(table.assign(ref=[f"r{i}" for i in range(100)]), "outcome", positive="insolvent")
    assert study.column("opened").dates
    assert study.column("ref") is None


def test_split_writes_dates_and_nearly_all_numbers_as_such(tmp_path):
    table = studies.table(400)
    opened = pd.Series(pd.date_range("2020", periods=400)).mask(table.index == 7)
    table["opened"] = opened.dt.strftime("%d/%m/%Y")
    table["x0"] = table["x0"].astype(str).mask(table.index == 3, "refused")
    table["x1"] = ["01", "02"] * 200
    own = {"bank": ["x0", "x1", "opened"], "insurer": ["x2"]}
    study = split(table, "outcome", positive="insolvent", parties=own, overlap=1, out=tmp_path)
    bank = load_party(study, "bank")
    read = bank.features.set_axis(bank.truth.astype(int)).sort_index()
    np.testing.assert_array_equal(read["opened"], (opened - pd.Timestamp(0)).dt.days)
    np.testing.assert_allclose(read["x0"], pd.to_numeric(table["x0"], errors="coerce"))
    assert study.column("x1").categories == ("01", "02")


def test_split_refuses_dates_that_read_in_two_ways():
    table = studies.table(100).assign(x0=["01/02/2020", "03/04/2020"] * 50)
    with pytest.raises(InputError, match="two ways"):
        studies.study(frame=table)


def test_training_tells_of_dropped_rows_and_of_a_partner_that_adds_nothing(caplog):
    table = studies.table(300)
    table.loc[:9, "outcome"] = None
    train(studies.study(frame=table, overlap=1, shared=[]), "rados", engine="clear")
    assert "left out 10 rows" in caplog.text
    assert "add nothing" in caplog.text


def test_scoring_warns_once_of_a_column_that_is_coded_otherwise(tmp_path, caplog):
    study = studies.study()
    train(study, engine="clear", out=tmp_path)
    rows = study.parties["bank"].data.head(20)
    caplog.clear()
    predict(study, tmp_path, {"bank": rows})
    assert caplog.messages == []
    with pytest.raises(InputError, match=r'"zone" at bank seems to be renamed'):
        predict(study, tmp_path, {"bank": rows.assign(zone="uplands")})
    zones = ["uplands"] * 6 + list(rows["zone"][6:])
    predict(study, tmp_path, {"bank": rows.assign(zone=zones, record="same")})
    assert sum('"zone" has a value that the model does not know' in m for m in caplog.messages) == 1
    assert "repeats an earlier one" in caplog.text
    assert "uplands" not in caplog.text


def test_a_rare_class_is_not_blamed_on_the_holdout():
    table = studies.table(300).assign(outcome=np.arange(300) < 1)
    with pytest.raises(InputError, match="Bring more rows"):
        compare(split(table, "outcome", overlap=1), "local")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: compare(table), "Expected a Study"),
        (lambda table: split(table.to_numpy(), "outcome"), "Expected a DataFrame"),
        (lambda table: split("credit_defualt"), 'Did you mean "credit_default"'),
        (lambda table: split("missing.csv", "y"), "no file missing.csv"),
        (lambda table: predict(None, "model", table), "whose rows"),
        (lambda table: predict(None, table), "Give the folder"),
        (lambda table: split(table, "x0", task="binary"), "yes or no"),
        (lambda table: Study(label="y", parties={"a": table, "b": table}), '{"data": table'),
    ],
)
def test_a_wrong_argument_gets_its_remedy(call, message):
    with pytest.raises(InputError, match=message):
        call(studies.table(100))


def test_a_failed_flwr_run_leaves_no_earlier_report_to_pass_for_its_own(tmp_path, capsys):
    for name in ("results.json", "report.html"):
        (tmp_path / name).write_text("earlier")
    apps.server(None, SimpleNamespace(run_config={"methods": "lnked", "out": str(tmp_path)}))
    assert "Error:" in capsys.readouterr().out
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {"results.previous.json", "report.previous.html"}


def test_rows_that_cannot_be_joined_for_scoring_get_a_remedy_that_helps():
    def reason(study):
        parties = {name: {**dict(spec), "truth": None} for name, spec in study.parties.items()}
        for spec in parties.values():
            spec["data"] = spec["data"].drop(columns="entity")
        unjoined = study.replace(parties=parties, evaluation=None, holdout=0.25)
        return compare(unjoined, "local,rados").skipped

    nameless = reason(split(studies.table(400), "outcome", positive="insolvent", identifiers=False))
    assert "nothing to link on" in nameless["rados"] and "method rados" not in nameless["rados"]
    assert "Check the identifiers" in reason(studies.study(400, overlap=0))["rados"]
