"""Reaching the coordinator, and knowing when it has finished, failed or gone."""

import logging
import time
from concurrent.futures import Future, wait
from contextlib import suppress

import httpx

from clients.hosting.supernode import FleetLine
from fedvrl.deployment.network import Address, Status
from fedvrl.errors import RunError

log = logging.getLogger("fedvrl.party")

_BEAT_SECONDS = 1.0
_KEY_IN_USE_SECONDS = 20.0  # longer than the coordinator takes to forget a vanished node


def reach(line: FleetLine, address: Address, seconds: float) -> None:
    """Wait until the coordinator is there and accepts this party, or say why it never will."""
    deadline, in_use_since, told = time.monotonic() + seconds, None, False
    while True:
        try:
            return line.try_signing_in()
        except httpx.HTTPStatusError as error:
            if "activat" not in error.response.text.lower():
                raise RunError(_why_refused(error.response, address)) from None
            in_use_since = in_use_since or time.monotonic()
            if time.monotonic() - in_use_since > _KEY_IN_USE_SECONDS:
                raise RunError(
                    "The coordinator already has a node with this party's key. Stop the other "
                    "fedvrl party, or wait until its run has ended."
                ) from None
        except httpx.TransportError as error:
            if "certificate" in str(error).lower():
                raise RunError(_why_untrusted(str(error), address)) from None
            if time.monotonic() > deadline:
                raise RunError(
                    f"The coordinator is missing: nothing answered at {address} within "
                    f"{seconds:g} seconds ({error}). Check the address, or raise --wait."
                ) from None
            if not told:
                told = True
                log.info("Waiting for the coordinator at %s.", address)
        time.sleep(_BEAT_SECONDS / 2)


def follow(line: FleetLine, worker: Future[None], timeout: float) -> Status:
    """Send heartbeats until the coordinator says how it ended, however busy ``worker`` is."""
    shown, silent_since = None, None
    while True:
        asked_at, stopped = time.monotonic(), worker.done()
        try:
            status = line.heartbeat()
        except httpx.HTTPError as error:
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code < 500:
                raise RunError(
                    "The coordinator is missing: the one that answers now does not know this "
                    "node. Start every role again."
                ) from None
            silent_since = silent_since or asked_at
            if time.monotonic() - silent_since >= timeout:
                raise RunError(
                    f"The coordinator is missing: it was silent for {timeout:g} seconds. "
                    "Start every role again."
                ) from None
            time.sleep(_BEAT_SECONDS / 2)
            continue
        silent_since = None
        if status.is_final:
            return status
        if stopped:  # and not because the coordinator has gone
            worker.result()
        if shown is None:  # the first status is older than this party's arrival
            shown = ""
        elif status.text != shown:
            log.info("%s", shown := status.text)
        wait([worker], min(_BEAT_SECONDS, timeout / 4))


def confirm_the_end(line: FleetLine) -> None:
    with suppress(httpx.HTTPError):
        line.heartbeat(heard_the_end=True)


def _why_refused(response: httpx.Response, address: Address) -> str:
    if response.status_code == httpx.codes.FORBIDDEN:
        return (
            "This party's key is not registered with the coordinator. Send it the .pub file "
            "that was made with this party's .secret file."
        )
    if response.status_code == httpx.codes.UNAUTHORIZED:
        return (
            "The coordinator rejected this party's signature. Check both machines' clocks: "
            "Flower allows a node to be 5 seconds ahead at most."
        )
    return f"{address} is no fedvrl coordinator: it answered with HTTP {response.status_code}."


def _why_untrusted(reason: str, address: Address) -> str:
    if "mismatch" in reason.lower():
        return (
            f'The coordinator\'s certificate was not made for "{address.host}". Connect to a host '
            "that it gave to fedvrl keygen coordinator --host."
        )
    return (
        f"The server at {address} does not hold the certificate in coordinator.crt, so nothing "
        "was sent to it. Check the address, and the certificate's fingerprint with the coordinator."
    )
