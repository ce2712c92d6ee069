"""What the trees hold in memory, and the refusal of what cannot fit."""

import tracemalloc

import numpy as np
import pytest

from clients.policy.consent import Consent
from fedvrl import machine
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.errors import InputError
from fedvrl.learning.trees.design import TreeDesign, TreeLayout
from fedvrl.learning.trees.programs import (
    growing_cost,
    require_room_to_grow,
    scoring_program,
    training_program,
)
from fedvrl.machine import Means, using
from fedvrl.methods import BackEnd
from simulations.federation import Federation
from simulations.prediction import predict
from strategies.methods.trees import TreesStrategy
from tests.sharing.three_roles import run_on_shares
from tests.trees.tables import people, study_of


def design(rows, columns, count=80):
    return TreeDesign(rows, ((23,) * columns,) * 2, 1, True, False, count, depth=4, seed=0)


@pytest.mark.slow
def test_a_program_knows_what_its_roles_hold():
    program, table = training_program(design(20_000, 2, 12)), np.zeros((96, 20_000), np.uint32)
    run_on_shares(training_program(design(100, 2, 3)), {TABLE: table[:, :100]}, bytes(32))
    tracemalloc.start()
    run_on_shares(program, {TABLE: table}, bytes(32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 2 * program.held < peak < 4 * program.held


@pytest.mark.slow
def test_scoring_holds_little_more_for_a_further_row_than_its_packed_cuts():
    layout = TreeLayout.of(design(1000, 12))
    few, many = (scoring_program(layout, rows, "lead").held for rows in (100_000, 300_000))
    assert (many - few) / 200_000 < 3 * layout.cuts / 8


@pytest.mark.slow
def test_all_roles_together_need_more_than_one():
    with using(Means(2 * 10**9)):
        require_room_to_grow(design(100_000, 12), 100_000, BackEnd.THREE_ROLES)
    with using(Means(2 * 10**9, all_roles=True)):
        require_room_to_grow(design(80_000, 12), 80_000, BackEnd.THREE_ROLES)
        with pytest.raises(InputError, match=r"about 2.2 GB .* --memory 3GB .* max_rows"):
            require_room_to_grow(design(100_000, 12), 100_000, BackEnd.THREE_ROLES)


def test_with_no_limit_given_only_what_the_machine_cannot_hold_is_refused():
    with using(Means(15 * 10**8, all_roles=True, chosen=False)):  # half of 3 GB
        require_room_to_grow(design(100_000, 12), 100_000, BackEnd.THREE_ROLES)
        with pytest.raises(InputError, match=r"about 3.\d GB .* a machine with 5GB"):
            require_room_to_grow(design(200_000, 12), 200_000, BackEnd.THREE_ROLES)


@pytest.mark.parametrize("count", [1, 80])
def test_the_cost_of_a_few_trees_gives_that_of_all(count):
    whole = design(20_000, 2, count)
    assert growing_cost(whole)[1] == pytest.approx(training_program(whole).traffic, rel=0.01)


@pytest.mark.parametrize(("room", "work"), [(10**4, "bank's own trees"), (10**6, "Growing trees")])
def test_a_run_that_cannot_fit_ends_before_a_row_is_dealt(tmp_path, monkeypatch, room, work):
    monkeypatch.setattr(machine, "_LIBRARIES", 2 * 10**9 - room)
    frame = people(400)
    study = study_of(frame, frame.a + frame.c > 0)
    federation = Federation(study, tmp_path, record=True)
    with machine.limits("2GB"), pytest.raises(InputError, match=f"{work} .*needs about 2.0 GB"):
        federation.run(TreesStrategy(study))
    assert not any("sealed-shares" in sent.payload.kind for sent in federation.sent)


@pytest.mark.parametrize("host", [None, "bank"])
def test_too_many_rows_to_score_are_refused_before_they_are_charged(tmp_path, monkeypatch, host):
    frame, charged = people(200), []
    study = study_of(frame, frame.a + frame.c > 0, trees={"count": 2, "depth": 1})
    study = study.replace(coordinator=host, linkage={"method": "keys"})
    monkeypatch.setattr(Consent, "charge_scoring", lambda _self, _hello, n: charged.append(n))
    Federation(study, tmp_path).run(TreesStrategy(study))
    monkeypatch.setattr(machine, "_LIBRARIES", 2 * 10**9 - 50_000)
    with machine.limits("2GB"):
        assert len(predict(study, tmp_path, {"bank": frame[["code", "a", "b"]][:50]})) == 50
        with pytest.raises(InputError, match=r"Scoring 200 rows at once .* several files"):
            predict(study, tmp_path)
    assert charged == [50]
