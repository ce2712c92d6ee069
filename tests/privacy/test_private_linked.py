"""``dp-linked``: its sensitivity, its noise, and the messages that it really sends."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta

from clients.policy.accounts import Accounts
from clients.policy.consent import Consent
from fedvrl.errors import InputError, Refusal
from fedvrl.join.clear import joined_gram
from fedvrl.join.copies import one_link_a_person
from fedvrl.join.dp import budget as planning
from fedvrl.join.dp.budget import LENGTH, NoiseBudget
from fedvrl.join.dp.rows import RowScaling, one_row_a_person, own_sums
from fedvrl.join.dp.solving import too_few_rows
from fedvrl.learning.metrics import auc
from fedvrl.learning.model import Model
from fedvrl.linkage.loading import load_party
from fedvrl.messages.join import PrepareRows
from fedvrl.privacy.gaussian import exact_delta
from fedvrl.privacy.ledger import Budget, Ledger, Use
from fedvrl.study import Study
from strategies import strategy_for
from strategies.base import ProtocolStrategy
from strategies.methods import dp_linked
from strategies.rounds import ask_all
from tests.privacy.studies import COLUMNS, OWN, federation_of, people
from tests.privacy.test_reading import TEXT, as_csv, as_workbook

ODD = ["", "1e300", "-3", "3", "0.5", "basic", "premium", "n/a", "Total", "a\nb"]


def study_of(frame, parties=2, **settings):
    frame = frame if "person" in frame else frame.assign(person=[f"P{i:05}" for i in frame.index])
    own = {
        name: {"data": frame[["person", *columns, *["default"] * (name == "bank")]]}
        for name, columns in list(OWN.items())[:parties]
    }
    own["bank"]["labels"] = True
    linkage = {"method": "exact", "identifiers": ["person"]}
    settings = {"columns": COLUMNS, "holdout": 0, "linkage": linkage} | settings
    return Study(label="default", parties=own, **settings)


def plan_of(study):
    return NoiseBudget.of(study, {name: OWN[name] for name in study.names})


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs it, and keeps the moments that the coordinator got and the rows behind them."""
    seen, solve, matrix = SimpleNamespace(rows={}), dp_linked.solve_noisy, RowScaling.matrix
    join = dp_linked.noisy_gram

    def spy_on_matrix(scaling, plan, table):
        seen.rows[table.name] = matrix(scaling, plan, table)
        return seen.rows[table.name]

    def spy_on_join(run, plan, sizes, links):
        seen.exact = joined_gram([seen.rows[n] for n in run.names], [links[n] for n in run.names])
        return join(run, plan, sizes, links)

    def spy_on_solve(plan, gram, *rest):
        seen.gram = gram
        return solve(plan, gram, *rest)

    monkeypatch.setattr(RowScaling, "matrix", spy_on_matrix)
    monkeypatch.setattr(dp_linked, "noisy_gram", spy_on_join)
    monkeypatch.setattr(dp_linked, "solve_noisy", spy_on_solve)

    def run(study, engine="clear", federation=None):
        federation = federation or federation_of(study, tmp_path)
        strategy = strategy_for(study, "dp-linked", engine)
        strategy.key_bits = 512
        outcome = federation.run(strategy)
        return SimpleNamespace(
            outcome=outcome, gram=seen.gram, exact=seen.exact, sent=federation.sent
        )

    return run


def real_nodes(study, folder, epsilon=2):
    federation = federation_of(study, folder)
    for name, party in federation.parties.items():
        budget = Budget(epsilon=epsilon, delta=1e-4, scored_rows=10)
        ledger = Ledger(folder / f"{name}.ledger", budget)
        accounts = Accounts(study, name, ledger, folder / f"{name}.log")
        party.seed, party.on_run, party.on_reply = None, accounts.open_run, accounts.sending
        engines = frozenset({"shares", "paillier"})
        party.consent = Consent(frozenset({"dp-linked"}), engines, min_key_bits=512, ledger=ledger)
    return federation


