"""All of Flower's internals that a party's side uses: messages as bytes."""

from collections.abc import Callable

from flwr.app import Context, Message, RecordDict
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents

from fedvrl.deployment.channel import Objects
from fedvrl.errors import MalformedMessage


class ResidentNode:
    """Runs one installed ClientApp for as long as it lives. It takes no bundle, and so no code."""

    def __init__(
        self, app: Callable[[Message, Context], Message], context: Context | None = None
    ) -> None:
        self._app, self._context = app, context or Context(1, 0, {}, RecordDict(), {})

    def answer(self, objects: Objects) -> Objects:
        """In both directions the message itself is the last of its objects."""
        try:
            message = inflate_object_from_contents(next(reversed(objects)), objects)
        except MemoryError:
            raise
        except Exception:
            message = None
        if not isinstance(message, Message):
            raise MalformedMessage("The coordinator's request is no Flower message.")
        reply = self._app(message, self._context)
        with no_object_id_recompute():
            return {name: part.deflate() for name, part in get_all_nested_objects(reply).items()}
