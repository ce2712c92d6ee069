"""The part of an evaluation's circuit that is about the lead's groups.

The lead knows who is in each group, so only the joint models' figures and the shares linked are
secret. They are opened a column at a time. The shares stay shut if any group has nearly all or
none linked, and the models' figures if any has nearly none, since they would be the lead's own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedvrl.crypto.sharing.circuit import Secret, concatenate, stack
from fedvrl.crypto.sharing.functions import is_negative, rescale
from fedvrl.crypto.sharing.steps import Shape
from fedvrl.evaluation.on_shares.design import (
    LOSS_NOISE,
    MOST_WEIGHT,
    OPENED_UNIT,
    EvaluationDesign,
)
from fedvrl.evaluation.on_shares.measures import Readings, Scope

_MOST_VALUE = 64  # of a row's loss or prediction


@dataclass(frozen=True)
class SecretGroups:
    """``known`` gives the lead's inputs, and ``noise`` normal draws of a standard deviation."""

    design: EvaluationDesign
    everyone: Scope
    is_linked: Secret
    known: Callable[..., Secret]
    noise: Callable[[Shape, float], Secret]

    @cached_property
    def scopes(self) -> list[Scope]:
        """One for each group. It is empty where the labels differ too little to be scored."""
        found, whole = [], self.everyone
        for number in range(sum(self.design.groups)):
            weights, sides = (
                (self._members("scored groups")[number] * each).within(MOST_WEIGHT, signed=False)
                for each in (whole.weights, whole.side_weights)
            )
            found.append(replace(whole, weights=weights, side_weights=sides))
        return found

    def totals(
        self, model: int, deployed: Secret, readings: Readings
    ) -> Iterator[tuple[str, Secret]]:
        """Each group's total of a model's losses, predictions and selections."""
        if not self.design.groups:
            return
        values = {**readings.losses, "predicted": readings.predicted}
        if self.design.task == "binary":
            del values["error"]
            values["selection_rate"] = is_negative(-deployed[0], 16)
        totals = self._by_group(stack(list(values.values())), _MOST_VALUE)
        noise = self.noise(totals.shape, self.design.group_noise)
        noise *= np.c_[[LOSS_NOISE.get(name, 1) for name in values]]
        told = self._told[0] * rescale(totals + noise, OPENED_UNIT)
        yield from ((f"{model} groups {name}", told[at]) for at, name in enumerate(values))

    def linked(self) -> Iterator[tuple[str, Secret]]:
        if self.design.groups:
            noisy = self._linked + self.noise(self._linked.shape, self.design.group_noise)
            yield "groups linked", self._told[1] * rescale(noisy, OPENED_UNIT)
            yield "groups told", self._told

    def withheld(self, figures: dict[str, Secret]) -> dict[str, Secret]:
        """The figures of the design's comparisons, with zeros for groups that stay shut."""
        if not self.design.groups:
            return figures
        listed, always = self.design.comparisons, self.everyone.backend.constant([1])
        places = [each.ours.rows if isinstance(each.ours.rows, int) else -1 for each in listed]
        told = concatenate([self._told[0], always])[places].within(2, signed=False)
        opened = told[[at for at, each in enumerate(listed) if each.usual_noise]]
        return {name: x * (opened if name == "values" else told) for name, x in figures.items()}

    def _members(self, name: str) -> Secret:
        return self.known(name, sum(self.design.groups), self.design.rows).within(2, signed=False)

    def _by_group(self, values: Secret, most: float) -> Secret:
        """From (values, rows) to their weighted totals, (values, groups)."""
        weighted, bound = values * self.everyone.weights, most * self.design.rows
        return self.everyone.backend.totals(self._members("groups"), weighted, bound).T

    @cached_property
    def _linked(self) -> Secret:
        return self._by_group(self.is_linked[None], 2)[0]

    @cached_property
    def _told(self) -> Secret:
        """(2, groups): whether its column's figures are opened, and whether its shares are."""
        columns = np.repeat(np.arange(len(self.design.groups)), self.design.groups)
        limits = self.known("group limits", 3, len(columns))
        blurred = rescale(self._linked + self.noise(self._linked.shape, 1), limits.unit)
        beyond = is_negative(((blurred - limits) * np.c_[[1, 1, -1]]).integers, 32)
        faults = stack([beyond[0], beyond[1] + beyond[2]]) @ (columns == columns[:, None])
        return is_negative(faults - 1, 8).within(2, signed=False)
