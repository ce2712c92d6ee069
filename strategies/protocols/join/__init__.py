"""The coordinator's side of a hidden join: what the engines share, and the clear engine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Bools, Int64s, Integers
from fedvrl.crypto.randomness import Words
from fedvrl.errors import MalformedMessage
from fedvrl.features.terms import Groups, JoinDimensions, ungrouped
from fedvrl.join.clear import joined_gram
from fedvrl.join.copies import one_link_a_person
from fedvrl.join.one_time_pad import Digits
from fedvrl.join.shares import word_bytes
from fedvrl.join.small_groups import links_to_keep, plan_groups, require_links
from fedvrl.linkage.as_of import people_in
from fedvrl.linkage.counts import padded_links, rounded_down
from fedvrl.messages.join import AcceptPlan, BeginJoin, JoinShape, PrepareRows, ShowMarks, ShowRows
from fedvrl.methods import Solver
from strategies.protocols.opening import share_secret
from strategies.rounds import Protocol, Run, ask, ask_all, together


def prepare_rows(run: Run) -> Protocol[dict[str, JoinShape]]:
    shapes = yield from ask_all(run, PrepareRows())
    run.facts["rows"] = {name: shape.rows for name, shape in shapes.items()}
    return shapes


@dataclass(frozen=True)
class MergePlan:
    """Each party's merges and drops, and the outlines that they sealed for each other."""

    groups: dict[str, Groups]
    outlines: dict[str, bytes]

    def deliver(self) -> Protocol[None]:
        """One round, which an engine's first requests for rows may share."""
        yield from ask(
            {
                name: AcceptPlan(groups=groups, outlines=self.outlines)
                for name, groups in self.groups.items()
            }
        )


class Join(ABC):
    """The coordinator's side of one hidden join. ``rows[party][i]`` is its row in link i.

    A partner's row may be in several links. ``counted`` has each party's rows in the links that
    the small-group step counts: one for each of the people that the parties are told of.

    In linked training, blank rows pad the table to a size that hides the number of links, or to
    ``most`` rows if that is smaller. ``links`` is the padded size.
    """

    def __init__(
        self,
        run: Run,
        shapes: Mapping[str, JoinShape],
        rows: Mapping[str, Int64s],
        most: float = math.inf,
    ) -> None:
        self.run = run
        self.shapes = {name: shapes[name] for name in run.names}
        self.rows = {name: rows[name] for name in run.names}
        self.links = len(rows[run.lead])
        for name, linked in self.rows.items():
            _check_rows(linked, self.links, shapes[name].rows, once=name == run.lead)
        distinct = one_link_a_person(people_in(self.rows, run.snapshots).values())
        self.people = told = len(distinct)
        copies, blanks = self.people < self.links or _may_repeat(run), 0
        if copies or run.rows_a_person is not None:
            told = rounded_down(self.people, 2 * run.study.privacy.min_group)
        if run.rows_a_person is not None:
            sizes = run.rows_a_person if copies else np.ones_like(run.rows_a_person)
            fewest = min(shape.rows for shape in self.shapes.values())
            self.links = max(self.links, int(min(padded_links(self.people, fewest, sizes), most)))
            blanks = self.links - told
        self.counted = {name: linked[distinct[:told]] for name, linked in self.rows.items()}
        self.outlines = tuple(
            JoinDimensions(
                links=self.links,
                rows=shape.rows,
                bounds=tuple(t.bound for t in shape.terms),
                word_bytes=shape.word_bytes,
                people=told if copies else None,
                blanks=blanks,
            )
            for shape in self.shapes.values()
        )

    @abstractmethod
    def begin(self, merge_small: bool) -> Protocol[None]:
        """The engine's part of the first round, which collects the marks for ``merge_small``."""

    @abstractmethod
    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        """For each party named, the ``counted`` rows that each of its ``checks`` counts."""

    @abstractmethod
    def moments(self) -> Protocol[Int64s]:
        """Z'Z over all terms, with zeros where a term was dropped or merged into another."""

    def padded_moments(self) -> Protocol[Digits]:
        """The same under the parties' one-time pad, which is zeros where nothing is hidden."""
        return Digits.of_words((yield from self.moments()).view(np.uint64), opened=True)

    def plan(self, merge_small: bool, left_out: int = 0) -> Protocol[MergePlan]:
        """One round, and a second where the number of links leaves a small group possible.

        ``left_out`` more people were linked. They count as links unless the moments are opened.
        """
        run, min_group = self.run, self.run.study.privacy.min_group
        if merge_small:
            require_links(self.people, 0, min_group, left_out)
        yield from share_secret(run)
        told = self.outlines[0]
        request = BeginJoin(
            links=told.links, merge_small=merge_small, people=told.people, blanks=told.blanks
        )
        begun, _ = yield from together(ask_all(run, request), self.begin(merge_small))
        groups = {name: ungrouped(shape.terms) for name, shape in self.shapes.items()}
        if merge_small:
            checks = {name: len(reply.checked) for name, reply in begun.items() if reply.checked}
            for name, counts in (yield from self.count(checks)).items():
                terms, own = self.shapes[name].terms, begun[name]
                groups[name] = plan_groups(
                    terms, own.checked, counts, len(self.counted[name]), min_group, own.members
                )
            columns = sum(
                self.shapes[name].terms[group[0]].kind != "constant"
                for name in groups
                for group in groups[name]
            )
            if run.plan.solver is Solver.OPEN:
                require_links(self.people, columns, min_group, left_out)
            else:
                require_links(self.people + left_out, columns, min_group)
            self._report(groups)
        return MergePlan(groups, {name: reply.outline for name, reply in begun.items()})

    def kept(self, plan: MergePlan) -> Int64s:
        """Where the kept columns lie among all the parties' terms."""
        starts = np.cumsum([0, *(len(shape.terms) for shape in self.shapes.values())])
        places = zip(starts, plan.groups.values(), strict=False)
        return np.array([start + g[0] for start, groups in places for g in groups], np.int64)

    def _report(self, groups: Mapping[str, Groups]) -> None:
        """The results may be shown to every party, so they get totals and no party's plan."""
        kept = [group for own in groups.values() for group in own]
        merged = sum(len(group) for group in kept if len(group) > 1)
        dropped = sum(len(shape.terms) for shape in self.shapes.values()) - sum(map(len, kept))
        self.run.facts["small_groups"] = {"merged": merged, "dropped": dropped}


