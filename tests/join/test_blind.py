"""The blind solve gives the open solve's model, and no role the moments."""

from dataclasses import replace

import numpy as np
import pytest

from clients.policy.consent import Consent
from fedvrl import Model, Study
from fedvrl.crypto.residues import Ring, to_floats
from fedvrl.errors import Refusal
from fedvrl.features.terms import JoinDimensions
from fedvrl.join.blind import Stage
from fedvrl.join.layout import Layout
from fedvrl.join.one_time_pad import Digits, pad_plaintexts, pad_words
from fedvrl.learning.ridge import fit
from fedvrl.messages.blind import TakeStage
from fedvrl.messages.join.paillier import DecryptMoments
from fedvrl.messages.join.shares import MultiplyShares, SeededShare
from fedvrl.messages.knowledge import opens_moments
from fedvrl.messages.models import DeliverModel
from fedvrl.messages.rados import ShowOwnMoments
from simulations.federation import Federation
from strategies import LinkedStrategy, hidden_table, strategy_for
from strategies.rounds import ask_one
from tests import studies
from tests.learning.studies import people, study_of
from tests.privacy.leaks import Secrets, find_leaks

UNSEEN = studies.table(200, seed=1)


def small(parties=2, labels="all", frame=None, overlap=1, **changes):
    study = studies.study(
        300, parties=parties, labels=labels, overlap=overlap, typos=0, frame=frame
    )
    return study.replace(**{"holdout": 0, "linkage": {"method": "exact"}, **changes})


def opened(study):
    return study.replace(privacy={"blind_solve": False})


def train(study, method, folder, engine="paillier", rows=UNSEEN):
    federation = Federation(study, folder, record=True)
    strategy = strategy_for(study, method, engine)
    strategy.key_bits = 512
    federation.run(strategy)
    return federation, Model.load(folder).decision_function(rows), strategy.outcome


@pytest.mark.parametrize(("parties", "engine"), [(2, "shares"), (3, "paillier")])
@pytest.mark.parametrize(
    ("method", "labels"), [("linked", "lead"), ("drl", "lead"), ("rados", "all")]
)
def test_the_blind_model_is_the_open_one_and_no_message_leaks(
    method, labels, parties, engine, tmp_path, monkeypatch
):
    frame = studies.table(300)
    if method == "rados":  # it calibrates as if no term of a partner's were 0 or 1
        frame["shade"] = np.random.default_rng(0).normal(500, 100, 300).round(6)
    study = small(parties, labels, frame)
    _, plain, reference = train(opened(study), method, tmp_path, "clear", frame)
    secrets = Secrets(monkeypatch)
    federation, scores, outcome = train(study, method, tmp_path, engine, frame)
    np.testing.assert_allclose(scores, plain, atol=1e-5)
    assert plain.std() > 0.3
    assert outcome.facts["ridge"] == reference.facts["ridge"]
    assert find_leaks(federation, secrets) == set()
    assert not opens_moments(outcome.transcript)
    kinds = {entry.kind for entry in outcome.transcript}
    assert not kinds & {DeliverModel.kind, ShowOwnMoments.returns.kind}


def test_rados_borrows_blind_as_it_does_in_the_open(tmp_path):
    table, rng = studies.table(900), np.random.default_rng(0)
    table["zone"] = rng.integers(0, 8, 900)
    common = 40 * table["zone"] + 150 * rng.normal(size=900)
    table[["x0", "x1", "x2", "x3"]] += common.to_numpy()[:, None]
    study = small(frame=table)
    _, plain, reference = train(opened(study), "rados", tmp_path, "clear", table)
    _, scores, outcome = train(study, "rados", tmp_path, "shares", table)
    assert outcome.facts["borrowed"] == reference.facts["borrowed"] > 0
    assert np.corrcoef(plain, scores)[0, 1] > 0.999


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
def test_every_engine_gives_one_model_for_every_label_and_weight(task, weight, tmp_path):
    table = people(task, 300, strangers=0).assign(w=np.arange(300) % 5 + 1.0)
    study = study_of(table, task, weight=weight, ridge=1e-6)
    plain = train(opened(study), "linked", tmp_path, "clear", table)[1]
    engines = ["clear", "shares"] + ["paillier"] * (not weight)
    first, *others = (train(study, "linked", tmp_path, engine, table)[1] for engine in engines)
    assert all((scores == first).all() for scores in others)
    # Weights move the columns' spreads a little, and so the share of the score that is bounded.
    np.testing.assert_allclose(first, plain, atol=0.01 if weight and task == "binary" else 1e-4)


