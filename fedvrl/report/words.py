"""Names for methods and runs, and ways of writing text and numbers, on the page and off it."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fedvrl.methods import method_named

if TYPE_CHECKING:  # the commands' help needs these words, and none of the mathematics
    from fedvrl.evaluation.quality import Gap
    from fedvrl.learning.tasks import Task

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOST_LINES = 8
_REORDERING = re.compile(r"[\u202a-\u202e\u2066-\u2069]")

METRICS = {
    "auc": "AUC",
    "gini": "Gini",
    "ks": "KS",
    "pr_auc": "PR AUC",
    "brier": "Brier",
    "log_loss": "Log loss",
    "lift_10": "Lift, top 10%",
    "accuracy": "Accuracy",
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
}

REPEATED_COLUMNS = (
    "Columns that repeat each other each look cheap, since the model keeps the others. Judge them "
    "by their set's value. A column that repeats another party's is in no set."
)


def title(method: str, lead: str) -> str:
    return method_named(method).title.replace("{lead}", lead)


def meaning(method: str, lead: str) -> str:
    return method_named(method).meaning.replace("{lead}", lead)


def skip_reason(method: str, why: str) -> str:
    """As it reads after the method's name, and cut short if it has a line for every column."""
    lines = re.sub(f"^{re.escape(method)} ", "It ", why).splitlines()
    if len(lines) > _MOST_LINES + 1:
        more = len(lines) - _MOST_LINES
        lines[_MOST_LINES:] = [f"and {more} more lines: see results.json, or add --json."]
    return "\n".join(lines)


def advice_sentences(advice: Mapping[str, str]) -> str:
    """Whom to sign with, where there is a choice."""
    sign, drop, undecided = (
        listed([party for party, said in advice.items() if said == kind])
        for kind in ("sign", "drop", "undecided")
    )
    if len(advice) < 2 or not (sign or (drop and undecided)):
        return ""
    sentences = [
        sign and f"Sign with {sign}.",
        drop
        and f"Drop {drop}: the model loses too little without {'them' if ' ' in drop else 'it'}.",
        sign and undecided and f"The case for {undecided} is open.",
        undecided
        and "Partners that repeat each other each look cheap, so compare again with fewer.",
    ]
    return " ".join(filter(None, sentences))


def gap_sentence(gap: "Gap", task: "Task") -> str:
    """Two rates are compared by their ratio, and other figures by their difference."""
    low, high = (f'"{name}"' for name in gap.groups)
    what = {
        "selection_rate": "selection rate",
        "predicted": "mean probability" if task.name == "binary" else "mean prediction",
        "headline": task.metric_title,
    }[gap.measure]
    if task.name == "binary" and gap.measure != "headline" and gap.baseline[1]:
        before, after = (f"{a / b:.2f}" for a, b in (gap.baseline, gap.joint))
        moved = f"the {what} of {low} goes from {before} to {after} times that of {high}"
    else:
        before, after = (amount(b - a) for a, b in (gap.baseline, gap.joint))
        moved = f"the {what} of {high} less that of {low} goes from {before} to {after}"
    return f"Joining widens a gap by {gap.column}, beyond chance: {moved}."


def plain(text: str) -> str:
    """Text without the control characters that a terminal would obey."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def inert(text: str) -> str:
    """Without the characters that would reverse the page's own text after it."""
    return _REORDERING.sub("\N{REPLACEMENT CHARACTER}", plain(text))


def listed(names: list[str]) -> str:
    """With commas, and "and" before the last."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def signed(value: float, digits: int = 3) -> str:
    text = f"{value:+.{digits}f}"
    return text[1:] if float(text) == 0 else text.replace("-", "\N{MINUS SIGN}")


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def amount(value: float) -> str:
    """A number of any size, to three decimals or about three significant digits."""
    if 0 < abs(value) < 0.001:
        return f"{value:.2e}"
    return f"{value:z,.{3 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


def byte_size(count: float) -> str:
    for unit in "B", "kB", "MB":
        if count < 999.5:
            return f"{count:.0f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def duration(seconds: float) -> str:
    if seconds < 0.05:
        return "under 0.1 s"
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