class CircuitJoin(Join):
    """A join that can end in shares of Z, on which a circuit then computes."""

    @abstractmethod
    def part(self) -> Protocol[Words]:
        """The coordinator's part of Z': (terms, links), with the same zeros as the moments."""


def thinned(
    run: Run, rows: Mapping[str, Int64s], people: Mapping[str, int], terms: Mapping[str, int]
) -> Bools:
    """``links_to_keep``, with a word to the users if that is not all of them."""
    kept = links_to_keep(people_in(rows, run.snapshots), people, terms)
    if not kept.all():
        run.warn(
            "A party has so few unlinked people that its coefficients could name them. So some "
            "linked people, drawn in secret, were left out of training. Fewer columns would let "
            "more of them stay."
        )
    return kept


def expect_shape(sender: str, found: tuple[int, ...], due: tuple[int, ...]) -> None:
    if found != due:
        raise MalformedMessage(f"{sender} sent an array of shape {found} where {due} was due.")


def _may_repeat(run: Run) -> bool:
    """Whether the lead's file has anybody twice, linked or not.

    Were rows copied only when a link needs it, the lead would learn that such a person is linked.
    """
    own = (run.linkage or {}).get("files", {}).get(run.lead)
    if not own or run.method.private:
        return False
    return own["people"] < own["rows"] - own["blank"] - own["thin"]


def _check_rows(linked: Int64s, links: int, rows: int, *, once: bool) -> None:
    if linked.shape != (links,) or (links and not 0 <= linked.min() <= linked.max() < rows):
        raise ValueError("every link needs one row of each party")
    if once and np.bincount(linked).max(initial=0) > 1:
        raise ValueError("a row of the lead may be in one link at most")


class ClearJoin(CircuitJoin):
    """The coordinator sees every row. It is for simulations, and a real party refuses it."""

    def begin(self, merge_small: bool) -> Protocol[None]:
        yield from ()

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        shown = yield from ask(dict.fromkeys(checks, ShowMarks()))
        for name, reply in shown.items():
            expect_shape(name, reply.shape, (self.shapes[name].rows, checks[name]))
        return {name: shown[name][self.counted[name]].sum(axis=0).tolist() for name in checks}

    def moments(self) -> Protocol[Int64s]:
        return joined_gram((yield from self._matrices()), list(self.rows.values()))

    def part(self) -> Protocol[Words]:
        linked = zip((yield from self._matrices()), self.rows.values(), strict=True)
        joined = np.hstack([matrix[rows] for matrix, rows in linked])
        joined = np.pad(joined, ((0, self.links - len(joined)), (0, 0)))
        return joined.T.astype(f"<u{word_bytes(self.outlines)}", order="C")

    def _matrices(self) -> Protocol[list[Integers]]:
        shown = yield from ask_all(self.run, ShowRows())
        for name, shape in self.shapes.items():
            expect_shape(name, shown[name].shape, (shape.rows, len(shape.terms)))
        return list(shown.values())
