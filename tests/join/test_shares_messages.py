"""What each role can see in the messages of a join on shares, and what it refuses to serve."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from clients.protocols.join.shares import DealtMask, HelpersKey
from fedvrl.crypto.randomness import Mask
from fedvrl.crypto.sharing.kernels import ring_gram, ring_product
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.messages.join.shares import (
    DealMarks,
    DealRows,
    ExplicitShare,
    MultiplyShares,
    SealedShares,
    SelectRows,
    SumMarks,
)
from fedvrl.messages.payload import decode
from tests.join.harness import Join, changing, random_case

KEY = bytes(range(32))


def guarded():
    inputs, rows = random_case((60, 64, 70), width=6, links=45)
    for own, linked in zip(inputs, rows, strict=True):
        own.matrix[np.setdiff1d(range(len(own.matrix)), linked[:12]), 0] = 0
    return Join("shares", inputs, rows, merge_small=True)


@pytest.fixture(scope="module")
def join():
    join = guarded()
    join.run()
    return join


def dealt_mask(join, exchange):
    what = "marks" if isinstance(exchange.request, SumMarks) else "rows"
    session, request = join.sessions[exchange.party], exchange.request
    return decode(session.open_from(request.owner, f"mask/{what}", request.key), DealtMask).mask


def looks_uniform(words):
    ones = np.unpackbits(words.copy().view(np.uint8))
    return (
        abs(ones.mean() - 0.5) < 3.5 / ones.size**0.5 and len(np.unique(words)) > 0.99 * words.size
    )


def coordinators_share(join):
    changes = {e.request.owner: e.words for e in join.exchanges(SelectRows)}
    dealt = {e.party: e.words for e in join.exchanges(DealRows)}
    return np.hstack([dealt[name][rows] + changes[name] for name, rows in join.rows.items()])


def joined_table(join):
    return np.hstack([join.inputs[n].matrix[rows] for n, rows in join.rows.items()]).astype("u8")


def test_every_seed_and_key_is_fresh(join):
    keys = [e.request.seed for e in join.exchanges((DealMarks, DealRows))]
    keys += [dealt_mask(join, e).key for e in join.exchanges((SumMarks, SelectRows))]
    keys.append(join.exchanges(MultiplyShares, "a")[0].request.rest.seed)
    assert len(set(keys)) == len(keys) == 13


def test_the_coordinator_holds_only_uniform_words(join):
    for exchange in join.exchanges((DealMarks, DealRows, SelectRows)):
        assert looks_uniform(exchange.words)
    assert looks_uniform(coordinators_share(join))
    assert looks_uniform(joined_table(join) - coordinators_share(join))  # W has no repeated block


def test_a_helper_cannot_rebuild_the_joined_table(join):
    """It knows W = Z - R, and is sent one half of R."""
    first, second = (e.request.rest for e in join.exchanges(MultiplyShares))
    halves = Mask(first.seed, 18, 8).span(slice(0, 45)), second.words
    assert (sum(halves) == coordinators_share(join)).all()
    for half in halves:
        assert looks_uniform(joined_table(join) - coordinators_share(join) + half)


def test_no_party_is_sent_positions_in_its_own_table(join):
    assert all(e.party != e.request.owner for e in join.exchanges((SumMarks, SelectRows)))


def test_positions_are_not_the_owners_row_numbers(join):
    for exchange in join.exchanges((SumMarks, SelectRows)):
        assert (exchange.request.positions == join.rows[exchange.request.owner]).sum() < 12


def test_each_helpers_answer_is_hidden_from_the_coordinator(join):
    """Bare, it would be symmetric, and give the coordinator W'Ri for an Ri that it knows."""
    first, second = (e.words for e in join.exchanges(MultiplyShares))
    assert looks_uniform(first) and looks_uniform(second)
    assert (first + second == (first + second).T).all()


def test_no_message_holds_a_row_or_the_key_of_a_mask(join):
    traffic = b"".join(sent for e in join.log for sent in e.encoded)
    secrets = [dealt_mask(join, e).key for e in join.exchanges((SumMarks, SelectRows))]
    secrets.append(join.sessions["b"].recall(HelpersKey).key)
    for own in join.inputs.values():
        secrets += [row.astype(dtype).tobytes() for row in own.matrix for dtype in ("i2", "i8")]
    assert not any(secret in traffic for secret in secrets)
    assert not join.sessions["c"].has(HelpersKey)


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
        (changing(SealedShares, key=lambda key: key[::-1]), "changed on its way"),
        (changing(SealedShares, words=lambda words: words[1:]), "shape"),
        (changing(MultiplyShares, "b", rest=shorter), "not of the size"),
        (changing(SelectRows.Reply, value=lambda words: words[:, 1:]), "shape"),
        (changing(SelectRows.Reply, value=lambda words: words.astype(np.uint16)), "wrong size"),
    ],
)
def test_damaged_shares_end_the_run(tamper, text):
    with pytest.raises(Refusal, match=text):
        guarded().run(tamper)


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


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (1100, 33), (9, 70)])
def test_the_upper_triangle_gives_the_whole_gram_matrix(dtype, shape):
    words = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
    assert (ring_gram(words) == words.T @ words).all()
