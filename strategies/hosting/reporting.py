"""What a run on real nodes reports: all the results to the lead, and a privacy sheet to everyone.

What a run had sent before it stopped part-way still counts against a privacy guarantee.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fedvrl.evaluation.results import MethodResult, RunFacts
from fedvrl.linkage.links import rounded_facts
from fedvrl.messages.models import DeliverReport, DeliverSheet
from fedvrl.messages.steps import Step
from fedvrl.privacy.disclosure import Entry
from fedvrl.privacy.guarantee import PrivacyFacts
from fedvrl.report.sheet import sent_data
from fedvrl.report.words import listed
from fedvrl.results import Results
from fedvrl.study import Study
from strategies.hosting.parties import Parties


def share_results(parties: Parties, study: Study, results: Results) -> None:
    """Send each party its document. After mere scoring the lead keeps its earlier report."""
    digest, requests = study.digest(), dict[str, Step[None]]()
    for name in study.names:
        if name == study.lead and (results.methods or results.skipped):
            document = for_lead(study, results).model_dump_json().encode()
            requests[name] = DeliverReport(study=digest, results=document)
        else:
            document = for_sheet(study, results, name).model_dump_json().encode()
            requests[name] = DeliverSheet(study=digest, results=document)
    parties.ask(requests)


def for_lead(study: Study, results: Results) -> Results:
    """The results without the exact number of links, which only a lead that matches may know."""
    if study.coordinator == study.lead:
        return results
    methods = dict(results.methods)
    for name, ran in results.methods.items():
        if ran.linkage:
            facts = ran.facts.copy()
            if "ridge" in facts and facts["ridge"] != study.ridge:  # it can be a constant / links
                facts["ridge"] = float(f"{facts['ridge']:.0e}")
            linkage = rounded_facts(ran.linkage, study.lead)
            methods[name] = ran.model_copy(update={"facts": facts, "linkage": linkage})
    return results.model_copy(update={"methods": methods})


def for_sheet(study: Study, results: Results, party: str) -> Results:
    """The results that ``party`` may know. They are built up, so that new figures stay out."""
    methods = {}
    for name, ran in results.methods.items():
        own = ran.facts.get("privacy", {}).get(party)
        facts: RunFacts = {"privacy": {party: own}} if own else {}
        methods[name] = MethodResult(transcript=_as_seen_by(party, ran.transcript), facts=facts)
    return Results.assemble(
        study,
        methods,
        "Only the lead is told the verdict.",
        skipped=dict.fromkeys(results.skipped, "It was skipped."),
        engine=results.engine,
        runtime=results.runtime,
        scoring=_as_seen_by(party, results.scoring),
    ).model_copy(update={"study": results.study})


def _as_seen_by(party: str, transcript: Iterable[Entry]) -> tuple[Entry, ...]:
    """Its own messages, and each kind of the others' once: sizes would tell of their tables."""
    seen, kinds = list[Entry](), set[tuple[str, str, str]]()
    for entry in transcript:
        if seen and entry.round < seen[-1].round:  # another run begins
            kinds.clear()
        if party in (entry.sender, entry.receiver):
            seen.append(entry)
        elif (kind := (entry.sender, entry.receiver, entry.kind)) not in kinds:
            kinds.add(kind)
            seen.append(replace(entry, bytes=0))
    return tuple(seen)


def may_have_sent_data(party: str, transcript: Sequence[Entry]) -> bool:
    """Whether it did, or was asked last: a transcript may lack the replies of its last round."""
    asked_in = max((entry.round for entry in transcript if entry.receiver == party), default=1)
    answered_in = max((entry.round for entry in transcript if entry.sender == party), default=1)
    return asked_in > answered_in or sent_data(party, transcript)


def in_view_of(stopped: Mapping[str, Sequence[Entry]], result: MethodResult) -> MethodResult:
    """Withdraw the guarantee of each party whose rows served one of the ``stopped`` runs."""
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
