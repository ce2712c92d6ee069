"""The linkage-free strategies on real messages, for parties with nobody in common."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

from clients.session import Session
from fedvrl import Model, Study
from fedvrl.crypto.paillier.arithmetic import (
    ciphertexts_from_bytes,
    decrypt,
    residues_from_bytes,
    signed,
)
from fedvrl.crypto.paillier.keypair import PrivateKey
from fedvrl.errors import InputError, Refusal
from fedvrl.learning.metrics import auc
from fedvrl.messages.payload import wire_name
from fedvrl.messages.rados import DecryptOperator
from fedvrl.rados.blocks import Split, grow
from fedvrl.rados.calibration import ScorePart, log_odds_line
from simulations.federation import Federation
from strategies import RadoStrategy
from strategies.protocols import rados as coordinator

METHODS = ["rados", "drl", "radoboost"]
OWN = {"bank": ["b1", "b2"], "insurer": ["i1", "i2"], "telco": ["t1"]}


def people(rows, seed):
    rng = np.random.default_rng(seed)
    zone = rng.integers(0, 8, rows)
    y = rng.random(rows) < np.array([0.1, 0.6, 0.3, 0.8, 0.2, 0.7, 0.15, 0.5])[zone]
    gaps = {"b1": 0.5, "b2": 0.5, "i1": 1.5, "i2": -1, "t1": 1.5}
    columns = {name: 50 + 7 * (rng.normal(size=rows) + gap * y) for name, gap in gaps.items()}
    shared = {"zone": np.char.add("zone ", zone.astype(str)), "age": rng.integers(18, 90, rows)}
    return pd.DataFrame({**shared, **columns, "y": y.astype(int)})


TEST = people(2000, 99)


def study_of(labelled=("bank",), parties=2, rows=1500, frames=None, shared=("zone",), **settings):
    specs = {}
    for seed, name in enumerate(list(OWN)[:parties]):
        frame = (frames or {}).get(name, people(rows + 100 * seed, seed))
        columns = [*shared, *OWN[name], *["y"] * (name in labelled)]
        specs[name] = {"data": frame[columns], "labels": name in labelled}
    return Study(label="y", shared=shared, holdout=0, parties=specs, **settings)


class Trained:
    def __init__(self, folder, study, method="rados", engine="clear", consent=None):
        self.federation = Federation(study, folder, record=True)
        lead = self.federation.parties[study.lead]
        lead.consent = replace(lead.consent, **consent or {})
        strategy = RadoStrategy(study, method, engine)
        strategy.key_bits = 512
        self.outcome = self.federation.run(strategy)
        self.model = Model.load(folder)

    @property
    def scores(self):
        return self.model.decision_function(TEST)

    @property
    def auc(self):
        return auc(2 * TEST["y"] - 1, self.scores)

    def sent(self, kind):
        return [s.payload for s in self.federation.sent if s.payload.kind == kind]

    def part_auc(self, name):
        return auc(2 * TEST["y"] - 1, self.model.parts[name].joint.score(TEST))


@pytest.fixture
def train(tmp_path):
    return lambda *arguments, **named: Trained(tmp_path, *arguments, **named)


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [("bank",), ("bank", "telco"), ("insurer",), tuple(OWN)])
def test_rados_gains_from_every_party_whoever_has_labels(train, labelled):
    run = train(study_of(labelled, parties=3))
    assert run.auc > 0.93  # the bank alone reaches 0.83
    assert min(run.part_auc("insurer"), run.part_auc("telco")) > 0.83
    assert run.model.predict_proba(TEST)[:, 1].mean() == pytest.approx(TEST["y"].mean(), abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "proportions"),
    list(product(METHODS, ["auto", "mean-map", "laplacian", "alternating"])),
)
def test_every_estimator_teaches_a_party_without_labels(train, method, proportions):
    ridge = 1000 if method == "radoboost" else "auto"
    run = train(study_of(proportions=proportions, ridge=ridge), method)
    assert run.part_auc("insurer") > 0.8
    assert np.mean(run.model.predict(TEST).astype(int) == TEST["y"]) > 0.7


@pytest.mark.parametrize("method", METHODS)
def test_with_proportions_off_nothing_about_labels_goes_to_a_partner(train, method):
    run = train(study_of(proportions="off"), method, "paillier")
    assert not run.sent("form-bags")
    assert run.outcome.facts["proportions"] == "off"


@pytest.mark.parametrize(
    ("method", "labelled", "proportions", "engine"),
    [
        ("rados", tuple(OWN), "auto", "paillier"),
        ("rados", ("bank",), "auto", "paillier"),
        ("rados", ("bank", "telco"), "laplacian", "paillier"),
        ("rados", ("bank",), "auto", "shares"),
        ("drl", ("bank",), "auto", "paillier"),
        ("drl", ("bank", "insurer"), "mean-map", "shares"),
        ("radoboost", ("bank",), "auto", "paillier"),
    ],
)
def test_each_encrypted_path_gives_its_plain_twins_model(
    train, method, labelled, proportions, engine
):
    study = study_of(labelled, parties=3, rows=600, proportions=proportions)
    hidden, plain = train(study, method, engine), train(study, method)
    np.testing.assert_array_equal(hidden.scores, plain.scores)
    assert plain.scores.std() > 0
    assert not hidden.sent("clear-weights") + hidden.sent("clear-rows")
    unlabelled = not all(party.labels for party in study.parties.values())
    assert bool(hidden.sent("own-moments")) == (method == "rados" and unlabelled)


@pytest.mark.parametrize("method", ["rados", "drl"])
def test_the_model_does_not_depend_on_the_run_secret(train, method):
    first, second = (train(study_of(seed=seed), method).scores for seed in (0, 1))
    if method == "drl":  # but for the error of the sketch that calibrates it
        slope, intercept = np.polyfit(second, first, 1)
        assert (slope, intercept) == pytest.approx((1, 0), abs=0.03)
        second = slope * second + intercept
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_sketches_give_the_variance_of_parts_that_follow_the_same_blocks():
    rng = np.random.default_rng(0)
    y, zone = rng.choice([-1, 1], 20_000), rng.integers(0, 9, 20_000)
    blocks = grow([Split.of(y), Split.of(zone)], len(y), 10)
    own, theirs = (0.5 * y + by * (zone - 4) + rng.normal(size=len(y)) for by in (1, -1))
    parts = [ScorePart.of(scores, blocks, y, b"secret") for scores in (own, theirs)]
    assert log_odds_line(parts, 0.0, len(y)).weights == pytest.approx([1], abs=0.05)
    other = ScorePart.of(own, blocks, y, b"another secret")
    assert abs(np.corrcoef(other.sketch, parts[0].sketch)[0, 1]) < 0.1
    assert np.ptp(ScorePart.of(own, blocks, y, b"secret", 0.0).class_means) == 0


def test_weights_travel_encrypted_and_the_lead_decrypts_only_masked_values(train, monkeypatch):
    kept, keep = {}, Session.keep

    def spy(session, payload, slot=""):
        kept[wire_name(type(payload)), slot] = payload
        keep(session, payload, slot)

    monkeypatch.setattr(Session, "keep", spy)
    run = train(study_of(), "radoboost", "paillier")
    key = PrivateKey.from_bytes(kept["kept-private-key", "proportions"].key)
    weights = kept["lead-bags", ""].weights.tolist()
    sent, relayed = (
        ciphertexts_from_bytes(key.public, data, (len(weights),))
        for data in (
            run.sent("encrypted-weights")[0].value,
            run.sent("apply-weights")[0].ciphertexts,
        )
    )
    assert sorted(signed(key.public, decrypt(key, relayed))) == sorted(weights)
    assert not set(map(bytes, sent)) & set(map(bytes, relayed))
    opened = residues_from_bytes(key.public, run.sent("decrypted")[0].value, 3)
    assert min(map(abs, signed(key.public, opened))) > 2**400


def test_few_bags_warn_and_need_the_leads_consent(train):
    frames = {name: people(1500, i) for i, name in enumerate(OWN)}
    coarse = {n: f.assign(zone=f["zone"].isin(["zone 1", "zone 3"])) for n, f in frames.items()}
    withheld = {"reveal_proportions": False}
    with pytest.raises(Refusal, match="reveal_proportions"):
        train(study_of(frames=coarse), "drl", "paillier", withheld)
    assert "share of positives" in train(study_of(frames=coarse), "drl").outcome.warnings[0]
    assert not train(study_of(frames=frames), "drl", "paillier", withheld).outcome.warnings
    assert not train(study_of(frames=coarse), "rados", "paillier", withheld).outcome.warnings


def test_the_lead_decrypts_for_no_party_that_has_labels(train, monkeypatch):
    monkeypatch.setattr(
        coordinator, "DecryptOperator", lambda **f: DecryptOperator(**{**f, "party": "bank"})
    )
    with pytest.raises(Refusal, match="Only a party without labels"):
        train(study_of(), "drl", "paillier")


def test_the_lead_decrypts_only_what_the_partner_sealed(train, monkeypatch):
    """In its place, the lead's own weights would open to the coordinator unmasked."""
    weights, read = [], coordinator.ciphertexts_from_bytes

    def swapped(**fields):
        return DecryptOperator(**{**fields, "sealed": weights[0][:3].tobytes()})

    monkeypatch.setattr(coordinator, "DecryptOperator", swapped)
    monkeypatch.setattr(
        coordinator, "ciphertexts_from_bytes", lambda *a: weights.append(read(*a)) or weights[0]
    )
    with pytest.raises(Refusal, match="bank declined: A sealed message was changed"):
        train(study_of(), "drl", "paillier")


