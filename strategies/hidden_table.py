"""The joined table that nobody sees. A learner is written against it, under any engine."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.circuit import TABLE
from fedvrl.errors import InputError, RunError
from fedvrl.features.terms import AMOUNT, CLASS, CONSTANT, LABEL, Term
from fedvrl.join.copies import one_link_a_person
from fedvrl.join.one_time_pad import Digits
from fedvrl.join.small_groups import require_partner_links
from fedvrl.learning.moments import GRAM, LEARNER, PAD, SQUARES, Moments, weighted_moments
from fedvrl.linkage.as_of import people_in
from fedvrl.linkage.counts import rounded_down
from fedvrl.linkage.patterns import ABSENT, people_of, without, without_rare_patterns
from fedvrl.messages.join import JoinShape
from fedvrl.messages.solve import WeighMoments, WeighPadded
from fedvrl.methods import CLEAR, PAILLIER, SHARES
from strategies.protocols.blind import agree_rotation, rotate
from strategies.protocols.circuit import run_circuit
from strategies.protocols.join import (
    CircuitJoin,
    ClearJoin,
    Join,
    MergePlan,
    leave_out_unfit,
    thinned,
)
from strategies.protocols.join.paillier import PaillierJoin
from strategies.protocols.join.shares import SharesJoin
from strategies.rounds import Protocol, Run, ask_all, together

_JOINS: dict[object, type[Join]] = {PAILLIER: PaillierJoin, SHARES: SharesJoin, CLEAR: ClearJoin}


@dataclass(frozen=True)
class HiddenTable:
    """Z: the parties' kept columns side by side, in the study's order, with a row for each link.

    Rows of zeros follow the links, so that the parties do not learn their number.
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
        """Those moments, under any weights, for the label or for each of ``classes``.

        If the plan takes ``any_partner``, the presence of each partner in use follows the features.
        """
        if not self.join.run.plan.weighs_moments:
            return self._by_label(Moments.from_gram, (yield from self.gram()), None)
        gram, squares = yield from self._weighted_gram(ask_all(self.join.run, WeighMoments()))
        kept = self.join.kept(self.plan)
        return self._by_label(Moments.from_gram, gram[np.ix_(kept, kept)], squares)

    def rotated_gram(self) -> Protocol[tuple[Floats, int | None]]:
        """The blind solve's T G T', over all the terms; and any sum of the weights' squares."""
        join, survey = self.join, agree_rotation(self.join.run)
        if join.run.plan.weighs_moments:
            gram, squares = yield from self._weighted_gram(ask_all(join.run, WeighPadded()), survey)
            padded = Digits.of_words(gram.view(np.uint64), opened=True)
        else:
            _, _, padded = yield from together(self.plan.deliver(), survey, join.padded_moments())
            squares = None
        return (yield from rotate(join, padded)), squares

    def rotated_moments(self) -> Protocol[list[Moments]]:
        """As ``moments_by_label``, of a secret rotation of all the standardised feature terms."""
        gram, squares = yield from self.rotated_gram()
        terms = [term for shape in self.join.shapes.values() for term in shape.terms]
        kept = set(self.join.kept(self.plan).tolist())
        used = [at for at, term in enumerate(terms) if term.column or at in kept]
        units = np.array([1 if terms[at].column else terms[at].bound for at in used], np.float64)
        gram = gram[np.ix_(used, used)] * np.outer(units, units)
        return self._by_label(Moments.from_sums, gram, squares, [terms[at] for at in used])

    def _by_label(
        self,
        read: Callable[..., Moments],
        gram: Int64s | Floats,
        squares: int | None,
        terms: Sequence[Term] = (),
    ) -> list[Moments]:
        """``gram`` is over ``terms``, which by default are the kept ones."""
        shapes, groups = self.join.shapes, self.plan.groups
        terms = terms or [shapes[name].terms[g[0]] for name in groups for g in groups[name]]
        features = [at for at, term in enumerate(terms) if term.column]
        labels = [at for at, term in enumerate(terms) if term in (LABEL, AMOUNT, CLASS)]
        if self.join.run.plan.any_partner:  # a partner's constant is 1 where it is present
            features += [at for at, term in enumerate(terms) if term == CONSTANT][1:]
        constant, units = terms.index(CONSTANT), shapes[self.join.run.lead].label_units
        total = round(gram[constant, constant].item())
        count = total**2 / squares if squares else float(total)
        count /= shapes[self.join.run.lead].weight_effect
        each = (read(gram, features, label=at, constant=constant) for at in labels)
        return [replace(moments, count=count).in_units(units) for moments in each]

    def _weighted_gram(self, *planned: Protocol[object]) -> Protocol[tuple[Int64s, int]]:
        """Z'WZ over all the terms, under any pad; and the sum of the weights' squares."""
        part, program = (yield from self.part(*planned)), weighted_moments(self.join.outlines)
        inputs = {TABLE: part, PAD: np.zeros((len(part), len(part)), part.dtype)}
        opened = yield from run_circuit(self.join.run, LEARNER, program, inputs, doing="Weighing")
        return opened[GRAM], int(opened[SQUARES][0])

    @property
    def classes(self) -> list[int]:
        """For each class of a multiclass label, its place once the small ones are pooled."""
        lead = self.join.run.lead
        pools = [g for g in self.plan.groups[lead] if self.join.shapes[lead].terms[g[0]] == CLASS]
        places = {term: place for place, pool in enumerate(pools) for term in pool}
        return [places[term] for term in sorted(places)]

    @property
    def widths(self) -> list[int]:
        """Each party's number of kept feature columns."""
        shapes = self.join.shapes.items()
        return [sum(bool(s.terms[g[0]].column) for g in self.plan.groups[n]) for n, s in shapes]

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
    run: Run,
    shapes: Mapping[str, JoinShape],
    rows: Mapping[str, Int64s],
    *,
    merge_small: bool,
    most: float = math.inf,
) -> Protocol[HiddenTable]:
    """Join the matrices that the parties keep, where ``rows[party][i]`` is its row in link i.

    A partner's row may be in several links, in any order; the lead's in one.
    ``merge_small`` adds the small-group step and refuses too few links: parties insist on it in
    linked runs. Once the run secret is shared, this takes at most two rounds. Padding
    takes the table to no more than ``most`` rows.
    """
    if _leave_out_small_partners(run, rows):
        rows = without(rows, run.left_out)
    trained, left_out = _to_train_on(run, shapes, rows, merge_small)
    while _leave_out_small_partners(run, trained):
        trained, left_out = _to_train_on(run, shapes, without(rows, run.left_out), merge_small)
    join = _JOINS[run.plan.engine](run, shapes, trained, most)
    return HiddenTable(join, (yield from join.plan(merge_small, left_out)))


