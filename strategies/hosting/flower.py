"""All of Flower's internals that the coordinator uses: a run's ids, and messages as bytes."""

from abc import abstractmethod
from collections.abc import Iterable
from itertools import count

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
    """A Grid of known ``nodes`` that no SuperLink runs. A subclass says how messages travel."""

    def __init__(self, nodes: Iterable[int]) -> None:
        self._node_ids, self._message_ids = list(nodes), map(str, count(1))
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

    def get_node_ids(self) -> list[int]:
        return list(self._node_ids)

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            ids.append(next(self._message_ids))
            self.send(message, ids[-1])
        return ids

    @abstractmethod
    def send(self, message: Message, message_id: str) -> None:
        """Hand a message to its node, so that ``pull_messages`` finds the reply by this id."""

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        due = list(self.push_messages(messages))
        self.wait_for_replies(due, timeout)
        return list(self.pull_messages(due))

    def wait_for_replies(self, message_ids: list[str], timeout: float | None) -> None:
        """Override this if ``pull_messages`` would return before the nodes have answered."""


def to_objects(message: Message) -> Objects:
    """Serialise a message as Flower does, into objects of which the message is the last."""
    with no_object_id_recompute():
        return {name: part.deflate() for name, part in get_all_nested_objects(message).items()}


def reply_from(objects: Objects, to: Message) -> Message:
    """Deserialise a reply. Its sender and addressee come from ``to``, whatever it claims."""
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
