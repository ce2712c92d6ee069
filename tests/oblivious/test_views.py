"""What each party receives while two alone join their rows and grow trees, and what it can tell."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import chisquare

from fedvrl.crypto.oblivious import arithmetic, lattice, machine, supply, transfers
from fedvrl.crypto.oblivious.backend import TwoPartyBackend
from fedvrl.crypto.oblivious.transfers import Channel
from fedvrl.crypto.randomness import Stream
from fedvrl.learning.trees.boosting import boost
from fedvrl.learning.trees.design import TreeDesign
from fedvrl.linkage.counts import padded_links
from fedvrl.two_party import join as joins
from fedvrl.two_party.join import LEAD_ROWS, PAIRS, PARTNER_ROWS, PEOPLE, PLACES, ObliviousJoin
from tests.oblivious.both import run

PERSONS, LEAST = 200, 100
PERSON = np.repeat(np.arange(PERSONS), np.r_[12, np.ones(PERSONS - 1, int)])
PADDED = padded_links(LEAST, PERSONS, np.bincount(PERSON))
JOIN = ObliviousJoin(len(PERSON), PERSONS, 150, ((16, 1, 9, 1, 1, 1), (1, 1)), copies=True)


def world(seed, heavy_is_linked=True):
    """Nearly every cell is zero, so a message without its mask is far from uniform."""
    rng, pair = np.random.default_rng(seed), np.full(PERSONS, -1)
    pair[1 + rng.permutation(PERSONS - 1)[: LEAST + 3]] = 1 + rng.permutation(149)[: LEAST + 3]
    pair[0], places = heavy_is_linked - 1, rng.permutation(PERSONS)
    ours = np.zeros((len(PERSON) + 1, 6), np.int16)
    ours[:-1, 3], ours[:20, 1] = 1, 1
    return pair[PERSON] >= 0, [
        {LEAD_ROWS: ours, PAIRS: pair[np.argsort(places)], PEOPLE: PERSON},
        {PARTNER_ROWS: np.eye(150, 2, dtype=np.int8), PLACES: places},
    ]


def views(monkeypatch, inputs, seed=0, trees=True):
    """For each side and kind of step, the arrays that it received; and every flight's bytes."""
    seen, resume, flights = defaultdict(list), machine._Task.resume, []

    def noted(task):
        side = (
            task._exchange.gi_frame.f_locals.get("channel")
            or task._exchange.gi_frame.f_locals["self"]
        )
        for place, array in enumerate(task.arrays):
            opens = task.step.name == "lookup" and len(task.arrays) == 2 and not place
            seen[
                side.side, f"index {task.step.public.shape[1]}" if opens else task.step.name
            ].append(array)
        resume(task)

    design = TreeDesign(PADDED, ((2,), (2,)), 1, True, False, count=4, depth=3, seed=0)
    backend = TwoPartyBackend(
        4, 8, PADDED, design.mark, lambda c: JOIN.linked_rows(c, LEAST, PADDED, PADDED)
    )
    backend.keep("kept", boost(backend, design).leaves if trees else backend.table)
    with monkeypatch.context() as patch:
        patch.setattr(machine._Task, "resume", noted)
        run(backend, inputs, lambda _, side, arrays: flights.append(arrays) or arrays, seed)
    return seen, flights


