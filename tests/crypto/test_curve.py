import hashlib

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from nacl import bindings

from fedvrl.crypto import curve
from fedvrl.errors import MalformedMessage

A, B = (hashlib.sha256(name).digest() for name in (b"a", b"b"))
POINTS = curve.hash_to_curve(np.arange(40, dtype=np.uint64).reshape(10, 4), b"test")


def test_a_point_is_libsodiums_elligator_map_before_its_cofactor_is_cleared():
    eight_t = 2**254 + 8 * 12345
    secret, t = (scalar.to_bytes(32, "little") for scalar in (eight_t, eight_t // 8))
    for number, point in enumerate(curve.blind(POINTS, secret).reshape(-1, 32)):
        hashed = hashlib.sha256(b"test" + number.to_bytes(8, "little")).digest()
        r = (int.from_bytes(hashed, "little") % (2**255 - 19)).to_bytes(32, "little")
        cleared = bindings.crypto_core_ed25519_from_uniform(r)
        edwards = bindings.crypto_scalarmult_ed25519_noclamp(t, cleared)
        assert point.tobytes() == bindings.crypto_sign_ed25519_pk_to_curve25519(edwards)


def test_blinding_is_openssls_x25519_and_commutes():
    theirs = X25519PublicKey.from_public_bytes(POINTS[3, 1].tobytes())
    once = curve.blind(POINTS, A)
    assert once[3, 1].tobytes() == X25519PrivateKey.from_private_bytes(A).exchange(theirs)
    assert (curve.blind(once, B) == curve.blind(curve.blind(POINTS, B), A)).all()


def test_each_rows_secret_is_undone_by_its_inverse():
    secrets = [hashlib.sha256(bytes([n])).digest() for n in range(10)]
    twice = curve.blind(curve.blind(POINTS, secrets), B)
    assert (curve.blind(twice, list(map(curve.inverse, secrets))) == curve.blind(POINTS, B)).all()


def test_a_point_of_small_order_and_a_wrong_length_are_refused():
    with pytest.raises(MalformedMessage, match="small order"):
        curve.blind(np.zeros((1, 32), np.uint8), A)
    with pytest.raises(MalformedMessage, match="length"):
        curve.points_from_bytes(bytes(96), -1, 2)
