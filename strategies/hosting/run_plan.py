"""What one run of the coordinator does: train some methods, evaluate them, score new rows."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from fedvrl import progress
from fedvrl.errors import InputError, Refusal
from fedvrl.evaluation.results import MethodResult
from fedvrl.messages.model import DeliverModel
from fedvrl.messages.scoring import HeldOutFigures
from fedvrl.methods import choose_engine, choose_methods, method_named
from fedvrl.results import Results
from fedvrl.study import Study
from strategies.base import Outcome
from strategies.hosting.coordinator import Coordinator
from strategies.protocols.model import Trained
from strategies.scoring import EvaluationStrategy, ScoringStrategy
from strategies.training import strategy_for

log = logging.getLogger("fedvrl.coordinator")


@dataclass(frozen=True)
class RunPlan:
    """``score`` names the method whose model scores the lead's new rows, after any training."""

    study: Study
    methods: tuple[str, ...]
    engine: str = "paillier"
    score: str | None = None

    @classmethod
    def of(
        cls, study: Study, methods: str | Iterable[str], engine: str, score: str | None = None
    ) -> Self:
        """Check the choices, before anyone is kept waiting."""
        chosen = choose_methods(methods) if methods or not score else ()
        for method in chosen:
            if method.ideal:
                raise InputError(
                    f"{method.name} needs everybody's rows, so only fedvrl compare can run it."
                )
        if not choose_engine(engine).protects:
            raise InputError(
                f'The "{engine}" engine protects nothing, so real parties refuse it. '
                "Use paillier or shares."
            )
        if score:
            ScoringStrategy(study, score)  # refuses a study whose rows cannot be linked
        return cls(study, tuple(method.name for method in chosen), engine, score)

    def follow(self, coordinator: Coordinator) -> Results:
        """A method that the study cannot support is skipped. A party's refusal ends the run."""
        trained, skipped = self._train(coordinator)
        results = self._evaluate(coordinator, trained, skipped)
        if self.score:
            with progress.step(f"Scoring with the {self.score} model"):
                scored = coordinator.run(ScoringStrategy(self.study, model=self.score))
            note = f"{self.study.lead} has its scores; {scored.value:,} of its rows were linked."
            changes = {
                "scoring": (*results.scoring, *scored.transcript),
                "notes": (*results.notes, note, *scored.warnings),
            }
            results = results.model_copy(update=changes)
        return results

    def _train(
        self, coordinator: Coordinator
    ) -> tuple[dict[str, Outcome[Trained]], dict[str, str]]:
        trained, skipped = {}, {}
        federated = [method for method in self.methods if method_named(method).federated]
        for method in federated:
            strategy = None
            try:
                strategy = strategy_for(self.study, method, self.engine)
                with progress.step(f"Training {method}"):
                    trained[method] = coordinator.run(strategy)
            except InputError as error:
                skipped[method] = str(error)
                # Going on would tell the parties that they all have their parts.
                sent = {entry.kind for entry in strategy.transcript} if strategy else set()
                if len(skipped) == len(federated) or DeliverModel.kind in sent:
                    raise
                log.warning("Skipped %s: %s", method, error)
        return trained, skipped

    def _evaluate(
        self,
        coordinator: Coordinator,
        trained: dict[str, Outcome[Trained]],
        skipped: dict[str, str],
    ) -> Results:
        """Parties may refuse this, and their models are no worse for it."""
        wanted, outcome = [method for method in self.methods if method not in skipped], None
        why = "No rows are held out: set holdout in the study."
        if wanted and (self.study.holdout or self.study.holdout_from):
            try:
                with progress.step("Scoring the held-out rows"):
                    outcome = coordinator.run(EvaluationStrategy(self.study, wanted))
            except (Refusal, InputError) as error:
                log.warning("The models were not evaluated. %s", why := str(error))
        figures = outcome.value if outcome else HeldOutFigures(skipped=dict.fromkeys(wanted, why))
        found, unscored = figures.qualities, figures.skipped
        methods = {
            name: trained[name].result(found.get(name))
            if name in trained
            else MethodResult(**dict(found[name]))
            for name in wanted
            if name in found or name in trained
        }
        why = " ".join(["Nothing was evaluated.", *dict.fromkeys(unscored.values())])
        notes = [
            f"{n} was not evaluated. {unscored[n]}" for n in trained if found and n in unscored
        ]
        if any(method_named(name).linkage_free for name in found):
            notes.append(
                "Only the lead withheld held-out people, which flatters the rado methods a little."
            )
        return Results.assemble(
            self.study,
            methods,
            figures.evaluation or (why if wanted else "Nothing was trained."),
            (*notes, *(outcome.warnings if outcome else ())),
            skipped=skipped | {name: why for name, why in unscored.items() if name not in methods},
            engine=self.engine,
            runtime="nodes",
            scoring=outcome.transcript if outcome else (),
        )
