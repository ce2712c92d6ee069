"""What the evaluator sets aside, so that every method is scored on the same unseen people."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fedvrl import progress
from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.errors import InputError
from fedvrl.evaluation.results import JoinedBy
from fedvrl.learning.tasks import BINARY, LEAST_OF_A_CLASS, Labels, task_named
from fedvrl.linkage.as_of import people_in
from fedvrl.linkage.excerpts import Excerpts, Join
from fedvrl.linkage.linker import can_link
from fedvrl.linkage.patterns import ABSENT, components
from fedvrl.linkage.plain import link_tables
from fedvrl.study import Study
from fedvrl.tables.batches import Table
from fedvrl.tables.party import PartyTable
from fedvrl.tables.party_file import load_evaluation
from simulations.evaluation.truth import has_truth, people, true_join
from simulations.federation import simulated_encoding_key


@dataclass(frozen=True)
class JoinedRows:
    """The held-out rows marked ``found``, with every party's columns for them.

    ``present`` marks those of them that each partner knows. Its other rows are somebody else's.
    """

    found: Bools
    frames: dict[str, pd.DataFrame]
    present: dict[str, Bools]


def training_rows(table: PartyTable, kept: Int64s) -> PartyTable:
    return replace(table.take(kept), held_out=np.zeros(len(kept), dtype=np.bool_))


class HoldoutSplit:
    """Splits a study's rows into those that train and those that score.

    ``training`` has each party's training rows: no held-out person is among them. ``measured``
    joins the lead's ``held_out`` rows by the truth, or else by the linkage; it is None, and
    ``obstacle`` says why, if too few can be joined. ``returning`` counts the lead's rows that
    neither train nor score, since another row of their person is held out. ``join`` pairs all the
    rows in the same way. A row is joined if any partner knows it.

    Of a large partner, ``tables``, ``training`` and all that refers to them have only an excerpt.
    The parties train on ``all_training``.
    """

    def __init__(self, study: Study, whole: Mapping[str, Table]) -> None:
        self.study, self._whole = study, whole
        large = any(len(table.sample) < len(table) for table in whole.values())
        links = self._all_links if large and study.evaluation is None else None
        self._excerpts = Excerpts.of(whole, study.lead, links if isinstance(links, dict) else None)
        self.tables = tables = self._excerpts.tables
        self._kept = {name: np.arange(len(table)) for name, table in tables.items()}
        self.measured: JoinedRows | None = None
        self.task, self.obstacle, self.returning = task_named(study.task), "", 0
        self.join: Join | None = None
        if study.evaluation is not None:
            apart = load_evaluation(study, tables)
            self.held_out = apart[study.lead]
            everyone = np.ones(len(self.held_out), dtype=np.bool_)
            frames = {name: table.columns for name, table in apart.items()}
            self.measured = JoinedRows(everyone, frames, dict.fromkeys(study.names[1:], everyone))
        else:
            self._held = np.flatnonzero(tables[study.lead].held_out)
            self.held_out = tables[study.lead].take(self._held)
        self._check_held_out()
        if study.evaluation is None:
            self._withhold()
        self.training = {name: training_rows(t, self._kept[name]) for name, t in tables.items()}

    @cached_property
    def all_training(self) -> dict[str, Table]:
        large = self._excerpts.places
        return {**self.training} | {n: self._whole[n].keeping(self.kept(n)) for n in large}

    def kept(self, party: str) -> Bools:
        """Which of all the party's rows train."""
        kept = np.ones(len(self._whole[party]), np.bool_)
        places = self._excerpts.places.get(party, np.arange(len(self.tables[party])))
        kept[np.delete(places, self._kept[party])] = False
        return kept

    @property
    def labels(self) -> Labels:
        assert self.held_out.labels is not None
        return self.held_out.labels

    @property
    def scored(self) -> Bools:
        """The held-out rows that ``auc`` is measured on."""
        return self.measured.found if self.measured else np.ones(len(self.labels), dtype=np.bool_)

    @property
    def joined_by(self) -> JoinedBy:
        if self.measured is None:
            return "nothing"
        if self.study.evaluation is not None:
            return "evaluation table"
        return "truth" if has_truth(self.tables) else "linkage"

    @cached_property
    def deployed(self) -> JoinedRows | None:
        """The held-out rows as the real linkage joins them. An evaluation table comes joined."""
        if self.study.evaluation is not None:
            return self.measured
        return None if isinstance(self._links, InputError) else self._join(self._links)

    @property
    def _links(self) -> Join | InputError:
        links = self._all_links
        return links if isinstance(links, InputError) else self._excerpts.within(links)

    @cached_property
    def _all_links(self) -> Join | InputError:
        try:
            with progress.step("Linking the held-out rows"):
                key = simulated_encoding_key(self.study)
                return link_tables(self._whole, self.study, key, any_partner=True).rows
        except InputError as error:
            return error

    def _check_held_out(self) -> None:
        if self.task.can_be_scored(self.labels):
            return
        remedy = (
            "Give an evaluation table with more rows."
            if self.study.evaluation is not None
            else "Move holdout_from under [study]."
            if self.study.holdout_from
            else "Bring more rows: the lead has too few of one class."
            if self._cases() < 5 * LEAST_OF_A_CLASS
            else "Raise holdout under [study]."
        )
        needs = (
            f"at least {LEAST_OF_A_CLASS} held-out rows of each class, and has "
            f"{(self.labels > 0).sum()} positive and {(self.labels < 0).sum()} negative"
            if self.task is BINARY
            else f"more held-out rows whose labels differ, and has {len(self.labels)} in all"
        )
        raise InputError(f"A comparison needs {needs}. {remedy}")

    def _cases(self) -> int:
        labels = self.tables[self.study.lead].labels
        assert labels is not None
        return len(labels) - int(np.unique(labels, return_counts=True)[1].max())

    def _withhold(self) -> None:
        """One person's rows go together, whether the lead's file or the join says so."""
        lead = self.study.lead
        join = true_join(self.tables, any_partner=True) if has_truth(self.tables) else self._links
        self.join = None if isinstance(join, InputError) else join
        known = _identities(self.tables, join)
        person = components(self.tables[lead].people, known[lead])
        self.held_out = replace(self.held_out, people=person[self._held])
        unseen = np.isin(person, person[self._held])
        theirs = np.setdiff1d(known[lead][unseen], [-1])
        self._kept = {name: np.flatnonzero(~np.isin(known[name], theirs)) for name in self.tables}
        self._kept[lead] = np.flatnonzero(~unseen)
        self.returning = int(unseen.sum()) - len(self._held)
        labels = self.tables[lead].labels
        if self.returning and labels is not None and not self.task.can_be_scored(labels[~unseen]):
            raise InputError(
                f"Nearly all of {lead}'s people have a held-out row, so too few are left to train "
                "on: a model must be judged on people whom it has not seen. Hold out people at "
                "random, with holdout in place of holdout_from under [study]."
            )
        remedy = 'Add evaluation = "FILE" under [study]: a joined table to score on.'
        if isinstance(join, InputError):
            self.obstacle = (
                f"The held-out rows cannot be joined for scoring. {join} Or: {remedy}"
                if can_link(self.study)
                else "Any joint model is scored on joined rows, and there is nothing to link on. "
                "Name the columns that tell people apart as identifiers = [...] under [linkage]. "
                f"Or: {remedy}"
            )
        elif self.task.can_be_scored(self.labels[(joined := self._join(join)).found]):
            self.measured = joined
        else:
            if not has_truth(self.tables):
                remedy = f'Check the identifiers with "fedvrl link". Or: {remedy}'
            self.obstacle = (
                f"Only {joined.found.sum()} of the held-out rows are at a partner: too few of a "
                f"class to score a joint model on. {remedy}"
            )

    def _join(self, join: Join) -> JoinedRows:
        lead = self.study.lead
        link_of = np.full(len(self.tables[lead]), -1)
        link_of[join[lead]] = np.arange(len(join[lead]))
        links = link_of[self._held]
        return JoinedRows(
            links >= 0,
            {n: t.columns.iloc[join[n][links[links >= 0]]] for n, t in self.tables.items()},
            {n: join[n][links[links >= 0]] != ABSENT for n in self.study.names[1:]},
        )


