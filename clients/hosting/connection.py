"""A party's connection to the coordinator, which outlasts outages, and how it ends."""

import logging
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, suppress
from http import HTTPStatus

import httpx
import socksio
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fedvrl.deployment import network
from fedvrl.deployment.channel import MAX_PACKET_BYTES, Channel, Objects
from fedvrl.deployment.credentials import sign_in
from fedvrl.deployment.farewell import farewell
from fedvrl.deployment.network import Address, Status
from fedvrl.deployment.proxies import client_for, proxy_for
from fedvrl.errors import RunError

log = logging.getLogger("fedvrl.party")

_BEAT_SECONDS = 1.0
_RETRY_SECONDS = 0.25
_ANSWER_SECONDS = 4.0  # after which a silent connection is given up for a new one
_KEY_IN_USE_SECONDS = 20.0  # longer than the coordinator takes to forget a vanished node
_FOR_GOOD = re.compile(r"(?i)^(3\d\d|40[0135-7]|451|501|511)\b|auth|password|not allowed")
"""Answers of an HTTP or SOCKS proxy that do not just mean that the coordinator is not yet there."""

_WRITE_BYTES = 1 << 17  # httpx copies all that is left of a body after each TLS record


class Outage(Exception):
    """A request or its answer did not get through. Every request is safe to send again."""


class ProxyRefusal(Outage):
    """The proxy will not connect to the coordinator, however long a party waits at the start."""


class Connection:
    """HTTPS requests to the coordinator. ``timeout`` is the longest outage that it waits out."""

    def __init__(
        self,
        address: Address,
        certificate: x509.Certificate,
        key: ec.EllipticCurvePrivateKey,
        timeout: float,
    ) -> None:
        self.address, self.timeout = address, timeout
        self._certificate, self._key, self._credential = certificate, key, ""
        self._trusted = certificate.public_bytes(serialization.Encoding.PEM).decode()
        self._client = client_for(address, self._trusted)
        self._closed, self._answered_at = threading.Event(), 0.0
        self.has_served, self.last_status = False, Status(phase="waiting")

    def reach(self, seconds: float) -> None:
        """Wait until the coordinator is there and accepts this party, or say why it never will."""
        deadline, in_use_since, told, challenge = time.monotonic() + seconds, None, False, ""
        self._credential, self._closed = "", threading.Event()
        while True:
            try:
                answer = self._post(network.HEARTBEAT)
            except Outage as outage:
                if "CERTIFICATE_VERIFY_FAILED" in str(outage):
                    raise RunError(_why_untrusted(str(outage), self.address)) from None
                if isinstance(outage, ProxyRefusal):
                    raise RunError(_why_not_through(str(outage), self.address)) from None
                if time.monotonic() > deadline:
                    raise RunError(
                        f"The coordinator is missing: nothing answered at {self.address} within "
                        f"{seconds:g} seconds ({outage}). Check the address, or raise --wait."
                    ) from None
                if not told:
                    told = True
                    proxy = proxy_for(self.address)
                    way = f", through the proxy in {proxy[0]}" if proxy else ""
                    log.info("Waiting for the coordinator at %s%s.", self.address, way)
            else:
                if answer.is_success and network.STATUS_HEADER in answer.headers:
                    return
                if (asked := answer.headers.get(network.CHALLENGE_HEADER, challenge)) != challenge:
                    challenge, in_use_since = asked, None
                    self._credential = sign_in(self._key, self._certificate, challenge)
                    continue
                in_use_since = in_use_since or time.monotonic()
                if (
                    answer.status_code != HTTPStatus.CONFLICT
                    or time.monotonic() - in_use_since >= _KEY_IN_USE_SECONDS
                ):
                    raise RunError(_why_refused(answer.status_code, self.address))
            time.sleep(_RETRY_SECONDS)

    def leaving_afterwards(self) -> AbstractContextManager[None]:
        """Tell the coordinator when the block ends, or this process does."""
        return farewell(self.address, self._credential, self._trusted)

    def serve(self, answer: Callable[[Objects], Objects]) -> None:
        """Answer each message once, until the run is over. ``follow`` judges the outages."""
        channel, patience = Channel(), network.HOLD_SECONDS + 3 * _ANSWER_SECONDS
        failing_since, closed, credential = None, self._closed, self._credential
        while not closed.is_set():  # a later sign-in has a channel of its own
            try:
                response = self._post(network.EXCHANGE, channel.packet(), patience, credential)
            except Outage as outage:
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since > 2 * (self.timeout + patience):
                    raise RunError(
                        f"Heartbeats reach the coordinator, but a message does not ({outage}). "
                        f"A proxy or firewall must let {MAX_PACKET_BYTES >> 20} MiB through."
                    ) from None
                time.sleep(_RETRY_SECONDS)
                continue
            failing_since = None
            if closed.is_set() or self._heard(response).is_final:
                return
            if (message := channel.accept(response.content)) is not None:
                channel.post(answer(message))

    def follow(
        self, serving: Future[None], hear: Callable[[Status | None], None] = lambda status: None
    ) -> Status:
        """Send heartbeats until the coordinator says how it ended, however long an answer takes.

        ``hear`` gets each answer, or None for one that did not come. It may raise, to leave.
        """
        shown, silent_since = None, None
        while True:
            asked_at, stopped = time.monotonic(), serving.done()
            try:
                status = self.heartbeat()
            except Outage:
                hear(None)
                if silent_since is None:
                    silent_since = time.monotonic()
                    log.info("Lost the coordinator. Trying again for %g seconds.", self.timeout)
                elif asked_at - max(silent_since, self._answered_at) > self.timeout:
                    raise RunError(
                        f"The coordinator is missing: it was silent for {self.timeout:g} seconds. "
                        "Start every role again."
                    ) from None
                time.sleep(_RETRY_SECONDS)
                continue
            if silent_since is not None:
                silent_since = None
                log.info("The coordinator is back.")
            if status.is_final:
                return status
            hear(status)
            if stopped:  # and not because the coordinator has gone
                serving.result()
            if shown is None:  # the first status is older than this party's arrival
                shown = ""
            elif status.text != shown and (shown or status.phase != "running"):
                log.info("%s", shown := status.text)
            wait([serving], min(_BEAT_SECONDS, self.timeout / 4))

    def heartbeat(self) -> Status:
        """Ask for the run's status. A dead connection is given up in time to try another."""
        patience = min(_ANSWER_SECONDS, max(self.timeout / 3, 1))
        return self._heard(self._post(network.HEARTBEAT, patience=patience))

    def confirm_the_end(self) -> None:
        """Say that the end was heard. There is no retry, since the coordinator may be gone."""
        with suppress(Outage):
            self._post(network.CONFIRM)

    def stop_serving(self) -> None:
        self._closed.set()

    def close(self) -> None:
        self.stop_serving()
        self._client.close()

    def _heard(self, response: httpx.Response) -> Status:
        self.last_status = status = _status(response)
        self.has_served |= status.phase == "serving"
        return status

    def _post(
        self, route: str, body: bytes = b"", patience: float = _ANSWER_SECONDS, credential: str = ""
    ) -> httpx.Response:
        try:
            response = self._client.post(
                route,
                content=(body[at : at + _WRITE_BYTES] for at in range(0, len(body), _WRITE_BYTES)),
                headers={
                    "authorization": credential or self._credential,
                    "content-length": str(len(body)),
                },
                timeout=httpx.Timeout(patience, connect=min(patience, _ANSWER_SECONDS)),
            )
        except httpx.TransportError as error:
            refused = isinstance(error, httpx.ProxyError) and _FOR_GOOD.search(str(error))
            raise (ProxyRefusal if refused else Outage)(str(error)) from None
        except socksio.SOCKSError:  # httpx lets it through. An SSH tunnel hangs up like this
            raise Outage("the proxy hung up, or does not speak SOCKS5") from None
        if response.is_server_error:
            raise Outage(f"HTTP {response.status_code}")
        self._answered_at = time.monotonic()  # a large upload may crowd the heartbeats out
        return response


