"""Trying a comparison's methods in turn, in a simulation and on real nodes alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from fedvrl.errors import InputError, PublicInputError
from fedvrl.evaluation.results import Evaluation, MethodResult
from fedvrl.methods import Method, choose_engine, method_named
from fedvrl.plan import plan
from fedvrl.privacy.disclosure import Entry
from fedvrl.results import Results
from fedvrl.study.definition import Study
from strategies.base import ProtocolStrategy
from strategies.outcome import Outcome
from strategies.protocols.models import Trained
from strategies.rounds import T
from strategies.training import TrainingStrategy, strategy_for


class Runtime(Protocol):
    """A study's parties, wherever they run."""

    def run(self, strategy: ProtocolStrategy[T]) -> Outcome[T]: ...


class Trials:
    """A method that the study cannot support is skipped. Any other failure ends the comparison.

    ``stopped`` has what each skipped method's run had sent by then.
    """

    def __init__(self, study: Study, engine: str, parties: Runtime) -> None:
        self.study, self.engine, self.parties = study, choose_engine(engine), parties
        self.skipped: dict[str, InputError] = {}
        self.stopped: dict[str, Sequence[Entry]] = {}

    def attempt(self, method: Method, work: Callable[[Method], T]) -> T | None:
        """What ``work`` gives for the method, or None if that is skipped."""
        try:
            plan(self.study, method, self.engine)
            return work(method)
        except InputError as error:
            self.skipped[method.name] = error.with_traceback(None)
            return None

    def train(self, method: Method) -> tuple[TrainingStrategy, Outcome[Trained]]:
        strategy = strategy_for(self.study, method.name, self.engine.name)
        try:
            return strategy, self.parties.run(strategy)
        except InputError:
            self.stopped[method.name] = strategy.transcript
            raise

    def results(
        self,
        methods: Mapping[str, MethodResult],
        evaluation: Evaluation | str,
        notes: Sequence[str],
        **fields: Any,
    ) -> Results:
        """``Results.assemble``, with the methods that were skipped or ran on another engine."""
        engines = {n: plan(self.study, method_named(n), self.engine).engine for n in methods}
        stand_ins = [
            f"{name} ran on the {used.name} engine: {self.engine.name} cannot serve it."
            for name, used in engines.items()
            if used is not self.engine and len(self.study.names) > 2  # two need no more trust
        ]
        return Results.assemble(
            self.study,
            methods,
            evaluation,
            (*stand_ins, *notes),
            skipped={name: str(error) for name, error in self.skipped.items()},
            private_reasons=tuple(
                n for n, error in self.skipped.items() if not isinstance(error, PublicInputError)
            ),
            engine=self.engine.name,
            **fields,
        )
