"""Runs that stopped part-way: what they had sent by then still counts against a guarantee."""

from collections.abc import Mapping, Sequence

from fedvrl.evaluation.facts import RunFacts
from fedvrl.evaluation.results import MethodResult
from fedvrl.messages.knowledge import describe
from fedvrl.privacy.disclosure import Protection
from fedvrl.privacy.guarantee import PrivacyFacts
from fedvrl.privacy.transcript import Entry
from fedvrl.report.words import listed

Stopped = dict[str, Sequence[Entry]]
"""The transcripts of such runs, by method."""


def may_have_sent_data(party: str, transcript: Sequence[Entry]) -> bool:
    """A transcript ends at the first refusal, so it may lack the others' replies in that round."""
    sent = [entry for entry in transcript if entry.sender == party]
    asked_in = max((entry.round for entry in transcript if entry.receiver == party), default=1)
    answered_in = max((entry.round for entry in sent), default=1)
    return asked_in > answered_in or any(
        describe(entry.kind).protection is not Protection.NO_DATA for entry in sent
    )


def in_view_of(stopped: Mapping[str, Sequence[Entry]], result: MethodResult) -> MethodResult:
    """``result``, with no guarantee left for a party whose rows served one of those runs."""
    if "privacy" not in result.facts:
        return result
    privacy: dict[str, PrivacyFacts] = {}
    for party, stated in result.facts["privacy"].items():
        privacy[party] = own = stated.copy()
        if served := [name for name, sent in stopped.items() if may_have_sent_data(party, sent)]:
            own["holds"] = False
            own["statement"] = (
                f"The release had the noise for epsilon = {own['epsilon']:g} and delta = "
                f"{own['delta']:g}, but {party}'s rows may also have served {listed(served)}, "
                "which stopped part-way. Its own log lists all that it sent."
            )
    facts: RunFacts = {**result.facts, "privacy": privacy}
    return result.model_copy(update={"facts": facts})
