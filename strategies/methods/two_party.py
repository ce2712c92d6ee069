"""``linked`` between two parties, of which the lead is the coordinator."""

from dataclasses import replace

from fedvrl.linkage.links import Links
from fedvrl.messages.ridge import AgreeOnTerms, FindLine, KeepCoefficients, OutlineTerms, SumSquares
from fedvrl.two_party.line import Line
from fedvrl.two_party.ridge import SOLVING, ridge_schedule
from strategies.protocols.circuit import run_circuit
from strategies.protocols.join import thinned
from strategies.protocols.linkage import match_blindly
from strategies.protocols.models import Trained
from strategies.protocols.oblivious import agree_on_join, calibrate_between_two
from strategies.protocols.opening import share_secret
from strategies.rounds import Protocol, Run, ask, ask_all, ask_one, together


class AnonymousLinks(Links):
    """Between places in two lists of people, of which the partner has shuffled the lead's."""


def train_between_two(run: Run) -> Protocol[tuple[AnonymousLinks, Trained]]:
    """Each party ends with its own coefficients. About fifty rounds, whatever the terms."""
    _, matched = yield from together(share_secret(run), match_blindly(run))
    outlines = yield from ask_all(run, OutlineTerms())
    (lead, partner), links = run.names, matched.links
    run.linkage, run.facts["rows"] = links.facts(), matched.rows
    run.warn(*links.warnings)
    terms = {name: outline.terms for name, outline in outlines.items()}
    kept = thinned(run, links.rows, matched.people, terms)
    count = int(kept.sum())
    run.plan.require_between_two(sum(terms.values()), count, len(links) - count)
    used = replace(links, rows={name: own[kept] for name, own in links.rows.items()})
    counts = yield from agree_on_join(run, replace(matched, links=used))

    yield from ask_all(run, agreed := AgreeOnTerms(lead=outlines[lead], partner=outlines[partner]))
    design = agreed.design(run.study, counts)
    solving = run_circuit(run, SOLVING, ridge_schedule(design, run.names), {}, doing="Solving")
    yield from together(solving, calibrate_between_two(run, counts))

    squares = (yield from ask_one(partner, SumSquares())) if design.calibrates else (0.0, 0.0)
    line = yield from ask_one(lead, FindLine(squares=squares))
    lines = {lead: line, partner: Line(scale=line.scale)}
    yield from ask({n: KeepCoefficients(line=lines[n], linkage=links.settings) for n in run.names})
    run.facts["ridge"] = line.ridge
    return AnonymousLinks(**vars(links)), Trained({}, line.intercept, line.ridge)
