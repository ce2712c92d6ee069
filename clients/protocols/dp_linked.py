"""A party's side of ``dp-linked``: its clipped rows, and its share of the noise on the moments."""

from dataclasses import asdict

from clients.protocols.dp_rados import own_columns, standing
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.errors import Refusal
from fedvrl.features.terms import Standardisation
from fedvrl.join.dp.plan import NoisePlan
from fedvrl.join.dp.rows import RowScaling
from fedvrl.messages.dp_linked import ClearNoise, ClippedRows, ClipRows, NoisyLabel, ShowNoise
from fedvrl.messages.rows import JoinInput
from fedvrl.methods import CLEAR, Need


@handles(Need.NOISY_MOMENTS)
def clip_rows(session: Session, request: ClipRows) -> ClippedRows:
    if set(request.columns) != set(session.study.names) or request.columns[
        session.name
    ] != own_columns(session):
        raise Refusal("The columns that it was told of are not those of the parties.")
    plan, table = NoisePlan.of(session.study, request.columns), session.table
    scaling = RowScaling.of(plan, table, _seed(session, session.own_key("noise")))
    session.features = plan.features[session.name]
    session.keep(request)
    session.keep(Standardisation(mean=scaling.mean, spread=scaling.spread))
    session.keep(JoinInput(matrix=scaling.matrix(plan, table), terms=plan.terms(session.name)))
    seeded, alone = standing(session)
    label = scaling.label and NoisyLabel(**asdict(scaling.label))
    return ClippedRows(rows=len(table), label=label, seeded=seeded, alone=alone)


@handles(Need.NOISY_MOMENTS, engine=CLEAR)
def show_noise(session: Session, request: ShowNoise) -> ClearNoise:
    noise = moment_noise(session, session.study.names.index(session.name))
    assert noise is not None
    return ClearNoise(noise=noise)


def moment_noise(session: Session, share: int) -> Int64s | None:
    """What an engine adds to Z'Z before it lets any of it go; None in a run without noise.

    Every entry must get share 0 from one party and share 1 from another. A real party draws afresh.
    In a simulation the two follow from the run secret, so that every engine gives one model.
    """
    if Need.NOISY_MOMENTS not in session.method.needs:
        return None
    plan = NoisePlan.of(session.study, session.recall(ClipRows).columns)
    return plan.noise(_seed(session, session.key(f"noise/{share}")))


def _seed(session: Session, key: bytes) -> int | None:
    return None if session.party.seed is None else int.from_bytes(key[:4], "little")
