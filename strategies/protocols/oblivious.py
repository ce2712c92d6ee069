"""Between two parties: from a blind matching to the oblivious join, and a calibration on it."""

import numpy as np

from fedvrl.arrays import Int64s
from fedvrl.linkage.links import Links
from fedvrl.messages.oblivious import (
    AcceptCounts,
    BlurUnlinked,
    FindShifts,
    KeepPairs,
    TotalResiduals,
)
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.unlinked import SUMMING_UNLINKED, summing_schedule
from strategies.protocols.circuit import run_circuit
from strategies.protocols.linkage import Matched
from strategies.rounds import Protocol, Run, ask_one


def agree_on_join(run: Run, matched: Matched) -> Protocol[LinkCounts]:
    """Two rounds. The lead keeps the anonymous pairs, and its partner is told rounded counts."""
    lead, partner = run.names
    pairs = paired(run, matched.links, matched.people[lead])
    counts = yield from ask_one(lead, KeepPairs(pairs=pairs))
    yield from ask_one(partner, AcceptCounts(counts=counts))
    return counts


def paired(run: Run, links: Links, count: int) -> Int64s:
    """For each of ``count`` places at the lead: the partner's place that it links to, or -1."""
    pairs = np.full(count, -1, np.int64)
    pairs[links.rows[run.lead]] = links.rows[run.names[1]]
    return pairs


def calibrate_between_two(run: Run, counts: LinkCounts) -> Protocol[None]:
    """A short circuit of its own, or none where few are unlinked. Run it beside the learner's."""
    lead, partner = run.names
    if counts.people - counts.linked < max(1, 2 * run.study.privacy.min_group):
        return
    outputs = yield from ask_one(lead, TotalResiduals())
    yield from ask_one(partner, BlurUnlinked(outputs=outputs))
    schedule = summing_schedule(counts, outputs, run.names)
    yield from run_circuit(run, SUMMING_UNLINKED, schedule, {}, doing="Calibrating")
    yield from ask_one(lead, FindShifts())
