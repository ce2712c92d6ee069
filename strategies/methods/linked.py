"""Linked training: find out privately who is who, then learn from the hidden join."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from fedvrl.errors import InputError, PublicInputError
from fedvrl.features.terms import uneven
from fedvrl.learning.ridge import LinearFit, fit_task
from fedvrl.linkage.links import Links
from fedvrl.messages.join import JoinShape
from fedvrl.messages.presence import KeepMixture
from fedvrl.methods import LINKED, LINKED_LABELS, Method, Solver
from fedvrl.study import Study
from strategies.hidden_table import HiddenTable, hidden_join
from strategies.methods.two_party import train_between_two
from strategies.protocols.blind import deliver_rotated, fit_rotated
from strategies.protocols.join import prepare_rows
from strategies.protocols.linkage import link
from strategies.protocols.models import Trained, calibrate_unlinked
from strategies.protocols.opening import share_secret
from strategies.protocols.presence import deliver_mixture, fit_blind, fit_open
from strategies.rounds import Protocol, Run, T, together
from strategies.training import TrainingStrategy


def link_and_prepare(
    run: Run, prepare: Protocol[T], instead: str = "rados"
) -> Protocol[tuple[Links, T]]:
    """How every linked method begins: link the rows, while the parties ``prepare`` theirs.

    ``instead`` is the method to suggest if nobody is in common.
    """
    _, links, prepared = yield from together(share_secret(run), link(run), prepare)
    note_links(run, links, instead)
    return links, prepared


def note_links(run: Run, links: Links, instead: str) -> None:
    """Put the linkage in the results, or end the run if nobody was linked."""
    run.linkage, run.rows_a_person = links.facts(), links.rows_a_person
    if not len(links):
        advice = (
            "No rows could be linked, so there is nothing to train on. Check that the "
            "identifiers under [linkage] mean the same at every party; or, if the parties "
            f"have nobody in common, use the method {instead}."
        )
        raise InputError(" ".join([advice, *links.warnings]))
    run.warn(*links.warnings)


class LinkedStrategy(TrainingStrategy):
    """``linked``, or ``linked-labels``, which links within each class.

    After a run, ``links`` holds the positions that matched in the parties' shuffled rows.
    """

    methods: ClassVar[tuple[Method, ...]] = (LINKED, LINKED_LABELS)

    def __init__(self, study: Study, method: str = "linked", engine: str = "paillier") -> None:
        super().__init__(study, method, engine)
        self.links: Links | None = None
        self._asked_engine = engine
        if self.plan.solver is Solver.MIXED and self.own_learner:
            raise PublicInputError(
                f"{self.method} has a learner of its own, and two parties alone form no table for "
                "one. Remove coordinator under [study].",
                code="two-parties",
            )

    @property
    def own_learner(self) -> bool:
        return type(self).learn is not LinkedStrategy.learn

    def train(self, run: Run) -> Protocol[Trained]:
        if run.plan.solver is Solver.MIXED:
            self.links, trained = yield from train_between_two(run)
            return trained
        links, shapes = yield from link_and_prepare(run, prepare_rows(run))
        self.links = links
        if run.plan.weighs_moments and self.engine != self._asked_engine:
            run.warn(f"With a weight, {self.method} runs on the {self.engine} engine.")
        unlinked = calibrate_unlinked(run, links)
        if run.plan.any_partner:
            fitted, _ = yield from together(_fit_by_pattern(run, shapes, links), unlinked)
            if isinstance(fitted, Trained):
                return replace(fitted, linkage=links.settings)
            return (yield from deliver_mixture(fitted, links.settings))
        (table, fits), _ = yield from together(self._fit(run, shapes, links), unlinked)
        if run.plan.solver is Solver.BLIND:
            return (yield from deliver_rotated(table.join, fits, links.settings))
        fits = [replace(each, weights=each.weights @ table.merging) for each in fits]
        widths = {name: len(shape.feature_terms) for name, shape in shapes.items()}
        return replace(Trained.from_fits(fits, widths), linkage=links.settings)

    def learn(self, run: Run, table: HiddenTable) -> Protocol[LinearFit | list[LinearFit]]:
        """Weights on the table's kept feature columns; for a multiclass label, for each class.

        A subclass that overrides this has the moments opened, and needs every partner. Here they
        may be rotated.
        """
        if run.plan.solver is Solver.BLIND:
            fits = yield from fit_rotated(table.join, (yield from table.rotated_moments()))
        else:
            moments = yield from table.moments_by_label()
            shapes = table.join.shapes
            marked = table.merging @ np.concatenate(
                [uneven(s.feature_terms) for s in shapes.values()]
            )
            fits = fit_task(moments, run.study, shapes[run.lead].sharpness, marked > 0)
        return [fits[place] for place in table.classes] or fits

    def _fit(
        self, run: Run, shapes: dict[str, JoinShape], links: Links
    ) -> Protocol[tuple[HiddenTable, list[LinearFit]]]:
        table = yield from hidden_join(run, shapes, links.rows, merge_small=True)
        learnt = yield from self.learn(run, table)
        return table, learnt if isinstance(learnt, list) else [learnt]


def _fit_by_pattern(
    run: Run, shapes: dict[str, JoinShape], links: Links
) -> Protocol[Trained | dict[str, KeepMixture]]:
    table = yield from hidden_join(run, shapes, links.rows, merge_small=True)
    if run.plan.solver is Solver.BLIND:
        return (yield from fit_blind(table))
    return (yield from fit_open(table))
