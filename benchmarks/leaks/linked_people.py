"""The lead works out how many people were linked, from the digits of the estimated precision.

The lead is told its linked rows. With the exact number of people too, it would see whether a
customer who has many rows is among them. Under ``clk`` each decoy takes
(a - l)(b - l) / (pairs x people) off the estimate, where l links beat it and the report gives the
files' sizes a and b. The lead tries every account with one or two decoys.
"""

import numpy as np

from benchmarks import linkage_cases as cases
from benchmarks.leaks import Finding
from fedvrl.linkage.links import LinkageFacts

_WEAKEST = 25


def measure(quick: bool = False) -> list[Finding]:
    exact, reported, chance = [], [], []
    for seed in range(6 if quick else 40):
        lead, partner = cases.generated(300, typos=0.5, seed=seed)
        loans = np.random.default_rng(seed).integers(1, 5, len(lead))
        links = cases.link((lead.loc[lead.index.repeat(loans)], partner), method="clk")
        facts = links.facts()
        unrounded = facts | {"estimated_precision": links.estimated_precision}
        exact.append(_people(unrounded) == links.person_count)
        reported.append(_people(facts) == links.person_count)
        chance.append(round(len(links) / loans.mean()) == links.person_count)
    shares = (float(np.mean(found)) for found in (exact, reported, chance))
    return [Finding("7: the number of linked people, from the precision", "exact", *shares)]


def _people(facts: LinkageFacts) -> int:
    """The count that fits the estimate; or else a guess from the rows that a person has."""
    lead, partner = facts["files"].values()
    a, b = lead["people"], partner["people"]
    people, first, second = np.ogrid[1 : min(a, b) + 1, :_WEAKEST, :_WEAKEST]
    pairs = (a * (a - 1) + b * (b - 1)) / 2
    one, two = ((a - people + weaker) * (b - people + weaker) for weaker in (first, second))
    accounts = [one / pairs, *(one / pairs + two / (pairs - 2 * size + 3) for size in (a, b))]
    gaps = [np.abs(1 - false / people - facts["estimated_precision"]) for false in accounts]
    fitting = np.flatnonzero(np.min([gap.min(axis=(1, 2)) for gap in gaps], axis=0) < 1e-14)
    return 1 + int(fitting[0]) if len(fitting) == 1 else round(facts["links"] * a / lead["rows"])
