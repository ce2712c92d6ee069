"""A party's steps from the join to a linear model, under weights, and between two parties.

Each step is served once, at the size that the parties agreed.
"""

import numpy as np

from clients.protocols.circuit import install
from clients.protocols.join import JoinPlan
from clients.protocols.join.shares import moments_pad, table_inputs
from clients.protocols.linkage import (
    KeptPeople,
    KeptRows,
    check_sizes,
    expect,
    expect_own_settings,
    first_rows,
    keep_rows,
)
from clients.protocols.models import keep_model
from clients.protocols.opening import accepted_key, private_key
from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.crypto import curve
from fedvrl.crypto.paillier import arithmetic as paillier
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.program import Program
from fedvrl.errors import InputError, MalformedMessage
from fedvrl.features.terms import for_each_term
from fedvrl.join.paillier import encrypt_rows
from fedvrl.learning.moments import LEARNER, PAD, weighted_moments
from fedvrl.learning.tasks import capped_labels, weight_effect
from fedvrl.messages.models import DeliverModel
from fedvrl.messages.payload import encode
from fedvrl.messages.solve import (
    KeepCoefficients,
    LeadMoments,
    LockedSystem,
    MixColumns,
    MixedRows,
    MixedTotals,
    MixRows,
    MultiplyAligned,
    UnmixSolution,
    WeighMoments,
    WeighPadded,
)
from fedvrl.records import Record
from fedvrl.two_party import moments, solve
from fedvrl.two_party.mixing import MixedSystem, add_known, read
from fedvrl.two_party.moments import Share, by_person, into_shares, packed, sums
from fedvrl.two_party.small_groups import Challenge, blinded_prefixes, prefix_counts
from fedvrl.two_party.solve import blurred
from fedvrl.two_party.table import LeadRows, row_weights


class Weighing(Record):
    """The party has been told that the circuit to come is that of the weighted moments."""


@handles
def weigh_moments(session: Session, request: WeighMoments) -> None:
    session.keep(Weighing())


@handles
def weigh_padded(session: Session, request: WeighPadded) -> None:
    session.keep(Weighing())


def _program(session: Session) -> Program:
    session.recall(Weighing)
    return weighted_moments(session.recall(JoinPlan).outlines)


def _inputs(session: Session) -> dict[str, Words]:
    return table_inputs(session) | {PAD: moments_pad(session)}


install(LEARNER, _program, _inputs)


# The blind solve between two parties, from their aligned rows.


_SMALL_GROUPS = "small groups"


class KeptMixing(Record):
    """The lead's key, the masks on the mixed rows, and the partner's share of the totals."""

    key: bytes
    masks: tuple[tuple[int, ...], ...]
    totals: tuple[int, int]


class KeptUnlocked(Record):
    """The mixed system has been sent."""


class KeptCoefficientMasks(Record):
    masks: tuple[int, ...]


@handles
def multiply_aligned(session: Session, request: MultiplyAligned) -> LeadMoments:
    sizes, own, table = request.sizes, session.recall(KeptPeople), session.table
    expect(sizes.lead == own.side and len(request.slots) == own.side.people)
    check_sizes(session, sizes, sizes.partner)
    ours = accepted_key(session, request.own_key)
    theirs = accepted_key(session, request.partner_key)
    kept, count = keep_rows(session, sizes, request.slots), sizes.lead.people
    assert table.labels is not None
    least = session.study.privacy.min_group
    labels = (
        table.labels if solve.calibrates(session.study) else capped_labels(table, session.study)
    )
    weights = row_weights(table, least)
    lead = LeadRows.of(kept.matrix, kept.marks, labels, weights, first_rows(own.people))
    if int(np.abs(lead.matrix).max()) ** 2 * sizes.lead.heaviest >> 62:
        raise InputError(
            f"A row of {session.name}'s has too extreme a label or weight to multiply. "
            "Cap the largest labels and weights."
        )

    across, flat = sizes.packing(sizes.partner.terms, theirs), sizes.own_sums(theirs)
    marks = paillier.ciphertexts_from_bytes(theirs, request.marks, (count,))
    rows = paillier.ciphertexts_from_bytes(theirs, request.rows, (count, across.plaintexts))
    block = moments.own_block(theirs, marks, lead.matrix, own.people, weights)
    block = np.concatenate([block, sums(theirs, marks, lead.marks)])
    cross = sums(theirs, rows, by_person(lead.matrix * weights[:, None], own.people))
    their_own, own_share = into_shares(theirs, packed(theirs, block[None], flat), flat)
    their_cross, cross_share = into_shares(theirs, cross, across)

    share = Share(own_share, cross_share)
    system = share.system(sizes, session.study.ridge)
    system = moments.with_default_ridge(system, sizes, session.study.ridge)
    present = np.column_stack([by_person(weights, own.people), np.ones(count, np.int64)])
    present = moments.laid_out(present[:, : sizes.marks], kept.slots, sizes.union)
    doing, packing = f"{session.name} encrypts", solve.mixed_system(sizes, ours).across
    return LeadMoments(
        own=their_own,
        cross=their_cross,
        system=encrypt_rows(ours, system, packing, doing).tobytes(),
        marks=encrypt_rows(ours, present.reshape(-1, 1), sizes.packing(1, ours), doing).tobytes(),
        counts=tuple(share.counts(sizes)),
        totals=moments.totals(system, sizes),
        label_mean=lead.label_mean,
        label_spread=lead.label_spread,
        design_effect=weight_effect(table) * float(np.mean((weights / weights.mean()) ** 2)),
    )


