"""What one sitting of the coordinator does: train some methods, evaluate them, score new rows."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from fedvrl import progress
from fedvrl.errors import InputError, Refusal
from fedvrl.evaluation.results import MethodResult, PartySummary, Results
from fedvrl.evaluation.verdict import Verdict, decide
from fedvrl.messages.model import DeliverModel
from fedvrl.messages.payload import kind_of
from fedvrl.methods import ENGINES, FEDERATED, LINKAGE_FREE, METHODS, choose, choose_methods
from fedvrl.study import Study
from strategies.base import Outcome
from strategies.choice import strategy_for
from strategies.hosting.coordinator import Coordinator
from strategies.scoring import EvaluationStrategy, ScoringStrategy
from strategies.training import Trained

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
        chosen = choose_methods(methods, METHODS) if methods or not score else ()
        if "ideal" in chosen:
            raise InputError("ideal needs everybody's rows, so only fedvrl compare can run it.")
        if choose(engine, ENGINES, "engine") == "clear":
            raise InputError(
                'The "clear" engine protects nothing, so real parties refuse it. '
                "Use paillier or shares."
            )
        if score:
            ScoringStrategy(study, score)  # refuses a study whose rows cannot be linked
        return cls(study, chosen, engine, score)

    def follow(self, coordinator: Coordinator) -> Results:
        """A method that the study cannot support is skipped. A party's refusal ends the sitting."""
        trained, skipped = self._train(coordinator)
        results = Results(
            verdict=Verdict(answer="cannot tell", method=None, reason="Nothing was trained."),
            methods={name: outcome.result(None) for name, outcome in trained.items()},
            skipped=skipped,
            parties={
                name: PartySummary(labels=self.study.parties[name].labels)
                for name in self.study.names
            },
            evaluation=None,
            study=self.study.agreed(),
            engine=self.engine,
            runtime="nodes",
        )
        if self.methods:
            results = self._evaluate(coordinator, results)
        if self.score:
            with progress.step(f"Scoring with the {self.score} model"):
                scored = coordinator.run(ScoringStrategy(self.study, model=self.score))
            note = f"{self.study.lead} has its scores; {scored.value:,} of its rows were linked."
            results = _after_scoring(results, scored, note)
        return results

    def _train(
        self, coordinator: Coordinator
    ) -> tuple[dict[str, Outcome[Trained]], dict[str, str]]:
        trained, skipped = {}, {}
        federated = [method for method in self.methods if method in FEDERATED]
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
                if len(skipped) == len(federated) or kind_of(DeliverModel) in sent:
                    raise
                log.warning("Skipped %s: %s", method, error)
        return trained, skipped

    def _evaluate(self, coordinator: Coordinator, results: Results) -> Results:
        """Parties may refuse this, and their models are no worse for it."""
        wanted = [method for method in self.methods if method not in results.skipped]
        if not (self.study.holdout or self.study.holdout_from):
            return _unevaluated(results, wanted, "No rows are held out: set holdout in the study.")
        try:
            with progress.step("Scoring the held-out rows"):
                outcome = coordinator.run(EvaluationStrategy(self.study, wanted))
        except (Refusal, InputError) as error:
            log.warning("The models were not evaluated. %s", error)
            return _unevaluated(results, wanted, str(error))
        found, scored = outcome.value.qualities, outcome.value.evaluation
        if scored is None:
            why = " ".join(dict.fromkeys(outcome.value.skipped.values()))
            return _after_scoring(_unevaluated(results, wanted, why), outcome)
        methods = {
            name: MethodResult(
                **{**dict(results.methods.get(name) or {}), **dict(found.get(name) or {})}
            )
            for name in wanted
            if name in found or name in results.methods
        }
        rarer = min(scored.positives, scored.rows - scored.positives)
        unscored = outcome.value.skipped
        notes = [
            f"{name} was not evaluated. {unscored[name]}" for name in unscored if name in methods
        ]
        if scored.joined_by == "linkage":
            notes.append("The held-out rows were joined by the linkage, errors and all.")
        if set(found) & set(LINKAGE_FREE):
            notes += [
                "A linkage-free model needs a person's columns from every party to score them.",
                "Only the lead withheld held-out people, which flatters the rado methods a little.",
            ]
        changes = {
            "verdict": decide(found, self.study.lead, rarer),
            "methods": methods,
            "skipped": results.skipped
            | {k: why for k, why in unscored.items() if k not in methods},
            "evaluation": scored,
        }
        return _after_scoring(results.model_copy(update=changes), outcome, *notes)


def _unevaluated(results: Results, wanted: list[str], why: str) -> Results:
    verdict = Verdict(answer="cannot tell", method=None, reason=f"Nothing was evaluated. {why}")
    baselines = {name: why for name in wanted if name not in FEDERATED}
    return results.model_copy(update={"verdict": verdict, "skipped": results.skipped | baselines})


def _after_scoring(results: Results, outcome: Outcome[Any], *notes: str) -> Results:
    changes = {
        "scoring": (*results.scoring, *outcome.transcript),
        "notes": (*results.notes, *notes, *outcome.warnings),
    }
    return results.model_copy(update=changes)
