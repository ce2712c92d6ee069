"""What the evaluator sets aside, so that every method is scored on the same unseen people."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fedvrl import progress
from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.errors import InputError
from fedvrl.evaluation.quality import LEAST_OF_A_CLASS, can_be_scored
from fedvrl.evaluation.results import Evaluation
from fedvrl.linkage.linker import can_link
from fedvrl.linkage.plain import link_tables
from fedvrl.study import Study
from fedvrl.tables.party import PartyTable, load_evaluation
from simulations.evaluation.truth import Join, has_truth, people, true_join
from simulations.federation import simulated_encoding_key


@dataclass(frozen=True)
class JoinedRows:
    """The held-out rows marked ``found``, with every party's columns for them."""

    found: Bools
    frames: dict[str, pd.DataFrame]


def training_rows(table: PartyTable, kept: Int64s) -> PartyTable:
    return replace(table.take(kept), held_out=np.zeros(len(kept), dtype=np.bool_))


class HoldoutSplit:
    """Splits a study's rows into those that train and those that score.

    ``kept`` has each party's training rows: no held-out person is among them. ``measured``
    joins the lead's ``held_out`` rows by the truth, or else by the linkage; it is None, and
    ``obstacle`` says why, if too few can be joined.
    """

    def __init__(self, study: Study, tables: Mapping[str, PartyTable]) -> None:
        self.study, self.tables = study, tables
        self.kept = {name: np.arange(len(table)) for name, table in tables.items()}
        self.measured: JoinedRows | None = None
        self.obstacle = ""
        if study.evaluation is not None:
            apart = load_evaluation(study, tables)
            self.held_out = apart[study.lead]
            everyone = np.ones(len(self.held_out), dtype=np.bool_)
            self.measured = JoinedRows(everyone, {name: t.features for name, t in apart.items()})
        else:
            self._held = np.flatnonzero(tables[study.lead].held_out)
            self.held_out = tables[study.lead].take(self._held)
        self._check_held_out()
        if study.evaluation is None:
            self._withhold()
        self.training = {name: training_rows(t, self.kept[name]) for name, t in tables.items()}

    @property
    def labels(self) -> Integers:
        assert self.held_out.labels is not None
        return self.held_out.labels

    @property
    def scored(self) -> Bools:
        """The held-out rows that ``auc`` is measured on."""
        return self.measured.found if self.measured else np.ones(len(self.labels), dtype=np.bool_)

    @property
    def summary(self) -> Evaluation:
        return Evaluation(
            rows=int(self.scored.sum()),
            positives=int((self.labels[self.scored] > 0).sum()),
            held_out=len(self.labels),
            joined_by="nothing"
            if self.measured is None
            else "evaluation table"
            if self.study.evaluation is not None
            else "truth"
            if has_truth(self.tables)
            else "linkage",
        )

    @cached_property
    def deployed(self) -> JoinedRows | None:
        """The held-out rows as the real linkage joins them. An evaluation table comes joined."""
        if self.study.evaluation is not None:
            return self.measured
        return None if isinstance(self._links, InputError) else self._join(self._links)

    @cached_property
    def _links(self) -> Join | InputError:
        try:
            with progress.step("Linking the held-out rows"):
                return link_tables(self.tables, self.study, simulated_encoding_key(self.study)).rows
        except InputError as error:
            return error

    def _check_held_out(self) -> None:
        if not can_be_scored(self.labels):
            remedy = (
                "Give an evaluation table with more rows."
                if self.study.evaluation is not None
                else "Move holdout_from under [study]."
                if self.study.holdout_from
                else "Bring more rows: the lead has too few of one class."
                if self._rarer_class() < 5 * LEAST_OF_A_CLASS
                else "Raise holdout under [study]."
            )
            raise InputError(
                f"A comparison needs at least {LEAST_OF_A_CLASS} held-out rows of each class, and "
                f"has {(self.labels > 0).sum()} positive and {(self.labels < 0).sum()} negative. "
                + remedy
            )

    def _rarer_class(self) -> int:
        labels = self.tables[self.study.lead].labels
        assert labels is not None
        return int(min((labels > 0).sum(), (labels < 0).sum()))

    def _withhold(self) -> None:
        lead, is_held = self.study.lead, self.tables[self.study.lead].held_out
        withheld: dict[str, Int64s] = {lead: self._held}
        if has_truth(self.tables):
            who = people(self.tables)
            unseen = np.setdiff1d(who[lead][self._held], [-1])
            for name in self.tables:
                also = np.flatnonzero(np.isin(who[name], unseen))
                withheld[name] = np.union1d(withheld.get(name, also), also)
            join: Join | InputError = true_join(self.tables)
        elif not isinstance(join := self._links, InputError):
            withheld |= {name: join[name][is_held[join[lead]]] for name in self.study.names[1:]}
        self.kept |= {name: np.setdiff1d(self.kept[name], rows) for name, rows in withheld.items()}
        remedy = 'Add evaluation = "FILE" under [study]: a joined table to score on.'
        if isinstance(join, InputError):
            self.obstacle = (
                f"The held-out rows cannot be joined for scoring. {join} Or: {remedy}"
                if can_link(self.study)
                else "Any joint model is scored on joined rows, and there is nothing to link on. "
                "Name the columns that tell people apart as identifiers = [...] under [linkage]. "
                f"Or: {remedy}"
            )
        elif can_be_scored(self.labels[(joined := self._join(join)).found]):
            self.measured = joined
        else:
            if not has_truth(self.tables):
                remedy = f'Check the identifiers with "fedvrl link". Or: {remedy}'
            self.obstacle = (
                f"Only {joined.found.sum()} of the held-out rows are at every party: too few of a "
                f"class to score a joint model on. {remedy}"
            )

    def _join(self, join: Join) -> JoinedRows:
        lead = self.study.lead
        link_of = np.full(len(self.tables[lead]), -1)
        link_of[join[lead]] = np.arange(len(join[lead]))
        links = link_of[self._held]
        return JoinedRows(
            links >= 0,
            {n: t.features.iloc[join[n][links[links >= 0]]] for n, t in self.tables.items()},
        )
