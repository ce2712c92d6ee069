"""The coordinator's side of a blind solve, which takes the place of opening the moments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

from fedvrl.arrays import Floats
from fedvrl.crypto import curve
from fedvrl.crypto.paillier.arithmetic import (
    Ciphertexts,
    add,
    residues_to_bytes,
)
from fedvrl.crypto.paillier.keypair import PrivateKey, generate_key
from fedvrl.join import blind as steps
from fedvrl.join.blind import STANDARD_UNIT
from fedvrl.join.layout import Product
from fedvrl.join.mixing import MixedSystem, add_afresh, add_known, masks_for, read
from fedvrl.messages.payload import decode
from fedvrl.messages.solve import (
    LeadMoments,
    MixColumns,
    MixedRows,
    MixedTotals,
    MixRows,
    MultiplyAligned,
    RekeyMoments,
    SolveRotated,
    TransposeSystem,
    UnmixSolution,
)
from fedvrl.two_party.moments import Sizes
from fedvrl.two_party.small_groups import SmallGroupTest, prefix_counts
from fedvrl.two_party.solve import Coefficients, LinkedTotals, calibrates, mixed_system, solve_mixed
from strategies.hidden_table import HiddenTable
from strategies.protocols.join import expect_shape
from strategies.protocols.join.paillier import PaillierJoin
from strategies.protocols.linkage import AlignedTables, Matched
from strategies.rounds import Protocol, Run, ask, ask_one, together


@dataclass(frozen=True)
class Solved:
    """theta, theta . b, and the sum of the labels, in the units of the joined integers."""

    theta: Floats
    explained: float
    label_sum: int


@dataclass(frozen=True)
class BlindJoin:
    """A hidden join whose moments are still encrypted."""

    engine: PaillierJoin
    system: steps.System
    encrypted: dict[Product, Ciphertexts]

    @classmethod
    def of(cls, table: HiddenTable) -> Protocol[Self]:
        join = table.join
        assert isinstance(join, PaillierJoin)  # the parties refuse a blind solve on any other
        _, encrypted = yield from together(table.plan.deliver(), join.encrypted_moments())
        return cls(join, steps.System.of(join.layout, join.run.method), encrypted)

    def solve(self, ridges: Sequence[float]) -> Protocol[Solved]:
        """Three rounds, for (A + diag(ridges)) theta = b."""
        lead, mixed = self.engine.run.lead, self.system.mixed(self.engine.key(0))
        rows, label_sum = yield from self._under_the_leads_key(mixed)
        rows = add_known(mixed.key, rows, mixed.across, steps.diagonal(ridges))
        rotation = steps.rotation(mixed.size)
        masked, masks = mixed.mix_rows(rows, rotation)
        columns = yield from ask_one(lead, TransposeSystem(ciphertexts=masked))
        rotated = SolveRotated(ciphertexts=mixed.mix_columns(columns, masks, rotation))
        answer = yield from ask_one(lead, rotated)
        expect_shape(lead, answer.solution.shape, (mixed.size,))
        return Solved(rotation @ answer.solution / steps.ROTATION_UNIT, answer.explained, label_sum)

    def _under_the_leads_key(self, mixed: MixedSystem) -> Protocol[tuple[Ciphertexts, int]]:
        engine, system, key = self.engine, self.system, mixed.key
        masks = {p: masks_for(p.packing, len(c)) for p, c in self.encrypted.items()}
        replies = yield from ask(
            {
                name: RekeyMoments(
                    ciphertexts=tuple(
                        add_afresh(engine.key(party), self.encrypted[p], p.packing, masks[p])
                        for p in system.layout.held_by(party)
                    )
                )
                for party, name in enumerate(engine.run.names)
            }
        )
        hidden = system.place(masks)
        rows = reduce(partial(add, key), (mixed.rows(r.ciphertexts) for r in replies.values()))
        rows = add_known(key, rows, mixed.across, -system.rows(hidden))
        label_sum = sum(reply.label_sum for reply in replies.values())
        return rows, label_sum - int(hidden[system.constant, system.target])


# Between two parties the lead coordinates, and the key for the solve stays in its process.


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
    mixed, public = mixed_system(sizes, key.public), key.public.to_bytes()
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
    )


def _small_group_test(
    run: Run, sizes: Sizes, key: PrivateKey, ours: LeadMoments, theirs: MixedRows
) -> SmallGroupTest:
    packing = sizes.packing(sizes.checks[1], key.public)
    shares = [*ours.counts, *read(key, theirs.counts, 1, packing)[0]]
    asked = curve.points_from_bytes(theirs.prefixes, len(shares), prefix_counts(sizes.links)[0])
    return SmallGroupTest.of(asked, shares, sizes.links, run.study.privacy.min_group)