@settings(max_examples=12)
@given(
    st.lists(st.lists(st.sampled_from(ODD), min_size=4, max_size=4), min_size=3, max_size=3),
    st.sampled_from(["yes", "no", "", "maybe"]),
    st.sampled_from(["linear", "binned"]),
    st.integers(0, 2),
)
def test_replacing_a_person_stays_within_the_sensitivity_whatever_the_links(
    cells, label, basis, shift
):
    columns = ["income", "claims", "cover", "calls"]
    frame = pd.DataFrame(cells, columns=columns).assign(default=[label, "yes", "no"])
    studies = [
        study_of(frame.iloc[rows].reset_index(drop=True), 3, basis=basis)
        for rows in ([0, 2, 2], [1, 2, 2])
    ]
    plan, grams, sums, scalings = plan_of(studies[0]), [], [], {}
    for study in studies:
        tables = [load_party(study, name, public=True) for name in study.names]
        tables = [table if table.whole is None else table.whole for table in tables]
        scalings = scalings or [RowScaling.of(plan, table, seed=1) for table in tables]
        matrices = [s.matrix(plan, table) for s, table in zip(scalings, tables, strict=True)]
        for name, matrix in zip(study.names, matrices, strict=True):
            assert ((matrix.astype(float) ** 2).sum(axis=1) <= plan.share(name) * LENGTH**2).all()
        grams.append(joined_gram(matrices, [np.roll(np.arange(3), shift * i) for i in range(3)]))
        sums.append([own_sums(plan, table) for table in tables])
    assert np.linalg.norm(grams[0] - grams[1]) <= plan.sensitivity(studies[0].names)
    for (before, bound), (after, _) in zip(*sums, strict=True):
        assert np.linalg.norm(before - after) <= bound + 1e-9


def worst_change(plan):
    """Z'Z moves most if a person's two rows flip, and lie in two links with their likes."""
    lead, partner = (LENGTH * math.sqrt(plan.share(name)) for name in plan.study.names)
    width = sum(len(plan.terms(name)) for name in plan.study.names)
    change = np.zeros((width, width))
    change[0, -2] = change[-2, 0] = 4 * lead * partner
    return change


@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize("epsilon", [0.1, 1, 10])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_noise_gives_the_stated_budget_against_each_role(parties, epsilon, task):
    study = study_of(people(3), parties, task=task, privacy={"epsilon": epsilon})
    plan, names = plan_of(study), set(study.names)
    views = [(names, 2), *((names - {name}, 1) for name in names)]
    precisions = [plan.sensitivity(rows) ** 2 / (n * plan.deviation**2) for rows, n in views]
    of_mean = plan.mean_deviation**-2 if task == "regression" else 0
    scale = (max(precisions) + parties / plan.scaling_deviation**2 + of_mean) ** -0.5
    assert exact_delta(epsilon, scale) == pytest.approx(1e-6, rel=0.05)
    assert exact_delta(epsilon, scale) <= 1e-6


def audited_epsilon(train, engine="shares", runs=3):
    """A lower bound on epsilon at 99.9% confidence, from the noise that runs really carry.

    Each entry off the diagonal is a trial of the best test between the worst two neighbours.
    """
    wide = COLUMNS | {"cover": {"categories": [f"level {i}" for i in range(30)]}}
    studies = [study_of(people(5), columns=wide, seed=seed) for seed in range(runs)]
    results, plan = [train(study, engine) for study in studies], plan_of(studies[0])
    change = worst_change(plan)
    assert 0.9 < np.linalg.norm(change) / plan.sensitivity(studies[0].names) <= 1
    noise = np.concatenate([(r.gram - r.exact)[np.triu_indices(len(r.gram), 1)] for r in results])
    halves, cuts = np.array_split(noise / change.max(), 2), np.array([0.5, 1, 2, 4, 8])
    false, true = ((half[:, None] + i > cuts).sum(axis=0) for i, half in enumerate(halves))
    trials, risk = len(halves[0]), 0.001 / (2 * len(cuts))
    least_true = np.nan_to_num(beta.ppf(risk, true, trials - true + 1))
    most_false = beta.ppf(1 - risk, false + 1, trials - false)
    return math.log(((least_true - 1e-6) / most_false).max())


