"""Flower's SuperNode, and the calls to it. All its internals that we use are here.

A stock SuperNode unpacks and runs whatever bundle a run's submitter sends. This one runs in a
child process with ``isolation="process"``, so it executes nothing, and it never has the table.
The party's own process takes its tasks over the Runtime API, on loopback and behind a secret,
and answers them with the installed ClientApp.
"""

import json
import logging
import os
import secrets
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any, TextIO, cast

import httpx
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import Context, Message
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, ISOLATION_MODE_PROCESS, SubStatus
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PushTaskOutputRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.interceptors import (
    RuntimeTokenHttpInterceptor,
    RuntimeVersionHttpInterceptor,
    SuperExecAuthHttpInterceptor,
)
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message

from fedvrl.deployment.keys import private_pem, public_pem
from fedvrl.deployment.network import HEARD_HEADER, STATUS_HEADER, Address, Status
from fedvrl.deployment.processes import child, line_from_parent
from fedvrl.errors import RunError

_PEM = serialization.Encoding.PEM
_SAYS = "fedvrl:"  # marks the child's own lines among Flower's
_POLL_SPEED_UP = 25  # Flower sleeps 3 s between messages, and 0.5 s while it waits for a reply


class FleetLine:
    """The party's own line to the SuperLink, for what a SuperNode does not report.

    Its methods raise ``httpx``'s errors.
    """

    def __init__(
        self,
        address: Address,
        certificate: x509.Certificate,
        key: ec.EllipticCurvePrivateKey,
        timeout: float,
    ) -> None:
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=certificate.public_bytes(_PEM).decode())
        signing = NodeAuthHttpInterceptor(key, key.public_key())
        self._client = FleetHttpClient("https://" + str(address), interceptors=[signing, self])
        self._client._client = httpx.Client(
            verify=trust, timeout=timeout, trust_env=not address.is_loopback
        )
        self._key, self._heard, self._status = key, False, ""
        self._node = 0

    def try_signing_in(self) -> None:
        """Sign in as the SuperNode will, and out again."""
        request = ActivateNodeRequest(
            public_key=public_pem(self._key.public_key()),
            heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL,
        )
        self._node = self._client.ActivateNode(request).node_id
        self._client.DeactivateNode(DeactivateNodeRequest(node_id=self._node))

    def heartbeat(self, *, heard_the_end: bool = False) -> Status:
        self._heard = heard_the_end
        self._client.SendNodeHeartbeat(
            SendNodeHeartbeatRequest(
                node=Node(node_id=self._node), heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL
            )
        )
        try:
            return Status.from_header(self._status)
        except ValueError:
            raise RunError("That address has a SuperLink, but no fedvrl coordinator.") from None

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        if self._heard:
            context.request.headers[HEARD_HEADER] = "yes"
        response = call_next(context)
        self._status = response.headers.get(STATUS_HEADER, "")
        return response

    def close(self) -> None:
        self._client.close()