def _identities(tables: Mapping[str, PartyTable], join: Join | InputError) -> dict[str, Int64s]:
    """A number for each row's person, by the truth or else by the links; -1 where unknown."""
    if has_truth(tables):
        return people(tables)
    known = {name: np.full(len(table), -1) for name, table in tables.items()}
    if not isinstance(join, InputError):
        whose = {name: t.people for name, t in tables.items() if t.calendar}
        person = components(*people_in(join, whose).values())
        for name, rows in people_in(join, whose).items():
            known[name][rows[rows != ABSENT]] = person[rows != ABSENT]
        known |= {name: known[name][own] for name, own in whose.items()}
    return known


def score_table(
    split: HoldoutSplit, linked: Bools | None, scores: Mapping[str, Floats]
) -> pd.DataFrame:
    """A row for each held-out one, with each method's probability or prediction as deployed."""
    table, labels = split.held_out, split.labels
    classes = np.array(split.tables[split.study.lead].classes or (), dtype=object)
    if len(classes):
        labels = classes[(labels > 0).astype(int) if split.task is BINARY else labels]
    columns: dict[str, Any] = {"id": table.ids, "label": labels}
    if table.weights is not None:
        columns["weight"] = table.weights
    person, distinct = pd.factorize(table.people)
    if len(distinct) < len(table):
        columns["person"] = person + 1
    if linked is not None:
        columns["is_linked"] = linked
    for method, found in scores.items():
        expected = split.task.expected(found)
        if expected.ndim == 1:
            columns[method] = expected
        else:
            columns |= {f"{method}:{name}": p for name, p in zip(classes, expected.T, strict=True)}
    return pd.DataFrame(columns)
