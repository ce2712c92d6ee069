"""The key files that ``fedvrl keygen`` writes, and how a party signs in with its key.

A party keeps ``NAME.secret`` and gives ``NAME.pub`` to the coordinator. The coordinator keeps
``coordinator.secret`` and gives ``coordinator.crt`` to the parties. None has a suffix that
Flower would put in an app bundle.
"""

import hashlib
import ipaddress
import logging
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import ClassVar, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from pydantic import Field

from fedvrl.crypto.identity import Identity, fingerprint
from fedvrl.errors import InputError
from fedvrl.files import is_private, write_file
from fedvrl.stored import Stored

log = logging.getLogger(__name__)

CERTIFICATE = "coordinator.crt"
COORDINATOR_SECRET = "coordinator.secret"

_CERTIFICATE_DAYS = 730
_WARNING_DAYS = 60
_PEM = serialization.Encoding.PEM
_ECDSA = ec.ECDSA(hashes.SHA384())


class _SecretFile(Stored):
    what: ClassVar[str] = "private key file"

    party: str
    identity: str = Field(pattern=r"^[0-9a-f]{128}$", repr=False)
    node_key: str = Field(repr=False)


class _PublicFile(Stored):
    what: ClassVar[str] = "public key file"

    party: str
    fingerprint: str
    node_key: str


@dataclass(frozen=True, repr=False)
class PartyKeys:
    """``identity`` is for the other parties; ``node_key`` (ECDSA P-384) is for the coordinator."""

    name: str
    identity: Identity
    node_key: ec.EllipticCurvePrivateKey

    @classmethod
    def generate(cls, name: str) -> Self:
        return cls(name, Identity.generate(), ec.generate_private_key(ec.SECP384R1()))

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.identity.public_key)

    def save(self, folder: Path) -> tuple[Path, Path]:
        """Write the private file and the public one. Keys are never replaced."""
        secret, public = folder / f"{self.name}.secret", folder / f"{self.name}.pub"
        _require_new(secret)
        _PublicFile(
            party=self.name,
            fingerprint=self.fingerprint,
            node_key=public_pem(self.node_key.public_key()).decode(),
        ).write(public)
        _SecretFile(
            party=self.name,
            identity=self.identity.private_bytes().hex(),
            node_key=private_pem(self.node_key).decode(),
        ).write(secret, private=True)
        return secret, public

    @classmethod
    def load(cls, folder: Path, name: str, *, warn: bool = True) -> Self:
        path = _existing(folder / f"{name}.secret", f"Make it with: fedvrl keygen {name}")
        stored = _SecretFile.read(path)
        try:
            node_key = serialization.load_pem_private_key(stored.node_key.encode(), None)
        except (ValueError, TypeError):
            node_key = None
        if stored.party != name or not isinstance(node_key, ec.EllipticCurvePrivateKey):
            raise InputError(f"{path} does not hold {name}'s keys. Make new ones with keygen.")
        if warn:
            warn_if_exposed(path)
        return cls(name, Identity.from_private_bytes(bytes.fromhex(stored.identity)), node_key)


def warn_if_exposed(secret: Path) -> None:
    """Warn if others can read the file. A copy or a backup often loses its permissions."""
    if not is_private(secret):
        log.warning("Other users of this machine can open %s. Restrict it with chmod 600.", secret)


def load_node_key(folder: Path, name: str) -> bytes:
    """The public key that a party's node signs in with, as PEM."""
    remedy = f"Ask {name} for the file that its fedvrl keygen wrote, and put it there."
    path = _existing(folder / f"{name}.pub", remedy)
    stored = _PublicFile.read(path)
    try:
        key = serialization.load_pem_public_key(stored.node_key.encode())
    except ValueError:
        key = None
    if stored.party != name or not isinstance(key, ec.EllipticCurvePublicKey):
        raise InputError(f"{path} does not hold {name}'s public key. {remedy}")
    return public_pem(key)


def make_certificate(folder: Path, hosts: Sequence[str]) -> x509.Certificate:
    """Write a self-signed TLS certificate for these names or addresses, and its private key.

    It is no certificate authority: a party that trusts it trusts this one key.
    """
    _require_new(folder / COORDINATOR_SECRET)
    key, now = ec.generate_private_key(ec.SECP384R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "fedvrl coordinator")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=_CERTIFICATE_DAYS))
        .add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA384())
    )
    write_file(folder / CERTIFICATE, certificate.public_bytes(_PEM))
    write_file(folder / COORDINATOR_SECRET, private_pem(key), private=True)
    return certificate


def load_certificate(folder: Path) -> x509.Certificate:
    remedy = "The coordinator makes it with fedvrl keygen coordinator, and gives each party a copy."
    path = _existing(folder / CERTIFICATE, remedy)
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{path} cannot be read as a certificate. {remedy}") from None
    expiry, now = certificate.not_valid_after_utc, datetime.now(UTC)
    renewal = (
        f"The coordinator moves {COORDINATOR_SECRET} away, runs fedvrl keygen coordinator again, "
        f"and gives each party the new {CERTIFICATE}."
    )
    if expiry < now:
        raise InputError(f"{path} expired on {expiry:%Y-%m-%d}. {renewal}")
    if expiry < now + timedelta(days=_WARNING_DAYS):
        log.warning(
            "%s expires on %s, and no run starts after that. %s", path, expiry.date(), renewal
        )
    return certificate


def certificate_fingerprint(certificate: x509.Certificate) -> str:
    return fingerprint(certificate.public_bytes(serialization.Encoding.DER))


def public_pem(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(_PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?", host):
            raise InputError(
                f'"{host}" is no host name or IP address. Give it without a scheme or a port.'
            ) from None
        return x509.DNSName(host)


def _existing(path: Path, remedy: str) -> Path:
    if not path.is_file():
        raise InputError(f"{path} does not exist. {remedy}")
    return path


def _require_new(path: Path) -> None:
    if path.exists():
        raise InputError(
            f"{path} exists, and others may rely on it. To make new keys, move it away first."
        )


def key_id(public_key: bytes) -> str:
    return hashlib.sha256(public_key).hexdigest()


def sign_in(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate, challenge: str) -> str:
    """The credential that a party shows with every request, inside the TLS connection.

    It is a signature on the coordinator's certificate, the ``challenge`` that the coordinator drew
    when it started, and a nonce. It is worthless elsewhere or after a restart, and needs no clock.
    """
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
