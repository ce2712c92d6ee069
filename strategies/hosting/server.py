"""The coordinator's HTTPS server: one port, TLS 1.3, four routes, and registered keys only."""

import asyncio
import logging
import secrets
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path

from cryptography import x509
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from fedvrl.deployment import network
from fedvrl.deployment.channel import MAX_PACKET_BYTES, MessageTooLarge
from fedvrl.deployment.credentials import (
    CERTIFICATE,
    COORDINATOR_SECRET,
    claimed_key_id,
    is_genuine,
    key_id,
)
from fedvrl.deployment.listening import listening, tls
from fedvrl.deployment.network import Address, Status
from fedvrl.errors import InputError, MalformedMessage
from fedvrl.messages.payload import MAX_BYTES
from strategies.hosting.grid import NetworkGrid

log = logging.getLogger("fedvrl.coordinator")

REJOIN_SECONDS = 10.0
"""After this much silence, another process with the party's key may sign in."""


@dataclass
class Member:
    """What the server knows of one party, from the requests that it authenticated."""

    name: str
    node: int
    public_key: bytes
    credential: str = field(default="", repr=False)
    heard_at: float = 0.0  # monotonic
    gone: str = ""  # how it went, if it has
    heard_the_end: bool = False

    @property
    def silence(self) -> float:
        return time.monotonic() - self.heard_at

    @property
    def present(self) -> bool:
        return bool(self.credential) and not self.gone and self.silence <= REJOIN_SECONDS


class CoordinatorServer:
    """An ASGI app. It reads a request's body only once it knows which party sent it."""

    def __init__(
        self, grid: NetworkGrid, members: list[Member], certificate: x509.Certificate
    ) -> None:
        self.grid, self.members, self.status = grid, members, Status(phase="waiting")
        self._certificate, self._challenge = certificate, secrets.token_hex(32)
        self._by_key = {key_id(member.public_key): member for member in members}
        if len(self._by_key) < len(members):
            raise InputError("Two parties have the same public key. Each must make its own.")
        self.failure: MemoryError | None = None
        self._warned_of_stranger, self.away = False, ""

    @property
    def told(self) -> Status:
        return self.status.model_copy(update={"away": self.away}) if self.away else self.status

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._answer(Request(scope, receive))
            await response(scope, receive, send)
        except ClientDisconnect:
            pass  # the party will send it again
        except MemoryError as error:  # which the party would meet again and again
            self.failure = error

    async def _answer(self, request: Request) -> Response:
        route, headers = request.scope["path"], request.headers
        if request.method != "POST" or route not in network.ROUTES:
            return Response("This port serves only fedvrl's parties.", HTTPStatus.NOT_FOUND)
        length = "" if "transfer-encoding" in headers else headers.get("content-length", "")
        if not length.isdecimal() or int(length) > MAX_PACKET_BYTES:
            return Response(status_code=HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        member = self._admit(headers.get("authorization", ""))
        if not isinstance(member, Member):
            return Response(None, member, {network.CHALLENGE_HEADER: self._challenge})
        member.heard_at, packet = time.monotonic(), b""
        if route == network.EXCHANGE:
            try:
                packet = await self._exchange(member, await request.body())
            except MessageTooLarge:
                member.gone = f"it announced a message past the limit of {MAX_BYTES >> 30} GiB"
                return Response(status_code=HTTPStatus.BAD_REQUEST)
            except MalformedMessage:
                member.gone = "it sent a damaged packet"
                return Response(status_code=HTTPStatus.BAD_REQUEST)
        elif route == network.CONFIRM:
            member.heard_the_end = self.status.is_final
        elif route == network.LEAVE:
            member.gone = "it left"
        return Response(packet, headers={network.STATUS_HEADER: self.told.to_header()})

    def _admit(self, credential: str) -> Member | HTTPStatus:
        """A party's place is held by one process, and passes to another only before the run."""
        if not credential:
            return HTTPStatus.UNAUTHORIZED
        member = self._by_key.get(claimed_key_id(credential))
        if member is None:
            if not self._warned_of_stranger:
                self._warned_of_stranger = True
                log.warning("Refused a node whose key is in no party's .pub file.")
            return HTTPStatus.FORBIDDEN
        if secrets.compare_digest(credential.encode(), member.credential.encode()):
            return member
        if not is_genuine(credential, member.public_key, self._certificate, self._challenge):
            return HTTPStatus.UNAUTHORIZED
        if member.present:
            return HTTPStatus.CONFLICT
        if self.status.phase != "waiting":
            member.gone = member.gone or "it was started again"
            return HTTPStatus.SERVICE_UNAVAILABLE  # so it waits for the next coordinator
        member.credential, member.gone = credential, ""
        return member

    async def _exchange(self, member: Member, packet: bytes) -> bytes:
        """Long polling: the answer waits for a message, so that a round takes one round trip."""
        self.grid.accept(member.node, packet)
        mailbox, news = self.grid.mailboxes[member.node], asyncio.Event()
        loop = asyncio.get_running_loop()

        def wake() -> None:
            loop.call_soon_threadsafe(news.set)

        mailbox.listeners.add(wake)
        try:
            if mailbox.channel.is_idle and not self.grid.closed:
                with suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), network.HOLD_SECONDS)
        finally:
            mailbox.listeners.remove(wake)
        return mailbox.channel.packet()


def listening_for_parties(
    server: CoordinatorServer, address: Address, keys: Path
) -> AbstractContextManager[Address]:
    remedy = "Make both with: fedvrl keygen coordinator --host HOST"
    context = tls(keys / CERTIFICATE, keys / COORDINATOR_SECRET, remedy)
    return listening(server, address, context, "--listen")
