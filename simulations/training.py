"""Train one model in this process, and keep each party's part as a version.

A retraining of the same method on the same study must prove itself, as on real nodes, but in the
clear. Anything else is a choice that its user has just made, and goes into use.
"""

import logging
import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np

from fedvrl import progress
from fedvrl.advice import pitfalls
from fedvrl.arrays import Floats, Int64s
from fedvrl.errors import InputError
from fedvrl.evaluation.on_shares.inputs import held_out_people
from fedvrl.evaluation.promotion import UNMEASURED, Standing, objection
from fedvrl.evaluation.quality import Gain
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.files import make_folder
from fedvrl.learning.model import Model
from fedvrl.learning.tasks import task_named
from fedvrl.linkage.excerpts import Excerpts
from fedvrl.linkage.patterns import ABSENT
from fedvrl.linkage.plain import link_tables
from fedvrl.logs import log_notes
from fedvrl.methods import LOCAL
from fedvrl.study import Study
from fedvrl.tables.batches import Table, not_held_out
from fedvrl.tables.party import PartyTable
from fedvrl.versions import VERSIONS, Version, Versions, champion, not_in_use, use_in_one_folder
from simulations.comparison import open_study
from simulations.evaluation.truth import has_truth, linkage_accuracy
from simulations.federation import Federation, linked_rows, simulated_encoding_key
from simulations.restart import restartable
from strategies import strategy_for
from strategies.outcome import Outcome
from strategies.protocols.models import Trained
from strategies.training import TrainingStrategy, name_of

log = logging.getLogger("fedvrl.train")


def train(
    study: Study | str | os.PathLike[str],
    method: str | type[TrainingStrategy] = "linked",
    *,
    engine: str = "paillier",
    out: str | os.PathLike[str] | None = None,
) -> Model:
    """Run a federated method on the rows that the lead does not hold out.

    ``method`` is a name, or a strategy class of your own. With ``out``, the model's parts and
    keys are kept in that folder, as a version. A retraining that is worse than the model in use
    there is returned all the same, but does not replace it.
    """
    name = method if isinstance(method, str) else name_of(method)
    with TemporaryDirectory(prefix="fedvrl-") as scratch:
        folder = Path(scratch if out is None else out)
        outcome = train_into(open_study(study), name, engine, folder, measure=out is not None)
        return Model.load(folder / VERSIONS / outcome.run_id)


def train_into(
    study: Study, method: str, engine: str, folder: Path, *, measure: bool = True
) -> Outcome[Trained]:
    """Once every party has its new part, keep that as a version, and use it unless it is worse."""
    strategy = strategy_for(study, method, engine)
    # Its first file makes it, in the last round, so a run that is killed earlier leaves nothing.
    draft = make_folder(folder) / f".training-{secrets.token_hex(4)}"
    with restartable(study, folder if measure else None) as (tables, keys):
        federation = Federation(study, draft, tables)
        for name, kept in keys.items():
            federation.parties[name].kept_keys = kept
        log_notes(note for table in tables.values() for note in table.notes)
        excerpts = Excerpts.of(tables, study.lead, sampled=pitfalls.ENOUGH_ROWS)
        for warning in pitfalls.warnings(study, excerpts.tables):
            log.warning("%s", warning)
        del excerpts
        try:
            with progress.step(f"Training {method}"):
                outcome = federation.run(strategy)
            objection = keep_version(study, tables if measure else None, draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    for warning in outcome.warnings:
        log.warning("%s", warning)
    outcome.facts.update({"version": outcome.run_id, "in_use": not objection})
    if objection:
        log.warning("%s", not_in_use(objection, f"models --out {folder}", outcome.run_id))
    if outcome.linkage and has_truth(tables):
        training = {name: not_held_out(table) for name, table in tables.items()}
        if rows := linked_rows(study, training, strategy):
            outcome.linkage.update(linkage_accuracy(training, rows))
    return outcome


def keep_version(study: Study, tables: Mapping[str, Table] | None, draft: Path, out: Path) -> str:
    """Keep the model in ``draft``, measured on any ``tables``. Say why it is not used, if not."""
    model, figures = Model.load(draft), None
    old = champion(out, out, study, model.method)
    why = UNMEASURED if old and old.figures else ""
    if tables and tables[study.lead].in_memory().held_out.any():
        with progress.step("Measuring on the held-out rows"), suppress(InputError):
            sample = _HeldOut.linked(study, tables, model)
            figures = sample.standing(model)
            why = _objection(sample, figures, old, out) if old else ""
    for shelf in Versions.of_all(out):  # an earlier release's model
        shelf.add(out)
    for name in study.names:
        own = figures if name == study.lead else None
        Versions(out, name).add(draft, study, simulated=True, figures=own)
    if not why:
        use_in_one_folder(out, model.parts[study.lead].model)
    return why


def _objection(sample: "_HeldOut", new: Standing, old: Version, out: Path) -> str:
    try:
        in_use = Model.load(out)
    except InputError:  # a damaged model is none
        return ""
    try:
        return objection(new, sample.standing(in_use), old.figures)
    except InputError as error:
        return f"The model in use cannot be measured beside it. {error}"


@dataclass(frozen=True)
class _HeldOut:
    """``tables`` has the lead's held-out people, and ``join`` their links. ``own`` is the lead's
    own model's scores of them.
    """

    tables: Mapping[str, PartyTable]
    rows: LabelledRows
    join: Mapping[str, Int64s]
    own: Floats

    @classmethod
    def linked(cls, study: Study, tables: Mapping[str, Table], model: Model) -> Self:
        key, lead = simulated_encoding_key(study), model.parts[study.lead]
        held = held_out_people(tables[study.lead].in_memory(), key)
        if not len(held) or not task_named(study.task).can_be_scored(np.asarray(held.labels)):
            raise InputError("Too few rows are held out.")
        tables, rows = {**tables, study.lead: held}, LabelledRows.of(model.task, held)
        links = link_tables(
            tables, study, key, settings=lead.linkage, new_rows=True, any_partner=True
        )
        known, join = {study.lead: held}, {**links.rows}
        for name in study.names[1:]:  # of a partner, only the rows that are linked
            known[name] = tables[name].take(join[name].clip(0))
            join[name] = np.where(join[name] == ABSENT, ABSENT, np.arange(len(links)))
        return cls(known, rows, join, model.unlinked_scores(held.features))

    def standing(self, model: Model) -> Standing:
        lead, *partners = model.parts
        scores = np.array(model.unlinked_scores(self.tables[lead].features))
        if len(self.join[lead]):
            frames = {
                name: part.joint.inputs(self.tables[name], unseen=True).iloc[self.join[name]]
                for name, part in model.parts.items()
            }
            present = {name: self.join[name] != ABSENT for name in partners}
            scores[self.join[lead]] = model.joint_scores(frames, present)
        gains = {LOCAL.name: Gain.of(self.rows.gain(scores, self.own), self.rows.task)}
        return Standing.of(self.tables[lead], self.rows, self.rows.headline(scores), gains, scores)