def test_merged_levels_no_ridge_and_pieces_give_the_open_model_too(tmp_path, monkeypatch):
    table = studies.table(300)
    table.loc[:20, "shade"] = "ultramarine"
    study = small(frame=table, overlap=0.4, ridge=0)
    plain = train(opened(study), "linked", tmp_path, "clear")[1]
    monkeypatch.setattr("fedvrl.join.shares.PIECE_BYTES", 8000)
    federation, scores, _ = train(study, "linked", tmp_path)
    sent = [each.payload for each in federation.sent]
    assert any(len(group) > 1 for payload in sent for group in getattr(payload, "groups", ()))
    assert any(isinstance(payload, TakeStage) and payload.piece for payload in sent)
    np.testing.assert_allclose(scores, plain, atol=0.02)


def lifted(seen, pad):
    ring = Ring.whole()
    products = zip(pad.pad_bits(), seen.opened_weights(), strict=True)
    wraps = sum(bits * ring.of(weights) for bits, weights in products)
    rest = ring.of(seen.values) - ring.of(seen.moduli / 4) - ring.of(pad.values)
    return ring.reduce(wraps + rest)


@pytest.mark.parametrize("size", [4, 8])
def test_padded_words_give_back_moments_up_to_the_largest(size):
    most = 2 ** (8 * size - 2) - 1
    gram = np.random.default_rng(0).choice([-most, -1, 0, 1, most], (40, 40))
    pad = pad_words(bytes(32), 40, size)
    seen = Digits.of_words(gram.astype(pad.dtype) + pad, opened=True)
    assert (lifted(seen, Digits.of_words(pad, opened=False)) == Ring.whole().of(gram)).all()


def test_padded_slots_give_back_moments_up_to_the_largest():
    layout = Layout.of([JoinDimensions(links=7, rows=9, bounds=(1,) * 60)] * 2, 256, blind=True)
    rng = np.random.default_rng(0)
    gram = np.triu(rng.choice([-7, -1, 0, 7], (120, 120)))
    gram += np.triu(gram, 1).T
    pads = {p: pad_plaintexts(bytes(32), layout, p, 256) for p in layout.products}
    padded = {}
    for p, pad in pads.items():
        block = gram[np.ix_(layout.terms_of([p.multiplier]), layout.terms_of(p.sources))]
        plaintexts = p.packing.pack(block).ravel()
        assert max(map(abs, plaintexts)) << 40 < 2**253
        assert 2**250 < max(pad) < 2**253
        padded[p] = list(plaintexts + pad)
    seen = Digits.of_plaintexts(layout, padded, opened=True)
    pad = Digits.of_plaintexts(layout, pads, opened=False)
    assert (to_floats(lifted(seen, pad)) == gram).all()


