import numpy as np
import pandas as pd
import pytest

from fedvrl.advice import wild_values
from fedvrl.features.stand_ins import stand_ins
from fedvrl.linkage.loading import load_party
from tests.tables.customers import study_of

ROWS = 3000
CLEAN = {
    "normal": lambda rng: rng.normal(0, 3, ROWS).round(2),
    "premium": lambda rng: rng.lognormal(7, 0.4, ROWS).round(),
    "income": lambda rng: rng.lognormal(10, 0.8, ROWS).round(),
    "age": lambda rng: rng.integers(18, 100, ROWS),
    "count": lambda rng: rng.poisson(9, ROWS),
    "degrees": lambda rng: rng.normal(12, 5, ROWS).round().clip(-3),
    "change": lambda rng: rng.normal(0, 60, ROWS).round().clip(-100),
    "capped": lambda rng: rng.gamma(2, 3000, ROWS).round().clip(0, 9999),
    "mostly zero": lambda rng: rng.normal(1900, 90, ROWS).round() * (rng.random(ROWS) < 0.1),
    "status": lambda rng: rng.integers(-2, 9, ROWS),
    "rating": lambda rng: rng.integers(1, 11, ROWS),
    "flag": lambda rng: rng.integers(0, 2, ROWS),
    "for or against": lambda rng: rng.choice([-10, -9, 9, 10], ROWS),
    "share": lambda rng: rng.beta(0.5, 2, ROWS).round(4),
}


def warned(values, *, repeats=1, **settings):
    keys = np.arange(ROWS) // repeats
    frame = pd.DataFrame({"key": keys, "x": values})
    study = study_of(frame, linkage={"method": "exact", "identifiers": ["key"]}, **settings)
    return list(wild_values.warnings(study, load_party(study, "insurer")))


def spoiled(kind, share, change, seed=0):
    rng = np.random.default_rng(seed)
    values = CLEAN[kind](rng).astype(float)
    return np.where(rng.random(ROWS) < share, change(values, rng), values)


@pytest.mark.parametrize("kind", CLEAN)
def test_an_ordinary_column_has_no_wild_values(kind):
    for seed in range(10):
        values = CLEAN[kind](np.random.default_rng(seed)).astype(float)
        assert stand_ins(values) == []
        assert wild_values.other_units(values) is None
        assert not wild_values.heavy_tail(values, 10)


@pytest.mark.parametrize(
    ("kind", "share", "codes"),
    [
        ("income", 0.008, [999999999]),
        ("income", 0.05, [-1]),
        ("income", 0.02, [-99999999, 99999998, 99999999]),
        ("premium", 0.6, [123456]),
        ("age", 0.1, [-9, -8, -7]),
        ("age", 0.1, [-1]),
        ("age", 0.03, [997, 998, 999]),
        ("count", 0.02, [99]),
        ("rating", 0.07, [-9]),
        ("flag", 0.05, [-9, -8]),
        ("normal", 0.01, [-999.9]),
        ("normal", 0.01, [-9999, 32767]),
    ],
)
def test_stand_ins_are_found(kind, share, codes):
    for seed in range(5):
        values = spoiled(kind, share, lambda _, rng: rng.choice(codes, ROWS), seed)
        assert stand_ins(values) == codes


@pytest.mark.parametrize("stand_in", ["1900-01-01", "1899-12-30", "1970-01-01", "9999-12-31"])
def test_a_date_that_stands_in_is_named(stand_in):
    days = pd.Series(pd.date_range("1950-01-01", periods=ROWS, freq="7D").strftime("%Y-%m-%d"))
    [warning] = warned(days.mask(days.index % 50 == 0, stand_in))
    assert f"x = {{ missing = [{stand_in}] }}" in warning


@pytest.mark.parametrize(
    ("share", "factor", "told"),
    [(0.008, 100, "100 times as large"), (0.2, 1e-3, "1,000 times as small"), (0.4, 1e3, "large")],
)
def test_mixed_units_are_named(share, factor, told):
    [warning] = warned(spoiled("premium", share, lambda values, _: values * factor))
    assert '"x" may mix units' in warning
    assert told in warning


def test_a_heavy_tail_is_named_only_in_the_linear_basis():
    values = np.random.default_rng(0).lognormal(5, 2, ROWS)
    assert '"x" has a heavy tail' in warned(values, basis="linear")[0]
    assert warned(values) == warned(values, basis="binned") == []


def test_a_stand_in_is_named_before_it_is_averaged_and_not_once_declared():
    values = spoiled("age", 0.1, lambda *_: -9)
    assert "is -9 in" in warned(values, repeats=6)[0]
    assert warned(values, repeats=6, columns={"x": {"missing": [-9]}}) == []


def test_the_public_tables_raise_few_alarms(public_data):
    named = []
    for path in sorted((public_data / "uci").glob("*.csv.gz")):
        for name, column in pd.read_csv(path, na_values="?").select_dtypes("number").items():
            values = column.to_numpy(float)
            named += [name] * bool(stand_ins(values) or wild_values.other_units(values))
    assert named == ["capital-gain"]  # whose 99999 is indeed a code, for any larger gain
