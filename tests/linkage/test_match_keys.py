import numpy as np
import pandas as pd
import pytest

from benchmarks import linkage_cases as cases
from fedvrl import InputError
from fedvrl.linkage import key_plan, steps
from fedvrl.linkage.key_plan import PARTS
from fedvrl.linkage.match_keys import shared_keys
from fedvrl.linkage.plain import link_tables


@pytest.fixture(scope="module", autouse=True)
def few_candidates():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(key_plan, "_CANDIDATES", 500)
        patch.setattr(key_plan, "_DAMAGED", 1000)
        yield


@pytest.fixture(scope="module")
def linked():
    files = cases.generated(600, typos=0.2)
    study = cases.study_of(files, method="keys")
    tables = cases.tables_of(study)
    return files, study, tables, link_tables(tables, study, cases.KEY)


def pairs(files, links):
    return set(zip(*(f["entity"].to_numpy()[r] for f, r in zip(files, links.rows.values()))))  # noqa: B905


def test_mistyped_people_are_linked_and_strangers_are_not(linked):
    files, _, _, links = linked
    precision, f1 = (curve[-1] for curve in cases.accuracy(files, links))
    assert f1 > 0.97
    assert links.estimated_precision == pytest.approx(precision, abs=0.03)
    assert len(cases.link(cases.generated(600, overlap=0), method="keys")) <= 3


def test_the_order_of_the_rows_and_the_key_play_no_part(linked):
    files, _, _, links = linked
    shuffled = tuple(file.sample(frac=1, random_state=1) for file in files)
    study = cases.study_of(shuffled, method="keys")
    again = link_tables(cases.tables_of(study), study, bytes(32))
    assert pairs(shuffled, again) == pairs(files, links)


def test_the_coordinator_sees_no_repeat_no_blank_and_no_keys_number(linked):
    _, _, tables, links = linked
    settings = links.settings.model_copy(update={"calibrations": {}})
    for table in tables.values():
        sent = steps.encode(table, settings, cases.KEY, within_classes=False)
        codes = np.unique(sent.codes[sent.codes.any(axis=1)], axis=0)
        assert codes.shape[1] == 32
        assert len(np.unique(codes)) == codes.size
        assert (codes[:, 1:] > codes[:, :-1]).all()


def test_a_new_row_gets_the_same_link_in_any_batch(linked):
    _, study, tables, links = linked

    def partners(rows):
        batch = tables | {"a": tables["a"].take(rows)}
        found = link_tables(batch, study, cases.KEY, settings=links.settings).rows
        return dict(zip(rows[found["a"]].tolist(), found["b"].tolist(), strict=True))

    everyone, some = partners(np.arange(600)), np.repeat(np.arange(250, 350), 2)
    assert len(everyone) > 270
    assert partners(some) == {row: everyone[row] for row in some.tolist() if row in everyone}


def test_a_clean_id_takes_one_key_and_links_no_neighbour():
    ids = [f"C{number:07d}" for number in range(300)]
    files = tuple(
        pd.DataFrame({"entity": part, "customer": part}) for part in (ids[:200], ids[80:])
    )
    links = cases.link(files, method="keys")
    assert links.settings.identifiers[0].parts == ("whole",)
    assert pairs(files, links) == {(id_, id_) for id_ in ids[80:200]}


def test_no_link_differs_where_it_must_agree(linked):
    files = linked[0]
    links = cases.link(files, method="keys", must_agree=["date_of_birth"])
    ours, theirs = (f["date_of_birth"].to_numpy()[r] for f, r in zip(files, links.rows.values()))  # noqa: B905
    assert len(links) > 200
    assert (ours == theirs).all()


def test_a_column_that_the_lead_leaves_blank_is_in_no_key(linked):
    files = linked[0][0].assign(postcode=""), linked[0][1]
    assert cases.f1(files, method="keys") > 0.9


def test_shared_keys_are_counted_as_a_plain_loop_counts_them():
    rng = np.random.default_rng(0)
    left = np.array([rng.permutation(200)[:5] for _ in range(30)], np.uint64)
    right = rng.permutation(200)[:100].reshape(20, 5).astype(np.uint64)
    plain = {(i, j, len({*a} & {*b})) for i, a in enumerate(left) for j, b in enumerate(right)}
    assert set(zip(*shared_keys(left, right), strict=True)) == {p for p in plain if p[2]}


def test_the_parts_that_stored_models_name_do_not_change():
    assert [part("12 ab@cde f") for part in PARTS.values()] == [
        *("12 ab@cde f", "  12@abcdef", "1", "12", "12 ", "12 ab@", "12 ab@cde f", " f", "e f"),
        *("@cde f", "12 ab@cde f", "12 ab@", "@cde f", "12 ab@cd", "ab@cde f", "12 ae f", "12"),
        *("f", "12 ab@cde f", "12", "12 ab", "12 ab@c", "12 ab@cde", "12 ab@c f", "de f"),
    ]


def test_keys_from_a_newer_release_are_refused(linked):
    _, study, tables, links = linked
    first, *rest = links.settings.identifiers
    newer = first.model_copy(update={"parts": ("soundex",) * 32})
    settings = links.settings.model_copy(update={"identifiers": (newer, *rest)})
    with pytest.raises(InputError, match="newer fedvrl"):
        link_tables(tables, study, cases.KEY, settings=settings)
