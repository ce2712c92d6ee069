"""A kind of model defined in this one file is trained, stored, loaded, scored and explained."""

import json
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
import pytest

from clients import registry
from clients.protocols.models import save_part
from fedvrl import InputError, Model, Study, methods, predict, train
from fedvrl.learning.joint import Cause, JointPart
from fedvrl.messages.steps import Step
from fedvrl.privacy.disclosure import routine
from strategies import strategy_for, training
from strategies.protocols.models import Trained
from strategies.protocols.opening import share_secret
from strategies.rounds import ask_all

AGREEING = replace(methods.RADOS, name="agreeing", needs=methods.Need.MODEL, by_default=False)


class Vote(JointPart):
    """Each party votes 1 or -1 by one column. The score is the lead's times the others' sum."""

    kind: Literal["vote"] = "vote"
    column: str
    median: float

    def vote(self, frame):
        return np.where(frame[self.column] > self.median, 1.0, -1.0)

    @classmethod
    def joined_scores(cls, parts, frames):
        lead, *partners = map(cls.vote, parts, frames)
        return lead * sum(partners)

    def partner_words(self, frame, asked, party, named):
        return self.vote(frame).astype(np.int64)[:, None]

    def lead_scores(self, frame, received):
        scores = self.vote(frame) * received.sums[:, 0]
        return scores, scores

    def own_cause(self, frame):
        return Cause.of(self.vote(frame)[:, None, None] / 2, [self.column])


class KeepVote(Step[None], need=AGREEING):
    disclosure = routine("keep-vote", "Only tests send it")


def keep_vote(session, request: KeepVote):
    column = session.table.features.iloc[:, 0]
    save_part(session, Vote(column=column.name, median=column.median()), None)


rng = np.random.default_rng(0)
PEOPLE = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "c"])
PEOPLE = PEOPLE.assign(code=[f"P{row}" for row in range(300)], y=PEOPLE.a * PEOPLE.b > 0)
STUDY = Study(
    label="y",
    holdout=0,
    linkage={"method": "exact", "identifiers": ["code"]},
    parties={
        "bank": {"data": PEOPLE[["code", "a", "y"]], "labels": True},
        "insurer": {"data": PEOPLE[["code", "b"]][:250]},
        "telco": {"data": PEOPLE[["code", "c"]]},
    },
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    strategy_for(STUDY, "linked")  # the built-in ones outlast this test
    monkeypatch.setattr(methods, "_methods", dict(methods._methods))
    monkeypatch.setattr(training, "_strategies", dict(training._strategies))
    monkeypatch.setitem(registry._handlers, KeepVote, keep_vote)

    class Agreeing(training.TrainingStrategy):
        methods = (AGREEING,)

        def protocol(self, run):
            yield from share_secret(run)
            yield from ask_all(run, KeepVote())
            return self.train(run)

        def train(self, run):
            return Trained({}, 0.0)

    train(STUDY, "agreeing", out=tmp_path)
    return tmp_path


def test_it_is_stored_and_loaded_as_its_own_kind(folder):
    stored = json.loads((folder / "telco.part.json").read_text())["joint"]
    assert stored == {"kind": "vote", "column": "c", "median": PEOPLE.c.median()}
    a, b, c = (
        np.sign(PEOPLE[x] - PEOPLE[x][:n].median())
        for x, n in zip("abc", (300, 250, 300), strict=True)
    )
    model = Model.load(folder)
    np.testing.assert_array_equal(model.decision_function(PEOPLE), a * (b + c))
    assert model.part_scores(dict.fromkeys(STUDY.names, PEOPLE)) == {}
    with pytest.raises(InputError, match="no coefficients"):
        model.summary()


def test_it_scores_across_the_parties_and_gives_reasons(folder):
    scores, model = predict(STUDY, folder, reasons=1), Model.load(folder)
    assert scores.linked.tolist() == [True] * 250 + [False] * 50
    joint, alone = model.decision_function(PEOPLE), model.unlinked_scores(PEOPLE)
    np.testing.assert_array_equal(scores.score, np.where(scores.linked, joint, alone))
    own = np.where(PEOPLE.a > PEOPLE.a.median(), "a", "")
    assert (
        scores.reason_1[:250].tolist() == np.where(joint > 0, "insurer + telco", own)[:250].tolist()
    )


def test_a_part_of_a_kind_that_is_not_installed_is_refused(folder, monkeypatch):
    monkeypatch.delitem(JointPart.kinds, "vote")
    with pytest.raises(InputError, match="is no model part"):
        Model.load(folder)
