"""The privacy officer's sheet, read off the runs' transcripts.

It says who received what, which guarantees hold, and the limits of the protection.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, cast

from fedvrl.evaluation.results import StoredResults
from fedvrl.learning.joint import GRID
from fedvrl.messages.evaluation import ReportFigures, ScoreOwnModels
from fedvrl.messages.knowledge import describe, learned, opens_moments
from fedvrl.messages.solve import WeighMoments, WeighPadded
from fedvrl.methods import (
    EVALUATION,
    OBLIVIOUS,
    SCORING,
    Engine,
    Need,
    choose_engine,
    engine_for,
    method_named,
)
from fedvrl.privacy import cautions
from fedvrl.privacy.cautions import Caution
from fedvrl.privacy.disclosure import COORDINATOR, Disclosure, Entry, Protection
from fedvrl.privacy.guarantee import PrivacyFacts
from fedvrl.report.words import listed

_SCORING = Caution(
    "Using a joint model reveals more than training it.",
    "Scoring a person tells the lead whether the partners know them, and a partner's share of a "
    "score can identify its row to someone who has its weights. So shares are rounded to "
    f"{GRID} in log-odds, or at most that share of a numeric label's standard deviation, and a "
    "real party consents to scoring separately, with a cap on rows. Scoring is not "
    "differentially private.",
)


@dataclass(frozen=True)
class Receipt:
    """All the messages of one kind that a role received."""

    kind: str
    exposure: Disclosure
    senders: list[str]
    bytes: int


@dataclass(frozen=True)
class Inbox:
    """What one role received, the most exposed first. ``routine`` has no personal data."""

    role: str
    learned: list[str]
    receipts: list[Receipt]
    routine: list[Receipt]


@dataclass(frozen=True)
class RunSheet:
    method: str
    inboxes: list[Inbox]
    transcript: Sequence[Entry]

    @property
    def rounds(self) -> int:
        """The rounds in all. Scoring may be several runs, each counted from 1."""
        return len(list(groupby(entry.round for entry in self.transcript)))

    @property
    def bytes(self) -> int:
        return sum(entry.bytes for entry in self.transcript)

    @property
    def knowledge(self) -> list[tuple[list[str], tuple[str, ...]]]:
        """Roles that learned the same things, with those things."""
        alike: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for inbox in self.inboxes:
            alike[tuple(inbox.learned)].append(inbox.role)
        return [(roles, sentences) for sentences, roles in alike.items()]

    def sent_by(self, role: str) -> int:
        return sum(entry.bytes for entry in self.transcript if entry.sender == role)


@dataclass(frozen=True)
class Promise:
    """What a private method promises one party, given everything else in these results."""

    party: str
    method: str
    holds: bool
    text: str


def run_sheets(results: StoredResults, party: str | None = None) -> list[RunSheet]:
    """A sheet for each run, the verdict's method first. A ``party`` gets only its own messages."""
    runs = {name: ran.transcript for name, ran in results.methods.items()}
    order = sorted(runs, key=lambda name: name != results.verdict.method)
    runs |= (uses := _uses(results))
    host = host_of(results)
    roles = [COORDINATOR] * (host is None) + list(results.parties)
    sheets = []
    for name in filter(runs.__getitem__, [*order, *uses]):
        sent = runs[name] if host is None else _between_two(runs[name], host)
        shown = [entry for entry in sent if party in (None, entry.sender, entry.receiver)]
        inboxes = [_inbox(role, name, runs[name], shown, role == host) for role in roles]
        sheets.append(RunSheet(name, inboxes, shown))
    return sheets


def _uses(results: StoredResults) -> dict[str, tuple[Entry, ...]]:
    """The messages of an evaluation on shares, which is the first run if any, and of scoring."""
    entries = results.scoring
    restarts = (at for at in range(1, len(entries)) if entries[at].round < entries[at - 1].round)
    first = next(restarts, len(entries))
    if not {entry.kind for entry in entries[:first]} & {ScoreOwnModels.kind, ReportFigures.kind}:
        first = 0
    return {EVALUATION.name: entries[:first], SCORING.name: entries[first:]}


def engine_used(results: StoredResults, method: str, transcript: Sequence[Entry]) -> Engine:
    """The engine that was asked for, or the one that stood in for it."""
    return engine_for(
        method_named(method),
        choose_engine(results.engine),
        weighted=any(entry.kind in (WeighMoments.kind, WeighPadded.kind) for entry in transcript),
        between_two=bool(host_of(results)),
    )


def host_of(results: StoredResults) -> str | None:
    """The lead, if it was the coordinator too. The sheet then treats the two as one."""
    return cast(str | None, results.study.get("coordinator"))


