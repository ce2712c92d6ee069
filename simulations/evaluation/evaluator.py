"""Runs the real strategies on the training rows, and scores their models in the clear."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, Protocol

import numpy as np

from fedvrl import progress
from fedvrl.advice import pitfalls
from fedvrl.arrays import Floats
from fedvrl.errors import InputError, PublicInputError
from fedvrl.evaluation.quality import Quality, assess
from fedvrl.evaluation.results import MethodResult, PartySummary
from fedvrl.evaluation.verdict import with_leaks
from fedvrl.features.encoding import Features
from fedvrl.learning.model import Model
from fedvrl.learning.parts import Scorer
from fedvrl.learning.trees import local_trees
from fedvrl.linkage.links import Links
from fedvrl.methods import Method, choose_engine, method_named
from fedvrl.results import Results
from fedvrl.study import Study
from fedvrl.tables.io.sheet import counted, quote
from simulations.evaluation.holdout import HoldoutSplit, JoinedRows
from simulations.evaluation.ideal import ideal
from simulations.evaluation.truth import has_truth, linkage_accuracy
from simulations.federation import load_tables, unshuffled
from simulations.papers.linkage_impact.diagnostics import diagnose_links
from strategies import LinkedStrategy, strategy_for
from strategies.base import Outcome, ProtocolStrategy


class Runtime(Protocol):
    """Parties that hold a split's training rows, on some runtime."""

    def run(self, strategy: ProtocolStrategy[Any]) -> Outcome[Any]: ...


def evaluate(
    study: Study,
    methods: Sequence[str],
    engine: str,
    runtime_for: Callable[[HoldoutSplit, Path], Runtime],
    runtime: Literal["local", "ray"],
) -> Results:
    """``runtime_for`` starts the parties, which write their model parts to the folder given."""
    with progress.step("Reading the tables"):
        tables = load_tables(study)
    split = HoldoutSplit(study, tables)
    ran: dict[str, MethodResult] = {}
    skipped: dict[str, InputError] = {}
    with TemporaryDirectory(prefix="fedvrl-") as folder:
        evaluator = _Evaluator(split, engine, runtime_for(split, Path(folder)), Path(folder))
        for method in methods:
            try:
                with progress.step(f"Training {method}"):
                    ran[method] = evaluator.result_of(method_named(method))
            except InputError as error:
                skipped[method] = error.with_traceback(None)
    with progress.step("Looking for pitfalls"):
        leaks = list(pitfalls.leaks(study, tables))
        warnings = (*map(str, leaks), *_pitfalls(split))
    results = Results.assemble(
        study,
        ran,
        split.summary,
        _notes(study, ran, engine, len(warnings)),
        skipped={method: str(error) for method, error in skipped.items()},
        private_reasons=tuple(m for m, e in skipped.items() if not isinstance(e, PublicInputError)),
        parties={
            name: PartySummary(
                labels=table.labels is not None,
                rows=len(table),
                columns=tuple(map(str, table.features.columns)),
            )
            for name, table in tables.items()
        },
        engine=engine,
        runtime=runtime,
        reading_notes=tuple(note for table in tables.values() for note in table.notes),
        warnings=warnings,
    )
    leaking = [f"{quote(leak.column)} at {leak.party}" for leak in leaks]
    return results.model_copy(update={"verdict": with_leaks(results.verdict, leaking)})


class _Evaluator:
    def __init__(self, split: HoldoutSplit, engine: str, runtime: Runtime, model_dir: Path) -> None:
        self.split, self.study = split, split.study
        self.engine, self.runtime, self.model_dir = engine, runtime, model_dir
        began = time.perf_counter()
        alone = Scorer.train(split.training[self.study.lead], self.study)
        self.local_seconds = time.perf_counter() - began
        self.local = alone.score(split.held_out.features)

    def result_of(self, method: Method) -> MethodResult:
        split, began = self.split, time.perf_counter()
        if method.reference:
            return MethodResult(**dict(self._alone(self.local)), seconds=self.local_seconds)
        if method.alone:
            lead = split.training[self.study.lead]
            quality = self._alone(local_trees(self.study, lead, split.held_out))
        elif split.measured is None:
            raise PublicInputError(split.obstacle)
        elif method.ideal:
            quality = self._joint(ideal(self.study, split.training), split.measured)
        else:
            return self._federated(method.name)
        return MethodResult(**dict(quality), seconds=time.perf_counter() - began)

    def _federated(self, method: str) -> MethodResult:
        strategy = strategy_for(self.study, method, self.engine)
        outcome = self.runtime.run(strategy)
        scorers = {name: part.joint for name, part in Model.load(self.model_dir).parts.items()}
        result = outcome.result(self._joint(scorers, self.split.deployed))
        if isinstance(strategy, LinkedStrategy) and strategy.links and has_truth(self.split.tables):
            return self._against_truth(result, strategy.links)
        return result

    def _against_truth(self, result: MethodResult, links: Links) -> MethodResult:
        training = self.split.training
        rows = unshuffled(self.study, training, links)
        linkage, facts = links.facts() | linkage_accuracy(training, rows), result.facts.copy()
        if diagnostics := diagnose_links(training, rows, self.study):
            facts["diagnostics"] = diagnostics.model_dump(mode="json")
        return result.model_copy(update={"linkage": linkage, "facts": facts})

    def _alone(self, scores: Floats) -> Quality:
        scored = self.split.scored
        return assess(self.split.labels, self.local, scored, scores[scored], deployed=scores)

    def _joint(self, scorers: Mapping[str, Scorer], served: JoinedRows | None) -> Quality:
        def parts(joined: JoinedRows) -> dict[str, Floats]:
            return {name: scorer.score(joined.frames[name]) for name, scorer in scorers.items()}

        assert self.split.measured is not None
        deployed = None
        if served is not None:
            deployed = self.local.copy()
            deployed[served.found] = sum(parts(served).values())
        measured = parts(self.split.measured)
        return assess(
            self.split.labels,
            self.local,
            self.split.scored,
            np.sum(list(measured.values()), axis=0),
            deployed=deployed,
            parts=measured,
        )


def _pitfalls(split: HoldoutSplit) -> list[str]:
    """What ``fedvrl check`` warns of, leaks aside."""
    study, found = split.study, list[str]()
    for name, table in split.tables.items():
        with suppress(InputError):  # too wide to encode, as the skipped methods say
            features = Features.of(split.training[name], study)
            found += pitfalls.of_party(study, table, features)
    return [*found, *pitfalls.of_parties(study, split.tables)]


def _notes(
    study: Study, ran: Mapping[str, MethodResult], engine: str, warnings: int
) -> tuple[str, ...]:
    notes = []
    if warnings:
        notes.append(f"`fedvrl check` has {counted(warnings, 'warning')} about these files.")
    if not choose_engine(engine).protects and any(method_named(name).federated for name in ran):
        notes.append("The clear engine encrypts nothing. The other engines give the same models.")
    notes.append(
        f"A simulation protects nobody: its secrets and noise follow from seed {study.seed}."
    )
    return tuple(notes)