def test_an_audit_stays_within_epsilon_and_fails_at_a_tenth_of_the_noise(train, monkeypatch):
    assert audited_epsilon(train) <= 1
    draw = planning.gaussian_noise
    monkeypatch.setattr(planning, "gaussian_noise", lambda *given: draw(*given) / 10)
    assert audited_epsilon(train) > 2


@pytest.mark.parametrize("parties", [2, 3])
def test_every_engine_puts_both_shares_of_noise_on_every_moment(train, parties):
    study = study_of(people(12), parties)
    clear, plan = train(study), plan_of(study)
    assert (clear.gram != clear.exact).all()
    for engine in "shares", "paillier":
        np.testing.assert_array_equal(train(study, engine).gram, clear.gram)
    noise = (clear.gram - clear.exact)[np.triu_indices(len(clear.gram), 1)]
    assert noise.std() == pytest.approx(plan.deviation, rel=0.25)


@pytest.mark.parametrize("engine", ["shares", "paillier"])
def test_no_message_but_the_noisy_ones_depends_on_features_or_labels(train, engine):
    """Also with repeated people, a hold-out, one class, no labels and nothing readable."""
    usual = people(14).assign(person=[f"P{i // 2 if i < 6 else i}" for i in range(14)])
    blank = usual.assign(income="", claims="x", cover=None, default="")
    views = []
    for frame in usual, blank, usual.assign(default="yes", income=1e300):
        result = train(study_of(frame, holdout=0.3), engine)
        payloads = [sent.payload for sent in result.sent]
        counts = [getattr(p, n, None) for p in payloads for n in ("rows", "links", "checked")]
        sizes = [len(s.data) for s in result.sent if s.payload.kind not in NOISY_NUMBERS]
        facts = {key: value for key, value in result.outcome.facts.items() if key != "ridge"}
        views.append(
            ([p.kind for p in payloads], sizes, repr(counts), facts, result.outcome.warnings)
        )
    assert views[0] == views[1] == views[2]
    assert not {"encrypt-marks", "deal-marks", "table-shape"} & set(views[0][0])


NOISY_NUMBERS = ("clipped-rows", "deliver-weights")  # which take more or fewer digits


@settings(max_examples=10)
@given(
    st.lists(
        st.lists(st.sampled_from([*TEXT, "-9", "1e308"]), min_size=3, max_size=3),
        min_size=3,
        max_size=3,
    ),
    st.sampled_from([as_csv, as_workbook]),
    st.sampled_from(["binary", "regression"]),
)
def test_a_persons_odd_cells_in_a_file_change_that_persons_row_alone(
    tmp_path_factory, odd, save, task
):
    """Through stand-ins, several rows a person, aggregates, ``until`` and the hold-out."""
    path, found = tmp_path_factory.mktemp("odd") / "rows", []
    number = {"bounds": [0, 3000], "missing": [-9]}
    columns = dict.fromkeys(("size", "size_sum", "size_last", "person_rows"), number)
    columns |= {"kind": {"categories": ["a", "Genève"]}, "label": {"bounds": [0, 1]}}
    party = {"data": path, "labels": True, "until": {"year": 2024}}
    study = Study(
        label="label",
        task=task,
        holdout=0.2,
        columns=columns,
        linkage={"method": "exact", "identifiers": ["name"]},
        parties={"a": party, "b": party | {"aggregate": {"size": ["sum", "last"]}}},
    )
    others = [[f"N{i // 2}", 2021 + i % 4, "1.234", "Genève", i % 2] for i in range(30)]
    for cells in odd, [["1", "a", "1"]] * 3:
        rows = [*(["odd one", 2020, *own] for own in cells), *others]
        path.write_bytes(save([["name", "year", "size", "kind", "label"], *rows]))
        tables = [
            one_row_a_person(study, load_party(study, n, public=True), bytes(32)) for n in "ab"
        ]
        plan = NoiseBudget.of(study, {table.name: list(table.features) for table in tables})
        found.append([(plan.terms(t.name), t, own_sums(plan, t)) for t in tables])
    for (terms, before, (sums, bound)), (same, after, (moved, _)) in zip(*found, strict=True):
        assert terms == same
        assert before.identifiers.equals(after.identifiers)
        rest = (before.identifiers["name"] != "odd one").to_numpy()
        assert before.features[rest].equals(after.features[rest])
        assert np.linalg.norm(moved - sums) <= bound + 1e-9


