"""A party's side of ``dp-rados``: the names of its columns, then one noisy release."""

from clients.registry import handles
from clients.session import Session
from fedvrl.messages.dp_rados import ColumnNames, NameColumns, NoisyRelease, ReleaseSums
from fedvrl.methods import Need
from fedvrl.rados.dp.design import Design


@handles(Need.NOISY_SUMS)
def name_columns(session: Session, request: NameColumns) -> ColumnNames:
    return ColumnNames(names=_columns(session))


@handles(Need.NOISY_SUMS)
def release_sums(session: Session, request: ReleaseSums) -> NoisyRelease:
    """Served once a run. On a real node ``clients.policy.accounts`` charges it before it leaves."""
    design = Design.of(session.study, session.name, _columns(session))
    session.features = design.features
    seeded = session.party.seed is not None
    seed = int.from_bytes(session.own_key("noise")[:4], "little") if seeded else None
    return NoisyRelease(
        values=design.release(session.table, seed),
        seeded=seeded,
        alone=session.party.table.per_cell and session.consent.serves_only_privately(),
    )


def _columns(session: Session) -> tuple[str, ...]:
    return tuple(session.party.table.features.columns)
