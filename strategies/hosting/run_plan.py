"""What one run of the coordinator does: train some methods, evaluate them, score new rows."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedvrl import progress
from fedvrl.deployment.defaults import DEFAULT_METHODS
from fedvrl.errors import InputError, Refusal
from fedvrl.evaluation.results import MethodResult
from fedvrl.messages.models import Holdings, KeepModels, RollCall
from fedvrl.messages.scoring import HeldOutFigures
from fedvrl.methods import SCORING, choose_engine, choose_methods, method_named
from fedvrl.privacy.disclosure import Entry
from fedvrl.results import Results
from fedvrl.study import Study
from strategies.hosting.journal import Finished, Journal
from strategies.hosting.parties import Parties
from strategies.hosting.reporting import Stopped, in_view_of, may_have_sent_data
from strategies.protocols.housekeeping import unfinished_changes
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
        study.require_label()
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

    @classmethod
    def asked(
        cls, study: Study, methods: str | None, engine: str | None, score: str | None
    ) -> Self:
        """With the defaults of a coordinator's options."""
        methods = methods or ("" if score else DEFAULT_METHODS)
        return cls.of(study, methods, engine or cls.engine, score)

    def journal(self, folder: Path | None) -> Journal:
        return Journal(folder, self.study.digest(), self.engine, self.methods)

    def follow(
        self,
        parties: Parties,
        journal: Journal | None = None,
        holdings: Mapping[str, Holdings] | None = None,
    ) -> Results:
        """A method that the study cannot support is skipped. A party's refusal ends the run."""
        journal = journal or self.journal(None)
        holdings = holdings or parties.ask_all(RollCall(study=self.study.digest()))
        journal.resume(holdings)
        resumed = {name: done.run for name, done in journal.finished.items()}
        if resumed or any(party.pending for party in holdings.values()):
            self._keep(parties, unfinished_changes(holdings) | resumed)
        if (results := journal.evaluated) is None:
            skipped, stopped = self._train(parties, journal)
            trained = {name: done.result for name, done in journal.finished.items()}
            results = self._evaluate(parties, trained, skipped, stopped)
            if results.evaluation:  # which the partners have paid for
                journal.evaluated = results
                journal.write()
        if self.score:
            with progress.step(f"Scoring with the {self.score} model"):
                scored = parties.run(ScoringStrategy(self.study, model=self.score))
            note = f"{self.study.lead} has its scores; {scored.value:,} of its rows were linked."
            changes = {
                "scoring": (*results.scoring, *scored.transcript),
                "notes": (*results.notes, note, *scored.warnings),
            }
            results = results.model_copy(update=changes)
        return results

    def _train(self, parties: Parties, journal: Journal) -> tuple[dict[str, str], Stopped]:
        """The result says why each skipped method was, and what it had sent."""
        skipped, stopped = {}, Stopped()
        federated = [method for method in self.methods if method_named(method).federated]
        for method in [method for method in federated if method not in journal.finished]:
            strategy = None
            try:
                strategy = strategy_for(self.study, method, self.engine)
                with progress.step(f"Training {method}"):
                    outcome = parties.run(strategy)
            except InputError as error:
                skipped[method] = str(error)
                stopped[method] = strategy.transcript if strategy else ()
                if len(skipped) == len(federated):
                    raise
                log.warning("Skipped %s: %s", method, error)
            else:
                journal.finished[method] = Finished(run=outcome.run_id, result=outcome.result(None))
                journal.write()
                self._keep(parties, {method: outcome.run_id})
        return skipped, stopped

    def _keep(self, parties: Parties, runs: dict[str, str]) -> None:
        parties.ask_all(KeepModels(study=self.study.digest(), runs=runs))

    def _evaluate(
        self,
        parties: Parties,
        trained: dict[str, MethodResult],
        skipped: dict[str, str],
        stopped: Stopped,
    ) -> Results:
        """Parties may refuse this, and their models are no worse for it."""
        wanted, outcome = [method for method in self.methods if method not in skipped], None
        why = "No rows are held out: set holdout in the study."
        scoring: tuple[Entry, ...] = ()
        if wanted and (self.study.holdout or self.study.holdout_from):
            strategy = EvaluationStrategy(self.study, wanted)
            try:
                with progress.step("Scoring the held-out rows"):
                    outcome = parties.run(strategy)
                scoring = outcome.transcript
            except (Refusal, InputError) as error:
                log.warning("The models were not evaluated. %s", why := str(error))
                if any(may_have_sent_data(name, strategy.transcript) for name in self.study.names):
                    scoring = tuple(strategy.transcript)
                    stopped = stopped | {SCORING.name: scoring}
        trained = {name: in_view_of(stopped, result) for name, result in trained.items()}
        figures = outcome.value if outcome else HeldOutFigures(skipped=dict.fromkeys(wanted, why))
        found, unscored = figures.qualities, figures.skipped
        methods = {
            name: MethodResult(**dict(trained.get(name, ())) | dict(found.get(name, ())))
            for name in dict.fromkeys([*wanted, *found])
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
            scoring=scoring,
        )