def is_uniform(kind, arrays):
    """Packed bits end in a byte that is partly zeros, and an index is within its table."""
    if kind.startswith("index"):
        size = int(kind.split()[1])
        values = np.concatenate(arrays).view(arithmetic.place_type(size.bit_length() - 1))
        counts = np.bincount(values // (size // 8), minlength=8)
    else:
        counts = np.bincount(np.concatenate([array[:-1] for array in arrays]) >> 4, minlength=16)
    return counts.sum() < 20 or chisquare(counts).pvalue > 1e-6


def not_uniform(seen):
    found = {kind for (_, kind), arrays in seen.items() if not is_uniform(kind, arrays)}
    for kind in {kind for _, kind in seen if kind.startswith("index")}:
        size = int(kind.split()[1])
        dtype = arithmetic.place_type(size.bit_length() - 1)
        first, second = (np.concatenate(seen[side, kind]).view(dtype) for side in (0, 1))
        if not is_uniform(kind, [(first + second & size - 1).view(np.uint8)]):
            found.add("the opened index")
    return found


def words_of(flights):
    arrays = (array for flight in flights for array in flight)
    return np.concatenate([a[: len(a) // 16 * 16].view(np.uint64)[::2] for a in arrays])


def test_every_message_is_uniform_and_a_new_run_repeats_nothing(monkeypatch):
    (seen, first), (_, again) = (views(monkeypatch, world(0)[1], seed) for seed in (0, 1))
    kinds = {"choose", "switch", "mask", "show marks", "to words", "one-hot", "lookup", "hash"}
    assert {kind for _, kind in seen} >= kinds | {"encrypt", "route", "multiply None"}
    assert not_uniform(seen) == set()
    assert is_uniform("corrections", [flight[-1] for flight in first[6:-4] if flight])
    both = words_of(first + again)
    assert len(np.unique(both)) > 0.9999 * len(both)  # a few indexes agree by chance


@pytest.mark.slow
@pytest.mark.parametrize("without", ["pads", "random choices"])
def test_a_mask_that_is_taken_out_is_found(monkeypatch, without):
    if without == "pads":
        pads = transfers.Product._pads

        def none(self, keys, offset):
            return ((span, (plain, plain)) for span, (plain, _) in pads(self, keys, offset))

        monkeypatch.setattr(transfers.Product, "_pads", none)
    else:
        take = supply._Pool.take
        monkeypatch.setattr(supply._Pool, "take", lambda *given: 0 * take(*given))
    assert not_uniform(views(monkeypatch, world(0)[1])[0])


def shown_marks(monkeypatch, inputs, seed):
    """All that the lead is opened: its own share of the marks, and the partner's."""
    found, marked = [], joins._marked

    def noted(channel, rows, padded, count):
        found.append((yield from marked(channel, rows, padded, count)))
        return found[-1]

    with monkeypatch.context() as patch:
        patch.setattr(joins, "_marked", noted)
        _, flights = views(monkeypatch, inputs, seed, trees=False)
    [places] = (each for each in found if each is not None)
    return places, [[len(array) for array in flight] for flight in flights]


@pytest.mark.parametrize("shuffled", [True, False])
def test_the_marks_that_the_lead_is_shown_tell_its_linked_rows_only_unshuffled(
    monkeypatch, shuffled
):
    if not shuffled:
        monkeypatch.setattr(joins, "permutation", lambda _, count: np.arange(count))
    linked, inputs = world(0)
    right = np.mean(
        np.isin(np.arange(len(linked)), shown_marks(monkeypatch, inputs, 0)[0]) == linked
    )
    assert right == pytest.approx(0.5, abs=0.11) if shuffled else right == 1


def test_a_person_with_many_rows_changes_no_size_and_no_count(monkeypatch):
    worlds = (shown_marks(monkeypatch, world(0, linked)[1], 0) for linked in (True, False))
    (first, sizes), (second, other_sizes) = worlds
    assert len(first) == len(second) == PADDED and sizes == other_sizes


def channel(number):
    return Channel(0, number, b"salt", Stream(bytes(32)), None)


@pytest.mark.parametrize("blinded", [True, False])
def test_a_guess_of_a_vector_can_be_checked_against_its_hash_only_without_the_blinding(
    monkeypatch, blinded
):
    if not blinded:
        monkeypatch.setattr(lattice, "ternary", lambda _, shape: np.zeros(shape, np.int32))
    vector = np.random.default_rng(0).integers(0, 2**32, (1, 5000), np.uint32)
    [sent], [guessed] = (next(lattice.hash_vectors(channel(n), vector)) for n in (1, 2))
    assert (np.mean(sent[..., -1] == guessed[..., -1]) > 0.99) != blinded


@pytest.mark.parametrize("own_keys", [True, False])
def test_two_columns_differ_visibly_only_under_one_key(monkeypatch, own_keys):
    if not own_keys:
        draw = lattice.ternary
        monkeypatch.setattr(lattice, "ternary", lambda *given: draw(*given)[[0, 0]])
    columns = np.random.default_rng(0).integers(0, 2, (2, 4096), np.uint32)
    high, _ = next(lattice.encrypt(channel(1), columns))
    gaps = (high[0] - high[1] + np.uint64(1 << 31)).view(np.int64)[::2] >> 32
    assert np.array_equal(gaps, columns[0].astype(int) - columns[1]) != own_keys


@pytest.mark.parametrize("noisy", [True, False])
def test_a_ciphertext_is_a_function_of_its_key_only_without_the_noise(monkeypatch, noisy):
    """Exact equations in the key are what the hardness of ring-LWE does not cover."""
    monkeypatch.setattr(lattice, "ternary", lambda _, shape: np.resize(np.int32([1, 0, -1]), shape))
    if not noisy:
        monkeypatch.setattr(lattice, "noise", lambda _, size: np.zeros(size, np.int32))
    first, second = (next(lattice.encrypt(channel(n), np.zeros((1, 9), np.uint32))) for n in (1, 2))
    assert np.array_equal(first[1], second[1]) != noisy


def test_the_parameters_are_within_the_standard():
    """The Homomorphic Encryption Standard's 128 bits, for ternary keys and a deviation of 3.2."""
    assert lattice.DEGREE == 4096 and lattice.MODULUS < 2**109
    assert lattice.noise(channel(1), 10**5).std() == pytest.approx(3.24, abs=0.03)
    keys = lattice.ternary(channel(1), (10, 4096))
    assert chisquare(np.bincount(keys.ravel() + 1)).pvalue > 1e-6 and np.ptp(keys) == 2
