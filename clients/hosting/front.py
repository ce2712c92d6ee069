"""Where the lead answers requests to score: its address, its TLS and its token."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from clients.desk import Desk
from fedvrl.deployment.credentials import warn_if_exposed
from fedvrl.deployment.listening import listening, tls
from fedvrl.deployment.network import Address
from fedvrl.errors import InputError
from fedvrl.files import write_file

log = logging.getLogger("fedvrl.party")

TOKEN = "api.token"

_PORT = 8080
_LEAST_CHARACTERS = 20


@dataclass(frozen=True)
class Front:
    """``certificate`` and ``key`` are PEM files."""

    address: Address
    certificate: Path | None = None
    key: Path | None = None

    @classmethod
    def of(cls, address: str, certificate: Path | None = None, key: Path | None = None) -> Self:
        parsed = Address.parse(address, _PORT)
        if (certificate is None) != (key is None) or not (certificate or parsed.is_loopback):
            raise InputError(
                "Requests hold people's data, so anywhere but on 127.0.0.1 the API needs TLS. "
                "Give both --api-cert and --api-key."
            )
        return cls(parsed, certificate, key)

    @contextmanager
    def answering(self, desk: Desk, out: Path) -> Iterator[None]:
        from clients.hosting.api import scoring_api

        remedy = "Give PEM files as --api-cert and --api-key."
        context = tls(self.certificate, self.key, remedy) if self.certificate and self.key else None
        with listening(scoring_api(desk, api_token(out)), self.address, context, "--api") as bound:
            scheme = "https" if context else "http"
            log.info("The API is at %s://%s, and its token in %s.", scheme, bound, out / TOKEN)
            try:
                yield
            finally:
                desk.close("The service is stopping.")
                desk.save()


def api_token(out: Path) -> str:
    """It is made once, and lasts until its file is replaced or removed."""
    if not (path := out / TOKEN).exists():
        write_file(path, secrets.token_urlsafe(32), private=True)
    warn_if_exposed(path)
    token = path.read_text("ascii", "replace").strip()
    if len(token) < _LEAST_CHARACTERS or not token.isascii():
        raise InputError(
            f"{path} needs a token of {_LEAST_CHARACTERS} or more ASCII characters. Remove the "
            "file to have one made."
        )
    return token
