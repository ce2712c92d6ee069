"""A strategy class of the user's own, as a method."""

import re
from dataclasses import replace

from fedvrl.errors import InputError
from strategies.training import TrainingStrategy


def name_of(strategy: object) -> str:
    """The method that ``strategy`` trains.

    A class that lists no ``methods`` of its own is named after itself, and asks of the parties
    what its parent does. Defining it again, as in a notebook, replaces it.
    """
    if not (
        isinstance(strategy, type)
        and issubclass(strategy, TrainingStrategy)
        and hasattr(strategy, "methods")
    ):
        raise InputError(
            f"A method is a name or a strategy class, and {strategy!r:.60} is neither. Give the "
            "class itself: a subclass of LinkedStrategy, or a TrainingStrategy that lists methods."
        )
    record = strategy.methods[0]
    if "methods" not in vars(strategy):
        words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", strategy.__name__)
        name = "-".join(words).lower()[:30] or "own"
        meaning = f"A strategy of the user's own, built on {record.name}."
        record = replace(
            record, name=name, title=strategy.__name__, meaning=meaning, by_default=False
        )
        try:
            type(strategy.__name__, (strategy,), {"methods": (record,)})  # which registers it
        except ValueError:
            raise InputError(
                f'There is already a method "{name}". Rename {strategy.__name__}.'
            ) from None
    return record.name
