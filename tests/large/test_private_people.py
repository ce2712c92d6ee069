"""A private partner's file is checked, merged and clipped in batches, with the same guarantee."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fedvrl import Study, scratch
from fedvrl.advice.misreading import _troubles
from fedvrl.errors import InputError
from fedvrl.join.dp import rows as scaling
from fedvrl.join.dp.budget import NoiseBudget
from fedvrl.join.dp.rows import one_row_a_person, own_sums
from fedvrl.linkage.loading import load_party
from fedvrl.tables.batches import BatchedTable
from simulations.data.people import IDENTIFIERS, invent, mistype
from strategies import strategy_for
from strategies.methods import dp_linked
from tests.large.cases import in_batches
from tests.privacy import test_misread_files as misread
from tests.privacy.studies import COLUMNS, federation_of, people

ROWS, KEY = 700, bytes(32)
OF_THE_RUN = {
    "hello",
    "greeting",
    "seal-secret",
    "sealed-secrets",
    "accept-secret",
    "join-begun",
    "accept-join-plan",
}
"""These hold the run's random id, or something sealed."""
SHOWN = "insurer", "clear-rows"
OWN = {"bank": ["income"], "insurer": ["claims", "cover"]}


@pytest.mark.parametrize("trouble", ["neither|one class", "month-first", "decimal", "no number"])
def test_the_counts_of_batches_are_those_of_the_whole_file(trouble, tmp_path):
    frame = misread.clean(0)
    frame = pd.concat([frame.sort_values("y"), misread.TROUBLES[trouble](frame)])
    frame.to_csv(path := tmp_path / "bank.csv", index=False)
    due = _troubles(study := misread.study_of(path), "bank", None, 10)
    with in_batches(batch=130):
        assert _troubles(study, "bank", None, 10) == due and max(due).excess > 0


def rows():
    """Some people have two rows, and some rows have no identifier or no label."""
    codes = [f"C{n % 600:06}" if n % 23 else "" for n in range(ROWS)]
    frame = people(ROWS).assign(code=codes, no=np.arange(ROWS))
    return frame.assign(default=frame["default"].mask(frame.index % 7 == 0, ""))


def study_of(frame, identifiers=("code",), columns=COLUMNS, lead=None, **own):
    lead = (rows() if lead is None else lead)[[*identifiers, "income", "default"]][:200]
    named = ["who"] * ("person" in own) + [*own.get("until", ())]
    data = frame[[*identifiers, "no", "claims", "cover", "default", *named]]
    parties = {
        "bank": {"data": lead, "labels": True},
        "insurer": {"data": data, "labels": True, "id": "no", **own},
    }
    linkage = {"identifiers": list(identifiers)}
    return Study(label="default", columns=columns, holdout=0, linkage=linkage, parties=parties)


def people_of(study):
    return one_row_a_person(study, load_party(study, "insurer", public=True), KEY)


@pytest.mark.parametrize("sample", [400, 660, 1000])
@pytest.mark.parametrize("own", [{}, {"person": "who"}, {"person": "who", "until": {"year": 2023}}])
def test_the_people_and_their_sums_are_those_of_the_whole(own, sample):
    frame = rows().assign(year=np.where(np.arange(ROWS) % 30, 2020 + np.arange(ROWS) % 3, 2025))
    frame["who"] = frame["code"].mask(frame.index % 11 == 0, "")
    columns = COLUMNS | ({"person_rows": {"bounds": [0, 3]}} if own else {})
    whole = people_of(study := study_of(frame, columns=columns, **own))
    with in_batches(sample=sample):
        assert isinstance(load_party(study, "insurer", public=True), BatchedTable)
        found = people_of(study)
    assert isinstance(found, BatchedTable) == (len(whole) > sample)
    budget = NoiseBudget.of(study, OWN | {"insurer": list(whole.features)})
    np.testing.assert_allclose(own_sums(budget, found)[0], own_sums(budget, whole)[0])
    tables = [t.identifiers.join(t.features) for t in (found.in_memory(), whole)]
    pd.testing.assert_frame_equal(*(t.sort_values([*t], ignore_index=True) for t in tables))


