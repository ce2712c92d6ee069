import math

import numpy as np

from fedvrl.crypto.residues import PRIMES, Ring, to_floats

RING = Ring.whole()


def test_a_product_far_beyond_64_bits_is_that_of_pythons_integers():
    rng = np.random.default_rng(0)
    left = np.rint(rng.normal(size=(3, 2500)) * 2.0 ** rng.integers(0, 100, (3, 2500)))
    right = rng.integers(-(2**63), 2**63 - 1, (2500, 2))
    exact = np.frompyfunc(int, 1, 1)(left) @ right.astype(object)
    product = RING.matmul(RING.of(left), RING.of(right))
    assert product.tolist() == [(exact % prime).tolist() for prime in PRIMES]
    np.testing.assert_allclose(to_floats(product), exact.astype(float), rtol=1e-14)


def test_the_longest_sums_of_the_largest_residues_are_exact():
    minus_ones = RING.of(np.full((1, 5000), -1))
    assert to_floats(RING.matmul(minus_ones, minus_ones.swapaxes(1, 2))) == 5000
    assert math.prod(PRIMES) > 2**188


def test_masks_and_noise_are_the_same_in_every_piece_and_noise_fills_all_its_bits():
    key, piece = bytes(32), Ring(slice(2, 5))
    assert (piece.uniform(key, (4, 4)) == RING.uniform(key, (4, 4))[2:5]).all()
    noise = RING.noise(key, (30, 30), 100)
    assert (piece.noise(key, (30, 30), 100) == noise[2:5]).all()
    modulus = math.prod(PRIMES)
    basis = [modulus // prime * pow(modulus // prime, -1, prime) for prime in PRIMES]
    values = (np.tensordot(np.array(basis, object), noise, 1).ravel() + 2**99) % modulus
    assert max(values) < 2**100
    assert all(0.4 < np.mean(values >> bit & 1) < 0.6 for bit in range(100))
