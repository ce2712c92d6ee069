"""What a differentially private run promises one party, as data and in words."""

from dataclasses import asdict, dataclass
from typing import cast

from fedvrl.evaluation.facts import PrivacyFacts

UNIT = "one row added to or removed from this party's table"
LINKED_UNIT = "one person's features and label, replaced at every party at once"
_LINKED_TERMS = (
    " That holds against the coordinator and against each other party, if all follow the protocol "
    "and no two of them collude. It does not cover who is in a file or who is linked: the "
    "identifiers are taken as fixed."
)


@dataclass(frozen=True)
class Guarantee:
    """``noise`` is the standard deviation on each of ``released`` numbers, at ``sensitivity``.

    ``seeded`` noise came from the study's seed. ``alone`` means that the party serves nothing
    else on these rows. The guarantee holds only without the first and with the second. A ``linked``
    run has another unit, and its ``noisy_rows`` are the links, which are counted exactly.
    """

    party: str
    epsilon: float
    delta: float
    sensitivity: float
    noise: float
    released: int
    noisy_rows: int
    seeded: bool
    alone: bool
    linked: bool = False

    @property
    def unit(self) -> str:
        return LINKED_UNIT if self.linked else UNIT

    @property
    def holds(self) -> bool:
        return self.alone and not self.seeded

    @property
    def statement(self) -> str:
        private = f"({self.epsilon:g}, {self.delta:g})-differentially private for {self.unit}"
        if self.seeded:
            return (
                f"On a real node, {self.party}'s release would be {private}. This simulation "
                "drew its noise from the study's seed, so it protects nobody."
            )
        if not self.alone:
            return (
                f"{self.party}'s rows have no guarantee: it has served, or allows, a method or "
                "scoring that shows what it would hide. This run's release had the noise "
                f"for epsilon = {self.epsilon:g} and delta = {self.delta:g}."
            )
        terms = _LINKED_TERMS if self.linked else ""
        what = "this run shows of {}'s features and label" if self.linked else "{} sent in this run"
        return (
            f"All that {what.format(self.party)} is {private}.{terms} Each further run adds its "
            "own epsilon and delta."
        )

    def facts(self) -> PrivacyFacts:
        own = {
            key: value for key, value in asdict(self).items() if key in PrivacyFacts.__annotations__
        }
        stated = {"unit": self.unit, "holds": self.holds, "statement": self.statement}
        return cast(PrivacyFacts, own | stated)
