import os
import random
import threading
from math import gcd

import gmpy2
import numpy as np
import phe
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedvrl.crypto.cores import core_count, on_all_cores, spans
from fedvrl.crypto.paillier import modular
from fedvrl.crypto.paillier.arithmetic import (
    Encryptor,
    add,
    ciphertexts_from_bytes,
    decrypt,
    mask,
    residues_from_bytes,
    residues_to_bytes,
    signed,
    total,
    unmask,
)
from fedvrl.crypto.paillier.keypair import PrivateKey, PublicKey, generate_key
from fedvrl.crypto.paillier.modular import (
    from_limbs,
    multiply_into,
    multiply_slowly,
    ones,
    to_limbs,
)
from fedvrl.crypto.paillier.packing import Packing
from fedvrl.crypto.paillier.powers import Comb, FixedBase, weighted_sums
from fedvrl.errors import MalformedMessage, Refusal, RunError


@pytest.fixture(scope="module")
def key():
    return generate_key(256)


@pytest.fixture(scope="module")
def full_key():
    return generate_key()


def opened(key, ciphertexts):
    return signed(key.public, decrypt(key, ciphertexts))


def test_primes_make_the_residues_of_jacobi_symbol_one_a_cyclic_group(full_key):
    for key in full_key, *(generate_key(256) for _ in range(20)):
        p, q, n, base = key.p, key.q, key.public.n, key.public.base
        assert gmpy2.is_prime(p) and gmpy2.is_prime(q) and p * q == n
        assert p % 4 == q % 4 == 3 and gcd(p - 1, q - 1) == 2
        assert n.bit_length() == (2048 if key is full_key else 256)
        assert gmpy2.jacobi(base, p) == gmpy2.jacobi(base, q) == -1  # minus a square
        assert key.phe.raw_decrypt(base) == 0  # an n-th power


def test_keys_survive_bytes_and_keep_their_primes_out_of_text(full_key):
    assert PublicKey.from_bytes(full_key.public.to_bytes()) == full_key.public
    assert PrivateKey.from_bytes(full_key.to_bytes()) == full_key
    assert str(full_key.p) not in repr(full_key) and str(full_key.q) not in repr(full_key)


def next_prime(start, residue):
    prime = gmpy2.next_prime(start)
    return int(prime) if prime % 4 == residue else next_prime(prime, residue)


def test_weak_keys_are_refused(key):
    n, base, p = key.public.n, key.public.base, key.p
    weak = [
        (2 * p * next_prime(2**127, 3), base, "two large primes"),
        (3 * next_prime(2**254, 3), base, "two large primes"),
        (p * next_prime(p, 1), base, "two large primes"),
        (next_prime(n, 1), base, "easy to factor"),
        (p * p, base, "easy to factor"),
        (p * next_prime(p, 3), base, "easy to factor"),
        (n, 0, "Jacobi"),
        (n, p, "Jacobi"),
        (n, next(x for x in range(2, 999) if gmpy2.jacobi(x, n) == -1), "Jacobi"),
        (n, 1, "no randomness"),
        (n, n * n - 1, "no randomness"),
        (n, 1 + n, "no randomness"),
    ]
    for modulus, generator, reason in weak:
        with pytest.raises(Refusal, match=reason):
            PublicKey.from_bytes(PublicKey(modulus, generator).to_bytes(), least_bits=0)
    with pytest.raises(Refusal, match="256 bits where 2048"):
        PublicKey.from_bytes(key.public.to_bytes())
    with pytest.raises(MalformedMessage):
        PublicKey.from_bytes(key.public.to_bytes()[:-1])


@pytest.mark.parametrize("holder", [True, False])
def test_plain_phe_decrypts_our_ciphertexts_and_we_decrypt_its(full_key, holder):
    public = phe.PaillierPublicKey(full_key.public.n)
    private = phe.PaillierPrivateKey(public, full_key.p, full_key.q)
    values = [0, 1, -1, 2**2000, -(2**2000)]
    ours = Encryptor(full_key if holder else full_key.public, 5).encrypt(values)
    assert [private.decrypt(phe.EncryptedNumber(public, c)) for c in from_limbs(ours)] == values
    theirs = to_limbs([public.encrypt(-7).ciphertext()], public.nsquare)
    assert opened(full_key, add(full_key.public, ours[2:3], theirs)) == [-8]


