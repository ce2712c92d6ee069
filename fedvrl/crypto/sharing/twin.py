"""A program in the clear: the reference for the roles, and what the ``clear`` engine runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.kernels import unpack
from fedvrl.crypto.sharing.program import Lane, Program
from fedvrl.crypto.sharing.roles import Evaluator, Purpose, Streams, residues, signed
from fedvrl.crypto.sharing.steps import Operation, Step, packed_shape


def run_in_clear(
    program: Program, inputs: Mapping[str, NDArray[Any]], key: bytes = bytes(32)
) -> dict[str, Int64s]:
    """Every output, kept or opened, from the plain integers of every input and stored array.

    ``key`` decides which way each rescale rounds. With the helpers' key, the results are the
    roles' to the bit, unless a ``>>`` of theirs went wrong.
    """
    twin = _Twin(program, residues(inputs, program), key)
    for _ in program.rounds:
        twin.advance()
    return {output.name: signed(twin.part(output.step)) for output in program.outputs}


class _Twin(Evaluator):
    def __init__(self, program: Program, inputs: dict[str, Words], key: bytes) -> None:
        super().__init__(program, inputs)
        self._streams = Streams(key)

    def advance(self) -> None:
        for instruction in self._instructions():
            step, lane = instruction.step, instruction.lane
            if lane is not Lane.HALF:
                self._set(step, lane, self._value(step) if lane is Lane.PART else self._mask(step))

    def _value(self, step: Step) -> Words:
        if step.operation is Operation.WIDEN:
            bits = np.zeros(packed_shape(step.shape, self.dtype), self.dtype)
            self._product(step, self.part(step.operands[0]), self.part(step.operands[1]), bits)
            return unpack(bits, step.shape[-1]).astype(self.dtype)
        if step.operation.multiplies:
            return self._product(step, *map(self.part, step.operands))
        if step.operation is Operation.RESCALE:
            return self._rounded(step).astype(self.dtype)
        if step.operation is Operation.LOOKUP:
            assert step.public is not None
            places = self._rounded(step) & (step.public.shape[-1] - 1)
            return np.asarray(step.public.take(places, axis=-1))
        return self._local(step, Lane.PART, has_constants=True)

    def _rounded(self, step: Step) -> Int64s:
        [operand] = step.operands
        value = self.part(operand).view(f"<i{self.dtype.itemsize}").astype(np.int64)
        if not step.shift:
            return value
        dither = np.negative(self.part(operand, Lane.MASK)) & ((1 << step.shift) - 1)
        return np.asarray((value + dither.astype(np.int64)) >> step.shift)

    def _mask(self, step: Step) -> Words:
        if step.operation.takes_a_round:
            return self._draw(self._streams, step, Purpose.MASK)
        if step.operation is Operation.RESCALE:
            return self._rescaled_mask(step, self.part(step.operands[0], Lane.MASK))
        return self._local(step, Lane.MASK, has_constants=True)
