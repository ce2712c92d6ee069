"""Whether there are enough rows for the study's epsilon. Only public figures are used."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

from fedvrl.errors import InputError
from fedvrl.join.dp.plan import NoisePlan
from fedvrl.join.dp.solving import noise_to_signal
from fedvrl.names import find
from fedvrl.study import Study

_SWAMPED = 1.0  # a ridge as large as a column's variance


def too_few_rows(study: Study, columns: Mapping[str, Sequence[str]], rows: int) -> list[str]:
    """For ``fedvrl check``, where at most ``rows`` people can be linked.

    A party that ``columns`` lacks is taken to have columns like the first that it has.
    """
    known = {name: columns.get(name, next(iter(columns.values()))) for name in study.names}
    with suppress(InputError):  # it cannot run, which check says in its own place
        return linked_warnings(NoisePlan.of(study, known), max(rows, 1))
    return []


def linked_warnings(plan: NoisePlan, links: int) -> list[str]:
    study, privacy, found = plan.study, plan.study.privacy, []
    if (excess := noise_to_signal(plan, links) / _SWAMPED) > 1:
        needed = excess * links
        rounded = round(needed, 1 - math.floor(math.log10(needed)))
        found.append(
            f"{links:,} people are too few for epsilon = {privacy.epsilon:g}: noise will take much "
            f"of the gain. For these columns dp-linked needs about {rounded:,.0f} linked people. "
            "Use fewer columns, or raise epsilon under [privacy]."
        )
    if privacy.delta * links >= 1:
        found.append(
            f"delta = {privacy.delta:g} is not small beside 1 / {links:,} people, so it promises "
            "little. Lower delta under [privacy]."
        )
    used = [name for features in plan.features.values() for name in features.columns]
    found += [
        f'"{name}" is an identifier as well as a feature, so dp-linked does not protect it.'
        for name in study.linkage.identifiers
        if find(name, used)
    ]
    return found
