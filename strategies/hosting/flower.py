"""All of Flower's internals that the coordinator uses: a run's ids, and messages as bytes."""

from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedvrl.deployment.channel import Objects
from fedvrl.errors import MalformedMessage

FIRST_NODE = 2  # node 1 is Flower's name for the server


class StandaloneGrid(Grid):
    """What a Grid needs when no SuperLink has started its run."""

    def __init__(self) -> None:
        self._run = Run.create_empty(1)
        for name in "task_id", "run_id", "node_id":  # Message() reads these; a runtime sets them
            try:
                getattr(TaskIdentity, name)
            except RuntimeError:
                setattr(TaskIdentity, name, 1)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        due = list(self.push_messages(messages))
        self.wait_for_replies(due, timeout)
        return list(self.pull_messages(due))

    def wait_for_replies(self, message_ids: list[str], timeout: float | None) -> None:
        """For a grid whose nodes answer in their own time."""


def to_objects(message: Message) -> Objects:
    """The message itself is the last."""
    with no_object_id_recompute():
        return {name: part.deflate() for name, part in get_all_nested_objects(message).items()}


def reply_from(objects: Objects, to: Message) -> Message:
    """Its sender and addressee are taken from ``to``, whatever is written inside it."""
    try:
        reply = inflate_object_from_contents(next(reversed(objects)), objects)
        assert isinstance(reply, Message)
        if reply.has_error():
            return Message(reply.error, reply_to=to)
        return Message(reply.content, reply_to=to)
    except MemoryError:
        raise
    except Exception:
        raise MalformedMessage("A party's reply is no Flower message.") from None


def envelope(message: Message, message_id: str) -> Message:
    """What a reply needs of ``message``, so that its content can be freed."""
    sent = message.metadata
    empty = Message(RecordDict(), sent.dst_node_id, sent.message_type, group_id=sent.group_id)
    vars(empty.metadata)["_message_id"] = message_id
    return empty
