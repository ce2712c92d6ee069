"""How a party proves to the coordinator which one it is, inside their TLS connection.

The coordinator draws a challenge each time that it starts. A party signs it, with the
coordinator's certificate and a nonce of its own, and shows the result with every request. That
credential is worthless at another coordinator or after a restart, and needs no clock.
"""

import hashlib
import secrets

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedvrl.deployment.keys import public_pem

_ECDSA = ec.ECDSA(hashes.SHA384())


def key_id(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()


def sign_in(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate, challenge: str) -> str:
    nonce = secrets.token_hex(16)
    signature = key.sign(_statement(certificate, challenge, nonce), _ECDSA)
    return f"Bearer {key_id(public_pem(key.public_key()))}.{nonce}.{signature.hex()}"


def claimed_key_id(credential: str) -> str:
    return credential.removeprefix("Bearer ").partition(".")[0]


def is_genuine(
    credential: str, public_key: bytes, certificate: x509.Certificate, challenge: str
) -> bool:
    key = serialization.load_pem_public_key(public_key)
    assert isinstance(key, ec.EllipticCurvePublicKey)
    try:
        _, nonce, signature = credential.split(".")
        key.verify(bytes.fromhex(signature), _statement(certificate, challenge, nonce), _ECDSA)
    except (InvalidSignature, ValueError):
        return False
    return True


def _statement(certificate: x509.Certificate, challenge: str, nonce: str) -> bytes:
    digest = certificate.fingerprint(hashes.SHA256()).hex()
    return f"fedvrl sign-in 1.{digest}.{nonce}.{challenge}".encode()
