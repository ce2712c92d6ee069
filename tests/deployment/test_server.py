"""Whom the coordinator's port lets in."""

import asyncio
import ssl

import httpx
import pytest

from fedvrl.deployment import network
from fedvrl.deployment.credentials import PartyKeys, make_certificate, public_pem, sign_in
from strategies.hosting.grid import NetworkGrid
from strategies.hosting.server import CoordinatorServer, Member, listening_for_parties

KEYS = {name: PartyKeys.generate(name).node_key for name in ("bank", "insurer")}


@pytest.fixture
def certificate(tmp_path):
    return make_certificate(tmp_path, ["localhost"])


@pytest.fixture
def server(certificate):
    grid = NetworkGrid(2)
    seats = zip(KEYS.items(), grid.get_node_ids(), strict=True)
    members = [Member(name, node, public_pem(key.public_key())) for (name, key), node in seats]
    return CoordinatorServer(grid, members, certificate)


def post(server, credential="", route=network.HEARTBEAT, method="POST", **options):
    async def ask():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(server)) as client:
            headers = {"authorization": credential, **options.pop("headers", {})}
            return await client.request(method, f"http://server{route}", headers=headers, **options)

    return asyncio.run(ask())


def credential_of(name, server, certificate):
    return sign_in(KEYS[name], certificate, post(server).headers[network.CHALLENGE_HEADER])


def present(server):
    return [member.name for member in server.members if member.present]


def test_only_a_signature_for_this_coordinator_and_this_start_is_accepted(
    server, certificate, tmp_path
):
    bank, insurer = (credential_of(name, server, certificate) for name in KEYS)
    elsewhere = make_certificate(tmp_path / "other", ["localhost"])
    for credential in [
        bank.partition(".")[0],
        bank.partition(".")[0] + "." + insurer.partition(".")[2],
        sign_in(KEYS["bank"], certificate, "an earlier challenge"),
        credential_of("bank", server, elsewhere),
    ]:
        answer = post(server, credential)
        assert (answer.status_code, present(server)) == (401, [])
        assert network.STATUS_HEADER not in answer.headers
    assert (post(server, bank).status_code, present(server)) == (200, ["bank"])


def test_a_second_process_takes_a_partys_place_only_when_it_is_free_and_before_the_run(
    server, certificate
):
    first, second, third = (credential_of("bank", server, certificate) for _ in range(3))
    assert [post(server, c).status_code for c in (first, second)] == [200, 409]
    post(server, first, network.LEAVE)
    assert [post(server, c).status_code for c in (second, first)] == [200, 409]
    server.status = network.Status(phase="running")
    server.members[0].heard_at -= 60
    assert (post(server, third).status_code, server.members[0].gone) == (
        503,
        "it was started again",
    )


def test_no_other_route_is_served(server, certificate):
    bank = credential_of("bank", server, certificate)
    for route in "/", "/docs", "/v1/control/start-run", "/v1/fleet/activate-node":
        assert post(server, bank, route).status_code == 404
    assert post(server, bank, method="GET").status_code == 404


def test_a_body_must_state_a_length_within_the_limit(server, certificate):
    bank = credential_of("bank", server, certificate)
    for options in {"content": bytes(9 << 20)}, {"headers": {"transfer-encoding": "chunked"}}:
        assert post(server, bank, network.EXCHANGE, **options).status_code == 413


def test_headers_past_the_limit_are_not_taken_in(server, tmp_path):
    trust = ssl.create_default_context(cafile=tmp_path / "coordinator.crt")
    with (
        listening_for_parties(server, network.Address("127.0.0.1", 0), tmp_path) as address,
        httpx.Client(verify=trust, trust_env=False, timeout=60) as client,
    ):

        def is_challenged(size):
            url = f"https://localhost:{address.port}{network.HEARTBEAT}"
            try:
                return client.post(url, headers={"padding": "x" * size}).status_code == 401
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                return False

        assert (is_challenged(1000), is_challenged(2 << 20)) == (True, False)


def test_a_damaged_packet_ends_that_partys_part(server, certificate):
    answer = post(
        server, credential_of("bank", server, certificate), network.EXCHANGE, content=b"x"
    )
    assert (answer.status_code, server.members[0].gone) == (400, "it sent a damaged packet")
