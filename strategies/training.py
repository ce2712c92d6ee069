"""What all training strategies share, and which of them trains each federated method."""

from abc import abstractmethod
from typing import ClassVar

from fedvrl.lazy import load_all
from fedvrl.messages.models import DeliverModel
from fedvrl.methods import Method, choose, choose_federated, register
from fedvrl.study import Study
from strategies.base import ProtocolStrategy
from strategies.protocols.models import Trained, deliver_model
from strategies.rounds import Protocol, Run

_strategies: dict[Method, type["TrainingStrategy"]] = {}


class TrainingStrategy(ProtocolStrategy[Trained]):
    """A subclass that lists ``methods`` registers them, and is from then on their strategy."""

    methods: ClassVar[tuple[Method, ...]]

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

    def protocol(self, run: Run) -> Protocol[Trained]:
        run.warn(*run.plan.warnings)
        trained = yield from self.train(run)
        if DeliverModel.serving.is_part_of(run.plan):  # else each party has its part by now
            yield from deliver_model(run, trained)
        return trained


def strategy_for(study: Study, method: str, engine: str = "paillier") -> TrainingStrategy:
    """The strategy that trains a federated method."""
    load_all("strategies.methods")
    return _strategies[choose_federated(method)](study, method, engine)
