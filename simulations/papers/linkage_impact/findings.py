"""The rows of the paper's table, and its findings tested on them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy import stats

from fedvrl.arrays import Floats
from simulations.papers.linkage_impact.experiment import (
    FOLDS,
    LINKAGES,
    NEIGHBOURS,
    Domain,
    Fold,
    FoldOutcome,
)

SIGNIFICANT = 1e-2
HIGHLY_SIGNIFICANT = 1e-6


class Row(BaseModel):
    """One domain at one noise level. Each dict is keyed by linkage, with means over the folds.

    Errors and shares are in percent. The last two fields count training rows over all folds,
    in the bins ``MARGIN_EDGES`` of the ideal model's margin.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    domain: str
    p: float
    errors: dict[str, float]
    published: dict[str, float] | None
    standard_errors: dict[str, float]
    p_values: dict[str, float]
    """Two-sided paired t-tests against ``greedy``, over the folds."""
    training_errors: dict[str, float]
    wrong_links: dict[str, float]
    between_classes: dict[str, float]
    swaps: dict[str, float]
    xi: dict[str, float]
    immunity_margin: dict[str, float]
    immune_share: dict[str, float]
    rows_by_margin: list[int]
    errors_by_margin: dict[str, list[int]]

    @classmethod
    def of(cls, domain: Domain, p: float, folds: Sequence[Fold]) -> "Row":
        outcomes = {name: [fold.outcomes[p][name] for fold in folds] for name in LINKAGES}

        def mean(figure: Callable[[FoldOutcome], float], unit: float = 100) -> dict[str, float]:
            return {
                name: round(unit * float(np.mean([figure(one) for one in each])), 4)
                for name, each in outcomes.items()
            }

        errors = {n: 100 * np.array([o.test_error for o in each]) for n, each in outcomes.items()}
        return cls(
            domain=domain.name,
            p=p,
            errors=mean(lambda outcome: outcome.test_error),
            published=dict(domain.published[p]) if p in domain.published else None,
            standard_errors={name: round(stats.sem(each), 4) for name, each in errors.items()},
            p_values={name: paired_p(each - errors["greedy"]) for name, each in errors.items()},
            training_errors=mean(lambda outcome: outcome.training_error),
            wrong_links=mean(lambda outcome: outcome.wrong_links),
            between_classes=mean(lambda outcome: outcome.between_classes),
            swaps=mean(lambda outcome: outcome.swaps, 1),
            xi=mean(lambda outcome: outcome.xi, 1),
            immunity_margin=mean(lambda outcome: outcome.immunity_margin),
            immune_share=mean(lambda outcome: outcome.immune_share),
            rows_by_margin=np.sum([fold.rows_by_margin for fold in folds], axis=0).tolist(),
            errors_by_margin={
                name: np.sum([one.errors_by_margin for one in each], axis=0).tolist()
                for name, each in outcomes.items()
            },
        )

    def stars(self, linkage: str) -> str:
        """The paper's marks for a difference from plain GreedyRL."""
        p_value = self.p_values[linkage]
        return "*" * ((p_value <= SIGNIFICANT) + (p_value <= HIGHLY_SIGNIFICANT))


def paired_p(differences: Floats) -> float:
    """The two-sided p-value of Student's t for a mean difference of zero."""
    mean, error = abs(differences.mean()), differences.std(ddof=1) / np.sqrt(len(differences))
    if error < 1e-12:
        return float(mean < 1e-12)
    return float(2 * stats.t.sf(mean / error, len(differences) - 1))


def findings(rows: Sequence[Row]) -> dict[str, str]:
    """What the rows say about each of the paper's claims, whichever way it falls."""
    found = {
        "known labels": _against_greedy(rows, "Known labels", ["true_labels"]),
        "learned labels": _against_greedy(rows, "Learned labels", list(NEIGHBOURS)),
        "immunity": _immunity(rows),
        "predictors": _predictors(rows),
    }
    if compared := [row for row in rows if row.published]:
        found["agreement"] = _agreement(compared)
    return found


def _against_greedy(rows: Sequence[Row], title: str, linkages: Sequence[str]) -> str:
    cells = [(row, name) for row in rows for name in linkages]
    gain = np.array([row.errors["greedy"] - row.errors[name] for row, name in cells])
    sure = np.array([bool(row.stars(name)) for row, name in cells])
    said = (
        f"{title} beat plain GreedyRL in {np.sum(gain > 0)} of {len(cells)} cases "
        f"({np.sum(sure & (gain > 0))} significantly) and lose in {np.sum(gain < 0)} "
        f"({np.sum(sure & (gain < 0))} significantly). The mean gain is {gain.mean():.2f} points."
    )
    domains = np.array([row.domain for row, _ in cells])
    by_domain = np.array([gain[domains == name].mean() for name in np.unique(domains)])
    if np.count_nonzero(by_domain) >= 6:  # with fewer, no outcome reaches p = 0.05
        p_value = stats.wilcoxon(by_domain).pvalue
        said += f" Wilcoxon's test over the {len(by_domain)} domains gives p = {p_value:.2g}."
    return said


def _immunity(rows: Sequence[Row]) -> str:
    """Some error always has the largest margin. The claim is that many rows lie above it."""
    shares = np.array([row.immune_share["greedy"] for row in rows])
    margin = np.median([row.immunity_margin["greedy"] for row in rows])
    training = np.array([sum(row.rows_by_margin) for row in rows])
    errors = np.array([sum(row.errors_by_margin["greedy"]) for row in rows])
    chance = 100 * (1 - errors / training) / (errors / FOLDS + 1)
    return (
        f"After plain GreedyRL, errors vanish above {margin:.0f}% of the largest margin, which "
        f"makes {np.median(shares):.1f}% of the training rows immune (medians; the share ranges "
        f"from {shares.min():.1f}% to {shares.max():.1f}%). If errors fell regardless of margin "
        f"it would be {np.median(chance):.2f}%. It is over ten times that in "
        f"{np.sum(shares > 10 * chance)} of {len(rows)} cases."
    )


def _predictors(rows: Sequence[Row]) -> str:
    def correlation(figure: Callable[[Row], Mapping[str, float]]) -> str:
        pairs = [np.array([(figure(row)[n], row.errors[n]) for n in LINKAGES[1:]]) for row in rows]
        found = [stats.spearmanr(pair).statistic for pair in pairs if np.ptp(pair, axis=0).all()]
        return f"{np.median(found):.2f}" if found else "undefined"

    return (
        "Among the linkages of one case, the test error's median rank correlation is "
        f"{correlation(lambda row: row.between_classes)} with the links between classes, "
        f"{correlation(lambda row: row.swaps)} with T, and {correlation(lambda row: row.xi)} "
        "with xi."
    )


def _agreement(rows: Sequence[Row]) -> str:
    def within(name: str) -> int:
        return sum(abs(r.errors[name] - r.published[name]) <= 1 for r in rows if r.published)

    return (
        f"Of {len(rows)} cases, the error is within one point of the published one in "
        f"{within('ideal')} for the ideal linkage, {within('true_labels')} for known labels and "
        f"{within('greedy')} for plain GreedyRL."
    )
