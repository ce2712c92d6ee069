"""Each protocol between two parties gives what the plain arithmetic does."""

import numpy as np
import pytest

from fedvrl.crypto.oblivious import circuit as circuits
from fedvrl.crypto.oblivious import extension, machine
from fedvrl.crypto.oblivious.backend import TwoPartyBackend
from fedvrl.crypto.oblivious.circuit import TwoPartyCircuit
from fedvrl.crypto.sharing.circuit import TABLE, Circuit
from fedvrl.crypto.sharing.functions import is_negative, rescale
from fedvrl.crypto.sharing.program import Program
from fedvrl.crypto.sharing.twin import run_in_clear
from fedvrl.errors import MalformedMessage
from fedvrl.two_party.join import LEAD_ROWS, PAIRS, PARTNER_ROWS, PEOPLE, PLACES, ObliviousJoin
from tests.oblivious.both import run, shared


def test_a_choosers_key_is_the_senders_plus_its_choice_times_delta():
    rng = np.random.default_rng(0)

    def draw(count):
        return rng.integers(0, 256, count, np.uint8)

    chooser = extension.Chooser(draw)
    sender = extension.Sender(draw, chooser.point)
    sender.unlock(chooser.locked_seeds(sender.points))
    for _ in range(2):
        keys, offered = np.empty((2, extension.BATCH, 2), np.uint64)
        choices = np.empty(extension.BATCH, np.uint8)
        chooser.extend(keys, choices, correction := np.empty(extension.CORRECTION_BYTES, np.uint8))
        sender.extend(offered, correction)
        assert (offered ^ keys == choices[:, None] * sender.delta).all()
        assert abs(choices.mean() - 0.5) < 0.01 and len(np.unique(keys)) == keys.size


def arithmetic(circuit):
    a, b = circuit.input("a", (3, 40)), circuit.input("b", (40, 5))
    bits = circuit.input("bits", (3, 40)).within(2, signed=False)
    values = {
        "product": a * b.T[:3],
        "broadcast": a[:, :1] * b.T[:3],
        "matmul": a @ b,
        "inner": a @ a[np.array([2, 0])].T,
        "narrow": a.within(1024) * b.T[:3],
        "narrow and positive": b.T @ (a + 1000).within(2048, signed=False).T,
        "dot": a.dot(bits, axis=1),
        "bit products": b.T @ bits.T,
        "sign": is_negative(a, 12),
        "small table": circuit.lookup(a, np.arange(16).reshape(2, 8) - 3),
        "large table": circuit.lookup(a * 8, np.arange(2048) ** 2, shift=3),
        "linear": (a - 7).sum(axis=0) * 3,
    }
    if circuit.dtype.itemsize == 8:
        values["rescale"] = rescale((a * 2**50).read_as(2**50), 1)
    for name, value in values.items():
        circuit.keep(name, value)
    return circuit


@pytest.mark.parametrize(("word_bytes", "piece"), [(4, 1 << 25), (8, 1 << 25), (4, 1 << 14)])
def test_products_and_look_ups_are_exact(monkeypatch, word_bytes, piece):
    monkeypatch.setattr(circuits, "PIECE_BYTES", piece)
    monkeypatch.setattr(machine, "FLIGHT_BYTES", 4 * piece)
    rng = np.random.default_rng(0)
    plain = {"a": rng.integers(-999, 999, (3, 40)), "b": rng.integers(-(2**31), 2**31, (40, 5))}
    plain["bits"], plain["a"][0, :2] = rng.integers(0, 2, (3, 40)), (-1000, 1023)
    found = run(arithmetic(TwoPartyCircuit(word_bytes)), shared(plain, word_bytes))
    for name, due in run_in_clear(Program(arithmetic(Circuit(word_bytes))), plain).items():
        np.testing.assert_array_equal(found[name], due, name)


def test_an_input_that_one_party_has_whole_rounds_without_bias():
    circuit = TwoPartyCircuit(8)
    circuit.open("x", circuit.stored("x", (4000,)).read_as(4).to(1), to="lead")
    found = run(circuit, [{"x": np.full(4000, value, np.uint64)} for value in (5, 0)])["x"]
    assert set(found) == {1, 2} and found.mean() == pytest.approx(1.25, abs=0.03)


