"""A Flower Grid whose nodes are the parties that connect to the coordinator's server."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from flwr.app import Message

from fedvrl.deployment.channel import Channel, Objects
from fedvrl.errors import RunError
from strategies.hosting.flower import FIRST_NODE, StandaloneGrid, envelope, reply_from, to_objects


@dataclass
class Mailbox:
    """The coordinator's end of one node's channel.

    ``unanswered`` has the ids of the node's messages, which it answers in order. Each of
    ``listeners`` is called, from any thread, when there is news for the node.
    """

    channel: Channel = field(default_factory=Channel)
    unanswered: deque[str] = field(default_factory=deque)
    listeners: set[Callable[[], object]] = field(default_factory=set)

    def notify(self) -> None:
        for listener in self.listeners.copy():
            listener()


class NetworkGrid(StandaloneGrid):
    """Messages stay in memory, each until its receiver has confirmed it."""

    def __init__(self, size: int) -> None:
        super().__init__(range(FIRST_NODE, FIRST_NODE + size))
        self.mailboxes = {node: Mailbox() for node in self.get_node_ids()}
        self.closed = False
        self._sent: dict[str, Message] = {}
        self._replies: dict[str, Objects] = {}
        self._changed = threading.Condition()

    def send(self, message: Message, message_id: str) -> None:
        self._sent[message_id] = envelope(message, message_id)
        mailbox = self.mailboxes[message.metadata.dst_node_id]
        mailbox.unanswered.append(message_id)
        mailbox.channel.post(to_objects(message))
        mailbox.notify()

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        if self.closed:
            raise RunError("The coordinator has stopped.")
        return [
            reply_from(self._replies.pop(sent), self._sent.pop(sent))
            for sent in message_ids
            if sent in self._replies
        ]

    def wait_for_replies(self, message_ids: list[str], timeout: float | None) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self.closed or self._replies.keys() >= set(message_ids), timeout
            )

    def accept(self, node: int, packet: bytes) -> None:
        mailbox = self.mailboxes[node]
        reply = mailbox.channel.accept(packet, expecting=bool(mailbox.unanswered))
        if reply is not None:
            with self._changed:
                self._replies[mailbox.unanswered.popleft()] = reply
                self._changed.notify_all()

    def serve(self, node: int, answer: Callable[[Objects], Objects]) -> None:
        """Be that node in this process, until the grid is closed."""
        mailbox, own, news = self.mailboxes[node], Channel(), threading.Event()
        mailbox.listeners.add(news.set)
        while not self.closed:
            self.accept(node, own.packet())
            if (message := own.accept(mailbox.channel.packet())) is not None:
                own.post(answer(message))
            elif own.is_idle and mailbox.channel.is_idle:
                news.wait()
                news.clear()

    def close(self) -> None:
        with self._changed:
            self.closed = True
            self._changed.notify_all()
        for mailbox in self.mailboxes.values():
            mailbox.notify()
