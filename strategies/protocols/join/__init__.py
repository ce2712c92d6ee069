"""The coordinator's side of a hidden join: what the engines share, and the clear engine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Bools, Floats, Int64s, Integers
from fedvrl.crypto.randomness import Words, fresh_key
from fedvrl.crypto.sharing.roles import signed
from fedvrl.errors import InputError, MalformedMessage
from fedvrl.features.terms import CLASS, Groups, JoinDimensions, Term, ungrouped
from fedvrl.join.clear import joined_gram, shown_pieces
from fedvrl.join.copies import one_link_a_person
from fedvrl.join.one_time_pad import Digits
from fedvrl.join.selection import by_group, second_share
from fedvrl.join.shares import word_bytes
from fedvrl.join.small_groups import (
    links_to_keep,
    plan_groups,
    require_common_links,
    require_links,
    require_partner_classes,
    require_partner_labels,
    require_partner_links,
)
from fedvrl.linkage.as_of import people_in
from fedvrl.linkage.counts import padded_links, rounded_down
from fedvrl.linkage.patterns import ABSENT, presence
from fedvrl.messages.join import AcceptPlan, BeginJoin, JoinShape, PrepareRows, ShowMarks, ShowRows
from fedvrl.messages.presence import MaskOwnRows, Totalled, TotalMask
from fedvrl.messages.steps import Step
from fedvrl.methods import Solver
from strategies.protocols.opening import share_secret
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one, together


def prepare_rows(run: Run) -> Protocol[dict[str, JoinShape]]:
    shapes = yield from ask_all(run, PrepareRows())
    run.facts["rows"] = {name: shape.rows for name, shape in shapes.items()}
    return shapes


@dataclass(frozen=True)
class MergePlan:
    """Each party's merges and drops, and the outlines that they sealed for each other."""

    groups: dict[str, Groups]
    outlines: dict[str, bytes]
    left_out: tuple[str, ...] = ()

    def deliver(self) -> Protocol[None]:
        """One round, which an engine's first requests for rows may share."""
        yield from ask(
            {
                name: AcceptPlan(groups=groups, outlines=self.outlines, left_out=self.left_out)
                for name, groups in self.groups.items()
            }
        )


@dataclass(frozen=True)
class _LabelCounts:
    """Of the lead's checks on its label's ``term``, at these ``places``, at each partner."""

    term: Term
    places: list[int]
    counts: dict[str, Int64s]