@pytest.mark.parametrize("rows", [1, 4096, 9001])
def test_a_long_inner_product_is_seldom_off_and_only_by_one(rows):
    rng = np.random.default_rng(rows)
    plain = {TABLE: rng.integers(0, 2, (30, rows)), "v": rng.integers(-9999, 9999, (20, rows))}
    backend, chosen = TwoPartyBackend(4, 30, rows), rng.permutation(30)[:25]
    hashed = backend.hashed(backend.input("v", (20, rows)))
    backend.keep("sums", backend.inner_products([hashed], backend.table[chosen]))
    errors = run(backend, shared(plain, 4))["sums"] - plain["v"] @ plain[TABLE][chosen].T
    assert abs(errors).max() <= 1 and np.mean(errors != 0) < 0.02


@pytest.mark.parametrize("rows", [40, 600])
def test_totals_and_picked_entries_are_the_plain_ones(rows):
    rng, backend = np.random.default_rng(rows), TwoPartyBackend(8, 1, rows)
    matrix, places = rng.integers(1 - 2**14, 2**14, (4, 4)), rng.integers(0, 4, (2, rows))
    plain = {"m": matrix, "hot": np.eye(4)[places].transpose(0, 2, 1)}
    plain["v"] = rng.integers(-(2**24), 2**24, (3, rows))
    hot, bound = backend.input("hot", (2, 4, rows)).within(2, signed=False), rows * 2**24
    backend.keep("picked", backend.picked(backend.input("m", (4, 4)).within(2**14), hot[0], hot[1]))
    backend.keep("totals", backend.totals(hot[0], backend.input("v", (3, rows)), bound))
    found = run(backend, shared(plain, 8))
    np.testing.assert_array_equal(found["picked"], matrix[*places])
    np.testing.assert_allclose(found["totals"], plain["hot"][0] @ plain["v"].T, atol=bound / 2**24)


def case(copies, people=37, partner=29):
    rng = np.random.default_rng(1)
    person = np.sort(np.r_[:people, rng.integers(0, people, 20 * copies)])
    theirs = np.column_stack([rng.integers(0, 2, (partner, 40)), np.arange(partner) - 9])
    ours = np.column_stack([np.arange(len(person)) + 1, rng.integers(0, 2, (len(person), 3))])
    pair, places = np.full(people, -1), rng.permutation(people)
    pair[rng.permutation(people)[:21]] = rng.choice(partner, 21, replace=False)
    join = ObliviousJoin(len(person), people, partner, ((9, 1, 1, 1), (1,) * 40 + (7,)), copies)
    inputs = [
        {LEAD_ROWS: ours, PAIRS: pair[np.argsort(places)], PEOPLE: person},
        {PARTNER_ROWS: theirs, PLACES: places},
    ]
    linked = pair[person] >= 0
    return join, inputs, np.column_stack([ours, linked, theirs[pair[person]] * linked[:, None]])


@pytest.mark.parametrize("copies", [False, True])
def test_every_row_of_the_lead_gets_its_partners_columns_or_zeros(copies):
    (join, inputs, due), circuit = case(copies), TwoPartyCircuit(8)
    circuit.keep("table", join.all_rows(circuit))
    np.testing.assert_array_equal(run(circuit, inputs)["table"].T, due)


@pytest.mark.parametrize(
    ("copies", "least", "count"), [(False, 20, 45), (True, 20, 45), (True, 9, 12)]
)
def test_the_table_for_training_has_the_links_and_blanks(copies, least, count):
    (join, inputs, due), circuit = case(copies), TwoPartyCircuit(4)
    inputs[0][LEAD_ROWS] = np.vstack([inputs[0][LEAD_ROWS], [0, 1, 0, 0]])
    circuit.keep("table", join.linked_rows(circuit, least, 45, count))
    found, links = run(circuit, inputs)["table"].T, np.delete(due[due[:, 4] == 1], 4, axis=1)
    real = found[found[:, 0] > 0]
    assert (found[found[:, 0] == 0] == np.eye(45)[1]).all() and len(found) == count
    assert len(set(real[:, 0])) == len(real) and (count < 45 or len(real) == len(links))
    np.testing.assert_array_equal(real, links[np.searchsorted(links[:, 0], real[:, 0])])


def test_a_message_of_another_size_is_refused():
    plain = {"a": np.ones((3, 40)), "b": np.ones((40, 5)), "bits": np.ones((3, 40))}
    with pytest.raises(MalformedMessage):
        run(
            arithmetic(TwoPartyCircuit(4)),
            shared(plain, 4),
            lambda flight, side, arrays: [a[: -1 if flight == 6 else None] for a in arrays],
        )
