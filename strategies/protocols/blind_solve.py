"""The coordinator's side of the blind solve, which takes the place of opening the moments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

from fedvrl.arrays import Floats, Int64s
from fedvrl.crypto.paillier.arithmetic import Ciphertexts, add, ciphertexts_from_bytes
from fedvrl.crypto.paillier.multiexp import weighted_sums
from fedvrl.errors import InputError
from fedvrl.join import blind as steps
from fedvrl.join.layout import Product
from fedvrl.join.small_groups import Groups
from fedvrl.messages.blind_solve import RekeyMoments, SolveRotated, TransposeSystem
from fedvrl.messages.rows import JoinShape
from strategies.protocols.join import expect_shape
from strategies.protocols.join_paillier import PaillierEngine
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

    engine: PaillierEngine
    system: steps.System
    groups: dict[str, Groups]
    encrypted: dict[Product, Ciphertexts]

    @classmethod
    def of(
        cls, run: Run, shapes: Mapping[str, JoinShape], rows: Mapping[str, Int64s], *, guard: bool
    ) -> Protocol[Self]:
        columns = sum(len(shape.feature_terms) for shape in shapes.values())
        if columns > steps.MOST_COLUMNS:
            raise InputError(
                f"blind_solve handles up to {steps.MOST_COLUMNS} columns, counting each level "
                f"and bin, and this study has {columns}. Ignore some, or turn it off."
            )
        engine = PaillierEngine(run, shapes, rows)
        plan = yield from engine.plan(guard)
        _, encrypted = yield from together(plan.deliver(), engine.encrypted_moments())
        return cls(engine, steps.System.of(engine.layout, run.method), plan.groups, encrypted)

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
