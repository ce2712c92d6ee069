"""The steps from a join to a linear model under weights."""

from typing import Any

from fedvrl.messages.steps import Step
from fedvrl.methods import Solver
from fedvrl.privacy.disclosure import Disclosure, Protection


def _weighted(plan: Any) -> bool:
    return bool(plan.weighs_moments)


class WeighMoments(Step[None], solver=Solver.OPEN, only_if=_weighted):
    disclosure = Disclosure(
        "weigh-moments",
        Protection.NO_DATA,
        "Notice that the arithmetic to come opens weighted totals to the coordinator",
        coordinator="{moments}\nThe sum of the linked rows' weights, and of their squares.",
        opens_moments=True,
    )


class WeighPadded(Step[None], solver=Solver.BLIND, only_if=_weighted):
    disclosure = Disclosure(
        "weigh-padded",
        Protection.NO_DATA,
        "Notice that the arithmetic to come forms weighted totals, and leaves them masked",
        coordinator="The sum of the linked rows' weights, and of their squares.",
    )
