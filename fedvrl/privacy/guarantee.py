"""What a differentially private run promises one party, as data and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from typing_extensions import TypedDict

from fedvrl.errors import PublicInputError
from fedvrl.features.encoding import Features
from fedvrl.privacy.gaussian import SENSITIVITY
from fedvrl.study import Study
from fedvrl.study.toml import toml_key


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


# What the differentially private methods may know of the columns: ``[columns]``, and no row.


def require_public_knowledge(
    study: Study, columns: Mapping[str, Sequence[str]], *, shared: bool = True
) -> None:
    """Raise one error with a line for each of these parties' columns that ``[columns]`` lacks.

    Whether an undeclared column holds numbers is itself a fact about the rows, so its line
    leaves the form open. ``shared`` asks for the shared columns too, features or not.
    """
    holders = dict.fromkeys(study.shared if shared else (), "shared")
    for party, names in columns.items():
        holders |= {name: party for name in names if name not in holders}
    lines = [
        f"{toml_key(name)} = {{ ... }}  # {holder}"
        for name, holder in holders.items()
        if study.column(name) is None
    ]
    if lines:
        raise PublicInputError(
            "Differential privacy needs public bounds or categories for every feature and shared "
            "column. Merge these lines into the study's [columns], filled in from what is known "
            "without looking at the data: bounds = [LOW, HIGH] for numbers and dates, or else "
            'categories = ["A", "B"]. `fedvrl check` shows which each column needs.\n\n[columns]\n'
            + "\n".join(lines),
            code="public-bounds",
        )


def public_features(study: Study, columns: Sequence[str], most_terms: int) -> Features:
    """Without the widest categories, if there would be more than ``most_terms``."""
    known = {name: column for name in columns if (column := study.column(name))}
    sizes = {name: 2 + len(c.categories or c.cuts or ()) for name, c in known.items()}
    while sum(sizes.values()) > most_terms:
        del sizes[max(sizes, key=sizes.__getitem__)]
    return Features.public(list(sizes), study)
