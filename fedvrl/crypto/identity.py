"""A party's long-term keys, and messages that only one party can read and only one can write."""

import hashlib
from dataclasses import dataclass
from typing import Self

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fedvrl.errors import Refusal

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_SIGNATURE_BYTES = 64


@dataclass(frozen=True, repr=False)
class Identity:
    """An X25519 key to be sealed to (HPKE), and an Ed25519 key to sign with."""

    sealing: X25519PrivateKey
    signing: Ed25519PrivateKey

    @classmethod
    def generate(cls) -> Self:
        return cls(X25519PrivateKey.generate(), Ed25519PrivateKey.generate())

    @classmethod
    def from_private_bytes(cls, data: bytes) -> Self:
        return cls(
            X25519PrivateKey.from_private_bytes(data[:32]),
            Ed25519PrivateKey.from_private_bytes(data[32:]),
        )

    def private_bytes(self) -> bytes:
        return self.sealing.private_bytes_raw() + self.signing.private_bytes_raw()

    @property
    def public_key(self) -> bytes:
        """Both public keys, 64 bytes."""
        return (
            self.sealing.public_key().public_bytes_raw()
            + self.signing.public_key().public_bytes_raw()
        )

    def seal(self, plaintext: bytes, receiver: bytes, context: bytes) -> bytes:
        """Encrypt to ``receiver``'s public key and sign, as HPKE does not say who sealed."""
        info = _binding(self.public_key, receiver, context)
        sealed = _SUITE.encrypt(plaintext, X25519PublicKey.from_public_bytes(receiver[:32]), info)
        return sealed + self.signing.sign(info + hashlib.sha256(sealed).digest())

    def open(self, signed: bytes, sender: bytes, context: bytes) -> bytes:
        """What ``sender`` sealed to this identity under the same ``context``."""
        info = _binding(sender, self.public_key, context)
        sealed, signature = signed[:-_SIGNATURE_BYTES], signed[-_SIGNATURE_BYTES:]
        try:
            Ed25519PublicKey.from_public_bytes(sender[32:]).verify(
                signature, info + hashlib.sha256(sealed).digest()
            )
            return _SUITE.decrypt(sealed, self.sealing, info)
        except (InvalidSignature, InvalidTag, ValueError):
            raise Refusal(
                "A sealed message was changed on its way, or is not from the party that it names."
            ) from None


def fingerprint(public_key: bytes) -> str:
    return "SHA256:" + hashlib.sha256(public_key).hexdigest()


def _binding(sender: bytes, receiver: bytes, context: bytes) -> bytes:
    return hashlib.sha256(b"fedvrl/sealed" + sender + receiver + context).digest()
