"""Cuts travel as bits, and become words once they are linked. Nobody learns more by it."""

import tracemalloc

import numpy as np
import pytest

from clients.protocols.join.inputs import JoinInput
from clients.protocols.join.shares import DealtMask, table_inputs
from fedvrl.crypto import randomness
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.features.terms import Term
from fedvrl.join import shares
from fedvrl.join.clear import linked_rows
from fedvrl.join.parts import flipped, unpacked
from fedvrl.linkage.patterns import ABSENT
from fedvrl.messages.join.shares import CopyRows, DealRows, SelectRows, WidenBits
from fedvrl.messages.payload import decode
from strategies.hidden_table import hidden_join
from tests.join.harness import Join, changing
from tests.join.test_shares_messages import looks_uniform

CUTS = 19


def with_cuts(rng, rows, numbers=(), word_bytes=4):
    """Its numbers are at the places given, among the cuts. Few rows pass a cut."""
    width = CUTS + len(numbers)
    return JoinInput(
        matrix=rng.integers(-999, 999, (rows, len(numbers))),
        terms=(Term(column="x", kind="numeric", bound=999),) * width,
        word_bytes=word_bytes,
        opens_no_totals=True,
        bits=tuple(at for at in range(width) if at not in numbers),
        packed=np.packbits(rng.random((rows, CUTS)) < 0.1, axis=1),
    )


def case(*, copies=False, absent=False, sizes=(200, 400, 300), links=83, word_bytes=4):
    rng = np.random.default_rng(0)
    numbers = (0, 1), (), (0, 7, 21)
    inputs = [with_cuts(rng, *each, word_bytes) for each in zip(sizes, numbers, strict=False)]
    person = rng.integers(0, 60, links) if copies else np.arange(links)
    rows = [rng.permutation(sizes[0])[:links], *(rng.permutation(n)[person] for n in sizes[1:])]
    if absent:
        rows[1][person % 7 == 0] = rows[2][person % 7 == 1] = ABSENT
    join = Join("shares", inputs, rows, any_partner=absent, min_group=5)
    join.coordinator.rows_a_person = np.full(sizes[0], 1 + copies)
    return join


def joined(join):
    """The table that the shares add up to, (links, terms)."""
    table = join.follow(hidden_join(join.coordinator, join.shapes, join.rows, merge_small=False))
    join.outlines = table.join.outlines
    words = join.follow(table.part()) + table_inputs(join.sessions["b"])[TABLE]
    return words.view(f"<i{words.itemsize}").T


def plainly(join, links):
    due = np.hstack([linked_rows(own.rows(), join.rows[n]) for n, own in join.inputs.items()])
    return np.pad(due, ((0, links - len(due)), (0, 0)))


def sent_bytes(join):
    steps = join.exchanges((DealRows, CopyRows, SelectRows, WidenBits))
    return sum(len(sent) for exchange in steps for sent in exchange.encoded)


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize("absent", [False, True])
@pytest.mark.parametrize("copies", [False, True])
def test_the_shares_add_up_to_the_padded_table(monkeypatch, copies, absent, in_pieces):
    if in_pieces:
        monkeypatch.setattr(shares, "PIECE_BYTES", 2500)
        monkeypatch.setattr(shares, "ROUND_BYTES", 5000)
        monkeypatch.setattr(randomness, "_MOST_SORTED", 100)
    join = case(copies=copies, absent=absent, word_bytes=8 if absent else 4)
    table = joined(join)
    assert len(table) > 83 and (table == plainly(join, len(table))).all()
    assert {e.request.owner for e in join.exchanges(WidenBits)} == set("abc")
    assert bool(join.exchanges(CopyRows)) == copies
    assert (join.rounds > 5 + copies) == in_pieces


def test_a_table_that_is_nearly_all_linked_is_dealt_as_words_which_send_less():
    join = case(sizes=(80, 82), links=80)
    assert (joined(join) == plainly(join, 80)).all()
    assert not join.exchanges(WidenBits)
    with pytest.raises(Refusal, match="deals no packed bits"):
        join.ask("b", WidenBits(owner="b", bits=np.zeros((80, 3), np.uint8), piece=0))


