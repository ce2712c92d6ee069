"""Proxies, and IPv4 beside IPv6. Every socket here is this test's own, on loopback."""

import os
import select
import socket
import socketserver
import threading
from contextlib import closing, nullcontext

import pytest

from clients.hosting.connection import Connection
from fedvrl.deployment.credentials import PartyKeys, make_certificate, public_pem
from fedvrl.deployment.network import Address
from fedvrl.deployment.proxies import proxy_for
from fedvrl.errors import InputError, RunError
from strategies.hosting.grid import NetworkGrid
from strategies.hosting.server import CoordinatorServer, Member, listening_for_parties

KEY = PartyKeys.generate("bank").node_key
FAR = Address("coordinator.invalid", 9443)


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda **values: [monkeypatch.setenv(*pair) for pair in values.items()]


@pytest.mark.parametrize(
    ("host", "listed", "exempt"),
    [
        ("fd00::7", "localhost,fd00::/8", True),
        ("fd00::7", "[fd00::7]", True),
        ("2001:db8::1", "fd00::/8,::1,10.0.0.0/8", False),
        ("10.1.2.3", "fe80::/10, 10.0.0.0/8", True),
        ("a.corp.invalid", "::1/128,.corp.invalid", True),
        ("a.corp.invalid", "*.corp.invalid", True),
        ("a.corp.invalid", "a.corp.invalid:9443", True),
        ("a.corp.invalid", "orp.invalid,<local>", False),
        ("a.corp.invalid", "x,*", True),
    ],
)
def test_no_proxy_takes_names_and_ranges(environment, host, listed, exempt):
    environment(HTTPS_PROXY="127.0.0.1:1", ALL_PROXY="socks5://127.0.0.1:1", NO_PROXY=listed)
    through = ("HTTPS_PROXY", "http://127.0.0.1:1")
    assert proxy_for(Address(host, 9443)) == (None if exempt else through)


@pytest.mark.parametrize("scheme", ["socks4", "ftp"])
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(environment, tmp_path, scheme):
    environment(ALL_PROXY=f"{scheme}://me:hunter2@127.0.0.1:1")
    with pytest.raises(InputError, match=r"ALL_PROXY .*SOCKS.*NO_PROXY") as raised:
        Connection(FAR, make_certificate(tmp_path, [FAR.host]), KEY, 1)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("answer", "wait", "message"),
    [
        (b"407 Proxy Authentication Required", 30, "HTTPS_PROXY refuses.*407.*password"),
        (b"403 Forbidden", 30, "HTTPS_PROXY refuses.*403.*CONNECT"),
        (b"502 Bad Gateway", 0, "coordinator is missing"),
    ],
)
def test_only_a_proxy_that_may_yet_connect_is_waited_for(
    environment, tmp_path, answer, wait, message
):
    class Refuse(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(b"HTTP/1.1 " + answer + b"\r\ncontent-length: 0\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Refuse) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        environment(HTTPS_PROXY=f"http://127.0.0.1:{proxy.server_address[1]}", NO_PROXY="fd00::/8")
        connection = Connection(FAR, make_certificate(tmp_path, [FAR.host]), KEY, 1)
        with pytest.raises(RunError, match=message):
            connection.reach(wait)
        connection.close()


@pytest.mark.parametrize("wildcard", ["0.0.0.0", "::"])
def test_the_coordinator_is_reached_by_ipv4_and_ipv6(environment, tmp_path, wildcard):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    hosts, grid = ["127.0.0.1", "::1"], NetworkGrid(2)
    certificate, keys = make_certificate(tmp_path, hosts), [KEY, PartyKeys.generate("b").node_key]
    seats = zip(hosts, grid.get_node_ids(), keys, strict=True)
    members = [Member(host, node, public_pem(key.public_key())) for host, node, key in seats]
    server = CoordinatorServer(grid, members, certificate)
    with listening_for_parties(server, Address(wildcard, 0), tmp_path) as address:
        for host, key in zip(hosts, keys, strict=True):
            connection = Connection(Address(host, address.port), certificate, key, 1)
            connection.reach(5)
            connection.close()
    assert all(member.present for member in members)


@pytest.mark.parametrize(
    ("scheme", "greeting", "message"),
    [
        ("socks5h", b"\5\0", None),
        ("socks", b"\5\0", None),
        ("socks5", b"\5\xff", "ALL_PROXY refuses.*password"),
        ("socks5", b"", "hung up"),
    ],
)
def test_a_socks_proxy_is_used(environment, tmp_path, scheme, greeting, message):
    class Relay(socketserver.BaseRequestHandler):
        """It connects only to this test's coordinator, whatever it is asked."""

        def handle(self):
            near = self.request
            near.recv(4096)
            near.sendall(greeting)
            if message or FAR.host.encode() not in near.recv(4096):
                return
            near.sendall(b"\5\0\0\1" + bytes(6))
            with socket.create_connection(address) as far:
                while data := (ready := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                    (far if ready is near else near).sendall(data)

    certificate, grid = make_certificate(tmp_path, [FAR.host]), NetworkGrid(1)
    member = Member("bank", *grid.get_node_ids(), public_pem(KEY.public_key()))
    server = CoordinatorServer(grid, [member], certificate)
    with (
        listening_for_parties(server, Address("127.0.0.1", 0), tmp_path) as address,
        socketserver.TCPServer(("127.0.0.1", 0), Relay) as proxy,
    ):
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        environment(ALL_PROXY=f"{scheme}://127.0.0.1:{proxy.server_address[1]}")
        with (
            closing(Connection(FAR, certificate, KEY, 1)) as connection,
            pytest.raises(RunError, match=message) if message else nullcontext(),
        ):
            connection.reach(0)
        assert member.present == (message is None)
