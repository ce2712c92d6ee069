"""The coordinator's side of the blind solve, which takes the place of opening the moments."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

from fedvrl.arrays import Floats
from fedvrl.crypto.paillier.arithmetic import Ciphertexts, add, ciphertexts_from_bytes
from fedvrl.crypto.paillier.multiexp import weighted_sums
from fedvrl.join import blind as steps
from fedvrl.join.layout import Product
from fedvrl.messages.blind_solve import RekeyMoments, SolveRotated, TransposeSystem
from strategies.hidden_table import HiddenTable
from strategies.protocols.join import expect_shape
from strategies.protocols.join_paillier import PaillierJoin
from strategies.rounds import Protocol, ask, ask_one, together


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
        lead, key, size = self.engine.run.lead, self.engine.key(0), len(self.system.unknowns)
        across, down = self.system.packing(key), self.system.packing(key, transposed=True)
        rows, label_sum = yield from self._under_the_leads_key()
        rows = steps.add_known(key, rows, across, steps.diagonal(ridges))

        # weighted_sums multiplies by the transpose, so Q is the transpose of this rotation.
        rotation, masks = steps.rotation(size), steps.masks_for(across, size)
        rows = weighted_sums(key, rows, rotation, "The coordinator rotates the rows")
        masked = TransposeSystem(ciphertexts=steps.add_afresh(key, rows, across, masks))
        reply = yield from ask_one(lead, masked)
        columns = ciphertexts_from_bytes(key, reply.ciphertexts, (size + 1, down.plaintexts))
        columns = steps.add_known(key, columns, down, -masks.T)

        columns[:-1] = weighted_sums(key, columns[:-1], rotation, "It rotates the columns")
        rotated = SolveRotated(ciphertexts=steps.add_afresh(key, columns, down, steps.dither(size)))
        answer = yield from ask_one(lead, rotated)
        expect_shape(lead, answer.solution.shape, (size,))
        return Solved(rotation @ answer.solution / steps.ROTATION_UNIT, answer.explained, label_sum)

    def _under_the_leads_key(self) -> Protocol[tuple[Ciphertexts, int]]:
        engine, system, key = self.engine, self.system, self.engine.key(0)
        masks = {p: steps.masks_for(p.packing, len(c)) for p, c in self.encrypted.items()}
        replies = yield from ask(
            {
                name: RekeyMoments(
                    ciphertexts=tuple(
                        steps.add_afresh(engine.key(party), self.encrypted[p], p.packing, masks[p])
                        for p in system.layout.held_by(party)
                    )
                )
                for party, name in enumerate(engine.run.names)
            }
        )
        packing, hidden = system.packing(key), system.place(masks)
        shape = len(system.unknowns), packing.plaintexts
        parts = (
            ciphertexts_from_bytes(key, reply.ciphertexts, shape) for reply in replies.values()
        )
        rows = steps.add_known(key, reduce(partial(add, key), parts), packing, -system.rows(hidden))
        label_sum = sum(reply.label_sum for reply in replies.values())
        return rows, label_sum - int(hidden[system.constant, system.target])
