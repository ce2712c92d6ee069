import numpy as np
import pytest

from benchmarks import linkage_cases as cases
from benchmarks.linkage_quality import TARGETS
from fedvrl.errors import InputError
from fedvrl.linkage import search
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.plain import link_tables
from fedvrl.study import Study
from simulations.data.people import mistype
from simulations.evaluation.truth import linkage_accuracy

pytestmark = pytest.mark.slow  # whole runs, from tables to results

FILES = cases.generated(1000, typos=0.3)
CLEAN = cases.generated(300, typos=0)


@pytest.mark.parametrize("name", TARGETS)
def test_public_files_link_well_with_the_defaults(public_data, name):
    assert cases.f1(cases.public(public_data, name)) >= TARGETS[name]


def test_one_free_text_identifier_is_enough_for_the_counties(public_data):
    study = Study.load(public_data / "counties" / "study.toml")
    tables = cases.tables_of(study)
    assert linkage_accuracy(tables, link_tables(tables, study, cases.KEY).rows)["f1"] >= 0.945


@pytest.mark.parametrize("method", ["keys", "clk"])
@pytest.mark.parametrize("overlap", [0.1, 0.5, 1])
def test_the_threshold_is_near_the_best_and_the_estimate_near_the_truth(overlap, method):
    files = cases.only(cases.generated(1000, overlap, 0.4), ["given_name", "surname", "postcode"])
    links, every = (cases.link(files, method=method, threshold=least) for least in ("auto", 0))
    precision, f1 = cases.accuracy(files, links)
    assert f1[-1] > cases.accuracy(files, every)[1].max() - 0.03
    assert links.estimated_precision == pytest.approx(precision[-1], abs=0.05)
    assert links.rough == (len(links) < 100)


@pytest.mark.parametrize("households", [0, 0.5])
@pytest.mark.parametrize("rows", [100, 1500])
def test_with_nobody_in_common_hardly_anybody_is_linked_and_the_user_is_told(households, rows):
    lead, partner = cases.generated(1500, overlap=0, households=households)
    links = cases.link((lead[:rows], partner))
    assert len(links) < 0.01 * rows
    assert any("nobody in common" in warning for warning in links.warnings)


@pytest.mark.parametrize(
    ("spoil", "cost"),
    [(cases.respelled, 0.001), (cases.with_duplicates, 0.02), (cases.with_relatives, 0.03)],
)
def test_other_spellings_duplicates_and_relatives_cost_little(spoil, cost):
    assert cases.f1(spoil(FILES)) > cases.f1(FILES) - cost > 0.94


@pytest.mark.parametrize("spoil", [cases.with_relatives, cases.with_households])
@pytest.mark.parametrize("method", ["keys", "clk"])
def test_households_that_cannot_cause_false_links_do_not_raise_the_threshold(spoil, method):
    plain = cases.only(cases.generated(2000, 0.4, 0.45), ["given_name", "surname", "postcode"])
    files = spoil(plain, 0.3)
    best = cases.accuracy(files, cases.link(files, method=method, threshold=0))[1].max()
    assert cases.f1(files, method=method) > best - 0.02


@pytest.mark.parametrize("seed", range(3))
def test_scattered_households_are_not_explained_away_at_a_small_overlap(seed):
    plain = cases.only(cases.generated(1400, 0.1, 0.3, seed), ["given_name", "surname", "postcode"])
    files = cases.with_households(plain, 0.3, scattered=True)
    links = cases.link(files)
    precision = cases.accuracy(files, links)[0][-1]
    assert precision > 0.75
    assert links.estimated_precision < precision + 0.1


def test_text_that_the_parties_write_differently_is_called_doubtful(public_data):
    files = cases.public(public_data, "abt-buy")
    few = cases.subsample(files, 500, 0.25, 0)
    links = cases.link(few)
    assert links.facts()["doubtful"]
    assert any("The linkage with b is doubtful" in warning for warning in links.warnings)
    given = cases.link(few, method="keys", threshold=0.2)
    for sound in cases.link(files), cases.link(FILES), given:
        assert not any("doubtful" in warning for warning in sound.warnings)


@pytest.mark.parametrize("method", ["keys", "clk"])
def test_a_small_lead_links_well_with_a_large_partner(method):
    lead, partner = cases.generated(30_000, seed=7)
    assert cases.f1((lead.sample(1000, random_state=0), partner), method=method) > 0.97


def test_duplicates_are_counted_and_relatives_are_not():
    assert 130 <= cases.link(cases.with_duplicates(FILES)).counts["a"]["duplicates"] <= 155
    assert cases.link(cases.with_relatives(FILES)).counts["a"]["duplicates"] <= 3


def test_swapped_names_and_other_scripts_match():
    cyrillic = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопщрстувшжыз")
    a, b = (
        file.assign(
            **{c: file[c].str.lower().str.translate(cyrillic) for c in ("given_name", "surname")}
        )
        for file in cases.only(CLEAN, ["given_name", "surname"])
    )
    b = b.assign(given_name=b["surname"].str.upper(), surname=b["given_name"])
    assert cases.f1((a, b)) > 0.97


@pytest.mark.parametrize("rows", [1, 2, 4, 10, 40])
def test_tiny_files_link(rows):
    assert cases.f1(cases.generated(rows, overlap=1 if rows == 1 else 0.5, typos=0.05)) == 1


