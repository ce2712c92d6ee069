"""The statistical questions that the verdict asks of the methods' figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

from fedvrl.evaluation.quality import Gain
from fedvrl.evaluation.results import Evaluation, MethodResult
from fedvrl.linkage.links import rounded_facts
from fedvrl.methods import method_named

LEAST_CASES = 20
"""No interval is trusted with fewer held-out cases: people whose label is not the commonest."""

LEAST_TRAINING_CASES = 100
"""A learner that had fewer linked cases may have missed a gain for want of them."""

SELECTION_BIAS = 0.5
"""How far the best of two or three similar methods is too high on average, in standard errors."""

LEAST_KEPT = 0.85
"""Of what trees on the true join would gain, a flexible learner is trusted to find this share."""


def half_width(gain: Gain, tries: int = 1) -> float:
    """Half the width of a 95% interval; more, if the best of ``tries`` would pass that by chance.

    A claim of a gain is one-sided, so each try gets 0.05 / tries (Bonferroni), and at most 0.025.

    Student's t widens it where a few people decide the gain: rare labels, wild values or weights.
    """
    from scipy.special import stdtrit

    freedom = 2 * (gain.effective_people or 1e9)  # Satterthwaite's 2 V^2 / Var(V)
    return float(stdtrit(freedom, 1 - 0.05 / max(tries, 2))) * gain.standard_error


@dataclass(frozen=True)
class Evidence:
    """``methods`` were all scored. Every gain here is over ``baseline``.

    In a simulation the held-out people are ``withheld`` from every party's training.
    """

    methods: Mapping[str, MethodResult]
    evaluation: Evaluation
    lead: str
    min_gain: float
    withheld: bool = True

    @cached_property
    def baseline(self) -> str:
        """The lead's best model on all the held-out rows: the one that is hardest to gain on."""
        results = list(self.methods.values())
        gains = next((r.gains_deployed for r in results if r.gains_deployed), results[0].gains)
        return min(gains, key=lambda name: gains[name].value)

    @cached_property
    def joint(self) -> list[str]:
        return [name for name in self.methods if method_named(name).federated]

    @cached_property
    def deployed(self) -> dict[str, Gain]:
        """The federated methods' gains on all the held-out rows."""
        found = {name: self.methods[name].gains_deployed for name in self.joint}
        return {name: gains[self.baseline] for name, gains in found.items() if gains}

    def optimism(self, name: str) -> float:
        """How much a linkage-free model's AUC may owe to partners' labels of the held-out people.

        Fitting p terms to n rows adds p / (n q (1 - q)) to the squared Mahalanobis distance between
        the classes, of shares q and 1 - q (Lachenbruch 1968). New people do not show that part.
        """
        result, rows = self.methods[name], self.evaluation
        if self.withheld or not (terms := result.facts.get("terms_a_row")):
            return 0.0
        share = max(1, rows.held_out_cases or 0) / rows.held_out
        area, normal = min(max(result.auc or 0, 0.501), 0.999), NormalDist(sigma=2**0.5)
        apart = normal.inv_cdf(area)
        lost = terms / max(share * (1 - share), 1e-9) / apart
        return (area - normal.cdf(max(0, apart - lost))) * (rows.coverage or 1)

    def fair(self, name: str) -> float:
        """The deployed gain, less its optimism."""
        return self.deployed[name].value - self.optimism(name)

    def measured(self, name: str) -> Gain:
        """A method's gain on the rows that a partner has."""
        return self.methods[name].gains[self.baseline]

    @cached_property
    def proven(self) -> list[str]:
        """The methods that clearly beat every model of the lead's, thanks to a partner."""
        return [
            name
            for name, gain in self.deployed.items()
            if self.fair(name) - SELECTION_BIAS * gain.standard_error >= self.min_gain
            and self.is_clear(name)
            and self.is_due_to_partners(name)
        ]

    def tries(self, name: str) -> int:
        """The number of tests to correct for. A noisy copy of an exact method does not count."""
        private = method_named(name).private
        return sum(private or not method_named(other).private for other in self.deployed)

    def is_clear(self, name: str) -> bool:
        """Whether the method's gain over each of the lead's own models is significant."""
        gains = self.methods[name].gains_deployed.values()
        return all(g.value - self.optimism(name) > half_width(g, self.tries(name)) for g in gains)

    def is_due_to_partners(self, name: str) -> bool:
        """Whether the gain is more than a better use of the lead's own columns."""
        result, least = self.methods[name], self.min_gain / 2
        partners = [lost for party, lost in result.contributions.items() if party != self.lead]
        if method_named(name).linkage_free and partners and max(partners) * len(partners) <= least:
            return False
        return result.added is None or result.added.value > least

    def ignores_partners(self, name: str) -> bool:
        shares = self.methods[name].contributions
        partners = [lost for party, lost in shares.items() if party != self.lead]
        return bool(partners) and all(abs(lost) < 1e-9 for lost in partners)

    @cached_property
    def flexible(self) -> list[str]:
        """The flexible linked methods: only they can show that there is nothing to find."""
        return [n for n in self.deployed if method_named(n).linked and method_named(n).flexible]

    @cached_property
    def exact(self) -> list[str]:
        """The linked methods that add no noise."""
        return [n for n in self.deployed if method_named(n).linked and not method_named(n).private]

    @cached_property
    def undecided(self) -> list[str]:
        """The methods that leave a worthwhile gain open.

        An exact linked method must rule it out. A weaker one, noisy or unlinked, must not show it.
        """
        return [
            name
            for name, gain in self.deployed.items()
            if self.fair(name) + half_width(gain) * (name in self.exact) >= self.null_bound(name)
        ]

    def null_bound(self, name: str) -> float:
        """What a method's gain must be under, for ``min_gain`` to be ruled out."""
        return self.min_gain * (LEAST_KEPT if name in self.flexible else 1)

    def is_worthwhile(self, gain: Gain | None) -> bool:
        return gain is not None and gain.value >= self.min_gain and gain.value > half_width(gain)

    @cached_property
    def true_join(self) -> Gain | None:
        """The best deployed gain of a perfect join, if it is clearly worthwhile."""
        ideal = (result for name, result in self.methods.items() if method_named(name).ideal)
        gains = (result.gains_deployed[self.baseline] for result in ideal)
        return max(filter(self.is_worthwhile, gains), key=lambda gain: gain.value, default=None)

    @cached_property
    def gain_in_blend(self) -> Gain | None:
        """The most that a joint model adds to a blend of the lead's own, if clearly worthwhile."""
        gains = (self.methods[name].added for name in self.deployed)
        worthwhile = (gain for gain in gains if gain and self.is_worthwhile(gain))
        return max(worthwhile, key=lambda gain: gain.value, default=None)

    @cached_property
    def training_cases(self) -> float:
        """The cases that the flexible learner trained on, estimated from the held-out rows.

        The lead reads this and knows the other factors, so the links are those that it is told.
        """
        found = (self.methods[name].linkage or {} for name in self.flexible)
        told = (rounded_facts(facts, self.lead) if "files" in facts else facts for facts in found)
        links = max(facts.get("links", 0) for facts in told)
        linked = self.evaluation.held_out * (self.evaluation.coverage or 0.0)
        return links * (self.evaluation.cases or 0) / max(linked, 1.0)

    def baseline_figure(self, name: str) -> float:
        """The baseline's deployed figure, worked back from the method ``name``."""
        return (self.methods[name].headline_deployed or 0.0) - self.deployed[name].value

    @cached_property
    def too_few_linked(self) -> bool:
        """Whether even perfect scores for the linked rows would fall short of ``min_gain``.

        They mend at most the wrongly ordered pairs that have a linked row in them.
        """
        touched = (self.evaluation.coverage or 0.0) + (self.evaluation.case_coverage or 0.0)
        return (
            touched < 0.2
            and touched * (1 - self.baseline_figure(next(iter(self.deployed)))) < self.min_gain
        )
