"""What each role can see in the messages of a Paillier join, and what it refuses to serve."""

from dataclasses import replace

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clients.policy.consent import Consent
from fedvrl.crypto.paillier.arithmetic import ciphertexts_from_bytes, decrypt
from fedvrl.crypto.paillier.keypair import generate_key
from fedvrl.crypto.paillier.modular import from_limbs
from fedvrl.crypto.paillier.powers import weighted_sums
from fedvrl.errors import MalformedMessage, Refusal, RunError
from fedvrl.features.terms import JoinDimensions
from fedvrl.join.layout import Layout
from fedvrl.messages.join.paillier import (
    DecryptCounts,
    DecryptMoments,
    EncryptedRows,
    EncryptMarks,
    EncryptRows,
    MultiplyRows,
)
from fedvrl.messages.opening import PublishKey
from strategies.protocols.join.paillier import PaillierJoin
from tests.join.harness import NAMES, Join, changing, random_case


def guarded(sizes=(60, 64), width=2, **options):
    inputs, rows = random_case(sizes, width, links=45)
    for own, linked in zip(inputs, rows, strict=True):
        own.matrix[linked[:35], 0] = 0  # ten linked rows differ: counted, and kept
        own.matrix[np.setdiff1d(range(len(own.matrix)), linked)[10:], 0] = 0
    return Join("paillier", inputs, rows, merge_small=True, **options)


@pytest.fixture(scope="module", params=[(60, 64), (90, 70, 80)], ids=["two", "three"])
def join(request):
    join = guarded(request.param, width=7)
    join.layout = PaillierJoin(join.coordinator, join.shapes, join.rows).layout
    join.run()
    return join


def numbers(data, size=64):
    return [int.from_bytes(data[i : i + size], "little") for i in range(0, len(data), size)]


def products(join):
    """Each product, with its holder's key, its multiplier's input and the multiplier's result."""
    for party, exchange in enumerate(join.exchanges(MultiplyRows)):
        sent = zip(exchange.request.ciphertexts, exchange.reply, strict=True)
        for product, (given_, result) in zip(join.layout.multiplied_by(party), sent, strict=True):
            yield product, join.key(NAMES[product.holder]), given_, result


def sent_under(join, holder):
    """Every ciphertext under this party's key but the masked ones."""
    own, before = NAMES[holder], NAMES[(holder - 1) % len(join.inputs)]
    data = join.exchanges(EncryptMarks, own)[0].reply
    data += join.exchanges(EncryptRows, own)[0].reply.for_others
    data += join.exchanges(EncryptRows, before)[0].reply.for_itself
    for product, _, given_, result in products(join):
        data += given_ + result if product.holder == holder else b""
    return numbers(data)


def test_the_jacobi_symbol_marks_no_row(join):
    for holder, name in enumerate(join.inputs):
        n = join.key(name).public.n
        assert {gmpy2.jacobi(c, n) for c in sent_under(join, holder)} == {1}


def test_no_two_ciphertexts_share_their_randomness(join):
    """So no zero is bare or reused, and nothing goes back to its source as it came."""
    for holder, name in enumerate(join.inputs):
        randomness = [c % join.key(name).public.n for c in sent_under(join, holder)]
        assert len({1, *randomness}) == len(randomness) + 1


def test_the_layout_adds_fresh_randomness_where_two_sources_share_a_plaintext(join):
    shared = [entry for entry in products(join) if len(entry[0].sources) == 2]
    assert shared
    for product, key, given_, _ in shared:
        n = key.public.n
        theirs = numbers(join.exchanges(EncryptRows)[product.holder].reply.for_others)
        own = numbers(join.exchanges(EncryptRows)[product.multiplier].reply.for_itself)
        assert {a * b % n for a in theirs for b in own}.isdisjoint(c % n for c in numbers(given_))


def test_unlinked_rows_are_zeros_that_only_the_holder_could_tell(join):
    for product, key, given_, _ in products(join):
        shape = join.layout.input_shape(product)
        plain = decrypt(key, ciphertexts_from_bytes(key.public, given_, shape))
        linked = np.flatnonzero(np.array(plain, object).reshape(shape).any(axis=1))
        assert linked.tolist() == sorted(join.rows[NAMES[product.multiplier]])


def test_the_coordinator_cannot_confirm_a_guess_of_a_multipliers_column(join):
    for product, key, given_, result in products(join):
        laid = ciphertexts_from_bytes(key.public, given_, join.layout.input_shape(product))
        guess = weighted_sums(key.public, laid, join.inputs[NAMES[product.multiplier]].matrix)
        assert set(from_limbs(guess)).isdisjoint(numbers(result))
        assert decrypt(key, guess) == [key.phe.raw_decrypt(c) for c in numbers(result)]


