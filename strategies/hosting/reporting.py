"""What each party is sent of the results: the lead all of them, and everyone a privacy sheet."""

from collections.abc import Iterable
from dataclasses import replace

from fedvrl.evaluation.facts import RunFacts
from fedvrl.evaluation.results import MethodResult
from fedvrl.messages.models import DeliverReport, DeliverSheet
from fedvrl.messages.steps import Step
from fedvrl.privacy.transcript import Entry
from fedvrl.results import Results
from fedvrl.study import Study
from strategies.hosting.parties import Parties


def share_results(parties: Parties, study: Study, results: Results) -> None:
    """A run that only scored has no report, and leaves the lead with that of the training."""
    digest, requests = study.digest(), dict[str, Step[None]]()
    for name in study.names:
        if name == study.lead and (results.methods or results.skipped):
            document = results.model_dump_json().encode()
            requests[name] = DeliverReport(study=digest, results=document)
        else:
            document = for_sheet(study, results, name).model_dump_json().encode()
            requests[name] = DeliverSheet(study=digest, results=document)
    parties.ask(requests)


def for_sheet(study: Study, results: Results, party: str) -> Results:
    """Built up from what ``party`` may know, so that a figure added to the results stays out."""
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
    )


def _as_seen_by(party: str, transcript: Iterable[Entry]) -> tuple[Entry, ...]:
    """Of others' messages each kind once, since their sizes and number tell of their tables."""
    seen, kinds = [], set[tuple[str, str, str]]()
    for entry in transcript:
        if party in (entry.sender, entry.receiver):
            seen.append(entry)
        elif (kind := (entry.sender, entry.receiver, entry.kind)) not in kinds:
            kinds.add(kind)
            seen.append(replace(entry, bytes=0))
    return tuple(seen)