@pytest.mark.parametrize("engine", ["shares", "paillier"])
def test_the_coordinator_is_opened_the_spectrum_and_no_moment(engine, tmp_path, monkeypatch):
    views, rotate = [], hidden_table.rotate

    def watched(join, padded):
        views.append((padded, rotated := (yield from rotate(join, padded))))
        return rotated

    monkeypatch.setattr(hidden_table, "rotate", watched)
    for seed in 0, 1:  # which in a simulation is where the parties' secrets come from
        federation = train(small(seed=seed), "linked", tmp_path, engine)[0]
    (padded, one), (_, other) = views
    assert np.abs(padded.values / padded.moduli).mean() == pytest.approx(0.25, abs=0.06)
    np.testing.assert_allclose(np.linalg.eigvalsh(one), np.linalg.eigvalsh(other), atol=1e-6)
    assert np.abs(one - other).max() > 0.1 * 300
    assert np.abs(np.diag(one) - 300).max() > 0.1 * 300  # unrotated, every variance would be 1
    sent = [each.payload for each in federation.sent]
    answers = [payload.value for payload in sent if isinstance(payload, TakeStage.Reply)]
    for answer in answers:
        assert np.median(np.abs(to_floats(answer.astype(np.int64)))) > 2.0**175
    assert len(answers) == 2 * (len(Stage) + 1)


@pytest.mark.parametrize(
    ("engine", "request_"),
    [
        ("paillier", DecryptMoments(ciphertexts=b"")),
        ("shares", MultiplyShares(rest=SeededShare(seed=bytes(32)), piece=0)),
    ],
)
def test_a_party_does_not_open_the_moments_of_a_blind_run(engine, request_, tmp_path, monkeypatch):
    monkeypatch.setattr(hidden_table, "agree_rotation", lambda _: ask_one("bank", request_))
    with pytest.raises(Refusal, match="no part of"):
        train(small(), "linked", tmp_path, engine)


def test_roles_whose_studies_differ_on_the_solve_stop_at_the_greeting(tmp_path):
    """A file that leaves the setting out has kept its digest, which is that of one with false."""
    study = small()
    with pytest.raises(Refusal, match="study differs"):
        Federation(opened(study), tmp_path).run(strategy_for(study, "linked", "shares"))
    federation = Federation(study, tmp_path, record=True)
    insurer = federation.parties["insurer"]
    insurer.consent = replace(insurer.consent, reveal_moments=False)
    with pytest.raises(Refusal, match="reveal_moments = true"):
        federation.run(strategy_for(opened(study), "linked", "shares"))
    assert {sent.payload.kind for sent in federation.sent} == {"hello", "greeting", "declined"}


@pytest.mark.parametrize("privacy", [{}, {"blind_solve": True}, {"blind_solve": False}])
def test_a_saved_study_has_the_same_solve_and_digest(privacy, tmp_path):
    parties = {name: {"data": tmp_path / f"{name}.csv", "labels": True} for name in "ab"}
    study = Study(label="y", privacy=privacy, parties=parties).replace(privacy={"min_group": 5})
    (tmp_path / "study.toml").write_text(study.to_toml(tmp_path))
    loaded = Study.load(tmp_path / "study.toml")
    assert loaded.digest() == study.digest()
    assert loaded.privacy.blind_solve == privacy.get("blind_solve", True)


class OwnLearner(LinkedStrategy):
    def learn(self, run, table):
        return fit((yield from table.moments()), ridge=5.0)


@pytest.mark.parametrize(
    ("strategy", "refused"),
    [
        (lambda study: strategy_for(opened(study), "linked", "shares"), True),
        (lambda study: strategy_for(opened(study), "rados", "shares"), True),
        (lambda study: OwnLearner(study, engine="shares"), True),
        (lambda study: strategy_for(study, "rados", "shares"), False),
        (lambda study: strategy_for(opened(study), "radoboost", "shares"), False),
    ],
)
def test_opening_the_moments_by_choice_takes_a_consent_of_its_own(strategy, refused, tmp_path):
    strategy = strategy(small(labels="lead"))
    federation = Federation(strategy.study, tmp_path)
    federation.run(strategy)
    insurer = federation.parties["insurer"]
    insurer.consent = replace(insurer.consent, reveal_moments=Consent.reveal_moments)
    if refused:
        with pytest.raises(Refusal, match="reveal_moments = true"):
            federation.run(strategy)
    else:
        federation.run(strategy)
