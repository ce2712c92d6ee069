"""What all training strategies share, and which of them trains each federated method."""

from abc import abstractmethod
from typing import ClassVar

from fedvrl.lazy import load_all
from fedvrl.methods import Method, Need, choose, choose_engine, choose_federated, register
from fedvrl.study import Study
from fedvrl.two_party import rules
from strategies.base import ProtocolStrategy
from strategies.protocols.model import Trained, deliver_model
from strategies.rounds import Protocol, Run

_strategies: dict[tuple[Method, bool], type["TrainingStrategy"]] = {}


class TrainingStrategy(ProtocolStrategy[Trained]):
    """A subclass that lists ``methods`` registers them, and is from then on their strategy."""

    methods: ClassVar[tuple[Method, ...]]
    between_two: ClassVar[bool] = False
    """Whether it is their strategy for studies whose lead is the coordinator."""

    def __init_subclass__(cls) -> None:
        for method in vars(cls).get("methods", ()):
            _strategies[register(method), cls.between_two] = cls

    def __init__(self, study: Study, method: str | None = None, engine: str = "paillier") -> None:
        own = [known.name for known in self.methods]
        super().__init__(study, choose(method or own[0], own, "method"), engine)
        study.require_label()
        choose_federated(self.method).check_serves(study.task)
        rules.require_allowed(study, choose_federated(self.method), choose_engine(engine))

    @abstractmethod
    def train(self, run: Run) -> Protocol[Trained]:
        """The rounds from the greeting to the model."""

    def protocol(self, run: Run) -> Protocol[Trained]:
        if run.study.weight and not run.method.weighs:
            run.warn(
                f'{run.method.name} trains without "{run.study.weight}". Its scores describe the '
                "rows as sampled, and can be far too high or low for the population, and beside "
                "those of the unlinked rows. Recalibrate them, or choose linked or linked-trees."
            )
        trained = yield from self.train(run)
        yield from deliver_model(run, trained)
        return trained


def strategy_for(study: Study, method: str, engine: str = "paillier") -> TrainingStrategy:
    """The strategy that trains a federated method."""
    load_all("strategies.methods")
    record = choose_federated(method)
    two = Need.OBLIVIOUS in record.needs and rules.between_two(study, choose_engine(engine))
    return _strategies[record, two](study, method, engine)
