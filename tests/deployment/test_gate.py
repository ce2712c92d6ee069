"""The gate alone, in front of a SuperLink that only notes what it is passed."""

import asyncio
import base64
from itertools import count
from types import SimpleNamespace

from strategies.hosting.gate import Gate
from strategies.hosting.superlink import HEARTBEAT, KEY_HEADER

KEYS = {"bank": b"one", "insurer": b"two"}


def post(*headers):
    """The status, the parties then taken to be present, and the keys that were passed on."""
    passed, sent, nodes = [], [], count()

    async def app(scope, receive, send):
        passed.extend(base64.b64decode(v) for name, v in scope["headers"] if name == KEY_HEADER)
        await send({"type": "http.response.start", "status": 200, "headers": []})

    async def send(message):
        sent.append(message)

    gate = Gate(SimpleNamespace(app=app, register=lambda key: next(nodes)), KEYS)
    headers = [(b"content-length", b"0"), *headers]
    scope = {"type": "http", "method": "POST", "path": HEARTBEAT, "headers": headers}
    asyncio.run(gate(scope, None, send))
    return sent[0]["status"], [member.name for member in gate.members if member.present], passed


def key_of(name):
    return KEY_HEADER, base64.b64encode(KEYS[name])


def test_the_key_that_is_authenticated_is_the_one_that_is_credited():
    assert post(key_of("bank"), key_of("insurer")) == (200, ["insurer"], [KEYS["insurer"]])


def test_a_chunked_body_cannot_hide_behind_a_small_length():
    assert post(key_of("bank"), (b"transfer-encoding", b"chunked")) == (413, [], [])
