"""The coordinator's side of calibrating for the unlinked. It sums the lead's rows under a mask."""

import numpy as np

from fedvrl.crypto.randomness import fresh_key, permutation
from fedvrl.errors import MalformedMessage
from fedvrl.join.shares import reveal
from fedvrl.learning.unlinked import COLUMNS, shifts_from
from fedvrl.linkage.links import Links
from fedvrl.messages.unlinked import MaskResiduals, ShiftUnlinked, SumMask
from fedvrl.methods import Need
from strategies.protocols.join import expect_shape
from strategies.rounds import Protocol, Run, ask_one


def calibrate_unlinked(run: Run, links: Links) -> Protocol[None]:
    """Three rounds, or none where few are unlinked. Run it ``together`` with the join, last."""
    if Need.UNLINKED not in run.method.needs:
        return
    lead, helper = run.names[:2]
    least, own = max(1, 2 * run.study.privacy.min_group), links.counts.get(lead)
    if own and own.people + own.blank + own.thin - links.person_count < least:
        return
    seed = fresh_key()
    dealt = yield from ask_one(lead, MaskResiduals(seed=seed))
    count, width = dealt.words.shape
    if not width or width % COLUMNS:
        raise MalformedMessage(f"{lead} did not send a residual for each shift.")
    rows = np.setdiff1d(np.arange(count), links.rows[lead])
    if len(rows) < least:
        return
    positions = np.sort(permutation(seed, count)[rows])
    mask = yield from ask_one(helper, SumMask(key=dealt.key, positions=positions))
    expect_shape(helper, mask.words.shape, (1, width))
    sums = reveal(dealt.words[rows].sum(axis=0), mask.words[0])
    yield from ask_one(lead, ShiftUnlinked(shifts=shifts_from(sums)))