def test_a_person_with_many_rows_counts_once(train):
    frame = people(40).assign(person=["P0"] * 30 + [f"Q{i}" for i in range(10)])
    result = train(study_of(frame))
    assert result.outcome.facts["rows"] == {"bank": 11, "insurer": 11}
    assert np.trace(result.exact) <= 11 * LENGTH**2


def test_a_row_in_two_links_keeps_one():
    assert one_link_a_person([np.array([0, 1, 2]), np.array([5, 5, 4])]).tolist() == [0, 2]


@pytest.mark.parametrize("basis", ["linear", "binned"])
def test_it_learns_calibrated_probabilities(train, tmp_path, basis):
    train(study_of(people(4000), basis=basis))
    new = people(4000, seed=1)
    found, y = Model.load(tmp_path).predict_proba(new), new["default"] == "yes"
    found = np.asarray(found).reshape(len(new), -1)[:, -1]
    assert auc(np.where(y, 1, -1), found) > 0.82  # the bank alone has 0.61
    assert np.mean((found - y) ** 2) < 0.17
    assert found.mean() == pytest.approx(y.mean(), abs=0.03)


def test_it_learns_a_number_in_its_own_units(train, tmp_path):
    frame = people(4000)
    frame["default"] = 500 + 40 * frame["claims"] - 20 * frame["income"]
    columns = COLUMNS | {"default": {"bounds": [0, 1000]}}
    train(study_of(frame, task="regression", columns=columns, privacy={"epsilon": 3}))
    parts = Model.load(tmp_path).parts.values()
    found = sum(part.joint.score(frame) for part in parts)
    assert np.mean((found - frame["default"]) ** 2) < 0.05 * frame["default"].var()


def test_a_label_with_a_long_tail_keeps_its_total(train, tmp_path):
    frame = people(2000)
    frame["default"] = np.exp(frame["claims"]) * np.random.default_rng(0).lognormal(2, 1, 2000)
    columns = COLUMNS | {"default": {"bounds": [0, 1000]}}
    train(study_of(frame, task="regression", columns=columns, privacy={"epsilon": 20}))
    found = Model.load(tmp_path).predict(frame)
    assert found.min() >= 0 and found.mean() == pytest.approx(frame["default"].mean(), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_rare_large_costs_keep_their_total_unless_noise_hides_it(train, tmp_path, seed):
    frame, rng = people(6000), np.random.default_rng(seed)
    frame["default"] = ((rng.random(6000) < 0.05) * rng.lognormal(2.3, 1.5, 6000)).clip(max=200)

    def run(top):
        columns = COLUMNS | {"default": {"bounds": [0, top]}}
        settings = {"columns": columns, "privacy": {"epsilon": 8}, "seed": seed}
        train(study_of(frame, task="regression", **settings))

    run(200)
    found = Model.load(tmp_path).predict(frame)
    assert found.mean() == pytest.approx(frame["default"].mean(), rel=0.1)
    with pytest.raises(InputError, match="too much for a model with the right total"):
        run(2000)


def test_the_mean_of_a_number_has_the_noise_that_the_budget_allows():
    columns = COLUMNS | {"default": {"bounds": [-1, 1]}}
    frame, privacy = people(200).assign(default=0.0), {"epsilon": 8}
    study = study_of(frame, task="regression", columns=columns, privacy=privacy)
    plan, table = plan_of(study), load_party(study, study.lead, public=True)
    sums = [len(table) * RowScaling.of(plan, table, seed).label.centre for seed in range(200)]
    among_scales = plan.scaling_deviation * own_sums(plan, table)[1]
    allowed = (among_scales**-2 + (2 * plan.mean_deviation) ** -2) ** -0.5
    assert np.std(sums) == pytest.approx(allowed, rel=0.15)


@pytest.mark.parametrize("label", [1e300, "", "x", 7])
def test_no_numeric_label_ends_a_run(train, label):
    frame = people(6).assign(default=[label, 7, label, 7, 7, 7])
    columns = COLUMNS | {"default": {"bounds": [0, 10]}}
    result = train(study_of(frame, task="regression", columns=columns))
    assert result.outcome.facts["rows"] == {"bank": 6, "insurer": 6}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "regression"}, "public bounds for a numeric label"),
        ({"columns": {}}, "needs public bounds or categories"),
    ],
)
def test_a_study_that_cannot_be_private_spends_nothing(train, tmp_path, settings, message):
    study = study_of(people(20).assign(default=[0, 1] * 10), **settings)
    federation = real_nodes(study, tmp_path)
    with pytest.raises((InputError, Refusal), match=message):
        train(study, "paillier", federation)
    assert not any(party.consent.ledger.uses() for party in federation.parties.values())


