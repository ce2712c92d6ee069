"""Versions in a simulation's folder, where one person has every part and can measure in the clear.

A retraining of the same method on the same study must prove itself, as on real nodes. Anything else
is a choice that its user has just made, and goes into use.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Floats, Int64s
from fedvrl.errors import InputError
from fedvrl.evaluation.on_shares.inputs import held_out_people
from fedvrl.evaluation.promotion import UNMEASURED, Standing, objection
from fedvrl.evaluation.quality import Gain
from fedvrl.evaluation.sample import LabelledRows
from fedvrl.learning.model import Model
from fedvrl.learning.tasks import task_named
from fedvrl.linkage.patterns import ABSENT
from fedvrl.linkage.plain import link_tables
from fedvrl.methods import LOCAL
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.party import PartyTable
from fedvrl.versions import Version, Versions, use_in_one_folder
from simulations.federation import simulated_encoding_key


def champion(out: Path, home: Path, study: Study, method: str) -> Version | None:
    """The version in use in ``home``, if a training of ``method`` on ``study`` repeats it."""
    own = Versions(out, study.lead)
    part = own.part_in(home)
    if not (part and (version := own.find(part.model)) and version.method == method):
        return None
    fits = (part.parties, part.label, part.task) == (study.names, study.label, study.task)
    return version if fits and version.study in (None, study.agreed()) else None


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
