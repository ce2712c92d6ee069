"""What each role can see in the messages of a join on shares, and what it refuses to serve."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from clients.handlers.join_shares import BoxHeader
from fedvrl.crypto.box import PIECE_ROWS, Box
from fedvrl.crypto.masks import Mask
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.join.ring import ring_product
from fedvrl.join.shares import Deal, selector
from fedvrl.messages.payload import decode, encode
from fedvrl.messages.shares import (
    DealMarks,
    DealRows,
    ExplicitShare,
    MultiplyShares,
    RingShare,
    SealedShares,
    SelectRows,
    SumMarks,
)
from tests.join.harness import NAMES, Join, changing, random_case

KEY = bytes(range(32))


def guarded():
    inputs, rows = random_case((60, 64, 70), width=6, links=45)
    for own, linked in zip(inputs, rows, strict=True):
        own.matrix[np.setdiff1d(range(len(own.matrix)), linked[:12]), 0] = 0
    return Join("shares", inputs, rows, guard=True)


@pytest.fixture(scope="module")
def join():
    join = guarded()
    join.run()
    return join


def unseal(join, receiver, sender, purpose, sealed):
    header = join.sessions[receiver].open_from(sender, purpose, sealed.header)
    return decode(header, BoxHeader).box.open(sealed.body, "")


def looks_uniform(words):
    return abs(np.unpackbits(words.copy().view(np.uint8)).mean() - 0.5) < 0.03 and (
        len(np.unique(words >> 24)) == words.size
    )


def test_every_seed_is_fresh(join):
    seeds = [e.request.seed for e in join.exchanges((DealMarks, DealRows, SelectRows))]
    seeds.append(join.exchanges(MultiplyShares, "a")[0].request.rest.seed)
    assert len(set(seeds)) == len(seeds) == 10


def test_a_helper_opens_only_uniform_words(join):
    for exchange in join.exchanges(SelectRows):
        request, helper = exchange.request, exchange.party
        assert helper != request.owner
        assert looks_uniform(unseal(join, helper, request.owner, "dealt/rows", request.dealt))
        other = "ab".replace(helper, "")
        assert looks_uniform(
            unseal(join, other, helper, f"selected/{request.owner}", exchange.reply)
        )
    assert looks_uniform(join.exchanges(MultiplyShares, "b")[0].request.rest.words)


def test_an_owner_cannot_find_its_linked_rows_among_the_selected_ones(join):
    """It knows what it dealt, and as the other helper it sees W and a share of R."""
    exchange = next(e for e in join.exchanges(SelectRows) if e.request.owner == "b")
    dealt = unseal(join, "a", "b", "dealt/rows", exchange.request.dealt)
    selected = unseal(join, "b", "a", "selected/b", exchange.reply)
    share = join.exchanges(MultiplyShares, "b")[0].request.rest.words[:, 6:12]
    assert not np.isin(selected, dealt).any()
    assert looks_uniform(selected + share)


def test_positions_are_not_the_owners_row_numbers(join):
    for exchange in join.exchanges((SumMarks, SelectRows)):
        assert (exchange.request.positions == join.rows[exchange.request.owner]).sum() < 12


def test_each_helpers_answer_is_hidden_from_the_coordinator(join):
    """Bare, it would be symmetric, and give the coordinator W'Ri for an Ri that it knows."""
    first, second = (e.reply.words for e in join.exchanges(MultiplyShares))
    assert looks_uniform(first) and looks_uniform(second)
    assert (first + second == (first + second).T).all()


def test_the_coordinator_cannot_take_its_mask_off_what_it_relays(join):
    traffic = b"".join(encode(e.request) + encode(e.reply) for e in join.log)
    for exchange in join.exchanges(DealRows):
        matrix = join.inputs[exchange.party].matrix
        dealt = Deal(exchange.request.seed, *matrix.shape, 8).hide(matrix)(slice(0, len(matrix)))
        helper = NAMES[selector(NAMES.index(exchange.party))]
        assert (unseal(join, helper, exchange.party, "dealt/rows", exchange.reply) == dealt).all()
        assert not any(row.tobytes() in traffic for row in [*dealt, *matrix])


def test_a_third_party_is_sent_nobody_elses_shares_and_can_open_none(join):
    assert not join.exchanges((SumMarks, SelectRows, MultiplyShares), "c")
    with pytest.raises(Refusal, match="not from the party"):
        join.ask("c", join.exchanges(SelectRows, "a")[0].request)
    with pytest.raises(Refusal, match="not one of the two helpers"):
        join.ask("c", join.exchanges(MultiplyShares, "a")[0].request)


def test_each_request_is_served_once(join):
    for kind in DealMarks, SumMarks, DealRows, SelectRows, MultiplyShares:
        with pytest.raises(Refusal, match="only once"):
            join.ask("a", join.exchanges(kind, "a")[0].request)


@pytest.mark.parametrize("kind", [SumMarks, SelectRows])
@pytest.mark.parametrize(
    "change", [lambda p: p[:1], lambda p: p * 0, lambda p: p + 60, lambda p: -1 - p]
)
def test_a_helper_keeps_one_distinct_row_for_each_link(kind, change):
    with pytest.raises(MalformedMessage, match="one distinct row for each link"):
        guarded().run(changing(kind, positions=change))


def shorter(rest):
    return ExplicitShare(words=rest.words[1:])


@pytest.mark.parametrize(
    ("tamper", "text"),
    [
        (changing(SealedShares, body=lambda body: body ^ 1), "changed on its way"),
        (changing(SealedShares, body=lambda body: body[:-1]), "not of the size"),
        (changing(MultiplyShares, selected=lambda _: {}), "not those of the other helper"),
        (changing(MultiplyShares, "b", rest=shorter), "not of the size"),
        (changing(RingShare, words=lambda words: words[:, 1:]), "shape"),
        (changing(RingShare, words=lambda words: words.astype(np.uint16)), "wrong size"),
    ],
)
def test_damaged_shares_end_the_run(tamper, text):
    with pytest.raises(Refusal, match=text):
        guarded().run(tamper)


def test_pieces_of_a_sealed_matrix_cannot_change_places():
    box = Box(KEY, 2 * PIECE_ROWS, 1, 4)
    words = np.arange(box.rows, dtype=np.uint32)[:, None]
    sealed = box.seal(words.__getitem__, "")
    assert (box.open(sealed, "") == words).all()
    with pytest.raises(Refusal, match="changed"):
        box.open(np.roll(sealed, len(sealed) // 2), "")


@given(width=st.integers(1, 9), word_bytes=st.sampled_from([4, 8]), start=st.integers(0, 2**33))
def test_a_masks_rows_are_the_same_however_they_are_asked_for(width, word_bytes, start):
    mask = Mask(KEY, width, word_bytes)
    rows = mask.span(slice(start, start + 6))
    assert rows.shape == (6, width) and len(np.unique(rows)) == rows.size
    assert (mask.take(start + np.array([5, 0, 2])) == rows[[5, 0, 2]]).all()


@given(st.data(), st.sampled_from([np.uint32, np.uint64]), st.sampled_from([0, 1, 255, 256, 600]))
def test_the_ring_product_wraps_around_as_numpys_does(data, dtype, rows):
    left, right = (data.draw(arrays(dtype, (rows, data.draw(st.integers(1, 5))))) for _ in "lr")
    assert (ring_product(left, right) == left.T @ right).all()
