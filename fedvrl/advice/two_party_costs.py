"""The time and traffic of a run between two parties alone, estimated as in ``costs``."""

from collections.abc import Mapping

import numpy as np

from fedvrl.advice.costs import Cost, PartySize, most_link_words
from fedvrl.crypto.cores import core_count
from fedvrl.crypto.oblivious.machine import Schedule
from fedvrl.learning.trees.programs import likely_design, start_seconds
from fedvrl.methods import LINKED_TREES, Solver
from fedvrl.plan import Plan
from fedvrl.study.definition import Study
from fedvrl.two_party.counts import LinkCounts
from fedvrl.two_party.ridge import RidgeDesign, ridge_schedule
from fedvrl.two_party.table import WEIGHT_UNIT
from fedvrl.two_party.trees import training_schedule
from fedvrl.two_party.unlinked import summing_schedule

_BLINDING_A_KEY = 1.5e-4
_OBLIVIOUS_BYTE, _OBLIVIOUS_STEP = 5e-9, 2e-4
_BYTES_A_KEY = 36


def cost_of(plan: Plan, sizes: Mapping[str, PartySize]) -> Cost | None:
    """If all the people of the smaller table are linked. None if not known."""
    if plan.solver is Solver.MIXED:
        return _of_ridge(plan.study, sizes)
    return _of_trees(plan.study, sizes) if plan.method == LINKED_TREES else None


def _of_ridge(study: Study, sizes: Mapping[str, PartySize]) -> Cost:
    (lead, partner), counts = sizes.values(), _likely_counts(sizes)
    unit = WEIGHT_UNIT if study.weight else 1
    most_rows = int(np.unique(lead.table.people, return_counts=True)[1].max(initial=1))
    heaviest = 1 << (unit * most_rows - 1).bit_length()
    terms = len(lead.features.terms), max(1, len(partner.features.terms))
    design = RidgeDesign(counts, terms, unit, heaviest, study.ridge, 1, calibrates=False)
    return _of_schedule(ridge_schedule(design, study.names), counts, sizes)


def _of_trees(study: Study, sizes: Mapping[str, PartySize]) -> Cost:
    tables, counts = {name: size.table for name, size in sizes.items()}, _likely_counts(sizes)
    design = likely_design(study, tables, counts.padded)
    schedule = training_schedule(design, counts, study.names)
    return _of_schedule(schedule, counts, sizes, start_seconds(tables[study.lead], design))


def _likely_counts(sizes: Mapping[str, PartySize]) -> LinkCounts:
    lead, _ = sizes.values()
    ours, theirs = (  # each snapshot is matched on its own
        max(1, s.rows if s.table.calendar else s.rows * s.people // max(1, len(s.table)))
        for s in sizes.values()
    )
    rows, linked = max(1, lead.rows), min(ours, theirs)
    return LinkCounts(
        rows=rows, people=ours, partner_people=theirs, linked=linked, padded=rows * linked // ours
    )


def _of_schedule(
    schedule: Schedule, counts: LinkCounts, sizes: Mapping[str, PartySize], besides: float = 0
) -> Cost:
    """A blind matching, a circuit between two parties, its calibration, and seconds ``besides``."""
    keys = most_link_words(sizes) * (counts.people + counts.partner_people)
    both = schedule, summing_schedule(counts, 1, schedule.names)
    traffic, steps = sum(own.traffic for own in both), sum(len(own.steps) for own in both)
    seconds = _OBLIVIOUS_BYTE * traffic + _OBLIVIOUS_STEP * steps + _BLINDING_A_KEY * keys + besides
    return Cost(seconds / core_count(), traffic + _BYTES_A_KEY * keys)