@handles
def mix_rows(session: Session, request: MixRows) -> MixedRows:
    kept, own, key = session.recall(KeptRows), private_key(session, "join"), request.key
    sizes, ours, theirs = kept.sizes, own.public, accepted_key(session, key)
    across, flat = sizes.packing(sizes.partner.terms, ours), sizes.own_sums(ours)
    share = Share(
        read(own, request.own, 1, flat), read(own, request.cross, sizes.lead.terms + 2, across)
    )
    system, mixed = share.system(sizes, session.study.ridge), solve.mixed_system(sizes, theirs)
    marks = paillier.ciphertexts_from_bytes(theirs, request.marks, (sizes.union, sizes.marks))
    marks, everyone = marks[kept.slots], np.arange(len(kept.slots))
    matrix = kept.matrix.astype(np.int64)
    block = moments.own_block(theirs, marks[:, 0], matrix, everyone, np.ones_like(everyone))
    rows = add_known(theirs, mixed.rows(request.system), mixed.across, system)
    masked, masks = mixed.mix_rows(
        solve.with_partner_block(mixed, sizes, rows, block), _mixer(session, mixed)
    )

    counting = sizes.packing(sizes.checks[1], theirs)
    counts = packed(theirs, sums(theirs, marks[:, -1], kept.marks.astype(np.int64))[None], counting)
    their_counts, own_counts = into_shares(theirs, counts, counting)
    shares = [*share.counts(sizes), *own_counts[0]]
    totals = blurred(moments.totals(system, sizes), sizes)
    session.keep(KeptMixing(key=key, masks=masks.tolist(), totals=totals))
    prefixes = blinded_prefixes(shares, sizes.most_links, session.own_key(_SMALL_GROUPS))
    return MixedRows(rows=masked, counts=their_counts, prefixes=prefixes.tobytes())


@handles
def mix_columns(session: Session, request: MixColumns) -> LockedSystem:
    (kept, mixed), sizes = _mixing(session), session.recall(KeptRows).sizes
    checks, (levels, ranges) = sum(sizes.checks), prefix_counts(sizes.most_links)
    if request.prefixes.shape != (checks, levels):
        raise MalformedMessage("The test for small groups does not cover every group.")
    challenge = Challenge(
        request.prefixes,
        curve.points_from_bytes(request.ranges, checks, ranges),
        curve.points_from_bytes(request.guess, 1),
    )
    masks = np.array(kept.masks, object)
    system = mixed.mix_columns(request.columns, masks, _mixer(session, mixed))
    totals = kept.totals if solve.calibrates(session.study) else (0, 0)
    result = encode(MixedTotals(system=system, totals=totals))
    locked, key = challenge.lock(result, session.own_key(_SMALL_GROUPS))
    session.keep(KeptUnlocked())
    return LockedSystem(locked=locked, key=key.tobytes())


@handles
def unmix_solution(session: Session, request: UnmixSolution) -> bytes:
    session.recall(KeptUnlocked)
    mixed = _mixing(session)[1]
    mixer, squares = _mixer(session, mixed), solve.calibrates(session.study)
    ciphertexts, masks = solve.unmix(
        session.recall(KeptRows).sizes, mixed.key, request.ciphertexts, mixer, squares=squares
    )
    session.keep(KeptCoefficientMasks(masks=tuple(masks)))
    return ciphertexts


@handles
def keep_coefficients(session: Session, request: KeepCoefficients) -> None:
    kept, weights = session.recall(KeptRows), np.array(request.own)
    expect_own_settings(session, request.linkage)
    if not session.is_lead:
        masks, key = session.recall(KeptCoefficientMasks).masks, _mixing(session)[1].key
        masked = paillier.residues_from_bytes(key, request.masked, len(masks))
        weights = solve.unmasked(key, masked, masks)
    if len(weights) != kept.matrix.shape[1]:
        raise MalformedMessage("The model does not have one weight for each of its terms.")
    weights = for_each_term(weights * request.scale, kept.groups)
    told = {name: getattr(request, name) for name in ("intercept", "linkage", "outline")}
    return keep_model(session, DeliverModel(weights=weights, **told))


def _mixing(session: Session) -> tuple[KeptMixing, MixedSystem]:
    kept = session.recall(KeptMixing)
    return kept, solve.mixed_system(session.recall(KeptRows).sizes, accepted_key(session, kept.key))


def _mixer(session: Session, mixed: MixedSystem) -> Int64s:
    return solve.mixing(session.own_key("mixing"), mixed.size)
