"""Rows that the lead stores under the partner's key, and the transfers that batches carry over."""

import numpy as np
import pytest
from scipy.stats import chisquare

from fedvrl.crypto.oblivious import stored_rows
from fedvrl.crypto.oblivious.circuit import TwoPartyCircuit
from fedvrl.crypto.oblivious.extension import CORRECTION_BYTES
from fedvrl.crypto.oblivious.stored_rows import Choice, RowKey, shared_bits
from fedvrl.crypto.randomness import seeded_key
from tests.oblivious.both import run

KEY = RowKey(seeded_key(0, "partner"), 101)
PUBLIC = KEY.public()
ROWS = np.random.default_rng(0).integers(0, 2, (1100, KEY.bits), np.int8)
STORED = np.vstack([KEY.encrypt(ROWS[:30]), KEY.encrypt(ROWS[30:], first=30)])


def choice(places, seed=0):
    return Choice.of(PUBLIC, STORED, np.array(places), seeded_key(seed, "lead"))


def shared(places, seed=0, **options):
    circuit = TwoPartyCircuit(4)
    bits = shared_bits(circuit, circuit.private("own"), len(places), KEY.bits)
    circuit.keep("bits", bits)
    inputs = [{"own": choice(places, seed)}, {"own": KEY}]
    return run(circuit, inputs, seed=seed, **options)["bits"].T & 1


def is_uniform(array):
    counts = np.bincount(np.ascontiguousarray(array).view(np.uint8).ravel(), minlength=256)
    return chisquare(counts).pvalue > 1e-6


def test_the_shares_are_of_the_chosen_rows_in_any_number_of_pieces(monkeypatch):
    monkeypatch.setattr(stored_rows, "PIECE_BYTES", 1 << 20)
    places = np.r_[7, -1, 7, np.arange(len(ROWS))[::-1]]
    assert (shared(places) == ROWS[places] * (places >= 0)[:, None]).all()
    assert not shared([-1]).any()


def test_the_noise_is_there_and_far_from_changing_a_bit():
    key, chosen = KEY.matrix().astype(np.int64), choice(np.arange(len(ROWS)))
    square = stored_rows._square(PUBLIC.seed).astype(np.int64)
    assert (PUBLIC.samples - square @ key).astype(np.int16).std() == pytest.approx(3.24, abs=0.05)
    ours = chosen.quarters.astype(np.int64) << 14
    gaps = (ours - chosen.blinded @ key - (ROWS.astype(np.int64) << 15)).astype(np.int16)
    assert abs(gaps).max() < 2**13 + 2**11 + 1000  # two roundings and the noise, of 2^14 allowed


def test_stored_rows_of_zeros_are_uniform_and_differ_from_each_other():
    stored = KEY.encrypt(np.zeros((300, KEY.bits), np.int8), first=len(ROWS))
    assert is_uniform(stored[:, :-1]) and len(np.unique(stored, axis=0)) == len(stored)


@pytest.mark.parametrize("place", [5, -1])
def test_the_partner_cannot_tell_a_row_that_is_asked_for_again_or_none(place, monkeypatch):
    def is_hidden():
        sent = np.vstack([choice([place] * 20, seed).blinded for seed in (1, 2)])
        return is_uniform(sent) and is_uniform(np.diff(sent, axis=0))

    assert is_hidden()
    monkeypatch.setattr(stored_rows, "ternary", lambda _, shape: np.zeros(shape, np.int32))
    assert not is_hidden()


def test_a_blinding_has_noise_without_which_it_could_be_solved_for(monkeypatch):
    monkeypatch.setattr(stored_rows, "ternary", lambda _, shape: np.zeros(shape, np.int32))
    assert choice([-1] * 50).blinded.view(np.int16).std() == pytest.approx(3.24, abs=0.05)


def flights(supplies, seed):
    seen = []

    def noted(flight, side, arrays):
        seen.extend(arrays)
        return arrays

    assert (shared([3] * 500, seed, on_the_way=noted, supplies=supplies) == ROWS[3]).all()
    return seen


def test_later_circuits_go_on_with_the_same_transfers_and_use_none_twice():
    supplies = [None, None]
    runs = [flights(supplies, seed) for seed in range(3)]
    sizes = [[array.size for array in seen] for seen in runs]
    assert [each.count(128 * 32) for each in sizes] == [2, 0, 0]  # the points of base transfers
    assert [each.count(CORRECTION_BYTES) for each in sizes] == [1, 0, 1]
    long = [array for seen in runs for array in seen if array.size > 32]
    words = np.concatenate([array[: array.size // 8 * 8].view(np.uint64) for array in long])
    assert len(np.unique(words)) == len(words)


@pytest.mark.parametrize("lost", ["by a restart", "in mid-circuit", "from another run"])
def test_two_supplies_that_did_not_stop_together_are_replaced(lost):
    supplies, others = [None, None], [None, None]
    flights(supplies, 0)
    if lost == "by a restart":
        supplies[1] = None
    elif lost == "in mid-circuit":
        for supply in supplies:
            supply.open()
    else:
        flights(others, 1)
        supplies[0] = others[0]
    assert [array.size for array in flights(supplies, 2)].count(128 * 32) == 2
