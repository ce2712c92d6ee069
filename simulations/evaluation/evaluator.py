"""Runs the real strategies on the training rows, and scores their models in the clear."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from fedvrl import progress
from fedvrl.advice import pitfalls
from fedvrl.arrays import Floats
from fedvrl.errors import PublicInputError
from fedvrl.evaluation.assessor import Assessor, own_models
from fedvrl.evaluation.grouping import cut_into_groups
from fedvrl.evaluation.quality import Quality
from fedvrl.evaluation.results import MethodResult, PartySummary, RunFacts
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.model import Model
from fedvrl.learning.scorer import Scorer
from fedvrl.linkage.excerpts import Excerpts
from fedvrl.linkage.links import LinkageFacts
from fedvrl.linkage.patterns import complete
from fedvrl.methods import (
    BASELINE,
    LOCAL,
    LOCAL_TREES,
    Method,
    Need,
    choose_engine,
    method_named,
    values_columns,
)
from fedvrl.results import Results
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.io.sheet import counted
from simulations.diagnostics.wrong_links import diagnose_links
from simulations.evaluation.holdout import HoldoutSplit, JoinedRows, score_table
from simulations.evaluation.ideal import ideal, ideal_trees
from simulations.evaluation.truth import has_truth, linkage_accuracy
from simulations.evaluation.valuer import Valuer
from simulations.federation import Federation, linked_rows
from strategies.base import ProtocolStrategy
from strategies.trials import Runtime, Trials


def evaluate(
    study: Study,
    whole: Mapping[str, Table],
    methods: Sequence[str],
    engine: str,
    keep_scores: Callable[[pd.DataFrame], object] | None = None,
    value: str = "parties",
    on_ray: Callable[[HoldoutSplit, Path], Runtime] | None = None,
) -> Results:
    """``whole`` has the tables. ``keep_scores`` is handed each held-out row's id, label and scores.

    The parties run in this process, unless ``on_ray`` starts them, with a folder for their parts.
    """
    study.require_label()
    split = HoldoutSplit(study, whole)
    tables = split.tables
    with TemporaryDirectory(prefix="fedvrl-") as scratch:
        chosen = [*map(method_named, methods), *[BASELINE] * bool(study.baseline)]
        folder = Path(scratch)
        parties = on_ray(split, folder) if on_ray else Federation(study, folder, split.all_training)
        trials = Trials(study, engine, parties)
        evaluator = _Evaluator(split, chosen, trials, folder, value)
        ran = {
            method.name: result
            for method in sorted(chosen, key=lambda method: not method.alone)
            if (result := trials.attempt(method, evaluator.result_of))
        }
    if keep_scores:
        keep_scores(score_table(split, evaluator.assessor.linked, evaluator.scores))
    with progress.step("Looking for pitfalls"):
        leaks = pitfalls.leaks(study, tables, split.join)
        warnings = tuple(pitfalls.warnings(study, tables, leaks))
    return trials.results(
        ran,
        evaluator.assessor.evaluation(split.joined_by),
        _notes(split, ran, engine, len(warnings)),
        parties={
            name: PartySummary(
                labels=table.labels is not None,
                rows=len(whole[name]),
                columns=tuple(map(str, table.features.columns)),
            )
            for name, table in tables.items()
        },
        runtime="ray" if on_ray else "local",
        reading_notes=tuple(note for table in tables.values() for note in table.notes),
        warnings=warnings,
        leaks=leaks,
    )


class _Evaluator:
    """``scores`` has each method's scores of all the held-out rows, as deployed."""

    def __init__(
        self,
        split: HoldoutSplit,
        methods: Sequence[Method],
        trials: Trials,
        model_dir: Path,
        value: str,
    ) -> None:
        self.split, self.study = split, split.study
        self.trials, self.model_dir = trials, model_dir
        self.own = own_models(self.study, split.training[self.study.lead], split.held_out)
        served = split.deployed if split.measured and any(m.federated for m in methods) else None
        sample = LabelledRows.of(split.task, split.held_out)
        linked, least = served.found if served else None, self.study.privacy.min_group
        groups = cut_into_groups(self.study, split.held_out.groups, sample, least, linked)
        self.assessor = Assessor(sample, self.own, split.scored, linked, 1, groups, least)
        self.valuer = served and Valuer(split, served, columns=values_columns(value))
        self.scores: dict[str, Floats] = {}
        self._checked: dict[tuple[bool, str], tuple[LinkageFacts, RunFacts]] = {}

    def result_of(self, method: Method) -> MethodResult:
        split, name, began = self.split, method.name, time.perf_counter()
        if method.alone:
            if name in self.own.failures:
                raise self.own.failures[name]
            self.scores[name] = self.own.scores[name]
            return MethodResult(**dict(self.assessor.alone(name)), seconds=self.own.seconds[name])
        if split.measured is None:
            raise PublicInputError(split.obstacle)
        with progress.step(f"Trying {name}"):  # it may yet be skipped
            if method.ideal:
                quality = self._ideal(method, split.measured)
                return MethodResult(**dict(quality), seconds=time.perf_counter() - began)
            strategy, outcome = self.trials.train(method)
            result = outcome.result(self._trained(name, split.measured))
            if not (result.linkage and has_truth(split.tables)):
                return result
            same_links = Need.CLASSES in method.needs, repr(result.linkage)
            if same_links not in self._checked:
                self._checked[same_links] = self._against_truth(strategy)
            accuracy, facts = self._checked[same_links]
            return result.model_copy(
                update={"linkage": result.linkage | accuracy, "facts": result.facts | facts}
            )

    def _ideal(self, method: Method, joined: JoinedRows) -> Quality:
        """The lead's model of the same kind serves those whom the true join leaves out."""
        rest, shares = self.own.scores[LOCAL.name], {}
        finished: Callable[[Floats], Floats] = np.asarray
        if method.flexible:
            rest = self.own.scores.get(LOCAL_TREES.name, rest)
            measured = ideal_trees(self.split, joined)
        else:
            scorers = ideal(self.study, self.split.training)
            frames = [joined.frames[name] for name in scorers]
            present = np.column_stack(list(joined.present.values()))
            found = Scorer.partial_shares(list(scorers.values()), frames, present)
            shares = dict(zip(scorers, found, strict=True))
            finished = scorers[self.study.lead].finished
            measured = finished(np.sum(list(shares.values()), axis=0))
        deployed = self.scores[method.name] = rest.copy()
        deployed[joined.found] = measured
        return self.assessor.joint(measured, deployed, shares, finished=finished)

    def _trained(self, name: str, joined: JoinedRows) -> Quality:
        model, served = Model.load(self.model_dir), self.split.deployed
        measured = model.joint_scores(joined.frames, joined.present)
        unlinked = model.unlinked_scores(self.split.held_out.features)
        scores = self.scores[name] = np.array(unlinked)
        if served is None:
            scores[joined.found] = measured
        elif served.found.any():
            scores[served.found] = model.joint_scores(served.frames, served.present)
        deployed = scores if served else None
        shares, shuffled = model.part_scores(joined.frames, joined.present), {}
        order = np.random.default_rng(self.study.seed).permutation(len(measured))
        for party, frame in ({} if shares else joined.frames).items():
            marks = {n: rows[order] if n == party else rows for n, rows in joined.present.items()}
            shuffled[party] = model.joint_scores(joined.frames | {party: frame.iloc[order]}, marks)
        finished = model.parts[self.study.lead].joint.finished
        quality = self.assessor.joint(measured, deployed, shares, shuffled, finished)
        value = self.valuer.values(model, scores, unlinked) if self.valuer else quality.value
        return quality.model_copy(update={"value": value})

    def _against_truth(self, strategy: ProtocolStrategy[Any]) -> tuple[LinkageFacts, RunFacts]:
        training, facts = self.split.all_training, RunFacts()
        if (rows := linked_rows(self.study, training, strategy)) is None:
            return {}, facts
        excerpts = Excerpts.of(training, self.study.lead, rows)
        tables, rows = excerpts.tables, excerpts.within(rows)
        if diagnostics := diagnose_links(tables, complete(rows), self.study):
            facts["diagnostics"] = diagnostics.model_dump(mode="json")
        return linkage_accuracy(tables, rows), facts


def _notes(
    split: HoldoutSplit, ran: Mapping[str, MethodResult], engine: str, warnings: int
) -> tuple[str, ...]:
    study, notes, asked = split.study, [], choose_engine(engine)
    if split.returning:
        notes.append(
            f"Training left out {counted(split.returning, 'more row')} of {study.lead}'s held-out "
            "people, so that no model has seen anyone whom it is judged on."
        )
    if warnings:
        notes.append(f"`fedvrl check` has {counted(warnings, 'warning')} about these files.")
    if not asked.protects and any(method_named(name).federated for name in ran):
        alike = "models as good" if study.coordinator else "the same models"
        notes.append(f"The clear engine encrypts nothing. The other engines give {alike}.")
    return tuple(notes)
