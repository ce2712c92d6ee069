"""What all training strategies share, and which of them trains each federated method."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

from fedvrl.errors import InputError
from fedvrl.lazy import load_all
from fedvrl.linkage.links import Links
from fedvrl.messages.models import DeliverModel
from fedvrl.methods import Engine, Method, choose, choose_federated, choose_methods, register
from fedvrl.study import Study
from strategies.base import ProtocolStrategy
from strategies.index import Index
from strategies.protocols.models import Trained, deliver_model
from strategies.rounds import Protocol, Run

_strategies: dict[Method, type["TrainingStrategy"]] = {}


class TrainingStrategy(ProtocolStrategy[Trained]):
    """A subclass that lists ``methods`` registers them, and is from then on their strategy.

    Scoring adds up the partners' masked words. A model that needs more overrides ``score``, and
    names the ``scoring_engine`` that this takes.
    """

    methods: ClassVar[tuple[Method, ...]]
    scoring_engine: ClassVar[Engine | None] = None

    def __init_subclass__(cls) -> None:
        for method in vars(cls).get("methods", ()):
            _strategies[register(method)] = cls

    def __init__(self, study: Study, method: str | None = None, engine: str = "paillier") -> None:
        own = [known.name for known in self.methods]
        study.require_label()
        super().__init__(study, choose(method or own[0], own, "method"), engine)

    @abstractmethod
    def train(self, run: Run) -> Protocol[Trained]:
        """The rounds from the greeting to the model."""

    @staticmethod
    def require_room(run: Run, index: Index, rows: int) -> None:
        """Refuse more ``rows`` than ``score`` can hold, before any partner is charged for them."""

    @staticmethod
    def score(run: Run, index: Index, links: Links) -> Protocol[None]:
        """The model's own rounds in a scoring run, once the rows are linked."""
        yield from ()

    def protocol(self, run: Run) -> Protocol[Trained]:
        trained = yield from self.train(run)
        if DeliverModel.serving.is_part_of(run.plan):  # else each party has its part by now
            yield from deliver_model(run, trained)
        return trained


def strategy_for(study: Study, method: str, engine: str = "paillier") -> TrainingStrategy:
    """The strategy that trains a federated method."""
    return strategy_class(method)(study, method, engine)


def strategy_class(method: str) -> type[TrainingStrategy]:
    load_all("strategies.methods")
    return _strategies[choose_federated(method)]


Methods = str | Iterable[str | type[TrainingStrategy]] | None


def method_names(methods: Methods) -> tuple[str, ...]:
    """Those of a comparison, from text, or from names and classes. None is the default."""
    given = [methods] if isinstance(methods, type) else methods
    if given is None or isinstance(given, str):
        return tuple(method.name for method in choose_methods(given))
    return method_names(",".join(m if isinstance(m, str) else name_of(m) for m in given))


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
