"""Is the partnership worth it, and by which method?"""

from collections.abc import Mapping, Sequence
from typing import Literal

from fedvrl.evaluation.quality import Figures, Quality
from fedvrl.methods import IDEAL, LOCAL_TREES, method_named

WORTHWHILE_GAIN = 0.005
"""The least gain in AUC that is called worth a partnership."""

NEGLIGIBLE_GAIN = 0.01
"""A partnership is called not worth it once a gain this large is ruled out."""

LEAST_CASES = 20
"""With fewer held-out rows of a class, the intervals' normal approximation is not trusted."""


class Verdict(Figures):
    """``method`` is the federated method that did best, if any ran."""

    answer: Literal["worth it", "not worth it", "cannot tell"]
    method: str | None
    reason: str


def decide(qualities: Mapping[str, Quality | None], lead: str, rarer_class_rows: int) -> Verdict:
    """Picking the best of k methods flatters it, so each interval is at level 1 - 0.05 / k."""
    methods = {name: quality for name, quality in qualities.items() if quality}
    joint = {name: quality for name, quality in methods.items() if method_named(name).federated}
    if not joint:
        return Verdict(
            answer="cannot tell",
            method=None,
            reason="No federated method was scored, so there is nothing to judge.",
        )
    linked = any(method_named(name).linked for name in joint)
    level = 1 - 0.05 / len(joint)
    proven = [name for name, quality in joint.items() if _proven(quality, lead, level)]
    truly_joint = [name for name, quality in joint.items() if not _ignores_partners(quality, lead)]
    best = max(proven or truly_joint or joint, key=lambda name: joint[name].gain.auc)
    gain = joint[best].gain
    measured = (
        f"{best} moves the AUC from {joint[best].auc - gain.auc:.3f} for {lead} alone to "
        f"{joint[best].auc:.3f}, a gain of {gain.auc:+z.3f} "
        f"(95% interval {gain.low:+z.3f} to {gain.high:+z.3f})."
    )
    answer: Literal["worth it", "not worth it", "cannot tell"]
    if rarer_class_rows < LEAST_CASES:
        answer = "cannot tell"
        why = f"Only {rarer_class_rows} scored rows are of the rarer class: too few to judge by."
    elif proven:
        answer, why = "worth it", _alternatives(joint, best, proven)
    elif not linked and not truly_joint:
        answer = "cannot tell"
        why = "No method that ran could use the partners' columns. Try linked, or more shared ones."
    elif all(quality.gain.interval(level)[1] < NEGLIGIBLE_GAIN for quality in joint.values()):
        answer = "not worth it"
        why = f"A gain of {NEGLIGIBLE_GAIN} is ruled out for every federated method that ran."
        if not linked:
            why += " None of them links rows, and linking can find what they miss."
            if _true_gain(methods):
                answer = "cannot tell"
    else:
        answer, why = "cannot tell", _doubt(joint[best], level)
    reason = " ".join(
        filter(None, [measured, why, _ceiling(methods, answer), _trees(methods, best, lead)])
    )
    return Verdict(answer=answer, method=best, reason=reason)


def with_leaks(verdict: Verdict, columns: Sequence[str]) -> Verdict:
    """Only the user knows whether such ``columns`` follow the outcome, so the answer stands."""
    if not columns:
        return verdict
    more = f" and {len(columns) - 3} more" if len(columns) > 3 else ""
    caution = (
        f"Caution: the label is given away by {', '.join(columns[:3])}{more}. These figures "
        "hold only if that is known before the outcome."
    )
    return verdict.model_copy(update={"reason": f"{verdict.reason} {caution}"})


def _proven(quality: Quality, lead: str, level: float) -> bool:
    """A clear gain, which the partners' columns account for and deployment does not undo."""
    partners = [lost for name, lost in quality.contributions.items() if name != lead]
    return (
        quality.gain.auc >= WORTHWHILE_GAIN
        and quality.gain.interval(level)[0] > 0
        and (not partners or max(partners) >= WORTHWHILE_GAIN / len(partners))
        and (quality.gain_deployed is None or quality.gain_deployed.auc > 0)
    )


def _ignores_partners(quality: Quality, lead: str) -> bool:
    partners = [lost for name, lost in quality.contributions.items() if name != lead]
    return bool(partners) and all(abs(lost) < 1e-9 for lost in partners)


def _doubt(quality: Quality, level: float) -> str:
    if quality.gain.auc < WORTHWHILE_GAIN or quality.gain.interval(level)[0] <= 0:
        return (
            "Allowing for the number of methods tried, the held-out rows neither show a "
            "worthwhile gain nor rule one out. More rows would settle it."
        )
    if quality.gain_deployed and quality.gain_deployed.auc <= 0:
        return "With the real linkage, over all the held-out rows, that gain disappears."
    return "The partners' columns do not account for that gain."


def _alternatives(joint: Mapping[str, Quality], best: str, proven: list[str]) -> str:
    sentences = []
    if deployed := joint[best].gain_deployed:
        sentences.append(f"As deployed, counting the unlinked rows, it gains {deployed.auc:+z.3f}.")
    for name in proven:
        if name != best and method_named(name).linkage_free:
            how = "with differential privacy" if method_named(name).private else "without linkage"
            kept = joint[name].gain.auc / joint[best].gain.auc
            sentences.append(f"Trained {how}, {name} keeps {kept:.0%} of the gain.")
    return " ".join(sentences)


def _true_gain(methods: Mapping[str, Quality]) -> float | None:
    """The gain of the true join, if it is known and clearly worthwhile."""
    ideal = methods.get(IDEAL.name)
    return ideal.gain.auc if ideal and ideal.gain.low > WORTHWHILE_GAIN else None


def _ceiling(methods: Mapping[str, Quality], answer: str) -> str:
    gain = _true_gain(methods)
    if answer == "worth it" or gain is None:
        return ""
    return f"The columns do have value: the true join would gain {gain:+z.3f}."


def _trees(methods: Mapping[str, Quality], best: str, lead: str) -> str:
    trees = methods.get(LOCAL_TREES.name)
    if trees is None or trees.auc <= methods[best].auc:
        return ""
    return (
        f"But {lead}'s own trees, with no partner, beat the joint model: they reach "
        f"{trees.auc:.3f}."
    )
