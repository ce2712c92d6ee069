"""A party's side of ``dp-rados``: the names of its columns, then one noisy release."""

from clients.party import log
from clients.registry import handles
from clients.session import Session
from fedvrl.messages.dp_rados import ColumnNames, NameColumns, NoisyRelease, ReleaseSums
from fedvrl.methods import Need, method_named
from fedvrl.rados.dp_design import Design


@handles(Need.PUBLIC_BOUNDS)
def name_columns(session: Session, request: NameColumns) -> ColumnNames:
    return ColumnNames(names=own_columns(session))


@handles(Need.NOISY_SUMS)
def release_sums(session: Session, request: ReleaseSums) -> NoisyRelease:
    """Served once a run. On a real node ``clients.policy.accounts`` charges it before it leaves."""
    design = Design.of(session.study, session.name, own_columns(session))
    session.features = design.features
    seeded, alone = standing(session)
    seed = int.from_bytes(session.own_key("noise")[:4], "little") if seeded else None
    return NoisyRelease(values=design.release(session.table, seed), seeded=seeded, alone=alone)


def own_columns(session: Session) -> tuple[str, ...]:
    return tuple(session.table.features.columns)


def standing(session: Session) -> tuple[bool, bool]:
    """Whether its noise is seeded, and whether nothing else that it serves voids the guarantee.

    Linkage shows who is in a file, so it voids a guarantee for a row's presence, noise or not.
    """
    consent, seeded = session.consent, session.party.seed is not None
    past = [use.method for use in consent.ledger.uses()] if consent.ledger else []
    links = any(method_named(name).linked for name in (*consent.methods, *past))
    alone = session.party.table.per_cell and consent.serves_only_privately()
    alone = alone and (session.method.linked or not links)
    if not (alone or seeded):
        log.warning(
            "This run adds noise, but the rows have no guarantee: this party has served, or "
            "allows, another method or scoring."
        )
    return seeded, alone