class Join(ABC):
    """The coordinator's side of one hidden join. ``rows[party][i]`` is its row in link i.

    A partner's row may be in several links. ``counted`` has each party's rows in the links that
    the small-group step counts: one for each of the people that it is told of. If the run takes
    ``any_partner``, a partner may be ``ABSENT`` from a link, and its columns are zeros there.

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
            _check_rows(linked, self.links, shapes[name].rows, lead=name == run.lead)
        distinct = one_link_a_person(people_in(self.rows, run.snapshots).values())
        self._distinct = distinct
        self.people = told = len(distinct)
        copies, blanks = self.people < self.links or _may_repeat(run), 0
        if copies or run.rows_a_person is not None:
            told = rounded_down(self.people, 2 * run.study.privacy.min_group)
        if run.rows_a_person is not None:
            sizes = run.rows_a_person if copies else np.ones_like(run.rows_a_person)
            ours, *theirs = (shape.rows for shape in self.shapes.values())
            fewest = min(ours, sum(theirs) if run.any_partner else min(theirs))
            self.links = max(self.links, int(min(padded_links(self.people, fewest, sizes), most)))
            blanks = self.links - told
        self.counted = {name: linked[distinct[:told]] for name, linked in self.rows.items()}
        absent = self.links * run.any_partner
        if run.plan.any_partner:
            self.counted = {name: self._rounded(own[distinct]) for name, own in self.rows.items()}
            # In quarters of the table, since every party is told.
            most, quarter = self.links - min(map(len, self.counted.values())), self.links // 4 + 1
            absent = min(self.links, -(-most // quarter) * quarter)
        if run.plan.any_partner and run.plan.solver is Solver.OPEN:
            # Any two parties' moments are opened, so a group must be large where all are present.
            everywhere = distinct[self.present[distinct].all(axis=1)]
            self.counted = {name: self._rounded(own[everywhere]) for name, own in self.rows.items()}
        self.outlines = tuple(
            JoinDimensions(
                links=self.links,
                rows=shape.rows,
                bounds=tuple(t.bound for t in shape.terms),
                word_bytes=shape.word_bytes,
                people=told if copies else None,
                blanks=blanks,
                absent=absent,
                bits=shape.bits,
            )
            for shape in self.shapes.values()
        )

    @property
    def present(self) -> Bools:
        """(links, the partners that the model uses)."""
        return presence({name: self.rows[name] for name in (self.run.lead, *self.run.partners)})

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
        self._require_common_links({})
        yield from share_secret(run)
        told = self.outlines[0].model_dump(include={"links", "people", "blanks", "absent"})
        sizes = {name: len(own) for name, own in self.counted.items() if run.plan.any_partner}
        requests = {
            name: BeginJoin(merge_small=merge_small, counted=sizes.get(name), **told)
            for name in run.names
        }
        begun, _ = yield from together(ask(requests), self.begin(merge_small))
        groups = {name: ungrouped(shape.terms) for name, shape in self.shapes.items()}
        if merge_small:
            checks = {name: len(reply.checked) for name, reply in begun.items() if reply.checked}
            counted, labels = yield from together(
                self.count(checks), self._count_labels(begun[run.lead].checked)
            )

            def planned(name: str) -> Groups:
                terms, own, links = self.shapes[name].terms, begun[name], len(self.counted[name])
                return plan_groups(terms, own.checked, counted[name], links, min_group, own.members)

            groups |= {name: planned(name) for name in counted if name != run.lead}
            if run.plan.any_partner:
                leave_out_unfit(run, lambda name: self._require_partner(name, groups[name], labels))
            if labels and labels.term == CLASS:
                fewest = np.min([labels.counts[name] for name in run.partners], axis=0).tolist()
                for place, count in zip(labels.places, fewest, strict=True):
                    counted[run.lead][place] = min(count, counted[run.lead][place])
            if run.lead in counted:
                groups[run.lead] = planned(run.lead)
        groups |= dict.fromkeys(run.left_out, ())
        if merge_small:
            columns = sum(
                self.shapes[name].terms[group[0]].kind != "constant"
                for name in groups
                for group in groups[name]
            )
            if run.plan.solver is Solver.OPEN:
                require_links(self.people, columns, min_group, left_out)
            else:
                require_links(self.people + left_out, columns, min_group)
            self._require_common_links(groups)
            self._report(groups)
        outlines = {name: reply.outline for name, reply in begun.items()}
        return MergePlan(groups, outlines, run.left_out)

    def _rounded(self, rows: Int64s) -> Int64s:
        known: Int64s = rows[rows != ABSENT]
        return known[: rounded_down(len(known), 2 * self.run.study.privacy.min_group)]

    def _require_partner(self, name: str, groups: Groups, labels: _LabelCounts | None) -> None:
        """Where links need one partner, each must have enough of its own for its ``groups``."""
        people = int(np.count_nonzero(self.rows[name][self._distinct] != ABSENT))
        require_partner_links(name, people, len(groups), least := self.run.study.privacy.min_group)
        if labels and labels.term == CLASS:
            most = np.max(list(labels.counts.values()), axis=0)
            require_partner_classes(name, labels.counts[name], most, least)
        elif labels:
            require_partner_labels(name, labels.term, labels.counts[name].tolist(), people, least)

    def _require_common_links(self, groups: Mapping[str, Groups]) -> None:
        if self.run.plan.any_partner and self.run.plan.solver is Solver.OPEN:
            everywhere = int(self.present[self._distinct].all(axis=1).sum())
            columns = sum(map(len, groups.values()))
            require_common_links(everywhere, columns, self.run.study.privacy.min_group)

    def _count_labels(self, checked: Sequence[int]) -> Protocol[_LabelCounts | None]:
        run, lead = self.run, self.shapes[self.run.lead]
        terms = dict(enumerate(lead.terms))
        places = [at for at, term in enumerate(checked) if term in terms and not terms[term].column]
        if not (run.plan.any_partner and places):
            return None
        known = np.zeros((lead.rows, len(run.names) - 1), np.bool_)
        known[self.rows[run.lead][self._distinct]] = presence(self.rows)[self._distinct]
        counts = yield from lead_totals(run, "labels", lambda taken: known[:taken])
        expect_shape(run.lead, counts.shape, (known.shape[1], len(places)))
        each = dict(zip(run.names[1:], counts, strict=True))
        return _LabelCounts(terms[checked[places[0]]], places, each)

    def kept(self, plan: MergePlan) -> Int64s:
        """Where the kept columns lie among all the parties' terms."""
        starts = np.cumsum([0, *(len(shape.terms) for shape in self.shapes.values())])
        places = zip(starts, plan.groups.values(), strict=False)
        return np.array([start + g[0] for start, groups in places for g in groups], np.int64)

    def _report(self, groups: Mapping[str, Groups]) -> None:
        """The results may be shown to every party, so they get totals and no party's plan."""
        kept = [group for own in groups.values() for group in own]
        merged = sum(len(group) for group in kept if len(group) > 1)
        dropped = sum(len(self.shapes[n].terms) for n in groups if groups[n]) - sum(map(len, kept))
        self.run.facts["small_groups"] = {"merged": merged, "dropped": dropped}


