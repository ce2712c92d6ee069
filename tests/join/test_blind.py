import numpy as np
import pytest

from clients.protocols import solve as handlers
from fedvrl import InputError, Model
from fedvrl.errors import Refusal
from fedvrl.join import blind, mixing
from fedvrl.join.blind import STANDARD_UNIT
from fedvrl.join.mixing import read
from fedvrl.learning.ridge import if_normal
from fedvrl.messages.join import DecryptMoments
from fedvrl.messages.rados import ShowOwnMoments
from fedvrl.messages.solve import RekeyMoments, SolveRotated
from simulations.federation import Federation
from strategies import strategy_for
from strategies.protocols.solve import BlindJoin
from strategies.rounds import ask_one
from tests import studies
from tests.privacy.leaks import Secrets, find_leaks

UNSEEN = studies.table(200, seed=1)


def small(parties=2, labels="all", frame=None, overlap=1, **changes):
    study = studies.study(
        300, parties=parties, labels=labels, overlap=overlap, typos=0, frame=frame
    )
    return study.replace(**{"holdout": 0, "ridge": 0.05, "linkage": {"method": "exact"}, **changes})


def blinded(study):
    return study.replace(privacy={"blind_solve": True})


def train(study, method, folder, engine="paillier"):
    federation = Federation(study, folder, record=True)
    strategy = strategy_for(study, method, engine)
    strategy.key_bits = 512
    federation.run(strategy)
    return federation, Model.load(folder).decision_function(UNSEEN)


@pytest.mark.parametrize("parties", [2, 3])
@pytest.mark.parametrize(
    ("method", "labels"), [("linked", "lead"), ("drl", "all"), ("drl", "lead"), ("rados", "all")]
)
def test_the_blind_model_is_its_plain_twins_and_no_message_leaks(
    method, labels, parties, tmp_path, monkeypatch
):
    study = small(parties, labels)
    if method == "rados":  # two steps of the open method that need what a blind one hides
        monkeypatch.setattr("fedvrl.rados.completion.STRENGTHS", (0.0,))
        monkeypatch.setattr("fedvrl.learning.ridge.if_beta", if_normal)
    _, plain = train(study, method, tmp_path, "clear")
    secrets = Secrets(monkeypatch)
    federation, scores = train(blinded(study), method, tmp_path)
    np.testing.assert_allclose(scores, plain, atol=1e-3)
    assert plain.std() > 0.3
    assert find_leaks(federation, secrets) == set()
    kinds = {sent.payload.kind for sent in federation.sent}
    assert SolveRotated.kind in kinds
    assert not kinds & {DecryptMoments.kind, ShowOwnMoments.returns.kind}


def test_merged_levels_and_no_ridge_give_the_plain_model_too(tmp_path):
    table = studies.table(300)
    table.loc[:20, "shade"] = "ultramarine"
    study = small(frame=table, overlap=0.4, ridge=0)
    federation, scores = train(blinded(study), "linked", tmp_path)
    assert any(len(g) > 1 for s in federation.sent for g in getattr(s.payload, "groups", ()))
    np.testing.assert_allclose(scores, train(study, "linked", tmp_path, "clear")[1], atol=0.02)


def test_what_the_parties_decrypt_holds_the_spectrum_and_no_moment(tmp_path, monkeypatch):
    seen = []
    for reader in handlers, mixing:
        monkeypatch.setattr(reader, "read", lambda *a: seen.append(read(*a)) or seen[-1])
    for _ in range(2):
        train(blinded(small()), "linked", tmp_path)
    *masked, first = seen[: len(seen) // 2]
    assert len(masked) == 3
    assert all(value > 2**75 for values in masked for value in values.ravel())

    unit = blind.ROTATION_UNIT**2 * STANDARD_UNIT**2 * 300
    one, other = (rotated[:-1].astype(float) / unit for rotated in (first, seen[-1]))
    np.testing.assert_allclose(np.linalg.eigvalsh(one), np.linalg.eigvalsh(other), atol=1e-6)
    assert np.abs(one - other).max() > 0.1
    assert np.abs(np.diag(one) - 1.05).max() > 0.1  # unrotated, every variance would be 1 + ridge


@pytest.mark.parametrize(
    ("method", "engine", "labels", "reason"),
    [
        ("linked", "shares", "all", "paillier"),
        ("linked", "clear", "all", "paillier"),
        ("rados", "paillier", "lead", "every party has labels"),
        ("linked-trees", "paillier", "all", "cannot serve linked-trees"),
        ("radoboost", "paillier", "all", "cannot serve radoboost"),
        ("dp-rados", "paillier", "all", "cannot serve dp-rados"),
    ],
)
def test_what_cannot_be_blind_is_refused(method, engine, labels, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        train(blinded(small(labels=labels)), method, tmp_path, engine)


def test_too_many_columns_are_refused_before_any_encryption(tmp_path, monkeypatch):
    monkeypatch.setattr("fedvrl.plan.MOST_BLIND_TERMS", 5)
    with pytest.raises(InputError, match="up to 5 columns"):
        train(blinded(small()), "linked", tmp_path)


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (DecryptMoments(ciphertexts=b""), "no part of"),
        (RekeyMoments(ciphertexts=(bytes(128),)), "Expected"),
    ],
)
def test_a_party_decrypts_nothing_but_the_blind_steps(request_, reason, tmp_path, monkeypatch):
    monkeypatch.setattr(BlindJoin, "solve", lambda *_: ask_one("bank", request_))
    with pytest.raises(Refusal, match=reason):
        train(blinded(small()), "linked", tmp_path)