def exponents_of(comb, digits):
    return [
        sum(
            (int(digit) >> i & 1) << (block * comb.teeth + i) * comb.columns + column
            for (column, block), digit in np.ndenumerate(own)
            for i in range(comb.teeth)
        )
        for own in np.moveaxis(digits, 2, 0)
    ]


@pytest.mark.parametrize("holder", [True, False])
@pytest.mark.parametrize("uses", [1, 300])
def test_randomness_is_the_base_to_an_exponent_half_as_long_as_n(key, holder, uses, monkeypatch):
    exponents, draw = [], Comb.random_digits

    def watched(comb, count):
        exponents.extend(exponents_of(comb, digits := draw(comb, count)))
        return digits

    monkeypatch.setattr(Comb, "random_digits", watched)
    zeros = Encryptor(key if holder else key.public, uses).zeros(64)
    assert from_limbs(zeros) == [pow(key.public.base, a, key.public.square) for a in exponents]
    assert len(set(exponents)) == 64
    assert all({a >> bit & 1 for a in exponents} == {0, 1} for bit in range(key.public.bits // 2))


@pytest.mark.parametrize("bits", [128, 1024, 1536, 4096])
@pytest.mark.parametrize("uses", [0, 1, 4000, 10**8])
def test_a_comb_has_all_the_bits_of_the_exponent_and_a_table_of_bounded_size(bits, uses):
    comb = Comb.cheapest(bits, uses)
    assert comb.teeth * comb.columns * comb.blocks >= bits
    assert comb.entries <= 2**17


@pytest.mark.parametrize("comb", [Comb(1, 1, 40), Comb(3, 5, 2), Comb(7, 16, 1), Comb(2, 16, 128)])
def test_a_table_gives_the_powers_of_its_base(key, comb):
    digits = comb.random_digits(5)
    digits[..., 0], digits[..., 1] = 0, 2**comb.teeth - 1
    powers = FixedBase(key.public.base, key.public.n, comb).powers(digits)
    expected = [pow(key.public.base, a, key.public.square) for a in exponents_of(comb, digits)]
    assert from_limbs(powers) == expected


@given(st.integers(2, 2**700), st.randoms(use_true_random=False))
def test_the_compiled_kernel_agrees_with_plain_gmpy2(modulus, rng):
    values = [0, 1, modulus - 1, *(rng.randrange(modulus) >> rng.choice([0, 90]) for _ in range(5))]
    targets, sources = (np.array([rng.randrange(8) for _ in range(12)]) for _ in "ts")
    fast, slow = to_limbs(values, modulus), to_limbs(values, modulus)
    multiply_into(fast, targets, fast, sources, modulus)
    multiply_slowly(slow, targets, slow, sources, to_limbs([modulus], modulus)[0])
    for target, source in zip(targets, sources, strict=True):
        values[target] = values[target] * values[source] % modulus
    assert from_limbs(fast) == from_limbs(slow) == values


@given(st.integers(1, 2**400), st.lists(st.integers(0, 2**800), min_size=1, max_size=4))
def test_the_compiled_division_agrees_with_divmod(divisor, values):
    limbs = to_limbs(values, max(divisor, *values))
    quotients, remainders = map(from_limbs, modular.divide(limbs, divisor))
    assert list(zip(quotients, remainders, strict=True)) == [divmod(v, divisor) for v in values]


def test_the_kernel_is_never_given_an_index_or_shape_that_it_would_overrun():
    modulus, at = 2**200 + 1, np.array([0])
    for index in -1, 2:
        with pytest.raises(IndexError):
            multiply_into(ones(2, modulus), np.array([index]), ones(2, modulus), at, modulus)
        with pytest.raises(IndexError):
            multiply_into(ones(2, modulus), at, ones(2, modulus), np.array([index]), modulus)
    for products, factors in (ones(2, 7), ones(2, 7)), (ones(2, modulus), ones(2, modulus**2)):
        with pytest.raises(ValueError, match="residues"):
            multiply_into(products, at, factors, at, modulus)
    for divisor in 0, modulus:
        with pytest.raises(ValueError, match="positive divisor"):
            modular.divide(ones(2, 7), divisor)


def test_encryption_works_where_gmp_cannot_be_called_directly(key, monkeypatch):
    monkeypatch.setattr(modular, "_kernels", lambda: modular.PLAIN)
    encrypted = Encryptor(key.public, 2).encrypt([5, -3])
    assert opened(key, weighted_sums(key.public, encrypted, np.array([[2], [-70]]))) == [220]


@given(st.data())
def test_packed_sums_unpack_with_their_signs(data):
    bounds = data.draw(st.lists(st.integers(1, 2**100), min_size=1, max_size=12))
    row = st.tuples(*(st.sampled_from([-b, -1, 0, b]) | st.integers(-b, b) for b in bounds))
    rows = np.array(data.draw(st.lists(row, min_size=3, max_size=3)), object)
    packing = Packing.of([4 * bound for bound in bounds], 256)
    packed = packing.pack(rows)
    combined = (packed[0] - 2 * packed[1] + packed[2]).tolist()
    assert all(abs(value) < 2**254 for value in combined)  # within n/2 for any 256-bit n
    assert packing.unpack(combined).tolist() == [(rows[0] - 2 * rows[1] + rows[2]).tolist()]


def test_packing_refuses_what_does_not_fit():
    packing = Packing.of([7, 7], 256)
    with pytest.raises(ValueError, match="bound"):
        packing.pack(np.array([[8, 0]]))
    with pytest.raises(RunError, match="bounds"):
        packing.unpack([1 << 8])
    with pytest.raises(ValueError, match="does not fit"):
        Packing.of([2**254], 256)


@given(data=st.data(), bits=st.sampled_from([1, 15, 30, 61]), rows=st.integers(0, 40))
def test_weighted_sums_are_the_matrix_product(key, data, bits, rows):
    weights = data.draw(arrays(np.int64, (rows, 3), elements=st.integers(-(2**bits), 2**bits)))
    plain = np.array([random.Random(i).randint(-(2**99), 2**99) for i in range(2 * rows)], object)
    encrypted = Encryptor(key, 2 * rows).encrypt(plain).reshape(rows, 2, 8)
    expected = weights.astype(object).T @ plain.reshape(rows, 2)
    assert opened(key, weighted_sums(key.public, encrypted, weights)) == expected.ravel().tolist()
    assert opened(key, total(key.public, encrypted)) == plain.reshape(rows, 2).sum(0).tolist()


def test_the_most_negative_weight_of_a_narrow_dtype_keeps_its_sign(key):
    encrypted = Encryptor(key, 1).encrypt([3])
    weights = np.array([[-32768]], np.int16)
    assert opened(key, weighted_sums(key.public, encrypted, weights)) == [-98304]


def test_masked_values_cover_all_of_n_and_unmask_exactly(key):
    values = list(range(-50, 50))
    masked, masks = mask(key.public, Encryptor(key, 100).encrypt(values))
    residues = decrypt(key, masked)
    assert {3 * value // key.public.n for value in residues} == {0, 1, 2}  # phe decodes only two
    relayed = residues_from_bytes(key.public, residues_to_bytes(key.public, residues), 100)
    assert unmask(key.public, relayed, masks) == values


def test_only_ciphertexts_of_the_due_number_and_range_are_read(key):
    public, good = key.public, Encryptor(key, 2).encrypt([1, 2])
    assert (ciphertexts_from_bytes(public, good.tobytes(), (2,)) == good).all()
    for bad in 0, key.p, public.n, public.square, public.square + 1:
        data = good[0].tobytes() + bad.to_bytes(64, "little")
        with pytest.raises(MalformedMessage):
            ciphertexts_from_bytes(public, data, (2,))
    with pytest.raises(MalformedMessage, match="Expected 3"):
        ciphertexts_from_bytes(public, good.tobytes(), (3,))
    with pytest.raises(MalformedMessage, match="too large"):
        residues_from_bytes(public, public.n.to_bytes(32, "little"), 1)


@given(st.integers(0, 5000), st.integers(1, 600))
def test_spans_cover_a_range_once(count, most):
    cut = spans(count, most)
    assert [i for span in cut for i in range(count)[span]] == list(range(count))
    assert all(0 < span.stop - span.start <= most for span in cut)


def test_work_keeps_its_order_and_leaves_no_thread_even_when_it_fails():
    assert list(on_all_cores(lambda x: -x, range(50))) == [-x for x in range(50)]
    with pytest.raises(ZeroDivisionError):
        list(on_all_cores(lambda x: 1 / (x - 3), range(50)))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("fedvrl_")]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity here")
def test_work_honours_cpu_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert core_count() == 1
        assert set(on_all_cores(lambda _: threading.get_ident(), range(9))) == {
            threading.get_ident()
        }
    finally:
        os.sched_setaffinity(0, allowed)