class SuperNode:
    """Made by ``supernode``, as the parent's handle on the child."""

    def __init__(self, to_child: TextIO, lines: Iterator[str]) -> None:
        self._to_child, self._lines = to_child, lines
        self._secret = secrets.token_bytes(32)
        self._http = httpx.Client(trust_env=False, timeout=None)  # never through a proxy
        self._last_words = ""
        self.runtime_url = ""

    def wait_until_started(self) -> None:
        self.runtime_url = f"http://127.0.0.1:{self._await('port')}"

    def connect(
        self, address: Address, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey
    ) -> None:
        """Return once it has signed in. Its secrets go through a pipe, not a file or argument."""
        settings = {
            "address": str(address),
            "certificate": certificate.public_bytes(_PEM).decode(),
            "key": private_pem(key).decode(),
            "secret": self._secret.hex(),
        }
        with suppress(OSError):  # if it has died, its last words say why
            print(json.dumps(settings), file=self._to_child, flush=True)
        self._await("connected")

    def answer_next(self, answer: Callable[[Message, Context], Message]) -> None:
        """Wait for a message, and reply with ``answer``. The run's bundle is dropped unopened."""
        self._await("task")
        guard = SuperExecAuthHttpInterceptor(
            master_secret=self._secret, protected_methods=["/flwr.proto.Runtime/AcquireTask"]
        )
        wanted = AcquireTaskRequest(supported_task_types=[TaskType.CLIENT_APP])
        token = self._runtime(guard).AcquireTask(wanted).token
        if not token:
            raise RunError("The coordinator sent a task that is not for a ClientApp.")
        task = self._runtime(RuntimeTokenHttpInterceptor(token))
        message, context, _run, _bundle = pull_task_input(task)
        push_message(task, answer(message, context), context)
        task.PushTaskOutput(PushTaskOutputRequest(sub_status=SubStatus.COMPLETED))

    def _runtime(self, credentials: Any) -> RuntimeHttpClient:
        version = RuntimeVersionHttpInterceptor(component_name="flwr-clientapp")
        client = RuntimeHttpClient(
            self.runtime_url, interceptors=[version, credentials], verify=False
        )
        client._client = self._http
        return client

    def _await(self, word: str) -> str:
        for line in self._lines:
            if line.startswith(_SAYS + word):
                return line.removeprefix(_SAYS + word)
            self._last_words = line.strip() or self._last_words
        raise RunError(f"This party's SuperNode has stopped. {self._last_words}")


@contextmanager
def supernode() -> Iterator[SuperNode]:
    """Start the child, which loads Flower and then waits for ``connect``."""
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    with child(__name__) as (process, lines):
        yield SuperNode(cast(TextIO, process.stdin), lines)


def _run_child() -> None:
    """What ``flower-supernode`` does, with a free port and less sleep."""
    import uvicorn
    from flwr.supercore.corestate import in_memory_corestate
    from flwr.supercore.object_store import ObjectStoreFactory
    from flwr.supernode import start_client_internal as main_loop
    from flwr.supernode.main import create_app
    from flwr.supernode.nodestate import NodeStateFactory

    def announce(owner: object, name: str, word: str) -> None:
        function = getattr(owner, name)

        def announced(*arguments: object, **keywords: object) -> object:
            print(_SAYS + word, flush=True)
            return function(*arguments, **keywords)

        setattr(owner, name, announced)

    logging.getLogger("flwr").setLevel(logging.ERROR)
    port = socket.create_server(("127.0.0.1", 0))
    print(f"{_SAYS}port{port.getsockname()[1]}", flush=True)
    settings = json.loads(line_from_parent())
    key = serialization.load_pem_private_key(settings["key"].encode(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    secret, states = bytes.fromhex(settings["secret"]), NodeStateFactory(ObjectStoreFactory())

    announce(states.state(), "set_node_id", "connected")
    announce(main_loop, "_push_messages", "task")  # called when a message is whole and waiting
    vars(main_loop)["time"] = SimpleNamespace(sleep=lambda s: time.sleep(s / _POLL_SPEED_UP))
    # A task needs no heartbeat: if its worker dies, this process ends too.
    vars(in_memory_corestate)["HEARTBEAT_PATIENCE"] = 10**6

    runtime = uvicorn.Config(
        create_app(states, secret), log_level=logging.ERROR, timeout_keep_alive=75
    )
    threading.Thread(target=uvicorn.Server(runtime).run, args=[[port]], daemon=True).start()
    try:
        main_loop.start_client_internal(
            state_factory=states,
            server_address=settings["address"],
            node_config={},
            root_certificates=settings["certificate"].encode(),
            insecure=False,
            authentication_keys=(key, key.public_key()),
            isolation=ISOLATION_MODE_PROCESS,
            superexec_auth_secret=secret,
            runtime_dependency_install=False,
        )
    finally:
        os._exit(0)  # Flower's transfer threads would keep retrying


if __name__ == "__main__":
    _run_child()
