"""What a differentially private run promises one party, as data and in words."""

from dataclasses import dataclass

from typing_extensions import TypedDict

from fedvrl.privacy.gaussian import SENSITIVITY
from fedvrl.study import Study


class PrivacyFacts(TypedDict):
    """One party's ``guarantee``, as the results hold it."""

    epsilon: float
    delta: float
    sensitivity: float
    noise: float
    released: int
    noisy_rows: int
    seeded: bool
    alone: bool
    unit: str
    holds: bool
    statement: str


@dataclass(frozen=True)
class PrivacyUnit:
    """The ``change`` that the noise hides, in what a run ``covers`` of a ``{party}``'s."""

    change: str
    covers: str
    conditions: tuple[str, ...] = ()


ROW = PrivacyUnit("one row added to or removed from this party's table", "{party} sent in this run")
PERSON = PrivacyUnit(
    "one person's features and label, replaced at every party at once",
    "this run shows of {party}'s features and label",
    (
        "That holds against the coordinator and against each other party, if all follow the "
        "protocol and no two of them collude.",
        "It does not cover who is in a file or who is linked: the identifiers are taken as fixed.",
    ),
)


def guarantee(
    study: Study,
    party: str,
    unit: PrivacyUnit,
    *,
    noise: float,
    released: int,
    noisy_rows: int,
    seeded: bool,
    alone: bool,
) -> PrivacyFacts:
    """``noise`` is the standard deviation on each of ``released`` numbers, at a sensitivity of 1.

    ``seeded`` noise came from the study's seed. ``alone`` means that the party serves nothing
    else on these rows. The guarantee holds only without the first and with the second.
    """
    epsilon, delta = study.privacy.epsilon, study.privacy.delta
    private = f"({epsilon:g}, {delta:g})-differentially private for {unit.change}"
    if seeded:
        statement = (
            f"On a real node, {party}'s release would be {private}. This simulation "
            "drew its noise from the study's seed, so it protects nobody."
        )
    elif not alone:
        statement = (
            f"{party}'s rows have no guarantee: it has served, or allows, a method or "
            "scoring that shows what it would hide. This run's release had the noise "
            f"for epsilon = {epsilon:g} and delta = {delta:g}."
        )
    else:
        claim = f"All that {unit.covers.format(party=party)} is {private}."
        again = "Each further run adds its own epsilon and delta."
        statement = " ".join([claim, *unit.conditions, again])
    return {
        "epsilon": epsilon,
        "delta": delta,
        "sensitivity": SENSITIVITY,
        "noise": noise,
        "released": released,
        "noisy_rows": noisy_rows,
        "seeded": seeded,
        "alone": alone,
        "unit": unit.change,
        "holds": alone and not seeded,
        "statement": statement,
    }
