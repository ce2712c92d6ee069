"""A Flower Grid with one Ray actor for each node. Import it inside ``ray_home``."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import ray
from flwr.app import Context, Message, RecordDict

from clients.app import party_app
from clients.hosting.flower import ResidentNode
from fedvrl.errors import RunError
from simulations.runtimes.nodes import resident_party
from strategies.hosting.flower import FIRST_NODE, StandaloneGrid, envelope, reply_from, to_objects


class RayNode(ResidentNode):
    def __init__(self, run_id: int, node_id: int) -> None:
        context = Context(run_id, node_id, {}, RecordDict(), {})
        super().__init__(party_app(resident_party), context)


class RayGrid(StandaloneGrid):
    """A node keeps its process for the whole run, and shares it with no other."""

    def __init__(self, run_id: int, size: int) -> None:
        super().__init__()
        actor = ray.remote(num_cpus=0)(RayNode)  # there may be more parties than cores
        self._actors = {n: actor.remote(run_id, n) for n in range(FIRST_NODE, FIRST_NODE + size)}
        self._ids = map(str, count(1))
        self._due: dict[str, tuple[Any, Message]] = {}

    def get_node_ids(self) -> list[int]:
        return list(self._actors)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            ids.append(next(self._ids))
            reply = self._actors[message.metadata.dst_node_id].answer.remote(to_objects(message))
            self._due[ids[-1]] = reply, envelope(message, ids[-1])
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits for them all, since Ray reports a node that has died."""
        due = [self._due.pop(sent) for sent in message_ids]
        try:
            return [reply_from(ray.get(reply), sent) for reply, sent in due]
        except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
            raise RunError(
                "A party's process on Ray was killed, perhaps for want of memory. "
                "The local runtime needs less."
            ) from None
