"""From a blind matching to the oblivious join, which a circuit between two parties begins with."""

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.linkage.links import Links
from fedvrl.messages.oblivious import AcceptCounts, KeepPairs
from fedvrl.two_party.counts import LinkCounts
from strategies.protocols.linkage import Matched
from strategies.rounds import Protocol, Run, ask_one


def agree_on_join(run: Run, matched: Matched) -> Protocol[LinkCounts]:
    """Two rounds. The lead keeps the anonymous pairs, and its partner is told rounded counts."""
    lead, partner = run.names
    pairs = paired(run, matched.links, matched.sizes.lead.people)
    counts = yield from ask_one(lead, KeepPairs(pairs=pairs))
    yield from ask_one(partner, AcceptCounts(counts=counts))
    return counts


def paired(run: Run, links: Links, count: int) -> Int64s:
    """For each of ``count`` places at the lead: the partner's place that it links to, or -1."""
    pairs = np.full(count, -1, np.int64)
    pairs[links.rows[run.lead]] = links.rows[run.names[1]]
    return pairs
