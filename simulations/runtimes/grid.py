"""A Flower Grid whose nodes live in this process."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy

from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from strategies.hosting.flower import StandaloneGrid

Tap = Callable[[Message], None]


class InProcessGrid(StandaloneGrid):
    """Each node has its own app and context, and only bytes cross between the roles.

    ``tap`` sees every message as it crosses, in both directions.
    """

    def __init__(self, apps: Mapping[int, ClientApp], tap: Tap | None = None) -> None:
        super().__init__(apps)
        self._nodes = {
            node: (app, Context(1, node, {}, RecordDict(), {})) for node, app in apps.items()
        }
        self._tap = tap
        self._replies: dict[str, Message] = {}

    def send(self, message: Message, message_id: str) -> None:
        app, context = self._nodes[message.metadata.dst_node_id]
        self._replies[message_id] = self._cross(app(self._cross(message), context))

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(sent) for sent in message_ids if sent in self._replies]

    def _cross(self, message: Message) -> Message:
        """A new message that shares nothing with the old but its immutable bytes."""
        content = RecordDict()
        # Flower's view ``array_records`` is a reference cycle, which would keep the bytes alive.
        for name, record in message.content.items():
            if isinstance(record, ArrayRecord):
                content[name] = ArrayRecord(
                    {k: Array(a.dtype, a.shape, a.stype, bytes(a.data)) for k, a in record.items()}
                )
        crossed = Message(content=content, metadata=copy(message.metadata))  # type: ignore[call-overload]
        if self._tap:
            self._tap(crossed)
        return crossed  # type: ignore[no-any-return]
