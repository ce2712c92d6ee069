"""``linked`` between two parties, of which the lead is the coordinator."""

from dataclasses import replace

import numpy as np

from fedvrl.learning.amounts import ScoreOutline
from fedvrl.learning.ridge import mean_leverage
from fedvrl.linkage.counts import rounded_down
from fedvrl.linkage.links import Links
from fedvrl.messages.solve import KeepCoefficients
from fedvrl.study import Study
from fedvrl.two_party.moments import LEAST_RIDGE, Sizes, membership_warnings
from fedvrl.two_party.solve import calibrates, deviations
from fedvrl.two_party.table import PRIOR_WEIGHT, calibrated_score
from strategies.protocols.join import thinned
from strategies.protocols.linkage import align, match_blindly
from strategies.protocols.models import Trained
from strategies.protocols.opening import share_secret
from strategies.protocols.solve import OwnSolution, solve_between_two
from strategies.rounds import Protocol, Run, ask, together

_LEAST_VARIANCE = 0.5
"""Of the score's variance if the columns are uncorrelated and the linked labels are as usual."""


class AnonymousLinks(Links):
    """Between places in two lists of people, of which the partner has shuffled the lead's."""


def train_between_two(run: Run) -> Protocol[tuple[AnonymousLinks, Trained]]:
    """Ten rounds. The model holds the lead's weights alone, before its merges are undone."""
    _, matched = yield from together(share_secret(run), match_blindly(run))
    (lead, partner), links, sizes = run.names, matched.links, matched.sizes
    run.linkage = links.facts()
    run.facts["rows"] = {lead: sizes.lead.rows, partner: sizes.partner.rows}
    run.warn(*links.warnings, *membership_warnings(run.study))
    sides = {lead: sizes.lead, partner: sizes.partner}
    kept = thinned(
        run,
        links.rows,
        {n: s.people for n, s in sides.items()},
        {n: s.terms for n, s in sides.items()},
    )
    count = int(kept.sum())
    sizes = sizes.model_copy(update={"links": rounded_down(count, 2 * run.study.privacy.min_group)})
    used = replace(links, rows={name: own[kept] for name, own in links.rows.items()})
    matched = replace(matched, links=used, sizes=sizes)
    run.plan.require_between_two(sizes.terms, sizes.links, len(links) - count)

    aligned = yield from align(run, matched)
    solved = yield from solve_between_two(run, matched, aligned)

    run.facts["ridge"] = ridge = _ridge(run.study, sizes, solved)
    scale, intercept = _line(run.study, sizes, solved, ridge)
    own, settings = solved.coefficients.own[:-1], links.settings
    yield from ask(
        {
            lead: KeepCoefficients(
                own=tuple(own.tolist()),
                scale=scale,
                intercept=intercept,
                outline=_outline(run.study, sizes, solved),
                linkage=settings,
            ),
            partner: KeepCoefficients(masked=solved.for_partner, scale=scale, linkage=settings),
        }
    )
    return AnonymousLinks(**vars(links)), Trained({lead: scale * own}, intercept, ridge, settings)


def _ridge(study: Study, sizes: Sizes, solved: OwnSolution) -> float:
    if study.ridge == "auto":
        return PRIOR_WEIGHT * sizes.terms / solved.totals.weight
    return max(study.ridge, LEAST_RIDGE)


def _outline(study: Study, sizes: Sizes, solved: OwnSolution) -> ScoreOutline | None:
    """Of a numeric label's score. The lead is not told how much of it is on uneven terms."""
    if calibrates(study):
        return None
    variance = solved.explained / solved.totals.weight * solved.label_spread**2
    return ScoreOutline.of(solved.label_mean, variance, float(np.mean(sizes.partner.binary)))


def _line(study: Study, sizes: Sizes, solved: OwnSolution, ridge: float) -> tuple[float, float]:
    """The slope and intercept from theta . x to the label's units, or to log-odds.

    The normal equations give that score's mean, variance and covariance with the label.
    """
    theta, constant = solved.coefficients.own[:-1], float(solved.coefficients.own[-1])
    spread, mean = solved.label_spread, solved.totals.mean
    if not calibrates(study):
        return spread, solved.label_mean + spread * constant
    kinds = np.array(sizes.lead.binary, np.int64)
    squares = solved.coefficients.squares + np.bincount(kinds, theta**2, minlength=2)
    explained, penalty = solved.explained / solved.totals.weight, ridge * squares.sum()
    variance = explained - mean**2 - penalty
    if any(deviations(sizes)):  # a blurred mean can leave none, and every score would be the same
        variance = max(variance, _LEAST_VARIANCE * explained / (1 + ridge))
    leverage = mean_leverage(sizes.terms / (1 + ridge), solved.totals.weight / solved.design_effect)
    line = calibrated_score(
        round(solved.totals.weight),
        mean - constant,
        variance,
        solved.label_mean + spread * mean,
        spread * (variance + penalty),
        float(squares[1] / max(squares.sum(), 1e-300)),
        leverage if study.ridge == "auto" else 0.0,
    )
    return float(line.weights[0]), line.intercept
