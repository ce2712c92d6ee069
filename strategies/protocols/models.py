"""The end of training: calibrating for the unlinked, and giving each party its own weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fedvrl.arrays import Floats
from fedvrl.crypto.randomness import fresh_key, permutation
from fedvrl.crypto.sharing.roles import signed
from fedvrl.errors import MalformedMessage
from fedvrl.learning.amounts import ScoreOutline
from fedvrl.learning.presence import Mixture
from fedvrl.learning.ridge import LinearFit, stacked
from fedvrl.learning.unlinked import COLUMNS, shifts_from
from fedvrl.linkage.counts import rounded_down
from fedvrl.linkage.identifiers import LinkSettings
from fedvrl.linkage.links import Links
from fedvrl.linkage.patterns import without
from fedvrl.messages.models import DeliverModel, MaskResiduals, ShiftUnlinked, SumMask
from fedvrl.methods import Need
from strategies.protocols.join import expect_shape
from strategies.protocols.opening import share_secret
from strategies.rounds import Protocol, Run, ask, ask_one


@dataclass(frozen=True)
class Trained:
    """A joint model as the coordinator has it: weights on each party's encoded terms.

    For a multiclass label they are (terms, classes), with an intercept for each class.
    ``linkage`` is what scoring needs in order to link new rows as training did.
    A model that takes any partner has ``offsets``, the partners' own intercepts; and the lead's
    ``substitutes``, as in ``DeliverModel``.
    """

    weights: dict[str, Floats]
    intercept: float | Floats
    ridge: float = 0.0
    linkage: LinkSettings | None = None
    outline: ScoreOutline | None = None
    offsets: Mapping[str, Floats] = field(default_factory=dict)
    substitutes: Floats | None = None

    def intercept_of(self, party: str) -> Floats:
        if party == next(iter(self.weights)):
            return np.asarray(self.intercept)
        return self.offsets.get(party, np.zeros(np.shape(self.intercept)))

    @classmethod
    def from_mixture(cls, mixture: Mixture, axes: Mapping[str, Floats]) -> Self:
        """``axes`` are each party's, on its encoded terms and then on a constant."""
        (lead, ours), *_ = axes.items()
        intercept, fit = stacked(mixture.fits)[1], mixture.fits[0]
        whole = {
            name: (own @ weights).reshape(len(own), *np.shape(intercept))
            for (name, own), weights in zip(axes.items(), mixture.weights, strict=True)
        }
        substitutes = ours @ mixture.substitutes[:, :-1]
        substitutes[:, -1] += mixture.substitutes[:, -1]
        return cls(
            {name: own[:-1] for name, own in whole.items()},
            intercept + whole[lead][-1],
            fit.ridge,
            outline=fit.outline,
            offsets={name: own[-1] for name, own in whole.items()},
            substitutes=substitutes.ravel(),
        )

    @classmethod
    def already_kept(cls) -> Self:
        """For a method whose own last step has each party save its part."""
        return cls({}, 0.0)

    @classmethod
    def from_fit(cls, fit: LinearFit, widths: Mapping[str, int]) -> Self:
        """Cut a fit's weights into the parties' runs of ``widths`` terms."""
        return cls.from_fits([fit], widths)

    @classmethod
    def from_fits(cls, fits: Sequence[LinearFit], widths: Mapping[str, int]) -> Self:
        """From one fit, or from one for each class."""
        weights, intercept = stacked(fits)
        ends: Sequence[int] = np.cumsum(list(widths.values())).tolist()
        parts = np.split(weights, ends[:-1])
        return cls(
            dict(zip(widths, parts, strict=True)), intercept, fits[0].ridge, None, fits[0].outline
        )


def deliver_model(run: Run, trained: Trained) -> Protocol[None]:
    if not trained.weights:
        return
    run.facts["ridge"] = trained.ridge
    yield from share_secret(run)  # scoring links under a key that comes from it
    yield from ask(
        {
            name: DeliverModel(
                weights=trained.weights[name].ravel(),
                intercept=trained.intercept_of(name).tolist(),
                substitutes=trained.substitutes if name == run.lead else None,
                linkage=trained.linkage,
                outline=trained.outline if name == run.lead else None,
            )
            for name in run.names
        }
    )


def calibrate_unlinked(run: Run, links: Links) -> Protocol[None]:
    """Three rounds, or none where few are unlinked. Run it ``together`` with the join, last."""
    if Need.UNLINKED not in run.method.needs:
        return
    lead, helper = run.names[:2]
    least, own = max(1, 2 * run.study.privacy.min_group), links.counts.get(lead)
    linked = rounded_down(links.person_count)
    if own and own["people"] + own["blank"] + own["thin"] - linked < least:
        return
    seed = fresh_key()
    dealt = yield from ask_one(lead, MaskResiduals(seed=seed))
    count, width = len(dealt.words) // 2, dealt.words.shape[1]
    if not width or width % COLUMNS:
        raise MalformedMessage(f"{lead} did not send a residual for each shift.")
    left_out = np.isin(np.arange(count), without(links.rows, run.left_out)[lead])
    left_out |= (too_few := np.count_nonzero(~left_out) < least)
    rows = np.arange(count) + count * left_out  # a blank stands in for each
    positions = np.sort(permutation(seed, len(dealt.words))[rows])
    mask = yield from ask_one(helper, SumMask(key=dealt.key, positions=positions))
    expect_shape(helper, mask.shape, (1, width))
    sums = signed(dealt.words[rows].sum(axis=0), mask[0])
    yield from ask_one(lead, ShiftUnlinked(shifts=shifts_from(sums * (not too_few))))
