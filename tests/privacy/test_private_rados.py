import tomllib

import numpy as np
import pytest

from fedvrl.errors import InputError, MalformedMessage
from fedvrl.learning.metrics import auc
from fedvrl.learning.model import Model
from fedvrl.messages.rados import ReleaseSums
from fedvrl.rados.dp_release import BlockCells, Design
from fedvrl.study import Study
from strategies.base import ProtocolStrategy
from strategies.rounds import ask_all
from tests.privacy.studies import COLUMNS, OWN, federation_of, people, run, study_of, train

TRAIN, TEST = people(8000), people(6000, seed=1)
LABELS = np.where(TEST["default"] == "yes", 1, -1)


def gain(study, folder, test=TEST):
    """The AUC of dp-rados, less that of the lead's own model without noise."""
    run(study, folder)
    model = Model.load(folder)
    alone = model.parts["bank"].local.score(test)
    return auc(LABELS, model.decision_function(test)) - auc(LABELS, alone)


@pytest.mark.parametrize("basis", ["linear", "binned"])
@pytest.mark.parametrize("shared", [["age", "region"], ["age"], []])
def test_it_learns_from_a_partners_columns(basis, shared, tmp_path):
    assert gain(study_of(TRAIN, basis=basis, shared=shared), tmp_path) > 0.1


def test_a_third_party_adds_more_with_labels_and_does_no_harm_without(tmp_path):
    two = gain(study_of(TRAIN), tmp_path)
    assert gain(study_of(TRAIN, own=OWN), tmp_path) > two + 0.015
    assert gain(study_of(TRAIN, own=OWN, labelled=["bank", "insurer"]), tmp_path) > two - 0.005


@pytest.mark.parametrize("proportions", ["auto", "mean-map", "laplacian", "alternating"])
def test_label_proportions_serve_a_partner_without_labels(proportions, tmp_path):
    assert gain(study_of(TRAIN, labelled=["bank"], proportions=proportions), tmp_path) > 0.05


def test_with_nothing_to_learn_a_partner_by_it_warns_and_stays_near_the_leads_own(tmp_path):
    study = study_of(TRAIN, labelled=["bank"], shared=[])
    assert abs(gain(study, tmp_path)) < 0.005
    assert "insurer's columns get no weight" in run(study, tmp_path).outcome.warnings[0]


@pytest.mark.parametrize("count", [1500, 6000])
def test_a_shared_postcode_may_have_thousands_of_values(count, tmp_path):
    frame, test = (
        rows.assign(postcode=np.random.default_rng(0).integers(0, count, len(rows)))
        for rows in (TRAIN, TEST)
    )
    columns = {**COLUMNS, "postcode": {"categories": list(range(count))}}
    assert gain(study_of(frame, shared=["postcode"], columns=columns), tmp_path, test) > 0.1


def test_the_probabilities_are_calibrated(tmp_path):
    run(study_of(TRAIN), tmp_path)
    predicted = Model.load(tmp_path).predict_proba(TEST)[:, 1]
    for fifth in np.array_split(np.argsort(predicted), 5):
        assert predicted[fifth].mean() == pytest.approx((LABELS[fifth] > 0).mean(), abs=0.06)


def test_a_swamped_release_and_a_loose_delta_are_warned_of(tmp_path):
    assert not run(study_of(TRAIN), tmp_path).outcome.warnings
    study = study_of(TRAIN, privacy={"epsilon": 0.001, "delta": 1e-9})
    assert any("noise swamps" in text for text in run(study, tmp_path).outcome.warnings)
    study = study_of(TRAIN, privacy={"delta": 0.01})
    assert any("Lower delta" in text for text in run(study, tmp_path).outcome.warnings)


def test_a_smaller_budget_takes_fewer_cells():
    studies = (study_of(TRAIN, privacy={"epsilon": epsilon}) for epsilon in (0.1, 0.5, 10))
    assert [BlockCells.of(study).bins for study in studies] == [
        {},
        {"age": 4, "region": 2},
        {"age": 4, "region": 4},
    ]


def test_a_value_on_a_cut_falls_in_the_lower_cell_and_a_blank_in_the_last():
    cells = BlockCells.of(study_of(TRAIN))
    rows = TEST[:4].assign(age=[30, 31, np.nan, -5], region=["north", "south", "north", None])
    assert cells.locate(rows).tolist() == [0, 5, 12, 3]


def test_missing_bounds_give_one_error_with_lines_that_mend_the_study(tmp_path):
    frame = TRAIN[:50].rename(columns={"claims": "claims [paid]"})
    own = {"bank": ["income"], "insurer": ["claims [paid]", "cover"]}
    known = {name: COLUMNS[name] for name in ("region", "cover")}
    study = study_of(frame, own=own, columns=known)
    federation = federation_of(study, tmp_path)
    with pytest.raises(InputError) as raised:
        train(federation)
    assert not any(b"noisy-release" in sent.data for sent in federation.sent)
    lines = str(raised.value).split("\n\n")[1]
    assert "bounds" not in lines  # the coordinator cannot know which columns hold numbers
    lines = lines.replace("...", "bounds = [-3, 90]")
    added = tomllib.loads(lines)["columns"]
    assert list(added) == ["age", "income", "claims [paid]"]
    assert run(Study(**{**dict(study), "columns": known | added}), tmp_path).releases


def test_a_party_that_lacks_bounds_refuses_by_naming_its_columns(tmp_path):
    class SkipsTheCheck(ProtocolStrategy):
        def protocol(self, run):
            yield from ask_all(run, ReleaseSums())

    study = study_of(TRAIN[:50], columns={k: v for k, v in COLUMNS.items() if k != "cover"})
    with pytest.raises(InputError, match=r"(?s)insurer declined.*cover = "):
        federation_of(study, tmp_path).run(SkipsTheCheck(study, "dp-rados"))


@pytest.mark.parametrize("spoil", [lambda values: values[1:], lambda values: values * 1e200])
def test_a_release_that_does_not_fit_is_refused(spoil, tmp_path, monkeypatch):
    release = Design.release
    monkeypatch.setattr(Design, "release", lambda *given: spoil(release(*given)))
    with pytest.raises(MalformedMessage, match="bank's release does not fit"):
        run(study_of(TRAIN[:50]), tmp_path)