def _leave_out_small_partners(run: Run, rows: Mapping[str, Int64s]) -> bool:
    """Those that the number of their links rules out, before anything is counted among them."""
    if not run.plan.any_partner:
        return False
    least, whose = run.study.privacy.min_group, people_in(rows, run.snapshots)
    distinct, wanted = one_link_a_person(whose.values()), {g.party: g.min_links for g in run.roster}

    def require(name: str) -> None:
        people = int(np.count_nonzero(rows[name][distinct] != ABSENT))
        require_partner_links(name, people, 0, least)
        if rounded_down(people, 2 * least) < wanted[name]:
            raise InputError(
                f"There are too few links with {name}: it needs {wanted[name]} (min_links in its "
                "consent).",
                code="too-few-links",
            )

    return leave_out_unfit(run, require)


def _to_train_on(
    run: Run, shapes: Mapping[str, JoinShape], rows: Mapping[str, Int64s], merge_small: bool
) -> tuple[Mapping[str, Int64s], int]:
    """The links, and how many people were left out to hide a party's few unlinked ones."""
    left_out = 0
    if merge_small and run.linkage:  # the parties will get coefficients without noise
        people = {name: file["people"] for name, file in run.linkage["files"].items()}
        rows = _in_common_patterns(run, rows)
        kept = thinned(run, rows, people, {n: len(s.feature_terms) for n, s in shapes.items()})
        whose = people_in(rows, run.snapshots).values()
        left_out = len(one_link_a_person(own[~kept] for own in whose))
        rows = _in_common_patterns(run, {name: own[kept] for name, own in rows.items()})
    return rows, left_out


def _in_common_patterns(run: Run, rows: Mapping[str, Int64s]) -> Mapping[str, Int64s]:
    if not run.plan.any_partner:
        return rows
    people = people_of(people_in(rows, run.snapshots))
    return without_rare_patterns(rows, people, 2 * run.study.privacy.min_group)
