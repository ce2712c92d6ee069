"""What one run of the coordinator does: train some methods, evaluate them, score new rows."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from fedvrl import progress
from fedvrl.deployment import DEFAULT_METHODS
from fedvrl.errors import InputError, PublicInputError, Refusal
from fedvrl.evaluation.promotion import UNMEASURED
from fedvrl.evaluation.results import MethodResult, RunFacts
from fedvrl.messages.evaluation import HeldOutFigures
from fedvrl.messages.models import Holdings, KeepModels, PrepareModels, RollCall
from fedvrl.methods import choose_engine, choose_methods, method_named, values_columns
from fedvrl.privacy.disclosure import Entry
from fedvrl.results import Results
from fedvrl.study import Study
from fedvrl.versions import named, not_in_use
from strategies.hosting.journal import Finished, Journal
from strategies.hosting.parties import Parties
from strategies.hosting.reporting import in_view_of, may_have_sent_data
from strategies.index import IndexStore
from strategies.protocols.housekeeping import champions, keeping, settling
from strategies.scoring import EvaluationStrategy, ScoringStrategy, ServingStrategy
from strategies.trials import Trials

log = logging.getLogger("fedvrl.coordinator")

_NEW = "new"
_UNFIT = (
    "The model in use cannot be measured beside it: a party's columns, the label, the parties or "
    "the linker have changed."
)


@dataclass(frozen=True)
class RunPlan:
    """``score`` names the method whose model scores the lead's new rows, after any training.

    ``use`` names a version to put into use first. The new models of the methods in ``outright`` go
    into use whatever their figures. ``promoted_by`` is the command that takes ``--use``, if it is
    not the usual one. The model of the method ``serve`` is served once all that is done.
    """

    study: Study
    methods: tuple[str, ...]
    engine: str = "paillier"
    score: str | None = None
    value: str = "parties"
    use: str | None = None
    outright: tuple[str, ...] = ()
    promoted_by: str = ""
    serve: str | None = None
    store: IndexStore = field(default_factory=IndexStore, compare=False)

    @classmethod
    def of(
        cls,
        study: Study,
        methods: str | Iterable[str],
        engine: str,
        score: str | None = None,
        value: str = "parties",
        serve: str | None = None,
    ) -> Self:
        """Check the choices, before anyone is kept waiting."""
        study.require_label()
        values_columns(value)
        chosen = choose_methods(methods) if methods or not (score or serve) else ()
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
        if score and serve:
            raise InputError("Give --score for a file of rows or --serve for requests, not both.")
        serve = serve and ServingStrategy(study, serve).model
        return cls(study, tuple(m.name for m in chosen), engine, score, value, serve=serve)

    @classmethod
    def asked(
        cls,
        study: Study,
        methods: str | None,
        engine: str | None,
        score: str | None,
        value: str | None = None,
        use: str | None = None,
        serve: str | None = None,
    ) -> Self:
        """With the defaults of a coordinator's options."""
        if use not in (None, _NEW):
            if methods:
                raise InputError(
                    "--use ID trains nothing, so it takes no --methods. To use what a run trains, "
                    f"whatever its figures, give --use {_NEW}."
                )
            if not (score or serve):
                return cls(study, (), use=use)
            return replace(cls.of(study, "", cls.engine, score, serve=serve), use=use)
        methods = methods or ("" if (score or serve) and not use else DEFAULT_METHODS)
        plan = cls.of(study, methods, engine or cls.engine, score, value or cls.value, serve)
        return replace(plan, outright=plan.methods) if use else plan

    @property
    def reports(self) -> bool:
        """A mere change of version leaves the earlier results and privacy sheets as they are."""
        return bool(self.methods or self.score)

    def journal(self, folder: Path | None) -> Journal:
        return Journal.open(folder, self.study, self.engine, self.methods)

    @property
    def roll_call(self) -> RollCall:
        scores = bool(self.score or self.serve)
        return RollCall.of(self.study, trains=bool(self.methods), scores=scores)

    def settle(
        self, parties: Parties, holdings: Mapping[str, Holdings] | None = None
    ) -> Mapping[str, Holdings]:
        """Call the roll, delete what was erased, and finish a change of models that broke off."""
        holdings = holdings or parties.ask_all(self.roll_call)
        self.store.begin_epoch([holdings[name].erasures for name in self.study.names[1:]])
        if unfinished := settling(self.study, holdings):
            parties.ask_all(unfinished)
            return parties.ask_all(self.roll_call)
        return holdings

    def follow(
        self,
        parties: Parties,
        journal: Journal | None = None,
        holdings: Mapping[str, Holdings] | None = None,
    ) -> Results:
        """A method that the study cannot support is skipped. A party's refusal ends the run."""
        journal = journal or self.journal(None)
        journal.resume(holdings := self.settle(parties, holdings))
        if (results := journal.evaluated) is None:
            results = self._train_and_judge(parties, journal, holdings)
        if journal.promoting:
            _change_over(parties, self.study, journal.promoting)
            journal.promoting = {}
            journal.save()
        if self.use is not None:
            method, run = _version_named(self.use, holdings)
            _change_over(parties, self.study, {method: run})
            note = f"Version {run} of {method} is in use at every party."
            results = results.model_copy(update={"notes": (note,)})
        if self.score:
            ran = results.methods.get(self.score, MethodResult())
            if held_back := ran.facts.get("in_use") is False:  # now, since the old one may not fit
                log.warning("%s", ran.warnings[-1])
            with progress.step(f"Scoring with the {self.score} model"):
                scored = parties.run(ScoringStrategy(self.study, self.score, self.store))
            note = f"{self.study.lead} has its scores; {scored.value:,} of its rows were linked."
            note += " They are from the model in use, and not from the new one." * held_back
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

    def _train_and_judge(
        self, parties: Parties, journal: Journal, holdings: Mapping[str, Holdings]
    ) -> Results:
        """The journal is left with the new versions that have earned their use."""
        trials, used = Trials(self.study, self.engine, parties), holdings[self.study.lead].kept
        rivals = {
            m: ok for m, ok in champions(self.study, holdings).items() if m not in self.outright
        }
        resumed = {m: done.run for m, done in journal.finished.items()}
        waiting = {m: run for m, run in resumed.items() if m not in rivals}
        _change_over(parties, self.study, waiting)
        self._train(trials, parties, journal, rivals)
        runs = {m: done.run for m, done in journal.finished.items()}
        challengers = {m: run for m, run in runs.items() if m in rivals and used[m] != run}
        trained = {name: done.result for name, done in journal.finished.items()}
        measurable = [method for method in challengers if rivals[method]]
        results, judged = self._evaluate(trials, trained, challengers, measurable)
        unfit = _UNFIT if results.evaluation else UNMEASURED
        objections = {m: judged.get(m, UNMEASURED if rivals[m] else unfit) for m in challengers}
        host = self.study.coordinator and f"party STUDY --name {self.study.lead} --listen HOST"
        command = self.promoted_by or host or "coordinator STUDY"
        methods = results.methods | {
            m: _with_version(results.methods[m], run, objections.get(m, ""), command)
            for m, run in runs.items()
        }
        results = results.model_copy(update={"methods": methods})
        journal.promoting = {m: run for m, run in challengers.items() if not objections[m]}
        if results.evaluation:  # which the partners have paid for
            journal.evaluated = results
            journal.save()
        return results

    def _train(
        self, trials: Trials, parties: Parties, journal: Journal, rivals: Collection[str]
    ) -> None:
        """Each model is kept as soon as it is trained, and used unless ``rivals`` has its method.

        If none can be trained, that is an error.
        """
        federated = [method for method in map(method_named, self.methods) if method.federated]
        for method in [method for method in federated if method.name not in journal.finished]:
            name = method.name
            with progress.step(f"Training {name}"):
                trained = trials.attempt(method, trials.train)
            if trained:
                _, outcome = trained
                journal.finished[name] = Finished(run=outcome.run_id, result=outcome.result(None))
                journal.save()
                parties.ask_all(keeping(self.study, name, outcome.run_id, use=name not in rivals))
            elif len(trials.skipped) == len(federated):
                raise trials.skipped[name]
            else:
                log.warning("Skipped %s: %s", name, trials.skipped[name])

    def _evaluate(
        self,
        trials: Trials,
        trained: dict[str, MethodResult],
        challengers: Mapping[str, str],
        measurable: Iterable[str],
    ) -> tuple[Results, dict[str, str]]:
        """Parties may refuse this. Beside the results are the lead's ``objections``."""
        wanted, outcome = [method for method in self.methods if method not in trials.skipped], None
        why = "No rows are held out: set holdout in the study."
        scoring: tuple[Entry, ...] = ()
        if wanted and self.study.holds_out:
            strategy = EvaluationStrategy(self.study, wanted, self.value, challengers, measurable)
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
        results = trials.results(
            methods,
            figures.evaluation or (why if wanted else "Nothing was trained."),
            (*notes, *(outcome.warnings if outcome else ())),
            runtime="nodes",
            scoring=scoring,
            leaks=figures.leaks,
        )
        return results, figures.objections


def _change_over(parties: Parties, study: Study, runs: dict[str, str]) -> None:
    """Put these versions into use at all the parties, or at none."""
    if runs:
        parties.ask_all(PrepareModels(study=study.digest(), runs=runs))
        parties.ask_all(KeepModels(study=study.digest(), runs=runs))


def _version_named(given: str, holdings: Mapping[str, Holdings]) -> tuple[str, str]:
    """The method and the run of a version that every party has."""
    methods = {run: m for party in holdings.values() for run, m in party.versions.items()}
    run = named(given, methods, "at any party")
    if lacking := [name for name, party in holdings.items() if run not in party.versions]:
        raise PublicInputError(
            f"Nothing was changed, since version {run} is not at {', '.join(lacking)}. Choose one "
            "that every party has, with the study that it was trained with."
        )
    return methods[run], run


def _with_version(result: MethodResult, run: str, objection: str, command: str) -> MethodResult:
    """A trained method's result, which says whether its model is in use, and if not, why."""
    facts: RunFacts = {**result.facts, "version": run, "in_use": not objection}
    warnings = (*result.warnings, *[not_in_use(objection, command, run)] * bool(objection))
    return result.model_copy(update={"facts": facts, "warnings": warnings})
