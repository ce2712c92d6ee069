"""Small trained studies, made once a session, and ways to watch them score."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import pandas as pd

from fedvrl import Model, Study
from fedvrl.linkage.rows_to_score import open_for_scoring
from simulations.data.people import IDENTIFIERS, invent
from simulations.federation import Federation
from simulations.prediction import scoring_federation
from strategies import strategy_for
from strategies.scoring import ScoringStrategy

KEY_BITS = 256
PEOPLE, KNOWN = 900, 700
"""Every partner knows the first ``KNOWN`` of the lead's people, and no other."""


@dataclass(frozen=True)
class Trained:
    """``joined`` has every party's columns for each of the lead's rows, in its order."""

    study: Study
    joined: pd.DataFrame
    scratch: TemporaryDirectory

    @property
    def folder(self):
        return Path(self.scratch.name)

    @property
    def model(self):
        return Model.load(self.folder)

    def rows(self, party):
        return self.study.parties[party].data.copy()

    def federation(self, delivered, **data):
        tables = {
            name: open_for_scoring(self.study, name, data.get(name), accept_changes=True)(
                part.profile
            )
            for name, part in self.model.parts.items()
        }
        return scoring_federation(self.study, self.folder, tables, delivered.append, record=True)

    def unseeded(self, delivered, **data):
        """With secrets from the operating system, and a key marked as a real training's."""
        folder = Path(mkdtemp(dir=self.folder))
        for file in self.folder.glob("*.*"):
            real = {"seeded": False} if file.suffix == ".key" else {}
            (folder / file.name).write_text(json.dumps(json.loads(file.read_text()) | real))
        federation = self.federation(delivered, **data)
        for party in federation.parties.values():
            party.seed, party.scoring = None, replace(party.scoring, models=lambda _: folder)
        return federation

    def watch(self, **data):
        """The lead's scores, and the federation that recorded the run."""
        delivered = []
        federation = self.federation(delivered, **data)
        federation.run(ScoringStrategy(self.study, self.model.method))
        return delivered[0], federation


@cache
def trained(method="linked", linkage="exact", parties=2):
    rng, people = np.random.default_rng(0), invent(PEOPLE + 100, 0)
    size = len(people)
    table = people.assign(
        no=[f"c{index:04}" for index in range(size)],
        region=rng.choice(["north", "south", "coast"], size),
        age=10 * rng.integers(2, 8, size),
        income=rng.normal(size=size),
        job=rng.choice(["clerk", "nurse", "smith"], size),
        claims=rng.normal(size=size),
        cover=rng.choice(["basic", "full", "fleet"], size),
        calls=rng.normal(size=size),
    )
    risk = table["income"] + table["claims"] + table["calls"] + (table["cover"] == "full")
    table["default"] = np.where(risk + rng.logistic(size=size) > 1, "yes", "no")
    common = [*IDENTIFIERS, "region", "age"]
    theirs = table.drop(index=range(KNOWN, PEOPLE))
    frames = {
        "bank": table.loc[: PEOPLE - 1, ["no", *common, "income", "job", "default"]],
        "insurer": theirs[[*common, "claims", "cover", "default"]].sample(frac=1, random_state=1),
        "telco": theirs[[*common, "calls", "default"]].sample(frac=1, random_state=2),
    }
    study = Study(
        label="default",
        shared=["region", "age"],
        linkage={"method": linkage, "identifiers": IDENTIFIERS},
        parties={
            name: {"data": frames[name], "labels": True} | ({"id": "no"} if name == "bank" else {})
            for name in list(frames)[:parties]
        },
    )
    scratch = TemporaryDirectory(prefix="fedvrl-test-")
    strategy = strategy_for(study, method, "clear")
    strategy.key_bits = KEY_BITS
    Federation(study, Path(scratch.name)).run(strategy)
    return Trained(study, table.loc[: PEOPLE - 1], scratch)


def sent(federation, kind):
    return [message for message in federation.sent if isinstance(message.payload, kind)]
