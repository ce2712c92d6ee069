"""Every message of every method, read for what the protocols forbid."""

from functools import cache

import numpy as np
import pytest

from clients import app
from fedvrl.errors import Refusal
from fedvrl.messages.opening import SealSecret
from fedvrl.methods import PAILLIER, Need, known
from simulations.federation import Federation, load_tables
from strategies import strategy_for
from tests import studies
from tests.privacy.leaks import Secrets, find_leaks


@cache
def usual(parties, labels):
    """A study and its tables. A few trees send every kind of message that many do."""
    study = studies.study(parties=parties, labels=labels).replace(trees={"count": 4})
    return study, load_tables(study)


def leaks_of(monkeypatch, tmp_path, study, method, engine, tables=None):
    secrets, federation = Secrets(monkeypatch), Federation(study, tmp_path, tables, record=True)
    strategy = strategy_for(study, method, engine)
    strategy.key_bits = 512
    federation.run(strategy)
    assert len(secrets.keys) > len(study.names)
    return find_leaks(federation, secrets)


RUNS = [
    (method.name, engine.name)
    for method in known(lambda method: method.federated and Need.CLASSES not in method.needs)
    for engine in method.engines or [PAILLIER]
    if engine.protects
]


@pytest.mark.parametrize(("labels", "parties"), [("lead", 2), ("all", 3)])
@pytest.mark.parametrize(("method", "engine"), RUNS)
def test_no_message_holds_an_identifier_cell_label_or_key(
    monkeypatch, tmp_path, method, labels, parties, engine
):
    study, tables = usual(parties, labels)
    assert leaks_of(monkeypatch, tmp_path, study, method, engine, tables) == set()


@pytest.mark.parametrize(
    ("method", "labels", "change"),
    [
        ("linked", "lead", {"linkage": {"method": "exact"}}),
        ("linked", "lead", {"basis": "binned"}),
        ("rados", "lead", {"proportions": "off"}),
        ("rados", "lead", {"proportions": "mean-map"}),
        ("rados", "lead", {"proportions": "laplacian"}),
    ],
)
def test_nor_with_other_settings(monkeypatch, tmp_path, method, labels, change):
    study = studies.study(labels=labels).replace(**change)
    assert leaks_of(monkeypatch, tmp_path, study, method, "paillier") == set()


def test_linking_within_classes_shows_the_classes_and_nothing_more(monkeypatch, tmp_path):
    study = studies.study(labels="all")
    leaks = leaks_of(monkeypatch, tmp_path, study, "linked-labels", "paillier")
    assert [what for what, _ in leaks] == ["label"]


def test_the_search_finds_the_rows_that_the_clear_engine_sends(monkeypatch, tmp_path):
    leaks = leaks_of(monkeypatch, tmp_path, studies.study(), "linked", "clear")
    assert {what for what, _ in leaks} == {"cell", "label"}


@pytest.mark.parametrize(
    ("what", "plant"),
    [
        ("identifier", lambda s: " ".join(s.table.identifiers["date_of_birth"]).encode()),
        ("cell", lambda s: s.table.features["x0"].to_numpy().tobytes()),
        ("cell", lambda s: s.features.encode(s.table.features).astype(np.int64).tobytes()),
        ("cell", lambda s: s.table.features["zone"][0].encode()),
        ("label", lambda s: np.packbits(s.table.labels > 0).tobytes()),
        ("key", lambda s: s.key("encodings")),
        ("key", lambda s: s.own_key("run secret")),
        ("key", lambda s: s.party.identity.private_bytes()),
    ],
)
def test_a_planted_leak_is_found(monkeypatch, tmp_path, what, plant):
    serve = app.serve

    def leaky(session, request):
        reply = serve(session, request)
        if isinstance(request, SealSecret):
            return reply.model_copy(update={"value": {**reply.value, "aside": plant(session)}})
        return reply

    monkeypatch.setattr(app, "serve", leaky)
    study, tables = usual(2, "lead")
    secrets, federation = Secrets(monkeypatch), Federation(study, tmp_path, tables, record=True)
    with pytest.raises(Refusal):
        federation.run(strategy_for(study, "linked", "shares"))
    assert find_leaks(federation, secrets) == {(what, "sealed-secrets")}
