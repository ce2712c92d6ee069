"""What each partner and column is worth to a model, and which partners to sign with."""

import math
from collections.abc import Collection, Mapping
from typing import Literal

from fedvrl.evaluation.columns import ColumnSet
from fedvrl.evaluation.evidence import LEAST_CASES, half_width
from fedvrl.evaluation.quality import Gain, PartnerValue, Value, Values
from fedvrl.evaluation.results import Evaluation, Verdict
from fedvrl.learning.tasks import REGRESSION, Task

Advice = Literal["sign", "drop", "undecided"]

_LEAST_SUM = {True: 0.75, False: 0.5}
"""The share of the gain that the values of partners with news of their own add up to, at least, in
R² and in AUC. Two copies of one partner have a half of it in R², and less in AUC."""


def values_of(
    partners: Mapping[str, Gain],
    coverage: Mapping[str, float],
    columns: Mapping[tuple[str, ColumnSet], Gain],
) -> Values:
    """From a model's gain over itself without each partner, and without each of its ``columns``."""
    named: dict[bool, dict[str, Value]] = {False: {}, True: {}}
    for (party, names), gain in sorted(columns.items(), key=lambda item: -item[1].value):
        named[len(names) > 1][" + ".join(f"{party}.{name}" for name in names)] = _value(gain)
    parties = {
        party: PartnerValue(**dict(_value(gain)), coverage=coverage[party])
        for party, gain in partners.items()
    }
    return Values(parties=parties, columns=named[False], sets=named[True])


def _value(gain: Gain) -> Value:
    """The interval reaches up to zero at least, since a model could ignore what harms it."""
    reach = half_width(gain)
    return Value(value=gain.value, low=gain.value - reach, high=max(gain.value + reach, 0.0))


def to_drop(
    verdict: Verdict, values: Values, evaluation: Evaluation, left_out: Collection[str] = ()
) -> tuple[str, ...]:
    """Those ``left_out`` of the model, and others but the best that are cheap, even together.

    Partners that repeat each other each look cheap. A value is about the squared size of the part
    of the score that is lost, so the root of several partners' is at most the sum of their roots.
    Where no gain is shown and even the best may be worth nothing, their order is chance.
    """
    if verdict.answer == "not worth it":
        return tuple(values.parties)
    dropped, roots, least = list(left_out), 0.0, verdict.min_gain or 0.0

    def cheap(each: Value) -> bool:
        return each.high < least or (each.low <= 0 and each.value <= least / 2)

    used = {name: each for name, each in values.parties.items() if name not in left_out}
    ranked = sorted(used.items(), key=lambda item: item[1].value)
    by_chance = verdict.answer != "worth it" and all(v.low <= 0 and cheap(v) for v in used.values())
    for name, each in () if by_chance or (evaluation.cases or 0) < LEAST_CASES else ranked[:-1]:
        root = math.sqrt(max(each.value, 0))
        if cheap(each) and (roots + root) ** 2 <= least:
            dropped.append(name)
            roots += root
    return tuple(name for name in values.parties if name in dropped)


def repeat_each_other(verdict: Verdict, values: Values, task: Task) -> bool:
    """Whether the partners' values add up to so little of the gain that some must overlap."""
    total = sum(max(each.value, 0) for each in values.parties.values())
    return bool(verdict.gain and total < _LEAST_SUM[task is REGRESSION] * verdict.gain.value)


def advice(verdict: Verdict, values: Values, task: Task) -> dict[str, Advice]:
    """For each partner, the most valuable first.

    A model shares its weight out between two copies, and so misses either, though one would do.
    """
    found, distinct = dict[str, Advice](), not repeat_each_other(verdict, values, task)
    for name, each in sorted(values.parties.items(), key=lambda item: -item[1].value):
        first = set(found.values()) <= {"drop"}
        clear = first or (distinct and each.low > 0 and each.value >= (verdict.min_gain or 0.0))
        signed = clear and verdict.answer == "worth it"
        found[name] = "drop" if name in verdict.drop else "sign" if signed else "undecided"
    return found
