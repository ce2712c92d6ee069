"""Programs as the released docs show them."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedvrl import Model, Results, Study
from fedvrl.crypto.sharing.circuit import Circuit
from fedvrl.crypto.sharing.functions import is_negative
from fedvrl.crypto.sharing.program import Program
from fedvrl.crypto.sharing.twin import run_in_clear
from fedvrl.learning.boosting import radoboost
from fedvrl.learning.moments import Moments
from fedvrl.learning.ridge import calibrated, fit
from fedvrl.linkage import Linker, Pairs, register_linker
from fedvrl.methods import LINKED
from fedvrl.rados import mean_map, rado_loss, rados, random_subsets
from simulations import compare, predict, split, train
from simulations.data.demo import demo_study
from simulations.federation import Federation
from strategies import LinkedStrategy, RadoStrategy, strategy_for
from strategies.protocols.models import Trained

pytestmark = pytest.mark.slow  # whole runs, from tables to results

IDENTIFIERS = ["given_name", "surname", "born"]
DEMO_AUCS = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(Path(__file__).parent.glob("golden/*/demo_aucs.json"))
}
# Which way a circuit rounds is drawn by its steps' numbers, so any new step moves the trees' AUC by
# some thousandths. These are what 3e56b28 gives with ``to_nearest`` in place of those draws.
DEMO_AUCS["3e56b28"]["linked-trees"] = [0.759828188701223, 0.7522490754278833]


def to_nearest(twin, step):
    value = twin.part(step.operands[0]).view(f"<i{twin.dtype.itemsize}").astype(np.int64)
    return (value + (1 << step.shift >> 1)) >> step.shift


@pytest.fixture(scope="module")
def study(first):
    bank = pd.read_csv(first / "tables/bank.csv")[[*IDENTIFIERS, "region", "income", "default"]]
    insurer = pd.read_csv(first / "tables/insurer.csv")[[*IDENTIFIERS, "region", "claims"]]
    parties = {"bank": {"data": bank, "labels": True}, "insurer": {"data": insurer}}
    linkage = {"identifiers": IDENTIFIERS}
    return Study(label="default", shared=["region"], linkage=linkage, parties=parties)


def as_uncorrelated(run, formed, theta, total, ridge, blind=None):
    """The released calibration of ``drl`` and ``radoboost``."""
    yield from ()
    widths = {name: len(own.shape.feature_terms) for name, own in formed.items()}
    rows, constant = formed[run.lead].rows, widths[run.lead]
    mean, operator = total[constant] / rows, np.delete(total, constant) / rows
    covariance = np.eye(len(operator)) + np.outer(operator, operator) / (1 - mean**2)
    moments = Moments(rows, 0 * operator, covariance, mean, operator)
    return Trained.from_fit(calibrated(np.delete(theta, constant), moments), widths)


@pytest.fixture(scope="module")
def demo():
    """With the released settings; and its calibration, cuts and unpadded table, which have none."""
    released = demo_study().replace(linkage={"method": "clk"}, privacy={"blind_solve": False})
    released = released.replace(basis="linear")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedvrl.learning.ridge.mean_leverage", lambda *_: 0.0)
        patch.setattr("fedvrl.learning.trees.design._TAILS", np.zeros(0))
        patch.setattr("fedvrl.linkage.counts.rounded_up", lambda people: people)
        patch.setattr("fedvrl.crypto.sharing.twin._Twin._rounded", to_nearest)
        patch.setattr("strategies.methods.rados._calibrated", as_uncorrelated)
        patch.setattr("strategies.methods.dp_rados.fit_noisy", lambda m, _, ridge: fit(m, ridge))
        return compare(
            released, [*DEMO_AUCS["3e56b28"], "drl", "radoboost"], engine="clear"
        ).methods


@pytest.mark.parametrize("release", DEMO_AUCS)
def test_the_demo_has_the_released_aucs(demo, release):
    for name, aucs in DEMO_AUCS[release].items():
        method = demo[name]
        near = 1e-3 if name == "linked-trees" else 1e-4  # its gradients are now rounded at random
        assert [method.auc, method.auc_deployed] == pytest.approx(aucs, abs=near), name


def test_compare_and_read_the_results(study, tmp_path):
    binned = study.replace(basis="binned", privacy={"min_group": 20})
    results = compare(binned, ["local", "linked", "rados"], engine="shares", runtime="local")
    assert results.verdict.answer in ("worth it", "not worth it", "cannot tell")
    linked = results.methods["linked"]
    assert linked.gain.low < linked.gain.auc < linked.gain.high
    assert linked.facts["ridge"] >= 0
    assert results.to_frame().loc["linked", "links"] == linked.linkage.get("links") > 150
    assert results.study["privacy"]["min_group"] == 20
    assert results.verdict.answer in results._repr_html_().lower()
    results.save(tmp_path)
    assert Results.load(tmp_path).to_frame().equals(results.to_frame())


def test_split_train_and_score(first, tmp_path):
    frame = pd.read_csv(first / "tables/bank.csv")[["age", "income", "height", "job", "default"]]
    study = split(frame, "default", shared=["age"], overlap=0.7)
    model = train(study, "linked", engine="clear", out=tmp_path)
    assert model.method == "linked"
    assert Model.load(tmp_path).predict_proba(frame)[:, 1] == pytest.approx(
        1 / (1 + np.exp(-model.decision_function(frame)))
    )
    assert model.score(frame, frame["default"]) == np.mean(model.predict(frame) == frame["default"])
    assert list(model.coefficients().columns) == ["party", "term", "coefficient"]
    applicants = study.parties[study.lead].data[:30]
    scores = predict(study, tmp_path, {study.lead: applicants})
    assert len(scores) == 30
    assert scores["linked"].any()


def test_strategies_run_on_a_federations_grid(study, tmp_path):
    outcome = LinkedStrategy(study, engine="shares").run(Federation(study, tmp_path).grid)
    assert outcome.linkage["links"] > 150
    assert outcome.rounds == max(entry.round for entry in outcome.transcript)
    assert outcome.bytes == sum(entry.bytes for entry in outcome.transcript)
    assert Model.load(tmp_path).method == "linked"

    strategy = strategy_for(study, "rados", "clear")
    assert isinstance(strategy, RadoStrategy)
    strategy.run(Federation(study, tmp_path).grid)
    assert Model.load(tmp_path).method == "rados"


def test_a_strategy_of_ones_own_is_compared(study):
    class ReleasedRidge(LinkedStrategy):
        def learn(self, run, table):
            run.warn(f"A heavy ridge for {run.study.label}.")
            moments = yield from table.moments()
            return fit(moments, ridge=5.0)

    class ReleasedShrunk(ReleasedRidge):
        methods = (
            replace(
                LINKED,
                name="released-shrunk",
                title="Shrunk hard",
                tasks=("binary",),
                by_default=False,
                flexible=False,
            ),
        )

    results = compare(study, ["local", "linked", ReleasedRidge, ReleasedShrunk], engine="shares")
    aucs = results.to_frame()["auc"]
    assert aucs["released-ridge"] == aucs["released-shrunk"] > aucs["local"]
    assert "A heavy ridge for default." in str(results)


def test_a_circuit_runs_in_the_clear():
    circuit = Circuit(word_bytes=4)
    income, debt = circuit.input("income", (3,)), circuit.input("debt", (3,))
    circuit.open("at risk", is_negative(income - debt, bits=8) @ debt, to="bank")
    inputs = {"income": np.array([5, 2, 1]), "debt": np.array([1, 3, 9])}
    assert run_in_clear(Program(circuit), inputs) == {"at risk": 12}


def test_learning_from_rados():
    rng = np.random.default_rng(0)
    y = rng.choice([-1, 1], 500)
    x = rng.normal(size=(500, 3)) + np.outer(y, [1.0, 0.5, 0.0])
    sums = rados(x, y, random_subsets(500, 250, rng))
    theta = radoboost(sums, ridge=100)
    assert rado_loss(theta, sums, rows=500) < rado_loss(np.zeros(3), sums, rows=500)
    bag_means, proportions = np.array([[-0.6], [0.6]]), np.array([0.2, 0.8])
    assert mean_map(bag_means, np.full(2, 0.5), proportions) == pytest.approx([1.0])


class Initials(Linker):
    words = 1

    def encode(self, columns, identifiers, key):
        rows = zip(*([cells.values[i][:3] for i in cells.index] for cells in columns), strict=True)
        digests = (hashlib.blake2s("|".join(row).encode(), key=key, digest_size=8) for row in rows)
        return np.frombuffer(b"".join(d.digest() for d in digests), np.uint64).reshape(-1, 1)

    def match(self, lead, partner, threshold):
        _, ours, theirs = np.intersect1d(lead.codes, partner.codes, return_indices=True)
        return Pairs(ours, theirs, scores=np.ones(len(ours)))


def test_a_linker_of_ones_own_trains_and_scores(study, tmp_path):
    register_linker("released-initials", Initials())
    own = study.replace(linkage={"method": "released-initials"})
    train(own, engine="clear", out=tmp_path)
    assert predict(own, tmp_path)["linked"].mean() > 0.7


def test_the_commands_lead_from_two_files_to_scores(first, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = f"{first}/tables/bank.csv", f"{first}/tables/insurer.csv"
    assert cli("init", *files, "--label", "default", "--positive", "yes", "--force").status == 0
    for line in (
        "link study.toml --out links.csv",
        "train study.toml --method linked --engine clear --out model",
        "predict study.toml --model model --out scores.csv",
        "keygen bank --out keys",
        "compare study.toml --methods local,linked --engine clear --runtime local --json",
    ):
        done = cli(*line.split())
        assert done.status == 0, done.err
    assert list(json.loads(done.out)["methods"]) == ["local", "linked"]
    assert list(pd.read_csv("links.csv").columns) == ["bank", "insurer", "score"]
    assert len(pd.read_csv("scores.csv")) == len(pd.read_csv(files[0]))
    assert len(list(tmp_path.glob("keys/bank.*"))) == 3
