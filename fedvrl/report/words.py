"""Names for methods and runs, and ways of writing text and numbers, on the page and off it."""

import re

from fedvrl.methods import SCORING

_TITLES = {
    "local": "{lead} alone",
    "local-trees": "{lead} alone, with trees",
    "ideal": "A perfect join",
    "linked": "Private linkage",
    "linked-labels": "Private linkage by class",
    "rados": "Group sums",
    "dp-rados": "Group sums with noise",
    "drl": "Group sums, DRL",
    "radoboost": "Group sums, RadoBoost",
    SCORING: "Scoring",
}

_MEANINGS = {
    "local": "The same learner on {lead}'s own columns. Every gain is measured from here.",
    "local-trees": "Gradient boosting on {lead}'s own columns: what it can do with no partner.",
    "ideal": "What the columns are worth if everyone is matched without error and without privacy.",
    "linked": "People are matched on scrambled identifiers, and the model is learned from totals "
    "over a joined table that nobody sees.",
    "linked-labels": "The same, matching people only within each class.",
    "rados": "Nobody is matched in training. The model is learned from sums over groups of people.",
    "dp-rados": "Nobody is matched in training, and each party adds noise to all that it sends "
    "(differential privacy).",
    "drl": "A published learner on sums over groups, kept for comparison.",
    "radoboost": "A published boosting method on sums over groups, kept for comparison.",
    SCORING: "Rows of {lead}'s were scored: held-out ones to measure the models, or new ones.",
}

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MOST_LINES = 8
_REORDERING = re.compile(r"[\u202a-\u202e\u2066-\u2069]")


def title(method: str, lead: str) -> str:
    return _TITLES[method].format(lead=lead) if method in _TITLES else method


def meaning(method: str, lead: str) -> str:
    return _MEANINGS.get(method, "").format(lead=lead)


def skip_reason(method: str, why: str) -> str:
    """As it reads after the method's name, and cut short if it has a line for every column."""
    lines = re.sub(f"^{re.escape(method)} ", "It ", why).splitlines()
    if len(lines) > _MOST_LINES + 1:
        more = len(lines) - _MOST_LINES
        lines[_MOST_LINES:] = [f"and {more} more lines: see results.json, or add --json."]
    return "\n".join(lines)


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
