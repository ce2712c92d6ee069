"""The hidden join: the moments of a joined table that nobody sees."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedvrl.arrays import Floats, Int64s
from fedvrl.errors import RunError
from fedvrl.join.small_groups import Groups
from fedvrl.messages.rows import JoinShape
from strategies.protocols.join import Engine
from strategies.protocols.join_clear import ClearEngine
from strategies.protocols.join_paillier import PaillierEngine
from strategies.protocols.join_shares import SharesEngine
from strategies.rounds import Protocol, Run, together

__all__ = ["Joined", "hidden_join", "merging"]

_ENGINES: dict[str, type[Engine]] = {
    "paillier": PaillierEngine,
    "shares": SharesEngine,
    "clear": ClearEngine,
}


@dataclass(frozen=True)
class Joined:
    """``gram`` is Z'Z over the kept columns, the parties in the study's order.

    ``groups[party]`` has, for each of its kept columns, the terms that were summed into it.
    """

    gram: Int64s
    groups: dict[str, Groups]


def hidden_join(
    run: Run, shapes: Mapping[str, JoinShape], rows: Mapping[str, Int64s], *, guard: bool
) -> Protocol[Joined]:
    """Join the matrices that the parties keep, where ``rows[party][i]`` is its row in link i.

    ``guard`` adds the small-group step and refuses too few links: parties insist on it in linked
    runs. Once the run secret is shared, this takes at most five rounds.
    """
    engine = _ENGINES[run.engine](run, shapes, rows)
    plan = yield from engine.plan(guard)
    _, gram = yield from together(plan.deliver(), engine.moments())
    bounds = np.array([bound for outline in engine.outlines for bound in outline.bounds], object)
    if (gram != gram.T).any() or (abs(gram) > engine.links * np.outer(bounds, bounds)).any():
        raise RunError(
            "The joined moments are impossible: a role sent something other than the protocol "
            "asks. Check that all roles run the same version, and run again."
        )
    kept = engine.kept(plan)
    return Joined(gram[np.ix_(kept, kept)], plan.groups)


def merging(shapes: Mapping[str, JoinShape], groups: Mapping[str, Groups]) -> Floats:
    """(kept feature columns, all feature terms): 1 where a term was summed into a column."""
    members, start = [], 0
    for name, shape in shapes.items():
        width = len(shape.feature_terms)
        members += [np.add(start, group) for group in groups[name] if group[0] < width]
        start += width
    matrix = np.zeros((len(members), start))
    for column, terms in enumerate(members):
        matrix[column, terms] = 1
    return matrix