def _between_two(transcript: Sequence[Entry], host: str) -> list[Entry]:
    """The messages that passed between the two organisations."""
    return [
        replace(entry, sender=host)
        if entry.sender == COORDINATOR
        else replace(entry, receiver=host)
        for entry in transcript
        if host not in (entry.sender, entry.receiver)
    ]


def promises(results: StoredResults) -> list[Promise]:
    """Each differential privacy guarantee, checked against what else the party's rows served."""
    return [
        _promise(results, method, party, facts)
        for method, ran in results.methods.items()
        for party, facts in ran.facts.get("privacy", {}).items()
    ]


def _promise(results: StoredResults, method: str, party: str, facts: PrivacyFacts) -> Promise:
    others = [
        name
        for name, ran in results.methods.items()
        if name != method and sent_data(party, ran.transcript)
    ]
    others += [name for name, sent in _uses(results).items() if sent_data(party, sent)]
    if facts["seeded"]:
        proviso = " It would hold only while these rows serve nothing else"
        here = f"; here they also served {listed(others)}." if others else ", scoring included."
        return Promise(party, method, False, facts["statement"] + proviso + here)
    if others:
        effect = (
            ": the budgets add up, and linkage shows who is in the file"
            if all(method_named(name).private for name in others)
            else ", and not all of that is differentially private"
        )
        text = (
            f"The release had the noise for epsilon = {facts['epsilon']:g} and delta = "
            f"{facts['delta']:g}, but {party}'s rows also served {listed(others)}{effect}."
        )
        return Promise(party, method, False, text)
    return Promise(party, method, facts["holds"], facts["statement"])


def sent_data(party: str, transcript: Sequence[Entry]) -> bool:
    return any(
        entry.sender == party and describe(entry.kind).protection is not Protection.NO_DATA
        for entry in transcript
    )


def _inbox(
    role: str, method: str, transcript: Sequence[Entry], shown: Sequence[Entry], hosts: bool
) -> Inbox:
    as_host = learned(COORDINATOR, method, transcript) if hosts else []
    by_kind: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in shown:
        if entry.receiver == role:
            by_kind[entry.kind].append(entry)
    receipts = [
        Receipt(
            kind,
            describe(kind, method),
            list(dict.fromkeys(entry.sender for entry in entries)),
            sum(entry.bytes for entry in entries),
        )
        for kind, entries in by_kind.items()
    ]
    receipts.sort(key=lambda receipt: list(Protection).index(receipt.exposure.protection))
    return Inbox(
        role,
        list(dict.fromkeys([*as_host, *learned(role, method, transcript)])),
        [receipt for receipt in receipts if receipt.exposure.protection is not Protection.NO_DATA],
        [receipt for receipt in receipts if receipt.exposure.protection is Protection.NO_DATA],
    )


def limits(results: StoredResults) -> list[Caution]:
    """The limits that bear on these runs, and on scoring with their models."""
    runs = {name: ran.transcript for name, ran in results.methods.items() if ran.transcript}
    if evaluated := _uses(results)[EVALUATION.name]:
        runs[EVALUATION.name] = evaluated
    engines = {name: engine_used(results, name, sent) for name, sent in runs.items()}
    linker = cast(Mapping[str, Any], results.study).get("linkage", {}).get("method")
    return limits_of(runs, engines, linker, hosted=bool(host_of(results)), scoring=[_SCORING])


def limits_of(
    runs: Mapping[str, Sequence[Entry]],
    engines: Mapping[str, Engine],
    linker: str | None,
    *,
    hosted: bool,
    scoring: Sequence[Caution] = (),
) -> list[Caution]:
    """Each limit once, from each method's transcript and engine. A ``hosted`` run has no third."""
    methods = {method_named(name): transcript for name, transcript in runs.items()}
    if hosted:
        found = [cautions.TRUST_BETWEEN_TWO]
        for method in methods:
            found += [cautions.OWN_COEFFICIENTS] * (method.linked and not method.flexible)
            found += [cautions.ANONYMOUS_MATCHES] * (method.linked or method is EVALUATION)
            found += method.cautions
        found += OBLIVIOUS.cautions * (OBLIVIOUS in engines.values())
        return list(dict.fromkeys([*found, *scoring]))
    found = [cautions.TRUST, *filter(None, [cautions.IDENTIFIERS.get(linker or "")])]
    for method, transcript in methods.items():
        found += method.cautions
        if not opens_moments(transcript):
            found += [cautions.BLIND] * (Need.MOMENTS in method.needs)
        elif Need.OWN_MOMENTS in method.needs:
            found.append(cautions.OWN_TOTALS)
        elif method.linked and not method.private:
            found.append(cautions.MOMENTS)
    found += scoring
    for name, engine in engines.items():
        found += engine.cautions if method_named(name).engines else ()
    return list(dict.fromkeys(found))