@pytest.mark.parametrize("method", METHODS)
def test_a_bounded_column_that_marks_one_row_is_not_learnt_from(train, method):
    """Its covariance with the other columns would be that row."""

    def run(marked):
        insurer = people(300, 1).assign(i2=np.arange(300) == marked).astype({"i2": float})
        columns = {"i2": {"bounds": [0, 9]}}
        return train(study_of(tuple(OWN), frames={"insurer": insurer}, columns=columns), method)

    one, other = run(5), run(6)
    fields = {"clear-rows": "value", "own-moments": "covariance", "locked-rados": "masked"}
    for kind, field in fields.items():
        for a, b in zip(one.sent(kind), other.sent(kind), strict=True):
            np.testing.assert_array_equal(getattr(a, field), getattr(b, field))
    assert one.model.parts["insurer"].joint.coefficients[-1].value == pytest.approx(0, abs=1e-9)
    assert one.part_auc("insurer") > 0.7


def test_alternating_is_refused_outside_the_clear_engine(train):
    with pytest.raises(InputError, match="only on the clear engine"):
        train(study_of(proportions="alternating"), "rados", "paillier")


@pytest.mark.parametrize("holder", ["bank", "insurer"])
@pytest.mark.parametrize("method", METHODS)
def test_a_block_of_one_row_cannot_be_told_from_the_block_that_took_it_in(train, method, holder):
    """Swapping its values with another row's changes nothing that the coordinator gets."""
    frame = people(1500, 7)
    positives = frame.index[(frame["zone"] == "zone 0") & (frame["y"] == 1)]
    frame = frame.drop(positives[1:])
    commonest = frame["zone"][frame["y"] == 1].mode()[0]
    pair = [positives[0], frame.index[(frame["zone"] == commonest) & (frame["y"] == 1)][0]]
    swapped = frame.copy()
    swapped.loc[pair, OWN[holder]] = frame.loc[pair[::-1], OWN[holder]].to_numpy()
    one, other = (train(study_of(tuple(OWN), frames={holder: f}), method) for f in (frame, swapped))
    fields = {"clear-rows": "value", "own-moments": "covariance", "locked-rados": "masked"}
    seen = [
        (getattr(a, field), getattr(b, field))
        for kind, field in fields.items()
        for a, b in zip(one.sent(kind), other.sent(kind), strict=True)
    ]
    assert seen
    for a, b in seen:
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_no_shared_column_still_trains(train, method):
    assert train(study_of(tuple(OWN), shared=()), method, "paillier").auc > 0.6
    alone = train(study_of(shared=()), method, "paillier")
    assert "add nothing" in alone.outcome.warnings[0]
    assert alone.part_auc("insurer") == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_values_that_one_party_lacks_or_spells_differently(train, method):
    insurer = people(1500, 1).query("zone != 'zone 2'")
    insurer = insurer.assign(
        zone=insurer["zone"].str.upper(), age=insurer["age"].mask(lambda a: a > 85)
    )
    run = train(study_of(frames={"insurer": insurer}, shared=("age", "zone")), method)
    assert run.outcome.facts["blocks"] > 20
    alone = auc(2 * TEST["y"] - 1, run.model.parts["bank"].local.score(TEST))
    assert run.auc > (alone + 0.03 if method == "rados" else 0.6)


def test_shared_columns_coded_differently_are_reported(train):
    insurer = people(1500, 1).assign(zone=lambda frame: frame["zone"].str.replace("zone", "area"))
    run = train(study_of(tuple(OWN), frames={"insurer": insurer}))
    assert "codes them alike" in run.outcome.warnings[0]
    assert run.auc > 0.9


def test_a_class_under_min_group_is_refused_with_the_remedy(train):
    insurer = people(300, 1).assign(y=[1] * 9 + [0] * 291)
    with pytest.raises(InputError, match=r"insurer.*min_group = 10"):
        train(study_of(tuple(OWN), frames={"insurer": insurer}))


def test_a_partner_with_nothing_to_add_is_told_so(train):
    with pytest.raises(InputError, match=r"None of insurer's own columns varies"):
        train(study_of(frames={"insurer": people(300, 1).assign(i1=1, i2=2)}))