@pytest.mark.parametrize("copies", [False, True])
def test_an_unlinked_row_costs_a_bit_a_cut_as_forecast(copies):
    small, large = (case(copies=copies, sizes=(200, rows)) for rows in (1000, 9000))
    joined(small), joined(large)
    more = sent_bytes(large) - sent_bytes(small)
    assert more / 8000 == pytest.approx(3 + copies * (3 + 8), abs=0.05)
    assert sent_bytes(large) == pytest.approx(shares.selection_bytes(large.outlines), abs=7000)


@pytest.fixture(scope="module")
def join():
    join = case(sizes=(900, 2000), links=409)
    joined(join)
    return join


def is_even(bits):
    return abs(bits.mean() - 0.5) < 3.5 / bits.size**0.5


def test_the_owner_cannot_tell_its_linked_rows_from_the_bits_that_it_widens(join):
    """It knows what it dealt, so the linked rows of that would name them."""
    [dealt], [widening] = join.exchanges(DealRows, "b"), join.exchanges(WidenBits, "b")
    got, linked = widening.request.bits, dealt.words[join.rows["b"]]
    assert is_even(unpacked(got ^ linked, CUTS))
    assert is_even(unpacked(got ^ join.inputs["b"].packed[join.rows["b"]], CUTS))
    flips = join.exchanges(SelectRows, "a")[0].request.flips
    assert (flipped(got, flips, slice(0, 409)) == linked).all()
    assert not any(flips in sent for e in join.log if e.party == "b" for sent in e.encoded)


def test_the_coordinator_cannot_tell_a_cut_from_all_that_it_holds(join):
    [select], [widening] = join.exchanges(SelectRows, "a"), join.exchanges(WidenBits, "b")
    sealed = join.sessions["a"].open_from("b", "mask/bits", select.request.key)
    assert not any(decode(sealed, DealtMask).mask.key in s for e in join.log for s in e.encoded)
    first, second = select.words, widening.words
    assert all(map(looks_uniform, (first, second, first + second, first - second)))
    cuts = join.inputs["b"].rows()[join.rows["b"]]
    own = unpacked(widening.request.bits, CUTS).view(np.uint8)
    for words in (
        own,
        first,
        second,
        first + second,
        own + first,
        own + second,
        own + first + second,
    ):
        assert is_even((words & 1) == cuts)


def test_bits_are_widened_once_by_one_helper(join):
    request = join.exchanges(WidenBits, "b")[0].request
    with pytest.raises(Refusal, match="only once"):
        join.ask("b", request)
    with pytest.raises(Refusal, match="not the helper"):
        join.ask("a", request)
    short = case()
    short.tamper = changing(WidenBits, bits=lambda bits: bits[1:])
    with pytest.raises(MalformedMessage, match="not of the size"):
        joined(short)


@pytest.mark.slow
def test_the_joins_memory_does_not_follow_the_partners_rows(monkeypatch):
    monkeypatch.setattr(shares, "PIECE_BYTES", 1 << 19)
    monkeypatch.setattr(shares, "ROUND_BYTES", 1 << 20)

    def peak(rows):
        join = case(copies=True, sizes=(200, rows))
        ask = join.ask
        join.ask = lambda *request: (ask(*request), join.log.clear())[0]
        tracemalloc.start()
        try:
            joined(join)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(420_000) - peak(140_000) < 280_000  # a byte a row


@pytest.mark.parametrize("count", [(1 << 17) + 1, 300_000])
def test_a_long_shuffle_is_a_permutation_with_no_trace_of_the_order(count):
    places = np.arange(count)
    one, other = (randomness.shuffled(bytes([n]) * 32, count, places) for n in (1, 2))
    assert (np.sort(one) == places).all()
    assert (randomness.shuffled(bytes([1]) * 32, count, places[::-97]) == one[::-97]).all()
    for known in places, places % 256, other, np.roll(one, 1):
        for seen in one, one % 256:
            assert abs(np.corrcoef(known, seen)[0, 1]) < 4 / count**0.5
