"""The coordinator's one open port: TLS 1.3, fleet routes only, registered keys only."""

import asyncio
import base64
import logging
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import Message, Receive, Scope, Send

from fedvrl.deployment.keys import (
    CERTIFICATE,
    COORDINATOR_SECRET,
    load_certificate,
    warn_if_exposed,
)
from fedvrl.deployment.network import HEARD_HEADER, STATUS_HEADER, Address, Status
from fedvrl.deployment.processes import in_background
from fedvrl.errors import InputError
from strategies.hosting.superlink import (
    FLEET_ROUTES,
    HEARTBEAT,
    KEY_HEADER,
    LEAVE,
    PULL,
    SuperLink,
)

log = logging.getLogger("fedvrl.coordinator")

MAX_REQUEST_BYTES = 8 << 20  # Flower cuts a message of any size into objects of 5 MiB
_HOLD_SECONDS = 5.0


@dataclass
class Member:
    """What the gate knows of one party, from requests that the SuperLink authenticated."""

    name: str
    node: int
    present: bool = False
    heard_at: float = 0.0  # monotonic
    asked_at: float = 0.0  # Unix time at which its last answered request for a message came
    heard_the_end: bool = False


class Gate:
    """An ASGI app in front of the SuperLink, which still checks every request's signature."""

    def __init__(self, link: SuperLink, node_keys: Mapping[str, bytes]) -> None:
        if len(set(node_keys.values())) < len(node_keys):
            raise InputError("Two parties have the same public key. Each must make its own.")
        self.status = Status(phase="waiting")
        self._link = link
        self._seats = {
            base64.b64encode(key): Member(name, link.register(key))
            for name, key in node_keys.items()
        }
        self._warned = False

    @property
    def members(self) -> list[Member]:
        return list(self._seats.values())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        member = self._seats.get(headers.get(KEY_HEADER, b""))
        length = b"" if b"transfer-encoding" in headers else headers.get(b"content-length", b"")
        if scope["method"] != "POST" or scope["path"] not in FLEET_ROUTES:
            code, reason = 404, "This port serves only Flower's fleet routes."
        elif member is None:
            code, reason = 403, "This node's key is not registered with the coordinator."
            if not self._warned:
                self._warned = True
                log.warning("Refused a node whose key is in no party's .pub file.")
        elif not length.isdigit() or int(length) > MAX_REQUEST_BYTES:
            code, reason = 413, f"A request must state a length of {MAX_REQUEST_BYTES} or less."
        else:
            return await self._pass_on(member, scope, receive, send)
        return await JSONResponse({"detail": reason}, code)(scope, receive, send)

    async def _pass_on(self, member: Member, scope: Scope, receive: Receive, send: Send) -> None:
        route, came_at = scope["path"], time.time()
        # Flower decides what to authenticate from a URL that it rebuilds with the Host header.
        # Of a repeated header it reads the first, so it gets only the one that found the member.
        headers = {**dict(scope["headers"]), b"host": b"superlink"}
        scope = {**scope, "headers": list(headers.items())}
        if route == PULL:
            deadline = time.monotonic() + _HOLD_SECONDS
            while not (self._link.has_mail(member.node) or self._link.grid.closed):
                if time.monotonic() > deadline:
                    break
                await asyncio.sleep(0.02)  # answering late spares the node its polling interval

        async def note(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 200:
                if route == PULL:
                    member.asked_at = came_at  # a held request says nothing about the present
                else:
                    member.heard_at = time.monotonic()
                if route in (HEARTBEAT, LEAVE):
                    member.present = route == HEARTBEAT
                if route == HEARTBEAT:
                    member.heard_the_end |= HEARD_HEADER.encode() in headers
                    header = (STATUS_HEADER.encode(), self.status.to_header())
                    message["headers"] = [*message["headers"], header]
            await send(message)

        await self._link.app(scope, receive, note)


@contextmanager
def listening(gate: Gate, address: Address, keys: Path) -> Iterator[Address]:
    """Serve the gate on a thread. Port 0 stands for a free port, which the result names."""
    config = uvicorn.Config(
        gate,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        log_level=logging.CRITICAL,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    config.load()
    config.ssl = _tls(keys)
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        port = socket.create_server(address, family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {address}: {error.strerror}. Choose another address with --listen."
        ) from None
    server = uvicorn.Server(config)
    with port:
        bound = Address(address.host, port.getsockname()[1])
        serving = in_background(lambda: server.run([port]))
        try:
            yield bound
        finally:
            server.should_exit = server.force_exit = True
            with suppress(TimeoutError):
                serving.result(timeout=3)


def _tls(keys: Path) -> ssl.SSLContext:
    load_certificate(keys)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(keys / CERTIFICATE, keys / COORDINATOR_SECRET)
    except OSError:
        raise InputError(
            f"{keys / COORDINATOR_SECRET} is missing, or is not the key of {CERTIFICATE}. "
            "Make both with: fedvrl keygen coordinator --host HOST"
        ) from None
    warn_if_exposed(keys / COORDINATOR_SECRET)
    return context
