"""A changed character in a model's files is refused, or changes nothing."""

import json
import shutil

import numpy as np
import pytest

from fedvrl import InputError, Model
from fedvrl.learning.parts import ModelPart, load_encoding_key
from fedvrl.learning.trees.design import packed
from fedvrl.privacy.ledger import Budget, Ledger
from simulations import predict, train
from tests.scoring.trained import trained
from tests.studies import study as small_study
from tests.studies import table


def changed(text, rng):
    at = rng.choice([at for at, sign in enumerate(text) if sign.isalnum()])
    return text[:at] + rng.choice([c for c in "0159AQx" if c != text[at]]) + text[at + 1 :]


@pytest.mark.parametrize(
    "method",
    ["linked", *(pytest.param(m, marks=pytest.mark.slow) for m in ("linked-trees", "rados"))],
)
def test_any_changed_character_of_a_part_is_noticed(method, tmp_path):
    rng, folder, refused = np.random.default_rng(0), trained(method).folder, 0
    for party in ["bank", "insurer"] * 15:
        text = (folder / f"{party}.part.json").read_text()
        (tmp_path / f"{party}.part.json").write_text(changed(text, rng))
        try:
            part = ModelPart.load(tmp_path, party)
        except InputError:
            refused += 1
        else:  # a seventeenth digit may spell the same number
            assert part == ModelPart.load(folder, party)
    assert refused > 25


def test_other_spacing_and_line_ends_do_no_harm(tmp_path):
    stored = json.loads((trained().folder / "bank.part.json").read_text())
    text = json.dumps(stored, indent=4, sort_keys=True)
    (tmp_path / "bank.part.json").write_text(text, newline="\r\n")
    assert ModelPart.load(tmp_path, "bank") == trained().model.parts["bank"]


def test_a_changed_key_is_refused_where_it_would_link_nobody(tmp_path):
    shutil.copytree(trained().folder, tmp_path, dirs_exist_ok=True)
    stored = json.loads((tmp_path / "bank.key").read_text())
    (tmp_path / "bank.key").write_text(json.dumps(stored | {"key": stored["key"][::-1]}))
    with pytest.raises(InputError, match="damaged"):
        load_encoding_key(tmp_path, ModelPart.load(tmp_path, "bank"), allow_seeded=True)


def test_nobody_is_told_to_make_a_ledger_again(tmp_path):
    (tmp_path / "ledger").write_text('{"format": 2, "uses": [')
    with pytest.raises(InputError, match="Do not delete it") as refusal:
        Ledger(tmp_path / "ledger", Budget()).uses()
    assert "again" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "party", "name"),
    [(0, "bank", "leaves"), (1, "insurer", "leaves"), (2, "bank", "splits")],
)
def test_shares_that_no_longer_add_up_to_trees_are_refused(seed, party, name, tmp_path):
    """Whatever the checksum says, and parts of earlier releases have none."""
    study, rng = small_study().replace(trees={"count": 4}), np.random.default_rng(seed)
    part = train(study, "linked-trees", engine="shares", out=tmp_path).parts[party]
    words = part.joint.words()[name].copy()
    words.flat[rng.integers(words.size)] ^= 1 << int(rng.integers(17, 32))
    joint = part.joint.model_copy(update={"shares": part.joint.shares | {name: packed(words)}})
    part.model_copy(update={"joint": joint}).save(tmp_path)
    with pytest.raises(InputError, match="do not belong together"):
        predict(study, tmp_path)
    with pytest.raises(InputError, match="do not belong together"):
        Model.load(tmp_path).predict(table())


def test_a_part_under_another_partys_name_is_refused(tmp_path):
    shutil.copytree(trained().folder, tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "bank.part.json", tmp_path / "insurer.part.json")
    with pytest.raises(InputError, match="is the part of bank"):
        Model.load(tmp_path)
