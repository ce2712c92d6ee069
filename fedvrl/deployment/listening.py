"""Serving an ASGI app on a thread, for the coordinator's port and the lead's API."""

import errno
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from fedvrl.deployment.credentials import warn_if_exposed
from fedvrl.deployment.network import Address
from fedvrl.deployment.processes import in_background
from fedvrl.errors import InputError

_NO_SUCH_ADDRESS = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL, errno.EPROTONOSUPPORT)


@contextmanager
def listening(
    app: ASGIApp, address: Address, context: ssl.SSLContext | None, option: str
) -> Iterator[Address]:
    """Port 0 stands for a free port, which the result names. ``option`` set the address."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="h11",  # httptools would keep headers of any size, from anybody
        lifespan="off",
        ws="none",
        log_config=None,
        log_level=logging.CRITICAL,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    config.load()
    config.ssl = context
    uvicorn_server = uvicorn.Server(config)
    with ExitStack() as stack:
        try:
            ports = [stack.enter_context(port) for port in _sockets(address)]
        except OSError as error:
            raise InputError(
                f"Cannot listen on {address}: {error.strerror}. "
                f"Choose another address with {option}."
            ) from None
        for port in ports:  # or a small answer waits 40 ms
            port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound = Address(address.host, ports[0].getsockname()[1])
        serving = in_background(lambda: uvicorn_server.run(ports))
        try:
            yield bound
        finally:
            uvicorn_server.should_exit = uvicorn_server.force_exit = True
            with suppress(TimeoutError):
                serving.result(timeout=3)


def _sockets(address: Address) -> Iterator[socket.socket]:
    """One for each address of the host, IPv4 and IPv6. Either wildcard means every address."""
    host, port = None if address.host in ("0.0.0.0", "::") else address.host, address.port
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    places = list(dict.fromkeys((family, place) for family, *_, place in found))
    lacking = 0
    for family, place in places:
        try:
            opened = socket.create_server((place[0], port, *place[2:]), family=family)
        except OSError as error:  # a machine may have only one of the two
            lacking += 1
            if error.errno not in _NO_SUCH_ADDRESS or lacking == len(places):
                raise
        else:
            port = opened.getsockname()[1]
            yield opened


def tls(certificate: Path, key: Path, remedy: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    try:
        context.load_cert_chain(certificate, key)
    except OSError:
        raise InputError(
            f"{key} is missing, or is not the key of {certificate.name}. {remedy}"
        ) from None
    warn_if_exposed(key)
    return context
