"""The joined table that nobody sees. A learner is written against it, under any engine."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.masks import Words
from fedvrl.errors import RunError
from fedvrl.join.blind import require_narrow
from fedvrl.learning.moments import Moments
from fedvrl.messages.rows import JoinShape
from fedvrl.methods import CLEAR, PAILLIER, SHARES, Need
from strategies.protocols.join import Join, MergePlan
from strategies.protocols.join_clear import ClearJoin
from strategies.protocols.join_paillier import PaillierJoin
from strategies.protocols.join_shares import SharesJoin
from strategies.rounds import Protocol, Run, together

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

    def part(self) -> Protocol[Words]:
        """The coordinator's part of a circuit's input ``TABLE``, in at most three rounds.

        It is (terms, links) over all the terms, with zeros where one was dropped or merged.
        """
        _, part = yield from together(self.plan.deliver(), self.join.part())
        return part

    def moments(self) -> Protocol[Moments]:
        """Open the moments of the kept feature columns and the label."""
        shapes = self.join.shapes
        kinds = [
            shapes[n].terms[g[0]].kind for n, groups in self.plan.groups.items() for g in groups
        ]
        features = [i for i, kind in enumerate(kinds) if kind not in ("label", "constant")]
        gram, label, constant = (
            (yield from self.gram()),
            kinds.index("label"),
            kinds.index("constant"),
        )
        return Moments.from_gram(gram, features, label=label, constant=constant)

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
    run: Run, shapes: Mapping[str, JoinShape], rows: Mapping[str, Int64s], *, guard: bool
) -> Protocol[HiddenTable]:
    """Join the matrices that the parties keep, where ``rows[party][i]`` is its row in link i.

    A partner's row may be in several links, in any order; the lead's in one.
    ``guard`` adds the small-group step and refuses too few links: parties insist on it in linked
    runs. Once the run secret is shared, this takes at most two rounds.
    """
    if run.study.privacy.blind_solve and Need.MOMENTS in run.method.needs:
        require_narrow(sum(len(shape.feature_terms) for shape in shapes.values()))
    join = _JOINS[run.engine](run, shapes, rows)
    return HiddenTable(join, (yield from join.plan(guard)))
