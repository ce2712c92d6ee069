"""What each role knows after a run, from the declarations of the messages that the run sent."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from fedvrl.lazy import load_all
from fedvrl.messages.join import counts_small_groups
from fedvrl.messages.payload import Payload
from fedvrl.messages.retired import RETIRED
from fedvrl.messages.steps import DONE, Role, Step
from fedvrl.methods import EVALUATION, SCORING, Need, method_named
from fedvrl.privacy.disclosure import COORDINATOR, Disclosure, Entry, Protection

if TYPE_CHECKING:
    from fedvrl.plan import Plan

_OF_PEOPLE = {
    "rows": "rows",
    "matched": "linked people, and not who they are",
    "joined": "linked people, rounded, and not who they are",
    "members": "How many of a party's people have each of its rarest values.",
    "moments": "Totals over the linked people: each column's average, and a two-way table for "
    "each pair of columns, the label included.",
    "small_groups": "Which of its own categories have too few linked people.",
}
_OF_LABELS = {"binary": "For a yes/no label", "regression": "For a numeric label"}
_WITH_NOISE = {
    "moments": "Totals over the linked people, under differential privacy noise that two parties "
    "added.",
    "members": "",
    "small_groups": "",
}
_OF_GROUPS = {
    "rows": "groups' sums",
    "matched": "matched groups",
    "joined": "matched groups",
    "members": "",
    "moments": "Totals over the matched groups, which show much of each group's own sums (all but "
    "a rotation).",
    "small_groups": "",
}
_STAGES = {
    "opening": "agreeing on the run",
    "linkage": "linking the records",
    "index": "indexing the partners' tables",
    "join": "joining the hidden rows",
    "rados": "summing over groups of rows",
    "bags": "fitting each party's part",
    "evaluation": "measuring the models",
    **dict.fromkeys(("blind", "presence", "ridge", "solve"), "solving for the model"),
    **dict.fromkeys(("circuit", "oblivious"), "training on secret shares"),
    **dict.fromkeys(("scoring", "reasons"), "scoring"),
    "models": "finishing the model",
}
_BEFORE_LINKING = ("outline-cuts", "cut-outline", "agree-on-cuts")


def stage_of(kind: str, method: str = "") -> str:
    """In a user's words, what a run is doing when it sends this kind. Empty if that cannot tell."""
    topic = "" if kind == DONE.kind else _topic(Payload.kinds.get(kind))
    if kind in _BEFORE_LINKING:
        topic = "opening"
    if method == SCORING.name and topic not in ("opening", "index"):
        return ""
    if method == EVALUATION.name and topic in _STAGES and topic != "opening":
        topic = "evaluation"
    return _STAGES.get(topic, "")


def _topic(message: type[Payload] | None) -> str:
    """The module or package of ``fedvrl.messages`` that declares it."""
    return getattr(message, "__module__", "").removeprefix("fedvrl.messages.").partition(".")[0]


class Stages:
    """Tells ``say`` of each stage of a run, when it is first reached."""

    def __init__(self, say: Callable[[str], None], *known: str) -> None:
        self._say, self._said = say, {"", *known}

    def reach(self, kind: str, method: str) -> str:
        if (stage := stage_of(kind, method)) not in self._said:
            self._said.add(stage)
            self._say(f"{method}: {stage}.")
        return stage


def disclosures() -> dict[str, Disclosure]:
    """Every kind of message that this process knows."""
    load_all("fedvrl.messages")
    sent = Payload.kinds.values()
    return {m.kind: m.disclosure for m in sent if m.disclosure.protection is not Protection.UNKNOWN}


def describe(kind: str, method: str = "") -> Disclosure:
    """For a kind as a transcript names it, in a run of ``method``. An unknown one is not safe."""
    if (found := ({old.kind: old for old in RETIRED} | disclosures()).get(kind)) is None:
        return Disclosure(kind, Protection.UNKNOWN, f'A message of the kind "{kind}"')
    needs = method_named(method).needs
    if Need.CLASSES in needs and found.protection is Protection.PSEUDONYMS:
        found = replace(
            found,
            protection=Protection.NONE,
            content=f"{found.content}. Beside each, its label in the clear",
            coordinator=f"{found.coordinator}\nThe label of each row.",
        )
    words = _OF_GROUPS if Need.BLOCKS in needs else _OF_PEOPLE
    if Need.NOISY_MOMENTS in needs:
        words = words | _WITH_NOISE
    if Need.SCORES in needs:
        words = words | {"joined": "rows that are scored together, and not whose they are"}
    if Need.SCORES in needs or method_named(method).flexible:
        words = words | {"members": ""}
    return replace(
        found,
        content=found.content.format(**words),
        coordinator=found.coordinator.format(**words),
        receiver=found.receiver.format(**words),
    )


def planned_transcript(plan: "Plan") -> list[Entry]:
    """Every message that the plan allows, with no rounds or sizes. A run may need fewer."""
    load_all("fedvrl.messages")
    steps = [kind for kind in Payload.kinds.values() if issubclass(kind, Step) and kind is not Step]
    topics = [*map(_topic, steps)]  # a package's steps stay together, whenever each was imported
    steps.sort(key=lambda step: topics.index(_topic(step)))
    entries = []
    for step in (step for step in steps if step.serving.is_part_of(plan)):
        for party in plan.study.names:
            if (Role.LEAD if party == plan.study.lead else Role.PARTNER) in step.serving.by:
                entries.append(Entry(0, COORDINATOR, party, step.kind, 0))
                entries.append(Entry(0, party, COORDINATOR, step.returns.kind, 0))
    return entries


def foretold(role: str, plan: "Plan") -> list[str]:
    """What a run with this plan can teach, without what is said of other labels or methods."""
    other = [start for task, start in _OF_LABELS.items() if task != plan.study.task]
    other += [_OF_PEOPLE["small_groups"]] * (not counts_small_groups(plan))
    sentences = learned(role, plan.method.name, planned_transcript(plan))
    return [sentence for sentence in sentences if not sentence.startswith(tuple(other))]


def opens_moments(transcript: Iterable[Entry]) -> bool:
    """Whether the coordinator of a run ended with the joined moments."""
    return any(describe(kind).opens_moments for kind in {entry.kind for entry in transcript})


def learned(role: str, method: str, transcript: Iterable[Entry]) -> list[str]:
    """Plain sentences, in the order in which the role came to know them."""
    kinds = dict.fromkeys(e.kind for e in transcript if role in (COORDINATOR, e.receiver))
    known = (describe(kind, method) for kind in kinds)
    lines = (sent.coordinator if role == COORDINATOR else sent.receiver for sent in known)
    return list(dict.fromkeys(filter(None, "\n".join(lines).splitlines())))
