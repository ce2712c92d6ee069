"""The joined table that nobody sees. A learner is written against it, under any engine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.errors import RunError
from fedvrl.features.terms import AMOUNT, CLASS, CONSTANT, LABEL
from fedvrl.learning.moments import GRAM, LEARNER, SQUARES, Moments, weight_place, weighted_moments
from fedvrl.messages.join import JoinShape
from fedvrl.messages.solve import WeighMoments
from fedvrl.methods import CLEAR, PAILLIER, SHARES, Solver
from strategies.protocols.circuit import run_circuit
from strategies.protocols.join import CircuitJoin, ClearJoin, Join, MergePlan, thinned
from strategies.protocols.join.paillier import PaillierJoin
from strategies.protocols.join.shares import SharesJoin
from strategies.rounds import Protocol, Run, ask_all, together

_JOINS: dict[object, type[Join]] = {PAILLIER: PaillierJoin, SHARES: SharesJoin, CLEAR: ClearJoin}


@dataclass(frozen=True)
class HiddenTable:
    """Z: the parties' kept columns side by side, in the study's order, with a row for each link.

    ``plan.groups[party]`` has, for each of its kept columns, the terms that were summed into it.
    A run may compute on the table once.
    """

    join: Join
    plan: MergePlan

    def gram(self) -> Protocol[Int64s]:
        """Open Z'Z to the coordinator, in at most four rounds."""
        join = self.join
        _, gram = yield from together(self.plan.deliver(), join.moments())
        bounds = np.array([bound for outline in join.outlines for bound in outline.bounds], object)
        if (gram != gram.T).any() or (abs(gram) > join.links * np.outer(bounds, bounds)).any():
            raise RunError(
                "The joined moments are impossible: a role sent something other than the protocol "
                "asks. Check that all roles run the same version, and run again."
            )
        kept = join.kept(self.plan)
        return gram[np.ix_(kept, kept)]

    def part(self, *planned: Protocol[object]) -> Protocol[Words]:
        """The coordinator's part of a circuit's input ``TABLE``, in at most three rounds.

        It is (terms, links) over all the terms, with zeros where one was dropped or merged. A party
        serves the first requests of ``planned`` once it has the plan, and before it deals its rows.
        """
        join = self.join
        if not isinstance(join, CircuitJoin):
            raise TypeError(
                f"{join.run.method.name} runs a circuit, which the {join.run.plan.engine.name} "
                "engine cannot. Give its record engines=(SHARES, CLEAR)."
            )
        _, _, part = yield from together(self.plan.deliver(), together(*planned), join.part())
        return part

    def moments(self) -> Protocol[Moments]:
        """Open the moments of the kept feature columns and a yes/no or numeric label."""
        [moments] = yield from self.moments_by_label()
        return moments

    def moments_by_label(self) -> Protocol[list[Moments]]:
        """Those moments, under any weights, for the label or for each of ``classes``."""
        shapes, groups = self.join.shapes, self.plan.groups
        terms = [shapes[name].terms[group[0]] for name in groups for group in groups[name]]
        features = [at for at, term in enumerate(terms) if term.column]
        labels = [at for at, term in enumerate(terms) if term in (LABEL, AMOUNT, CLASS)]
        constant, count = terms.index(CONSTANT), float(self.join.links)
        if self.join.run.plan.solver is Solver.WEIGHTED:
            gram, squares = yield from self._weighted_gram()
            count = int(gram[constant, constant]) ** 2 / squares
        else:
            gram = yield from self.gram()
        units = shapes[self.join.run.lead].label_units
        each = (Moments.from_gram(gram, features, label=at, constant=constant) for at in labels)
        return [replace(moments, count=count).in_units(units) for moments in each]

    def _weighted_gram(self) -> Protocol[tuple[Int64s, int]]:
        """Z'WZ, with zeros at the weight's own column; and the sum of the weights' squares."""
        run, outlines = self.join.run, self.join.outlines
        part = yield from self.part(ask_all(run, WeighMoments()))
        program, place = weighted_moments(outlines), weight_place(outlines)
        opened = yield from run_circuit(run, LEARNER, program, {TABLE: part}, doing="Weighing")
        gram = np.insert(np.insert(opened[GRAM], place, 0, axis=0), place, 0, axis=1)
        kept = self.join.kept(self.plan)
        return gram[np.ix_(kept, kept)], int(opened[SQUARES][0])

    @property
    def classes(self) -> list[int]:
        """For each class of a multiclass label, its place once the small ones are pooled."""
        lead = self.join.run.lead
        pools = [g for g in self.plan.groups[lead] if self.join.shapes[lead].terms[g[0]] == CLASS]
        places = {term: place for place, pool in enumerate(pools) for term in pool}
        return [places[term] for term in sorted(places)]

    @property
    def merging(self) -> Floats:
        """(kept feature columns, all feature terms): 1 where a term was summed into a column."""
        members, start = [], 0
        for name, shape in self.join.shapes.items():
            width = len(shape.feature_terms)
            members += [np.add(start, g) for g in self.plan.groups[name] if g[0] < width]
            start += width
        matrix = np.zeros((len(members), start))
        for column, terms in enumerate(members):
            matrix[column, terms] = 1
        return matrix


def hidden_join(
    run: Run, shapes: Mapping[str, JoinShape], rows: Mapping[str, Int64s], *, merge_small: bool
) -> Protocol[HiddenTable]:
    """Join the matrices that the parties keep, where ``rows[party][i]`` is its row in link i.

    A partner's row may be in several links, in any order; the lead's in one.
    ``merge_small`` adds the small-group step and refuses too few links: parties insist on it in
    linked runs. Once the run secret is shared, this takes at most two rounds.
    """
    run.plan.require_width(sum(len(shape.feature_terms) for shape in shapes.values()))
    if merge_small and run.linkage:  # the parties will get coefficients without noise
        people = {name: file["people"] for name, file in run.linkage["files"].items()}
        kept = thinned(run, rows, people, {n: len(s.feature_terms) for n, s in shapes.items()})
        rows = {name: own[kept] for name, own in rows.items()}
    join = _JOINS[run.plan.engine](run, shapes, rows)
    return HiddenTable(join, (yield from join.plan(merge_small)))
