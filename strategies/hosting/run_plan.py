"""What one run of the coordinator does: train some methods, evaluate them, score new rows."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedvrl import progress
from fedvrl.deployment import DEFAULT_METHODS
from fedvrl.errors import InputError, PublicInputError, Refusal
from fedvrl.evaluation.results import MethodResult
from fedvrl.messages.evaluation import HeldOutFigures
from fedvrl.messages.models import Holdings, KeepModels, RollCall
from fedvrl.methods import choose_engine, choose_methods, method_named, values_columns
from fedvrl.privacy.disclosure import Entry
from fedvrl.results import Results
from fedvrl.study import Study
from strategies.hosting.journal import Finished, Journal
from strategies.hosting.parties import Parties
from strategies.hosting.reporting import in_view_of, may_have_sent_data
from strategies.protocols.housekeeping import unfinished_changes
from strategies.scoring import EvaluationStrategy, ScoringStrategy
from strategies.trials import Trials

log = logging.getLogger("fedvrl.coordinator")


@dataclass(frozen=True)
class RunPlan:
    """``score`` names the method whose model scores the lead's new rows, after any training."""

    study: Study
    methods: tuple[str, ...]
    engine: str = "paillier"
    score: str | None = None
    value: str = "parties"

    @classmethod
    def of(
        cls,
        study: Study,
        methods: str | Iterable[str],
        engine: str,
        score: str | None = None,
        value: str = "parties",
    ) -> Self:
        """Check the choices, before anyone is kept waiting."""
        study.require_label()
        values_columns(value)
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
        return cls(study, tuple(method.name for method in chosen), engine, score, value)

    @classmethod
    def asked(
        cls,
        study: Study,
        methods: str | None,
        engine: str | None,
        score: str | None,
        value: str | None = None,
    ) -> Self:
        """With the defaults of a coordinator's options."""
        methods = methods or ("" if score else DEFAULT_METHODS)
        return cls.of(study, methods, engine or cls.engine, score, value or cls.value)

    def journal(self, folder: Path | None) -> Journal:
        return Journal(
            folder, self.study.digest(), self.engine, self.methods, self.study.linkage.method
        )

    @property
    def roll_call(self) -> RollCall:
        digest = self.study.digest()
        return RollCall(study=digest, trains=bool(self.methods), scores=bool(self.score))

    def follow(
        self,
        parties: Parties,
        journal: Journal | None = None,
        holdings: Mapping[str, Holdings] | None = None,
    ) -> Results:
        """A method that the study cannot support is skipped. A party's refusal ends the run."""
        journal = journal or self.journal(None)
        holdings = holdings or parties.ask_all(self.roll_call)
        journal.resume(holdings)
        resumed = {name: done.run for name, done in journal.finished.items()}
        if resumed or any(party.pending for party in holdings.values()):
            self._keep(parties, unfinished_changes(holdings) | resumed)
        if (results := journal.evaluated) is None:
            trials = Trials(self.study, self.engine, parties)
            self._train(trials, parties, journal)
            trained = {name: done.result for name, done in journal.finished.items()}
            results = self._evaluate(trials, trained)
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
            results = self._as_linked(
                results.model_copy(update=changes), scored.facts.get("linker")
            )
        for done in journal.finished.values():
            results = self._as_linked(results, (done.result.linkage or {}).get("method"))
        return results

    def _as_linked(self, results: Results, linker: str | None) -> Results:
        """The privacy sheet must name the linker of a model that an earlier release trained."""
        if linker in (None, self.study.linkage.method):
            return results
        agreed = self.study.replace(linkage={"method": linker}).agreed()
        return results.model_copy(update={"study": agreed})

    def _train(self, trials: Trials, parties: Parties, journal: Journal) -> None:
        """Each model is put into use as soon as it is trained. If none can be, that is an error."""
        federated = [method for method in map(method_named, self.methods) if method.federated]
        for method in [method for method in federated if method.name not in journal.finished]:
            name = method.name
            with progress.step(f"Training {name}"):
                trained = trials.attempt(method, trials.train)
            if trained:
                _, outcome = trained
                journal.finished[name] = Finished(run=outcome.run_id, result=outcome.result(None))
                journal.write()
                self._keep(parties, {name: outcome.run_id})
            elif len(trials.skipped) == len(federated):
                raise trials.skipped[name]
            else:
                log.warning("Skipped %s: %s", name, trials.skipped[name])

    def _keep(self, parties: Parties, runs: dict[str, str]) -> None:
        parties.ask_all(KeepModels(study=self.study.digest(), runs=runs))

    def _evaluate(self, trials: Trials, trained: dict[str, MethodResult]) -> Results:
        """Parties may refuse this, and their models are no worse for it."""
        wanted, outcome = [method for method in self.methods if method not in trials.skipped], None
        why = "No rows are held out: set holdout in the study."
        scoring: tuple[Entry, ...] = ()
        if wanted and (self.study.holdout or self.study.holdout_from):
            strategy = EvaluationStrategy(self.study, wanted, self.value)
            try:
                with progress.step("Measuring on the held-out rows"):
                    outcome = trials.parties.run(strategy)
                scoring = outcome.transcript
            except (Refusal, InputError) as error:
                why = str(error)
                log.warning("The models were not evaluated. %s", why)
                if any(may_have_sent_data(name, strategy.transcript) for name in self.study.names):
                    scoring = trials.stopped[strategy.method] = tuple(strategy.transcript)
        trained = {name: in_view_of(trials.stopped, result) for name, result in trained.items()}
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
        if self.study.evaluation is not None:
            notes.append("The evaluation table is for simulations, and was not used.")
        trials.skipped |= {n: PublicInputError(r) for n, r in unscored.items() if n not in methods}
        return trials.results(
            methods,
            figures.evaluation or (why if wanted else "Nothing was trained."),
            (*notes, *(outcome.warnings if outcome else ())),
            runtime="nodes",
            scoring=scoring,
            leaks=figures.leaks,
        )