@pytest.mark.parametrize("method", ["clk", "exact"])
def test_blank_rows_are_never_linked_and_identical_ones_share_a_partner(method):
    a, b = (file.copy() for file in CLEAN)
    a.iloc[:5, 1:] = b.iloc[-3:, 1:] = ""
    a.iloc[5] = a.iloc[200]
    links = cases.link((a, b), method=method)
    files = links.facts()["files"]
    assert (files["a"]["blank"], files["b"]["blank"], files["a"]["identical"]) == (5, 3, 1)
    assert (len(links), len(set(links.rows["b"]))) == (151, 150)
    assert cases.accuracy((a, b), links)[0][-1] == 1


def test_exact_forgives_spelling_and_no_typo():
    assert cases.f1(cases.respelled(CLEAN), method="exact") == 1
    a, b = FILES
    assert len(cases.link(FILES, method="exact")) == len(a.merge(b))


def test_a_wholly_blank_column_is_left_out_with_a_warning():
    links = cases.link((CLEAN[0], CLEAN[1].assign(postcode="")))
    assert "postcode" not in links.facts()["kinds"]
    assert '"postcode" is blank in every row of b' in links.warnings[0]
    assert len(links) == 150


def test_three_parties_keep_those_known_to_all():
    third = FILES[0][250:750]
    third = mistype(third.drop(columns="entity"), 0.2, 5).assign(entity=third["entity"])
    links = cases.link((*FILES, third))
    assert cases.accuracy((*FILES, third), links)[1][-1] > 0.97
    assert len(links) <= 255 < links.facts()["partners"]["c"]["links"]


def test_the_study_overrides_kind_and_threshold():
    links = cases.link(FILES, method="keys", threshold=0.9, kinds={"postcode": "text"})
    assert links.facts()["kinds"]["postcode"] == "text"
    assert links.scores.min() >= 0.9
    assert 0 < len(links) < len(cases.link(FILES))


def test_blocking_turns_itself_on_and_keeps_the_links(monkeypatch):
    full = cases.link(FILES, method="clk")
    monkeypatch.setattr(search, "MAX_COMPARISONS", 1000)
    blocked = cases.link(FILES, method="clk")
    assert (full.pairs["b"].blocked, blocked.pairs["b"].blocked) == (False, True)
    assert cases.accuracy(FILES, blocked)[1][-1] > cases.accuracy(FILES, full)[1][-1] - 0.005


@pytest.mark.parametrize("method", ["clk", "exact"])
def test_shuffles_change_nothing_even_among_identical_rows(method):
    study = cases.study_of(cases.only(FILES, ["given_name"]), method=method, threshold=0.5)
    tables, rng = cases.tables_of(study), np.random.default_rng(0)
    shuffled = {name: table.take(rng.permutation(len(table))) for name, table in tables.items()}
    first, second = (link_tables(t, study, cases.KEY) for t in (tables, shuffled))
    assert len(first) > 100
    for name in tables:
        assert list(tables[name].ids[first.rows[name]]) == list(
            shuffled[name].ids[second.rows[name]]
        )


def test_ties_do_not_leak_the_truth():
    same = CLEAN[0].assign(surname="Smith")[["entity", "surname"]]
    links = cases.link((same[:6], same[:6]), method="clk", threshold=0.5)
    assert len(links) > 0
    assert not np.array_equal(links.rows["a"], links.rows["b"])


@pytest.mark.parametrize(
    ("method", "trained", "blocked"),
    [("keys", False, False), ("clk", True, False), ("clk", False, False), ("clk", True, True)],
)
def test_a_new_row_gets_the_same_link_alone_as_in_a_batch(monkeypatch, method, trained, blocked):
    if blocked:
        monkeypatch.setattr(search, "MAX_COMPARISONS", 100_000)
    study = cases.study_of(cases.respelled(FILES[::-1]), method=method)
    tables = cases.tables_of(study)
    stored = link_tables(tables, study, cases.KEY).settings.model_dump(mode="json")
    how = {"settings": LinkSettings.model_validate(stored)} if trained else {"new_rows": True}
    batch = link_tables(tables, study, cases.KEY, **how)
    assert cases.accuracy(FILES[::-1], batch)[1][-1] > 0.97
    partners = dict(zip(batch.rows["a"], batch.rows["b"], strict=True))
    for row in 0, 1, 2, 997, 998:
        alone = link_tables({**tables, "a": tables["a"].take([row, row])}, study, cases.KEY, **how)
        assert alone.rows["b"].tolist() == ([partners[row]] * 2 if row in partners else [])


def test_strangers_are_not_linked_after_a_training_in_which_everybody_was():
    everybody = cases.generated(1000, overlap=1)
    settings = cases.link(everybody).settings
    study = cases.study_of((cases.generated(300, seed=9)[0], everybody[1]))
    assert len(link_tables(cases.tables_of(study), study, cases.KEY, settings=settings)) <= 6


def test_an_unknown_method_and_no_identifiers_name_their_remedies():
    with pytest.raises(InputError, match='Did you mean "exact"'):
        cases.link(CLEAN, method="exakt")
    with pytest.raises(InputError, match=r"nothing to link on.*cosine.*rados"):
        cases.link(CLEAN, identifiers=[])


@pytest.mark.parametrize("first", [100_000, 101_000, 20_010_100])
def test_serial_numbers_are_codes_and_their_neighbours_are_not_linked(first):
    files = tuple(
        f[["entity"]].assign(no=(f["entity"].astype(int) + first).astype(str)) for f in CLEAN
    )
    links = cases.link(files)
    assert links.facts()["kinds"] == {"no": "code"}
    assert cases.accuracy(files, links)[1][-1] == 1
