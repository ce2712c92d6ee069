"""The lead's side of the solve between two parties. The key for it stays in this process."""

from dataclasses import dataclass

from fedvrl.crypto import curve
from fedvrl.crypto.paillier.arithmetic import ciphertexts_from_bytes, residues_to_bytes
from fedvrl.crypto.paillier.keys import PrivateKey, generate_key
from fedvrl.join.blind import read
from fedvrl.join.blind_rows import STANDARD_UNIT
from fedvrl.messages.payload import decode
from fedvrl.messages.two_party_solve import (
    LeadMoments,
    MixColumns,
    MixedRows,
    MixedTotals,
    MixRows,
    MultiplyAligned,
    UnmixSolution,
)
from fedvrl.two_party import guard, rules
from fedvrl.two_party.moments import Sizes
from fedvrl.two_party.solve import Coefficients, MixedSystem, calibrates
from fedvrl.two_party.totals import LinkedTotals
from strategies.protocols.two_party_linkage import AlignedTables, Matched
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


def solve_between_two(run: Run, matched: Matched, aligned: AlignedTables) -> Protocol[OwnSolution]:
    """Four rounds: the lead's products, the partner's and two mixings, and the unmixing."""
    (lead, partner), sizes, key = run.names, matched.sizes, generate_key(run.key_bits)
    mixed, public = MixedSystem(sizes, key.public), key.public.to_bytes()
    multiplying = MultiplyAligned(
        sizes=sizes,
        slots=aligned.slots,
        own_key=public,
        partner_key=matched.partner_key.to_bytes(),
        marks=aligned.marks,
        rows=aligned.rows,
    )
    ours = yield from ask_one(lead, multiplying)
    shares = MixRows(
        key=public, own=ours.own, cross=ours.cross, system=ours.system, marks=ours.marks
    )
    theirs = yield from ask_one(partner, shares)

    test = _guard(run, sizes, key, ours, theirs)
    transposed = MixColumns(
        columns=mixed.transpose(key, theirs.rows),
        prefixes=test.challenge.prefixes,
        ranges=test.challenge.ranges.tobytes(),
        guess=test.challenge.guess.tobytes(),
    )
    reply = yield from ask_one(partner, transposed)
    unlocked = test.unlock(reply.locked, curve.points_from_bytes(reply.key, 1))
    if unlocked is None:
        raise rules.small_group(run.study)
    opened = decode(unlocked, MixedTotals)

    solution, explained = mixed.solve(key, opened.system)
    answer = yield from ask_one(partner, UnmixSolution(ciphertexts=solution))
    squares, unit = calibrates(run.study), sizes.lead.unit * STANDARD_UNIT**2
    coefficients = Coefficients.read(sizes, key, answer.ciphertexts, squares=squares)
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
    )


def _guard(
    run: Run, sizes: Sizes, key: PrivateKey, ours: LeadMoments, theirs: MixedRows
) -> guard.Guard:
    packing = sizes.packing(sizes.checks[1], key.public)
    counts = ciphertexts_from_bytes(key.public, theirs.counts, (packing.plaintexts,))
    shares = [*ours.counts, *read(key, counts, packing)[0]]
    asked = curve.points_from_bytes(theirs.prefixes, len(shares), guard.widths(sizes.links)[0])
    return guard.Guard.of(asked, shares, sizes.links, run.study.privacy.min_group)