def test_masks_are_full_encryptions_of_uniform_values(join):
    """A mask made from the base would always have Jacobi symbol 1."""
    symbols, thirds, seen = set(), set(), []
    for exchange in join.exchanges(DecryptMoments) + join.exchanges(DecryptCounts):
        n = join.key(exchange.party).public.n
        symbols |= {gmpy2.jacobi(c, n) for c in numbers(exchange.request.ciphertexts)}
        residues = numbers(exchange.reply, 32)
        thirds |= {3 * value // n for value in residues}
        seen += residues
        assert all(2**200 < value < n - 2**200 for value in residues)
    assert symbols == {-1, 1} and 1 in thirds and len(set(seen)) == len(seen)


def test_no_message_holds_a_row_or_a_prime(join):
    traffic = b"".join(sent for e in join.log for sent in e.encoded)
    for name, own in join.inputs.items():
        key = join.key(name)
        assert key.public.to_bytes() in traffic
        for prime in key.p, key.q:
            assert prime.to_bytes(16, "little") not in traffic and b"%d" % prime not in traffic
        assert not any(row.tobytes() in traffic for row in own.matrix)


outlines = st.builds(
    JoinDimensions,
    links=st.just(5),
    rows=st.integers(5, 99),
    bounds=st.lists(st.sampled_from([1, 32767]), min_size=1, max_size=9).map(tuple),
)


@given(st.lists(outlines, min_size=2, max_size=6))
def test_each_block_is_formed_once_and_never_under_the_multipliers_key(outlines):
    layout, parties = Layout.of(outlines, 256), range(len(outlines))
    blocks = sorted(sorted([p.multiplier, s]) for p in layout.products for s in p.sources)
    assert blocks == [[i, j] for i in parties for j in parties if i <= j]
    for product in layout.products:
        assert product.holder != product.multiplier
        assert set(product.sources) <= {product.holder, product.multiplier}


def test_slots_are_as_wide_as_their_terms_need():
    def widths(*bounds, **options):
        outline = JoinDimensions(links=10_000, rows=10_000, bounds=bounds)
        return [s.width for s in Layout.of([outline] * 2, 2048, **options).for_itself(0).slots]

    assert widths(32767, 1) == [14 + 31, 14 + 16]
    assert widths(1, 1) == [15, 15]
    assert widths(2**30) == [64]
    assert widths(2**30, 1, blind=True) == [64, 14 + 32]


def test_each_request_is_served_once(join):
    for kind in PublishKey, EncryptMarks, DecryptCounts, EncryptRows, MultiplyRows, DecryptMoments:
        with pytest.raises(Refusal, match="only once"):
            join.ask("a", join.exchanges(kind, "a")[0].request)


@pytest.mark.parametrize("kind", [DecryptCounts, DecryptMoments])
@pytest.mark.parametrize("change", [lambda data: data + data[:64], lambda data: data[64:]])
def test_a_holder_decrypts_exactly_as_many_ciphertexts_as_the_run_needs(kind, change):
    with pytest.raises(MalformedMessage, match=r"Expected \d+ ciphertexts"):
        guarded().run(changing(kind, ciphertexts=change))


@pytest.mark.parametrize(
    "forge",
    [
        lambda keys: keys["b"].model_copy(update={"key": generate_key(256).public.to_bytes()}),
        lambda keys: keys["a"],
    ],
    ids=["the coordinator's own", "another party's"],
)
def test_a_relayed_key_must_be_its_holders(forge):
    with pytest.raises(Refusal, match="relayed for b is not the one"):
        guarded().run(changing(EncryptRows, "a", keys=lambda keys: {**keys, "b": forge(keys)}))


def test_a_real_party_neither_makes_nor_uses_a_small_key():
    careful = replace(Consent.to_everything(), min_key_bits=2048)
    with pytest.raises(Refusal, match="256 bits"):
        guarded(consent=careful).run()

    join = guarded()

    def grow_careful(party, payload):
        if isinstance(payload, EncryptRows):
            join.sessions[party].consent = careful
        return payload

    with pytest.raises(Refusal, match="256 bits"):
        join.run(grow_careful)


@pytest.mark.parametrize(
    "tamper",
    [
        changing(EncryptedRows, for_itself=lambda data: data[:-64]),
        changing(MultiplyRows, ciphertexts=lambda parts: parts * 2),
        changing(MultiplyRows, ciphertexts=lambda parts: tuple(bytes(len(p)) for p in parts)),
        changing(MultiplyRows.Reply, value=lambda parts: ()),
        changing(DecryptMoments.Reply, value=lambda data: bytes(len(data))),
    ],
)
def test_damaged_ciphertexts_end_the_run(tamper):
    with pytest.raises(RunError):
        guarded().run(tamper)