class CircuitJoin(Join):
    """A join that can end in shares of Z, on which a circuit then computes."""

    @abstractmethod
    def part(self) -> Protocol[Words]:
        """The coordinator's part of Z': (terms, links), with the same zeros as the moments."""


def leave_out_unfit(run: Run, require: Callable[[str], None]) -> bool:
    """Go on without the partners that ``require`` refuses, if any. With none left, the run ends."""
    refusals = {}
    for name in run.partners:
        try:
            require(name)
        except InputError as refusal:
            refusals[name] = refusal
    if len(refusals) == len(run.partners):
        raise InputError(" ".join(map(str, refusals.values())), refusals[run.partners[0]].code)
    run.leave_out({name: str(refusal) for name, refusal in refusals.items()})
    return bool(refusals)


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


def lead_totals(
    run: Run, what: Totalled, groups: Callable[[int], Bools], axes: Floats | None = None
) -> Protocol[Int64s]:
    """Two rounds: totals of a matrix of the lead's, over groups of its rows that no party learns.

    ``groups`` gives (rows, groups) for the number of its first rows that the lead took.
    """
    seed, helper = fresh_key(), run.names[1]
    dealt = yield from ask_one(run.lead, MaskOwnRows(what=what, seed=seed, axes=axes))
    choice = groups(len(dealt.words))
    expect_shape(run.lead, choice.shape[:1], dealt.words.shape[:1])
    request = TotalMask(what=what, key=dealt.key, choice=second_share(choice, seed))
    theirs, own = (yield from ask_one(helper, request)), by_group(dealt.words, choice.astype("<u8"))
    expect_shape(helper, theirs.shape, own.shape)
    if dealt.totals is None or dealt.totals.shape != own.shape:
        raise MalformedMessage(f"{run.lead} did not send a total for each group.")
    return signed(own + dealt.totals, theirs)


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


def _check_rows(linked: Int64s, links: int, rows: int, *, lead: bool) -> None:
    least = 0 if lead else ABSENT
    if linked.shape != (links,) or (links and not least <= linked.min() <= linked.max() < rows):
        raise ValueError("every link needs one row of each party")
    if lead and np.bincount(linked).max(initial=0) > 1:
        raise ValueError("a row of the lead may be in one link at most")


class ClearJoin(CircuitJoin):
    """The coordinator sees every row. It is for simulations, and a real party refuses it."""

    def begin(self, merge_small: bool) -> Protocol[None]:
        yield from ()

    def count(self, checks: Mapping[str, int]) -> Protocol[dict[str, list[int]]]:
        each = (self._shown(n, ShowMarks, size, self.counted[n]) for n, size in checks.items())
        shown = zip(checks, (yield from together(*each)), strict=True)
        return {name: marks.sum(axis=0).tolist() for name, marks in shown}

    def moments(self) -> Protocol[Int64s]:
        linked = yield from self._linked()
        return joined_gram(linked, [np.arange(len(own)) for own in linked])

    def part(self) -> Protocol[Words]:
        joined = np.hstack((yield from self._linked()))
        joined = np.pad(joined, ((0, self.links - len(joined)), (0, 0)))
        return joined.T.astype(f"<u{word_bytes(self.outlines)}", order="C")

    def _linked(self) -> Protocol[list[Integers]]:
        each = (
            self._shown(n, ShowRows, len(s.terms), self.rows[n]) for n, s in self.shapes.items()
        )
        return list((yield from together(*each)))

    def _shown(
        self, name: str, step: type[ShowMarks | ShowRows], width: int, rows: Int64s
    ) -> Protocol[NDArray[Any]]:
        """These rows of what a party shows, with zeros where it is absent."""
        found, shape = np.zeros((len(rows), width), np.bool_), self.shapes[name]
        for index, piece in enumerate(shown_pieces(shape.rows, len(shape.terms))):
            request: Step[Any] = step(piece=index)
            shown = yield from ask_one(name, request)
            expect_shape(name, shown.shape, (piece.stop - piece.start, width))
            found = found.astype(np.result_type(found, shown), copy=False)
            inside = (piece.start <= rows) & (rows < piece.stop)
            found[inside] = shown[rows[inside] - piece.start]
        return found
