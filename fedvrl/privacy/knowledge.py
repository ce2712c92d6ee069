"""What each role knows after a run, worked out from the kinds of message that the run sent."""

from collections.abc import Iterable

from fedvrl.messages.transcript import COORDINATOR, Entry
from fedvrl.methods import LINKED
from fedvrl.privacy.disclosure import ENCODINGS

_SIZES = "Each party's number of rows, and its column names."
_OF_PEOPLE = (
    "Totals over the linked people: each column's average, and a two-way table for each pair of "
    "columns, the label included."
)
_OF_GROUPS = (
    "Totals over the matched groups, which show much of each group's own sums (all but a rotation)."
)
_MOMENTS = "{moments}"
_COUNTS = "How many linked people are in each category, the categories being unnamed."
_GROUPS = "Which coded groups each party has, and which of them match."
_LINKS = "The number of {matched}."

_AT_THE_COORDINATOR = {
    "encoded-rows": "A scrambled code for each person at each party, and which codes match.",
    "encrypted-cosines": "How alike every two rows are in the shared columns, and which match.",
    "join-shape": _SIZES,
    "formed-blocks": f"{_GROUPS} {_SIZES}",
    "column-names": "Each party's column names.",
    "decrypt-counts": _COUNTS,
    "sum-marks": _COUNTS,
    "decrypt-moments": _MOMENTS,
    "multiply-shares": _MOMENTS,
    "clear-rows": "Everything that the model is learned from, with no encryption.",
    "own-moments": "The averages of each party's own columns, and how they vary together.",
    "locked-rados": "Every party's sums for each group that they all have.",
    "clear-weights": "The lead's share of positive labels in each group.",
    "rotated-solution": "The share of positive labels, and how well the model fits.",
    "noisy-release": "Each party's noisy totals, and nothing else that depends on its rows.",
    "deliver-model": "The model's weights.",
    "held-out-figures": "How many rows were held out, and summary figures for each model.",
}

_AT_THE_RECEIVER = {
    "begin-join": _LINKS,
    "accept-plan": "The other parties' table sizes.",
    "form-blocks": "Where the lead cuts the shared columns into groups.",
    "unmask-operator": "The estimated average of its own columns in each class. With few groups, "
    "that gives away the lead's share of positive labels in each.",
    "accept-weights": "The lead's share of positive labels in each group.",
    "deliver-model": "The weights of its own columns.",
    "solve-rotated": "The totals after a secret rotation: how much the joined columns vary, and "
    "follow the label, along their main directions, but not what those directions are.",
    "mask-parts": "How many rows the lead scored, and not which.",
    "deliver-scores": "Which of its people every partner knows, and the sum of the partners' "
    "shares of each one's score.",
    "assess-scores": "Which of its held-out people every partner knows, and the sum of the "
    "partners' shares of each one's score.",
}


def opens_moments(transcript: Iterable[Entry]) -> bool:
    """Whether the coordinator of a run ended with the joined moments."""
    return any(
        entry.kind == "clear-rows" or _AT_THE_COORDINATOR.get(entry.kind) == _MOMENTS
        for entry in transcript
    )


def learned(role: str, method: str, transcript: Iterable[Entry]) -> list[str]:
    """Plain sentences, in the order in which the role came to know them."""
    linked = method in LINKED
    sentences = []
    for entry in transcript:
        if role == COORDINATOR:
            sentences.append(_AT_THE_COORDINATOR.get(entry.kind))
            if entry.kind in ENCODINGS and method == "linked-labels":
                sentences.append("The label of each row.")
        elif entry.receiver == role:
            sentences.append(_AT_THE_RECEIVER.get(entry.kind))
            if entry.kind == "accept-plan" and linked:
                sentences.append("Which of its own categories have too few linked people.")
    words = {
        "moments": _OF_PEOPLE if linked else _OF_GROUPS,
        "matched": "linked people, and not who they are" if linked else "matched groups",
    }
    return [sentence.format(**words) for sentence in dict.fromkeys(sentences) if sentence]