def _status(response: httpx.Response) -> Status:
    try:
        return Status.from_header(response.headers[network.STATUS_HEADER])
    except (KeyError, ValueError):
        raise RunError(
            "The coordinator is missing: the one that answers now does not know this node. "
            "Start every role again."
        ) from None


def _why_refused(code: int, address: Address) -> str:
    if code == HTTPStatus.FORBIDDEN:
        return (
            "This party's key is not registered with the coordinator. Send it the .pub file "
            "that was made with this party's .secret file."
        )
    if code == HTTPStatus.CONFLICT:
        return (
            "The coordinator already has a node with this party's key. Stop the other "
            "fedvrl party, or wait until its run has ended."
        )
    return (
        f"{address} is no coordinator of this release of fedvrl: it answered with HTTP {code}. "
        "Check the address, and give every role the same release."
    )


def _why_not_through(answer: str, address: Address) -> str:
    variable, _ = proxy_for(address) or ("HTTPS_PROXY", "")
    remedy = (
        "Give it your name and password, as in http://NAME:PASSWORD@HOST:PORT"
        if re.search(r"(?i)^(40[17]|511)|auth|password", answer)
        else "Have it allow tunnels (CONNECT) to that host and port"
    )
    return (
        f"The proxy in {variable} refuses to connect to {address} ({answer[:80]!r}). {remedy}, "
        f"or add {address.host} to NO_PROXY."
    )


def _why_untrusted(reason: str, address: Address) -> str:
    if "mismatch" in reason.lower():
        return (
            f'The coordinator\'s certificate was not made for "{address.host}". Connect to a host '
            "that it gave to fedvrl keygen coordinator --host."
        )
    if "not yet valid" in reason.lower():
        return "The coordinator's certificate is not valid yet. Check both machines' dates."
    return (
        f"The server at {address} does not hold the certificate in coordinator.crt, so nothing "
        "was sent to it. Check the address, and the certificate's fingerprint with the coordinator."
    )
