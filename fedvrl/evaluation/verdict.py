"""Is the partnership worth it, and by which method? ``fedvrl.evaluation.decision`` has the rule."""

from collections.abc import Sequence
from typing import Literal, Self

from fedvrl.evaluation.quality import Figures

Answer = Literal["worth it", "not worth it", "cannot tell"]
Shortfall = Literal["columns", "coverage", "linkage"]


class DeployedGain(Figures):
    """A deployed gain over the verdict's baseline, with its 95% interval."""

    value: float
    low: float
    high: float


class Verdict(Figures):
    """``gain`` is that of the federated ``method`` over the lead's best model, the ``baseline``.

    ``shortfall`` says what keeps the gain under ``min_gain``, where the rows show it.
    ``without_linkage`` is the share of a worthwhile gain that the best linkage-free method keeps.
    The ``caveats`` come gravest first, and ``reason`` ends with them.
    """

    answer: Answer
    method: str | None
    reason: str
    baseline: str | None = None
    gain: DeployedGain | None = None
    min_gain: float | None = None
    shortfall: Shortfall | None = None
    without_linkage: float | None = None
    caveats: tuple[str, ...] = ()

    @property
    def grounds(self) -> str:
        """The reason without the caveats."""
        return self.reason.removesuffix(" ".join(self.caveats)).rstrip()

    def with_caveats(self, caveats: Sequence[str]) -> Self:
        """With these ahead of its own."""
        caveats = (*caveats, *self.caveats)
        reason = " ".join([self.grounds, *caveats])
        return self.model_copy(update={"reason": reason, "caveats": caveats})


def with_leaks(verdict: Verdict, columns: Sequence[str]) -> Verdict:
    """Only the user knows whether such ``columns`` follow the outcome, so the answer stands."""
    if not columns:
        return verdict
    more = f" and {len(columns) - 3} more" if len(columns) > 3 else ""
    caution = (
        f"Caution: the label is given away by {', '.join(columns[:3])}{more}. These figures "
        "hold only if that is known before the outcome."
    )
    return verdict.with_caveats([caution])
