"""The rule by which a new model replaces the one in use."""

from datetime import datetime

import pytest

from fedvrl.evaluation.promotion import Standing, objection
from fedvrl.evaluation.quality import Gain
from fedvrl.learning.metrics import Estimate
from fedvrl.learning.tasks import BINARY
from fedvrl.study import Study
from fedvrl.versions import Version


def standing(value, own=0.70, sample="a"):
    gains = {"local": Gain.of(Estimate(value - own, 0.005), BINARY)}
    known = {"metric": "AUC", "standard_error": 0.015, "rows": 2500}
    return Standing(value=value, gains=gains, sample=sample, **known)


@pytest.mark.parametrize(
    "new, old, recorded, flattered, said",
    [
        (standing(0.745), 0.75, standing(0.75), False, ""),
        (standing(0.73), 0.75, standing(0.73), False, "worse than the model in use"),
        (standing(0.73), 0.60, standing(0.75), False, "clearly below"),
        (standing(0.72, 0.67, "b"), 0.72, standing(0.75), False, ""),  # other people, same gain
        (standing(0.72, 0.72, "b"), 0.65, standing(0.75), False, "clearly below"),  # the gain went
        (standing(0.75, 0.75, "b"), 0.75, standing(0.75), False, ""),  # its own columns improved
        (standing(0.60, 0.55, "b"), 0.60, standing(0.75), False, "clearly below"),
        (standing(0.75, sample="b"), 0.85, standing(0.75), True, ""),
        (standing(0.75), 0.85, None, True, "may have been trained on these people"),
        (standing(0.70), 0.60, None, False, "No figure is recorded"),
        (standing(0.75), 0.75, None, False, ""),
    ],
)
def test_the_rule(new, old, recorded, flattered, said):
    found = objection(new, standing(old), recorded, flattered=flattered)
    assert said in found and bool(found) == bool(said)


@pytest.mark.parametrize(
    "then, now, seen",
    [
        ({}, {}, False),
        ({}, {"holdout": 0.1}, False),
        ({"holdout": 0}, {}, True),
        ({}, {"seed": 1}, True),
        ({}, {"holdout_from": {"day": "2024-01-01"}}, True),
        ({"holdout_from": {"day": "2024-01-01"}}, {"holdout_from": {"day": "2024-06-01"}}, False),
        ({"holdout_from": {"day": "2024-06-01"}}, {"holdout_from": {"day": "2024-01-01"}}, True),
    ],
)
def test_a_version_knows_whether_it_was_trained_on_people_now_held_out(then, now, seen):
    parties = {"a": {"data": "a.csv", "labels": True}, "b": {"data": "b.csv"}}
    before, after = (Study(label="y", parties=parties, **changes) for changes in (then, now))
    version = Version(id="", method="", date=datetime.now(), parties=(), study=before.agreed())
    assert version.may_have_seen(after) == seen
