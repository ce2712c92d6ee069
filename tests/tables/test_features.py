import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedvrl.errors import InputError
from fedvrl.features.codings import MAX_LEVELS, choose_cuts
from fedvrl.features.encoding import Features
from fedvrl.linkage.loading import load_party
from tests.tables.customers import customers, load_customers, study_of

STUDY = study_of("unused.csv")


def fitted(values, **settings):
    frame = pd.DataFrame({"x": values})
    features = Features.fit(frame, STUDY.replace(**settings))
    return features, features.encode(frame)


def test_numbers_are_clipped_at_the_tenth_extreme_and_rounded_to_16_bits():
    values = np.random.default_rng(0).standard_cauchy(5000)
    features, encoded = fitted(values, basis="linear")
    ordered = np.sort(values)
    scale, offset = features.units()
    clipped = np.clip(values, ordered[9], ordered[-10])
    assert (encoded.dtype, encoded.min(), encoded.max()) == (np.int16, -32767, 32767)
    assert np.abs(encoded[:, 0] * scale + offset - clipped).max() <= scale[0] * 0.5001


def test_declared_bounds_replace_the_datas():
    _, encoded = fitted([0.0, 50, 100, 900] * 10, columns={"x": {"bounds": [0, 100]}})
    assert encoded[:4, 0].tolist() == [-32767, 0, 32767, 32767]


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        ([2, 4] * 20, ["indicator"]),
        ([*range(40), *[np.nan] * 10], ["numeric", "indicator"]),
        ([*range(40), *[np.nan] * 9], ["numeric"]),
        ([1.0, np.nan] * 20, ["indicator"]),
        ([0] * 40 + [1] * 9, []),
        ([np.nan] * 40, []),
        (["a"] * 40 + ["b"] * 9, []),
        ([f"name {i}" for i in range(500)], []),
        ([], []),
    ],
)
def test_a_term_needs_min_group_rows_on_each_side(values, kinds):
    assert [term.kind for term in fitted(values)[0].terms] == kinds


@given(
    st.lists(st.integers(0, 60), min_size=1, max_size=12),
    st.sampled_from([str, float]),
    st.integers(1, 25),
)
def test_levels_and_bins_are_disjoint_exhaustive_and_never_small(counts, kind, least):
    names = [None, *(f"level {i}" if kind is str else i**5 for i in range(1, 12))]
    values = pd.Series(
        np.repeat(names[: len(counts)], counts), dtype="str" if kind is str else float
    )
    features, encoded = fitted(values, basis="binned", privacy={"min_group": least})
    assert len(features.labels()) == len(features.terms) != 1
    if features.terms:
        assert (encoded.sum(axis=1) == 1).all()
        assert encoded.sum(axis=0).min() >= least


def test_varied_text_cannot_explode_the_width():
    assert fitted([f"town {i % 900}" for i in range(20000)])[1].shape[1] == MAX_LEVELS + 1


def test_bins_are_quantiles_without_ties_and_are_not_wasted_on_ties():
    values = np.exp(np.arange(800.0) / 2)
    assert choose_cuts(values, 10) == tuple(values[99:700:100])
    mostly_zero = np.concatenate([np.zeros(9000), np.arange(1.0, 1001)])
    cuts = choose_cuts(mostly_zero, 10)
    assert (cuts[0], len(cuts)) == (0, 7)


@pytest.mark.parametrize("basis", ["linear", "binned"])
def test_raw_rows_are_encoded_as_the_loaded_ones(basis):
    raw = customers(400).assign(grade=np.tile(["1", "2", "3", "x"], 100))
    loaded = load_customers(raw, id="customer_no")
    features = Features.model_validate_json(
        Features.of(loaded, STUDY.replace(basis=basis)).model_dump_json()
    )
    expected = features.encode(loaded.features)
    assert (features.encode(raw.rename(columns=str.upper)) == expected).all()
    row = raw.iloc[[1]].assign(
        grade=2.0, income=f"${raw['income'][1]:,}", sex=raw["sex"][1].upper()
    )
    assert (
        features.encode(row.assign(opened=int(f"{raw['opened'][1]:%Y%m%d}"))) == expected[1]
    ).all()
    assert features.encode(raw.iloc[:0]).shape == (0, expected.shape[1])
    with pytest.raises(InputError, match='lack "income"'):
        features.encode(raw.drop(columns="income"))


