"""Flower's SuperLink inside the coordinator's process. All its internals that we use are here.

The SuperLink authenticates nodes but not users: whoever reaches its Control or Runtime routes
can register a node or submit code. So it gets no port of its own. ``gate`` passes it the fleet
routes, and the coordinator registers nodes and sends messages through its state.
"""

import io
import logging
import time
import zipfile
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import (
    HEARTBEAT_MAX_INTERVAL,
    ISOLATION_MODE_PROCESS,
    NOOP_ACCOUNT_NAME,
    NOOP_FLWR_AID,
    SUPERLINK_NODE_ID,
    TRANSPORT_TYPE_GRPC_RERE,
)
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLWR_IN_MEMORY_DB_NAME,
    NOOP_FEDERATION_ID,
    TaskType,
)
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import NoObjectInStoreError
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.auth_plugin import NoOpControlAuthnPlugin
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan
from flwr.superlink.config_loader import SuperLinkLifespanConfig
from flwr.superlink.grid import InMemoryGrid
from flwr.superlink.main import create_app

from fedvrl.errors import MalformedMessage, RunError

KEY_HEADER = FLEET_HTTP_PUBLIC_KEY_HEADER.encode()
PULL, HEARTBEAT, LEAVE = (
    f"/v1/fleet/{name}" for name in ("pull-messages", "send-node-heartbeat", "deactivate-node")
)
FLEET_ROUTES = frozenset([PULL, HEARTBEAT, LEAVE]) | {
    f"/v1/fleet/{name}"
    for name in (
        "activate-node",
        "get-run",
        "get-fab",
        "push-messages",
        "pull-object",
        "push-object",
        "confirm-message-received",
    )
}
"""All that a registered node needs. Nodes cannot register or unregister themselves."""

BUNDLE: Mapping[str, str] = {
    "pyproject.toml": """
        project = { name = "fedvrl", version = "1.0.0" }
        tool.flwr.app.publisher = "fedvrl"
        tool.flwr.app.components = { serverapp = "unused:app", clientapp = "unused:app" }
    """
}
"""Flower wants an app bundle for each run. This one holds no code, and no party would run any."""

_POLL_SECONDS = 0.01


class SuperLink:
    """The SuperLink's web app with node authentication on, and one run that lasts as long."""

    def __init__(self) -> None:
        logging.getLogger("flwr").setLevel(logging.CRITICAL)
        self.app = create_app(_configuration(), SuperLinkLifespan)
        state = self.app.state.linkstate_factory.state()
        assert isinstance(state, InMemoryLinkState)
        self.state = state
        bundle = state.store_fab(Fab("", _zipped(BUNDLE), {}))
        run_id = state.create_run(
            *("fedvrl/fedvrl", "1.0.0", bundle, {}),
            *(NOOP_FEDERATION_ID, None, NOOP_FLWR_AID, TaskType.SERVER_APP),
        )
        task_id = state.get_run_info(run_ids=[run_id])[0].primary_task_id
        assert task_id is not None
        state.claim_task(task_id)
        state.activate_task(task_id)
        # The task is this very process, so it needs no heartbeat.
        state.task_token_store[task_id].active_until = datetime.max.replace(tzinfo=UTC)
        TaskIdentity.task_id, TaskIdentity.run_id = task_id, run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self.grid = FleetGrid(self)
        self.grid.set_run(state.get_run_info(run_ids=[run_id])[0])

    def register(self, public_key: bytes) -> int:
        return self.state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, public_key, 0)

    def sign_out(self, node: int) -> None:
        """Let a node that vanished sign in again."""
        self.state.deactivate_node(node)

    def has_mail(self, node: int) -> bool:
        return any(not sent.metadata.delivered_at for sent in self._sent_to(node))

    def lost_mail(self, node: int, asked_at: float) -> bool:
        """Whether a node asked for more, at this Unix time, with a message still unanswered."""
        with self.state.lock:
            return any(
                datetime.fromisoformat(sent.metadata.delivered_at).timestamp() < asked_at
                and not self.grid.has_whole_reply(sent.metadata.message_id)
                for sent in self._sent_to(node)
                if sent.metadata.delivered_at
            )

    def _sent_to(self, node: int) -> list[Message]:
        waiting = list(self.state.message_ins_store.values())
        return [message for message in waiting if message.metadata.dst_node_id == node]