def run(study, folder, engine):
    with in_batches():
        federation = federation_of(study, folder)
        federation.run(strategy_for(study, "dp-linked", engine))
    assert isinstance(federation.parties["insurer"]._people[1], BatchedTable)
    return federation.sent


def test_neighbouring_tables_send_the_same_bytes_but_for_the_changed_rows(tmp_path, monkeypatch):
    """The noisy scales are held still, since they would move every row a little."""
    monkeypatch.setattr(scaling, "own_sums", lambda *a: (np.zeros_like(own_sums(*a)[0]), 2.0))
    frame = rows()
    odd = frame.astype({"claims": object})
    odd.loc[23, ["claims", "cover", "default"]] = "1e300", "x" * 999, ""  # it has no identifier
    blank = frame.assign(claims="?", cover=None, default="")
    usual, near, far = (run(study_of(each), tmp_path, "clear") for each in (frame, odd, blank))
    assert {"clear-rows", "clipped-rows"} < {s.payload.kind for s in usual}
    for other in near, far:
        for a, b in zip(usual, other, strict=True):
            kind = a.payload.kind
            assert kind == b.payload.kind
            if kind in OF_THE_RUN or kind == "clear-rows":
                assert len(a.data) == len(b.data)
            elif kind != "deliver-weights":
                assert a.data == b.data, kind
    shown = [
        np.vstack([s.payload.value for s in sent if (s.sender, s.payload.kind) == SHOWN])
        for sent in (usual, near)
    ]
    assert (shown[0] != shown[1]).any(axis=1).sum() == 1


def test_neither_features_nor_the_files_order_decide_who_is_one_person_or_comes_first():
    known = invent(600, 0)
    names = pd.concat([known, mistype(known[:100], 0.2, 0)], ignore_index=True)
    frame, found = rows().join(names[list(IDENTIFIERS)]), []
    for each in frame, frame.sort_values("claims").assign(claims="?", default=""):
        with in_batches():
            found.append(people_of(study_of(each, IDENTIFIERS, lead=frame)).in_memory().identifiers)
    assert 600 <= len(found[0]) < 680
    pd.testing.assert_frame_equal(*found)


def test_both_engines_put_the_same_noise_on_a_large_partners_moments(tmp_path, monkeypatch):
    grams, solve = [], dp_linked.solve_noisy
    monkeypatch.setattr(dp_linked, "solve_noisy", lambda *a: grams.append(a[1]) or solve(*a))
    for engine in "clear", "shares":
        run(study_of(rows()), tmp_path, engine)
    np.testing.assert_array_equal(*grams)


def test_the_room_on_disk_is_reckoned_from_the_number_of_rows_alone(monkeypatch):
    def load(frame, free):
        monkeypatch.setattr(scratch.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
        with in_batches():
            load_party(study_of(frame), "insurer", public=True)

    needed = ROWS * (8 + 15 + 24 + 24 + 8)
    for frame in rows(), rows().assign(cover="x" * 500, default=""):
        load(frame, needed)
        with pytest.raises(InputError, match=r"700 rows .* temporary folder"):
            load(frame, needed - 1)


def test_aggregates_and_undeclared_columns_need_no_whole_table(monkeypatch):
    frame = rows().assign(who=np.arange(ROWS) % 450, year=2022 - np.arange(ROWS) % 7)
    frame["cover"] = frame["cover"].mask(frame.index < 300, frame["no"])  # numbers in some batches
    frame["code"] = frame["code"].str.lower().mask(frame.index > 450, frame["code"])
    made = {f"claims_{name}": {"bounds": [0, 99]} for name in ("sum", "last", "count")}
    own = {"aggregate": {"claims": ["sum", "last", "count"]}, "until": {"year": 2023}}
    study = study_of(frame, columns={"income": COLUMNS["income"], **made}, person="who", **own)
    whole = people_of(study)
    with in_batches(), monkeypatch.context() as patch:
        patch.setattr(BatchedTable, "in_memory", None)
        found = people_of(study)
    assert isinstance(found, BatchedTable)
    tables = [t.features[[*made]].set_axis(t.ids).sort_index() for t in (found.in_memory(), whole)]
    pd.testing.assert_frame_equal(*tables)
