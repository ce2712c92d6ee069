"""A party's steps in calibrating for the unlinked: the lead's, and those of the first partner."""

import numpy as np

from clients.protocols.join import JoinChecks
from clients.registry import handles
from clients.session import Session
from fedvrl.crypto.masks import Mask
from fedvrl.crypto.randomness import fresh_key, permutation
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.join.shares import deal, use_positions
from fedvrl.learning.scorer import Scorer
from fedvrl.learning.unlinked import residuals, units
from fedvrl.messages.payload import Done, decode, encode
from fedvrl.messages.unlinked import (
    MaskedResiduals,
    MaskResiduals,
    ShiftUnlinked,
    SumMask,
    SummedMask,
)
from fedvrl.methods import Need
from fedvrl.records import Record

_PURPOSE = "mask/residuals"


class LocalModel(Record):
    """Kept by the lead: its model for the people whom no partner knows."""

    scorer: Scorer


class ResidualsMask(Record):
    """Travels only sealed to the first partner."""

    mask: Mask
    rows: int


@handles(Need.UNLINKED)
def mask_residuals(session: Session, request: MaskResiduals) -> MaskedResiduals:
    _expect(session, 0)
    table, study = session.table, session.study
    local = Scorer.train(table, study)
    session.keep(LocalModel(scorer=local))
    matrix = residuals(table, local.score(table.features), study)
    dealt = ResidualsMask(mask=Mask(fresh_key(), matrix.shape[1], 8), rows=len(matrix))
    return MaskedResiduals(
        words=deal(matrix, dealt.mask, permutation(request.seed, dealt.rows)),
        key=session.seal_for(study.names[1], _PURPOSE, encode(dealt)),
    )


@handles(Need.UNLINKED)
def sum_mask(session: Session, request: SumMask) -> SummedMask:
    _expect(session, 1)
    dealt = decode(session.open_from(session.study.lead, _PURPOSE, request.key), ResidualsMask)
    count = len(request.positions)
    if count < 2 * session.study.privacy.min_group:
        raise Refusal(f"It sums twice min_group of the lead's rows or more, and not {count}.")
    use_positions(np.zeros(dealt.rows, bool), request.positions, count)
    return SummedMask(words=dealt.mask.take(request.positions).sum(axis=0, keepdims=True))


@handles(Need.UNLINKED)
def shift_unlinked(session: Session, request: ShiftUnlinked) -> Done:
    local = session.recall(LocalModel).scorer
    if len(request.shifts) != np.size(local.intercept):
        raise MalformedMessage("There is not one shift for each of the model's scores.")
    shifts = request.shifts.reshape(np.shape(local.intercept)) * units(session.table, session.study)
    session.keep(LocalModel(scorer=local.shifted(shifts)))
    return Done()


def _expect(session: Session, place: int) -> None:
    """Only once the party has agreed to the join."""
    session.recall(JoinChecks)
    if session.method.private or session.name != session.study.names[place]:
        raise Refusal("It has no such part in calibrating for the unlinked in this run.")
