"""A private party does not start on a misread file, and one row hardly sways that."""

import numpy as np
import pandas as pd
import pytest

from clients.hosting.node import open_worker
from fedvrl import InputError, Study
from fedvrl.advice.misreading import epsilon_of, require_readable
from simulations.runtimes.rehearsal import prepare_roles

COLUMNS = {
    "income": {"bounds": [0, 200]},
    "plan": {"categories": ["basic", "full"]},
    "opened": {"bounds": [pd.Timestamp("2020-01-01").date(), pd.Timestamp("2026-01-01").date()]},
    "calls": {"bounds": [0, 1]},
}


def clean(seed, size=400):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 1400, size), "D")
    return pd.DataFrame(
        {
            "y": (rng.random(size) < rng.uniform(0.15, 0.5)).astype(int),
            "income": rng.uniform(1, 220, size).round(3),
            "plan": rng.choice(["basic", "full", "", "other"], size, p=[0.4, 0.2, 0.35, 0.05]),
            "opened": days.strftime("%d/%m/%Y"),
        }
    )


def study_of(frame, **settings):
    partner = pd.DataFrame({"calls": [0.5] * 50})
    parties = {"bank": {"data": frame, "labels": True}, "shop": {"data": partner}}
    return Study(label="y", columns=COLUMNS, parties=parties, **settings)


TROUBLES = {
    "one class|neither": lambda f: f.assign(y=f.y + 1),
    "neither|one class": lambda f: f.assign(y=f.y.map({0: "kept", 1: "left"})),
    "neither": lambda f: f.assign(y=f.y.where(f.index % 2 == 0, 9)),
    "one class": lambda f: f.assign(y=None),
    "outside its bounds": lambda f: f.assign(income=f.income * 100),
    "no number": lambda f: f.assign(income="withheld"),
    "none of its categories": lambda f: f.assign(plan=f.plan.str[:1]),
    "month-first": lambda f: f.assign(
        opened=f.opened.str.replace(r"(..)/(..)", r"\2/\1", regex=True)
    ),
    "decimal": lambda f: f.assign(income=f.income.astype(str).str.replace(".", ",")),
}


@pytest.mark.parametrize(("seed", "complaint"), list(enumerate(TROUBLES)))
def test_a_trouble_in_many_rows_stops_the_party_and_a_clean_file_does_not(seed, complaint):
    frame = clean(seed)
    require_readable(study_of(frame), "bank", None, seed)
    with pytest.raises(InputError, match=complaint):
        require_readable(study_of(TROUBLES[complaint](frame)), "bank", None, seed)


def test_a_positive_that_the_file_never_has_stops_it_and_a_few_strange_rows_do_not():
    frame = clean(0)
    with pytest.raises(InputError, match="one class"):
        require_readable(study_of(frame, positive="won"), "bank", None, 0)
    strange = pd.DataFrame({"y": [7] * 30, "income": "?!", "plan": "x", "opened": "12/31/2022"})
    require_readable(study_of(pd.concat([frame, strange])), "bank", None, 0)


@pytest.mark.slow
def test_one_row_changes_the_chance_of_a_stop_by_no_more_than_epsilon_allows():
    def chance(positives):
        frame = clean(0, 200)[["y"]].assign(y=(np.arange(200) < positives).astype(int))
        study, stops = study_of(frame), 0
        for seed in range(400):
            try:
                require_readable(study, "bank", None, seed)
            except InputError:
                stops += 1
        return stops / 400

    at_limit, past_it = chance(10), chance(11)
    assert at_limit == pytest.approx(0.5, abs=0.08)
    assert np.log(at_limit / past_it) == pytest.approx(epsilon_of(study_of(clean(0))), abs=0.2)


def test_the_node_stops_before_it_has_a_ledger(tmp_path):
    study = study_of(clean(0).assign(y=lambda frame: frame.y + 1))
    prepare_roles(study, tmp_path, ["dp-rados"], "paillier", scoring=False)
    with pytest.raises(InputError, match="has spent nothing"):
        open_worker(study, "bank", tmp_path / "bank", out=tmp_path / "out")
    assert not list(tmp_path.rglob("*.ledger"))


def test_a_numeric_label_that_is_never_filled_stops_it():
    study = study_of(clean(0), task="regression")
    require_readable(study, "bank", None, 0)
    with pytest.raises(InputError, match="blank in nearly every row"):
        require_readable(study, "bank", clean(0).assign(y="n/a"), 0)
