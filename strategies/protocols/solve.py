"""The solve between two parties. The lead coordinates, and the key for it stays in its process."""

from dataclasses import dataclass

from fedvrl.crypto import curve
from fedvrl.crypto.paillier.arithmetic import (
    residues_to_bytes,
)
from fedvrl.crypto.paillier.keypair import PrivateKey, generate_key
from fedvrl.messages.payload import decode
from fedvrl.messages.solve import (
    LeadMoments,
    MixColumns,
    MixedRows,
    MixedTotals,
    MixRows,
    MultiplyAligned,
    UnmixSolution,
)
from fedvrl.two_party.mixing import read
from fedvrl.two_party.moments import Sizes
from fedvrl.two_party.small_groups import SmallGroupTest, prefix_counts
from fedvrl.two_party.solve import Coefficients, LinkedTotals, calibrates, mixed_system, solve_mixed
from fedvrl.two_party.table import STANDARD_UNIT
from strategies.protocols.linkage import AlignedTables, Matched
from strategies.rounds import Protocol, Run, ask_one


@dataclass(frozen=True)
class OwnSolution:
    """All that the lead has of the model. ``explained`` is theta . b, in rows."""

    coefficients: Coefficients
    for_partner: bytes
    explained: float
    totals: LinkedTotals
    label_mean: float
    label_spread: float
    design_effect: float = 1.0


def solve_between_two(run: Run, matched: Matched, aligned: AlignedTables) -> Protocol[OwnSolution]:
    """Four rounds: the lead's products, the partner's and two mixings, and the unmixing."""
    (lead, partner), sizes, key = run.names, matched.sizes, generate_key(run.key_bits)
    mixed, public = mixed_system(sizes, key.public), key.public.to_bytes()
    multiplying = MultiplyAligned(
        sizes=sizes,
        slots=aligned.slots,
        own_key=public,
        partner_key=matched.key,
        marks=aligned.marks,
        rows=aligned.rows,
    )
    ours = yield from ask_one(lead, multiplying)
    shares = MixRows(
        key=public, own=ours.own, cross=ours.cross, system=ours.system, marks=ours.marks
    )
    theirs = yield from ask_one(partner, shares)

    test = _small_group_test(run, sizes, key, ours, theirs)
    transposed = MixColumns(
        columns=mixed.transpose(key, theirs.rows),
        prefixes=test.challenge.prefixes,
        ranges=test.challenge.ranges.tobytes(),
        guess=test.challenge.guess.tobytes(),
    )
    reply = yield from ask_one(partner, transposed)
    unlocked = test.unlock(reply.locked, curve.points_from_bytes(reply.key, 1))
    if unlocked is None:
        raise run.plan.small_group()
    opened = decode(unlocked, MixedTotals)

    solution, explained = solve_mixed(mixed, key, opened.system)
    answer = yield from ask_one(partner, UnmixSolution(ciphertexts=solution))
    squares, unit = calibrates(run.study), sizes.lead.unit * STANDARD_UNIT**2
    coefficients = Coefficients.read(sizes, key, answer, squares=squares)
    totals = ours.totals[0] + opened.totals[0], ours.totals[1] + opened.totals[1]
    return OwnSolution(
        coefficients,
        residues_to_bytes(key.public, coefficients.masked),
        explained / unit,
        LinkedTotals.estimated(totals, sizes, ours.label_spread)
        if squares
        else LinkedTotals.expected(sizes),
        ours.label_mean,
        ours.label_spread,
        ours.design_effect,
    )


def _small_group_test(
    run: Run, sizes: Sizes, key: PrivateKey, ours: LeadMoments, theirs: MixedRows
) -> SmallGroupTest:
    packing = sizes.packing(sizes.checks[1], key.public)
    shares = [*ours.counts, *read(key, theirs.counts, 1, packing)[0]]
    asked = curve.points_from_bytes(
        theirs.prefixes, len(shares), prefix_counts(sizes.most_links)[0]
    )
    return SmallGroupTest.of(asked, shares, sizes.most_links, run.study.privacy.min_group)
