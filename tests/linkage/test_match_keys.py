import numpy as np
import pandas as pd
import pytest

from benchmarks import linkage_cases as cases
from fedvrl import InputError
from fedvrl.linkage import sending, tokens
from fedvrl.linkage.identifiers import CleanCells, Identifier
from fedvrl.linkage.key_matching import Shared, one_to_one, repeats, shared_keys
from fedvrl.linkage.key_parts import CUTS, ColumnParts, hashed, mixed
from fedvrl.linkage.plain import link_tables
from fedvrl.linkage.text_keys import atoms, text_keys


@pytest.fixture(scope="module")
def linked():
    files = cases.generated(600, typos=0.2)
    study = cases.study_of(files, method="keys")
    tables = cases.tables_of(study)
    return files, study, tables, link_tables(tables, study, cases.KEY)


def pairs(files, links):
    return set(zip(*(f["entity"].to_numpy()[r] for f, r in zip(files, links.rows.values()))))  # noqa: B905


@pytest.mark.slow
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
        sent = sending.encode(table, settings, cases.KEY, within_classes=False)
        codes = sent.codes
        assert codes.shape == (600, 128 + 38)  # the keys, and the spare words for blanks
        assert len(np.unique(codes)) == codes.size
        assert (codes[:, 1:] > codes[:, :-1]).all()


def test_new_rows_send_no_word_twice_in_a_batch_or_in_two(linked):
    _, _, tables, links = linked
    batches = np.repeat(np.arange(100), 2), np.arange(101)
    words = np.vstack(
        [
            sending.encode(
                tables["a"].take(rows), links.settings, cases.KEY, within_classes=False
            ).codes
            for rows in batches
        ]
    )[:, 1:]
    assert len(np.unique(words)) == words.size


def test_a_new_row_gets_the_same_link_in_any_batch(linked):
    _, study, tables, links = linked

    def partners(rows):
        batch = tables | {"a": tables["a"].take(rows)}
        found = link_tables(batch, study, cases.KEY, settings=links.settings).rows
        return dict(zip(rows[found["a"]].tolist(), found["b"].tolist(), strict=True))

    everyone, some = partners(np.arange(600)), np.repeat(np.arange(250, 350), 2)
    assert len(everyone) > 270
    assert partners(some) == {row: everyone[row] for row in some.tolist() if row in everyone}
    assert partners(np.array([340])) == {340: everyone[340]}


def test_a_clean_id_takes_one_key_and_links_no_neighbour():
    ids = [f"C{number:07d}" for number in range(300)]
    files = tuple(
        pd.DataFrame({"entity": part, "customer": part}) for part in (ids[:200], ids[80:])
    )
    links = cases.link(files, method="keys")
    assert links.settings.identifiers[0].keys == 1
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


def test_namesakes_in_one_file_are_not_linked_and_the_user_is_told(linked):
    lead, partner = linked[0]
    namesake = partner[:1].assign(entity="another")
    files = lead, pd.concat([partner, namesake], ignore_index=True)
    study = cases.study_of(files, method="keys")
    parties = study.parties | {"b": study.parties["b"].model_copy(update={"person": "entity"})}
    study = study.replace(parties=parties)
    links = link_tables(cases.tables_of(study), study, cases.KEY)
    assert not {0, 600} & set(links.rows["b"].tolist())
    assert links.counts["b"]["thin"] == 2


@pytest.mark.slow
def test_one_free_text_links_firms_and_hardly_any_strangers():
    files, strangers = (cases.only(cases.organisations(300, n), ["company"]) for n in (0.8, 0))
    assert cases.f1(files, method="keys") > 0.93
    assert len(cases.link(strangers, method="keys")) <= 1


def test_shared_keys_are_counted_as_a_plain_loop_counts_them(monkeypatch):
    monkeypatch.setattr("fedvrl.linkage.key_matching._FEW_WORDS", 16)
    monkeypatch.setattr(tokens, "_AT_ONCE", 16)
    rng = np.random.default_rng(0)
    file, other = (1 + rng.permutation(200)[:100].reshape(20, 5).astype(np.uint64) for _ in "ab")
    new = 1 + np.array([rng.permutation(200)[:7] for _ in range(30)], np.uint64)
    codes, theirs = tokens.of_new_rows(new, cases.KEY, 0)[0], tokens.of_file(file, cases.KEY)
    ours, places = tokens.look_up(codes, theirs.ravel())
    looked_up = Shared.of(ours, places // file.shape[1])
    for rows, found in (other, shared_keys(other, file)), (new, looked_up):
        plain = {(i, j, len({*a} & {*b})) for i, a in enumerate(rows) for j, b in enumerate(file)}
        assert set(zip(*found, strict=True)) == {pair for pair in plain if pair[2]}
    assert (repeats(new).again == (np.bincount(new.ravel().astype(int))[new] > 1)).all()


def test_the_most_keys_win_and_a_tie_links_neither():
    offers = np.array([(0, 0, 9), (1, 0, 5), (1, 1, 4), (2, 2, 3), (2, 3, 3), (2, 4, 1)])
    assert np.transpose(one_to_one(Shared(*offers.T), 3)).tolist() == [[0, 0, 9], [1, 1, 4]]


def test_a_texts_keys_are_its_atoms_and_pairs_that_hash_lowest():
    texts = ["linksys etherfast ezxs88w", "", "ab"]
    for text, keys in zip(texts, text_keys(texts, 64), strict=True):
        words = hashed(sorted(atoms(text)), "atom")
        plain = [int(key) >> 4 for key in mixed(words + words)]
        plain += [int(k) for n in range(len(words)) for k in mixed(words[:n] + words[n])]
        assert keys.tolist() == [*sorted(plain), *[0] * 64][:64]


def test_drawn_parts_are_those_of_each_value_alone_and_do_not_change():
    values, name = ["robert", "", "robart", "al"], Identifier(column="n", kind="name", bits=1)

    def of(values, part):
        return ColumnParts(CleanCells(values, np.arange(len(values))), name).hashes(part)

    parts = ["pair-0", "pairs-1", "three-2", "four-0", "word-0", "left-7", "right-59"]
    for part in parts:
        assert of(values, part).tolist() == [of([value], part)[0] for value in values]
        assert of(values, part)[1] == 0
    assert [int(of(values, part)[0] % 1000) for part in parts] == [
        696,
        343,
        405,
        761,
        548,
        354,
        939,
    ]
    assert of(values, "right-59")[0] == of(values, "right-59")[2] != of(values, "right-59")[3]


def test_the_parts_that_stored_models_name_do_not_change():
    assert [part("12 ab@cde f") for part in CUTS.values()] == [
        *("12 ab@cde f", "  12@abcdef", "1", "12", "12 ", "12 ab@", "12 ab@cde f", " f", "e f"),
        *("@cde f", "12 ab@cde f", "12 ab@", "@cde f", "12 ab@cd", "ab@cde f", "12 ae f", "12"),
        *("f", "12 ab@cde f", "12", "12 ab", "12 ab@c", "12 ab@cde", "12 ab@c f", "de f"),
    ]


def test_keys_from_a_newer_release_are_refused(linked):
    _, study, tables, links = linked
    first, *rest = links.settings.identifiers
    newer = first.model_copy(update={"parts": ("soundex",) * len(first.parts)})
    settings = links.settings.model_copy(update={"identifiers": (newer, *rest)})
    with pytest.raises(InputError, match="newer fedvrl"):
        link_tables(tables, study, cases.KEY, settings=settings)