def test_an_unseen_level_joins_the_rare_ones_or_else_the_commonest():
    unseen = pd.DataFrame({"x": ["new", None]})
    assert fitted(["a"] * 10 + ["b"] * 20)[0].encode(unseen).tolist() == [[0, 1]] * 2
    features, _ = fitted(["a"] * 10 + ["b"] * 20 + ["c"])
    assert features.labels() == ("x = b", "x is another value")
    assert features.encode(unseen).tolist() == [[0, 1]] * 2


def test_the_public_encoding_comes_from_the_study_alone():
    columns = {"age": {"bounds": [0, 100], "cuts": [30]}, "sex": {"categories": ["F", "M"]}}
    study = STUDY.replace(columns=columns)
    rows = pd.DataFrame({"age": ["30", "old", "200"], "sex": ["m", "x", None]})
    assert Features.public(["age", "sex"], study).encode(rows).tolist() == [
        [-13107, 0, 0, 1, 0],
        [0, 1, 0, 0, 1],
        [32767, 0, 0, 0, 1],
    ]
    binned = Features.public(["age"], study.replace(basis="binned"))
    assert binned.encode(rows).tolist() == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]
    with pytest.raises(InputError, match='public bounds or categories for "income"'):
        Features.public(["age", "income"], study)


def test_unreadable_numbers_in_scoring_are_said_to_count_as_missing(caplog):
    frame = pd.DataFrame({"default": [0, 1] * 20, "x": np.arange(40.0)})
    features = Features.fit(frame[["x"]], study_of(frame))
    features.encode(pd.DataFrame({"x": ["plenty"]}))
    assert ("count as missing" in caplog.text, "plenty" in caplog.text) == (True, False)


@pytest.mark.parametrize("basis", ["linear", "binned"])
@pytest.mark.parametrize(
    ("known", "codes", "respelled"),
    [
        (np.arange(100), [-7, 999999999, -9], ["-7.0", "999,999,999", "-09"]),
        (np.arange(100), ["refused", "n/a", "other"], ["Refused", "N/A", "OTHER"]),
        (
            pd.date_range("2020-01-01", periods=100).strftime("%Y-%m-%d"),
            ["1900-01-01", 99991231, 0],
            ["1 Jan 1900", "99991231", "0"],
        ),
    ],
)
def test_a_common_stand_in_is_a_level_and_a_rare_one_is_missing(basis, known, codes, respelled):
    cells = [*known, *[codes[0]] * 30, *[codes[1]] * 10, *[codes[2]] * 3, *[None] * 12]
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object), "default": np.arange(155) % 2})
    study = study_of(frame, basis=basis, columns={"x": {"missing": codes}})
    table = load_party(study, "bank")
    features = Features.model_validate_json(Features.of(table, study).model_dump_json())
    encoded = features.encode(table.features)
    assert features.labels()[-3:] == ("x is missing", f"x = {codes[0]}", f"x = {codes[1]}")
    assert encoded[:, -3:].sum(axis=0).tolist() == [15, 30, 10]
    clean = Features.fit(frame.iloc[:100, :1], study_of(frame, basis=basis))
    assert (encoded[:100, :-3] == clean.encode(frame.iloc[:100])).all()
    assert (features.encode(pd.DataFrame({"x": respelled})) == encoded[[100, 130, 140]]).all()
    assert not table.notes[1:]


def test_a_stand_in_is_missing_in_the_public_encoding():
    study = STUDY.replace(columns={"age": {"bounds": [0, 100], "missing": [-9]}})
    encoded = Features.public(["age"], study).encode(pd.DataFrame({"age": [-9, None, -8]}))
    assert encoded.tolist() == [[0, 1], [0, 1], [-32767, 0]]


def test_codes_for_trees_are_the_places_of_the_terms():
    table = load_customers(customers(400), id="customer_no")
    features = Features.for_trees(table, STUDY, cuts=lambda v, _: (np.median(v),), levels=2)
    starts = np.cumsum([0, *(len(coding.terms()) for coding in features.codings)])[:-1]
    ones = np.nonzero(features.encode(table.features))[1].reshape(400, -1)
    assert (features.codes(table.features) + starts == ones).all()
    assert len(features.codings[-1].levels) == 2