def test_a_party_will_not_join_rows_that_are_not_clipped(tmp_path):
    class Unclipped(ProtocolStrategy):
        def protocol(self, run):
            yield from ask_all(run, PrepareRows())

    study = study_of(people(20))
    with pytest.raises(Refusal, match=r"prepare-rows. is no part"):
        federation_of(study, tmp_path).run(Unclipped(study, "dp-linked", "shares"))


def test_a_real_party_pays_first_draws_afresh_and_stops_at_its_budget(train, tmp_path, caplog):
    study = study_of(people(20))
    federation = real_nodes(study, tmp_path)
    bank, paid = federation.parties["bank"], {}
    sending = bank.on_reply

    def note(run, kind, size):
        sending(run, kind, size)
        paid.setdefault(kind, len(bank.consent.ledger.uses()))

    bank.on_reply = note
    first, second = (train(study, engine, federation) for engine in ("shares", "paillier"))
    assert {kind for kind, uses in paid.items() if not uses} == {
        "greeting", "column-names", "sealed-secrets",
    }  # fmt: skip
    noises = [(r.gram - r.exact)[np.triu_indices(len(r.gram), 1)] for r in (first, second)]
    assert (noises[0] != noises[1]).all()
    assert np.std(noises) == pytest.approx(plan_of(study).deviation, rel=0.35)
    stated = second.outcome.facts["privacy"]["bank"]
    assert stated["holds"]
    assert "not cover who is in a file" in stated["statement"]
    with pytest.raises(Refusal, match="budget is spent"):
        train(study, "shares", federation)
    bank.consent.ledger.charge(Use(run="r", study="s", method="scoring", scored_rows=5))
    assert "serve scoring, which ends their differential privacy guarantee" in caplog.text


def test_linking_ends_the_guarantee_that_hides_who_is_in_a_file(tmp_path):
    study = study_of(people(20))
    federation = real_nodes(study, tmp_path)
    for name, methods in ("bank", {"dp-rados"}), ("insurer", {"dp-rados", "dp-linked"}):
        party = federation.parties[name]
        party.consent = replace(party.consent, methods=frozenset(methods))
    stated = federation.run(strategy_for(study, "dp-rados")).facts["privacy"]
    assert (stated["bank"]["holds"], stated["insurer"]["holds"]) == (True, False)


def test_too_few_rows_are_warned_of():
    study = study_of(people(3))
    assert "are too few for epsilon = 1" in too_few_rows(study, OWN, 100)[0]
    assert not too_few_rows(study, {"bank": OWN["bank"]}, 20_000)
