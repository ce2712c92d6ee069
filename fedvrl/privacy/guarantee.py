"""What a ``dp-rados`` run promises one party, as data and in words."""

from dataclasses import asdict, dataclass
from typing import cast

from fedvrl.evaluation.facts import PrivacyFacts

UNIT = "one row added to or removed from this party's table"


@dataclass(frozen=True)
class Guarantee:
    """``noise`` is the standard deviation on each of ``released`` numbers, at ``sensitivity``.

    ``seeded`` noise came from the study's seed. ``alone`` means that the party serves nothing
    else on these rows. The guarantee holds only without the first and with the second.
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

    @property
    def holds(self) -> bool:
        return self.alone and not self.seeded

    @property
    def statement(self) -> str:
        private = f"({self.epsilon:g}, {self.delta:g})-differentially private for {UNIT}"
        if self.seeded:
            return (
                f"On a real node, {self.party}'s release would be {private}. This simulation "
                "drew its noise from the study's seed, so it protects nobody."
            )
        if not self.alone:
            return (
                f"{self.party}'s rows have no guarantee: it has served, or allows, a method or "
                "scoring that is not differentially private. This run's release had the noise "
                f"for epsilon = {self.epsilon:g} and delta = {self.delta:g}."
            )
        return (
            f"All that {self.party} sent in this run is {private}. Each further run adds its "
            "own epsilon and delta."
        )

    def facts(self) -> PrivacyFacts:
        own = {name: value for name, value in asdict(self).items() if name != "party"}
        stated = {"unit": UNIT, "holds": self.holds, "statement": self.statement}
        return cast(PrivacyFacts, own | stated)