class FleetGrid(InMemoryGrid):
    """A Grid over the SuperLink's state, whose messages go to real nodes in 5 MiB objects."""

    state: InMemoryLinkState

    def __init__(self, link: SuperLink) -> None:
        super().__init__(link.app.state.linkstate_factory, _POLL_SECONDS)
        self.closed = False
        self._store = self.state.object_store

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        envelopes = []
        with no_object_id_recompute():
            for message in messages:
                vars(message.metadata).update(
                    _run_id=self.run.run_id, _src_node_id=self.node.node_id
                )
                vars(message.metadata).update(_message_id=message.object_id)
                missing = self._store.preregister(self.run.run_id, get_object_tree(message))
                objects = get_all_nested_objects(message)
                for object_id in missing:
                    self._store.put(object_id, objects[object_id].deflate())
                envelopes.append(remove_content_from_message(message))
        # Only now may nodes fetch, and so delete, objects that several messages share.
        for envelope in envelopes:
            # The coordinator decides who is missing, by its own time-out and not by Flower's.
            node = envelope.metadata.dst_node_id
            self.state.acknowledge_node_heartbeat(node, HEARTBEAT_MAX_INTERVAL)
            if not self.state.store_message_ins(envelope):
                raise RunError("The SuperLink did not accept a message for a party.")
        return [envelope.metadata.message_id for envelope in envelopes]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """The replies that have arrived whole."""
        if self.closed:
            raise RunError("The coordinator has stopped.")
        return [self._take_reply(sent) for sent in list(message_ids) if self.has_whole_reply(sent)]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        due, replies = set(self.push_messages(messages)), list[Message]()
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while due and time.monotonic() < deadline:
            time.sleep(self.pull_interval)
            replies += self.pull_messages(due)
            due -= {reply.metadata.reply_to_message_id for reply in replies}
        return replies

    def has_whole_reply(self, sent: str) -> bool:
        with self.state.lock:
            reply = self.state.message_ins_id_to_message_res_id.get(sent)
            try:
                return reply is not None and all(map(self._store.get, self._objects_of(reply)))
            except NoObjectInStoreError:
                return False

    def _objects_of(self, message_id: str) -> list[str]:
        tree = self._store.get_object_tree(message_id)
        return [node.object_id for node in iterate_object_tree(tree)]

    def _take_reply(self, sent: str) -> Message:
        with self.state.lock:
            reply_id = self.state.message_ins_id_to_message_res_id[sent]
            envelope = self.state.message_res_store[reply_id]
            contents = {key: self._store.get(key) or b"" for key in self._objects_of(reply_id)}
            self.state.delete_messages({sent})
            self._store.delete(reply_id)
        try:
            reply = inflate_object_from_contents(reply_id, contents)
        except Exception:
            reply = None
        if not isinstance(reply, Message):
            raise MalformedMessage("A party's reply is no Flower message.")
        # The SuperLink checked the envelope's sender and addressee, not those written inside.
        reply.__dict__["_metadata"] = envelope.metadata
        return reply


def _configuration() -> SuperLinkLifespanConfig:
    return SuperLinkLifespanConfig(
        enable_supernode_auth=True,
        database=FLWR_IN_MEMORY_DB_NAME,  # so that no message is ever written to disk
        isolation=ISOLATION_MODE_PROCESS,  # so that it starts no process to run bundles
        runtime_dependency_install=False,
        authn_plugin=NoOpControlAuthnPlugin(),
        fleet_api_type=TRANSPORT_TYPE_GRPC_RERE,
        simulation=False,
        insecure=False,
        enable_event_log=False,
        host="",
        port=0,
        control_address="",
        health_server_address=None,
        fleet_api_address=None,
        certificates=None,
        ssl_ca_certfile=None,
        ssl_certfile=None,
        ssl_keyfile=None,
        superexec_auth_secret=None,
        event_log_plugin=None,
        fleet_event_log_plugin=None,
        artifact_provider=None,
    )


def _zipped(files: Mapping[str, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()
