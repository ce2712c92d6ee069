"""A circuit laid out in rounds: what each role computes, sends and forgets in each.

A value is x = w + r. Both helpers hold w, and the coordinator holds r. Where a product needs it,
the coordinator also deals r = r0 + r1, one half to each helper. Of each word, only the low bytes
that a later step reads are sent: the shares then add up to the value in those bytes alone.
"""

import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np

from fedvrl.crypto.sharing.circuit import Circuit
from fedvrl.crypto.sharing.steps import Operation, Output, Step, packed_shape


class Lane(IntEnum):
    """What a role may hold of a value. A linear step works on each alike."""

    PART = 0  # w at a helper, r at the coordinator, and x itself in the twin
    HALF = 1  # a helper's half of r
    MASK = 2  # w in the twin, which needs it to round as the roles do


Slot = tuple[int, Lane]


@dataclass(slots=True)
class Instruction:
    """Work out one lane of a step, and then forget the slots that nothing later reads."""

    step: Step
    lane: Lane
    forget: list[Slot] = field(default_factory=list)

    @property
    def deals(self) -> bool:
        return self.lane is Lane.HALF and self.step.operation not in _WORKED_OUT

    @property
    def asks(self) -> bool:
        return self.lane is Lane.PART and self.step.operation.takes_a_round

    def reads(self) -> list[tuple[Step, Lane]]:
        step, lane = self.step, self.lane
        if self.deals:
            return [(step, Lane.PART)]
        if lane is Lane.MASK and step.operation.takes_a_round:
            return []
        lanes = [lane]
        if step.operation.multiplies:
            lanes.append(Lane.HALF)
        if step.shift and lane is Lane.PART:
            lanes.append(Lane.MASK)
        return [(operand, each) for each in lanes for operand in step.operands]


_WORKED_OUT = (Operation.LINEAR, Operation.CONSTANT)
_VIEWS = "index", "reshape", "axes", "transpose"  # steps that take no memory of their own


class Listing:
    """The steps that a circuit's outputs need, in the order in which they were recorded."""

    def __init__(self, circuit: Circuit) -> None:
        self.dtype, self.outputs = circuit.dtype, tuple(circuit.outputs)
        self.steps = _needed_for(self.outputs)

    @cached_property
    def digest(self) -> bytes:
        """Equal for two roles only if they would take the same steps and open the same values."""
        digest, seen = hashlib.sha256(self.dtype.str.encode()), dict[int, bytes]()
        for step in self.steps:
            operands = [operand.number for operand in step.operands]
            shape = [int(size) for size in step.shape]
            facts = step.number, step.operation.value, step.name, shape, operands, int(step.shift)
            digest.update(repr((*facts, step.ready)).encode())
            if step.public is not None:
                if id(step.public) not in seen:
                    seen[id(step.public)] = hashlib.sha256(step.public.tobytes()).digest()
                digest.update(seen[id(step.public)])
        digest.update(repr([(o.name, o.step.number, o.to) for o in self.outputs]).encode())
        return digest.digest()

    def bytes_of(self, step: Step) -> int:
        return math.prod(step.shape) * self.dtype.itemsize

    def opened_to(self, role: str) -> list[Output]:
        return [output for output in self.outputs if output.to == role]

    @property
    def kept(self) -> list[Output]:
        return [output for output in self.outputs if output.to is None]


class Program(Listing):
    """Each product and look-up runs as early as it can, and all else as late as it can.

    The last of the ``rounds`` asks for nothing: it only makes the outputs ready.
    """

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit)
        due: dict[int, list[tuple[Step, Lane]]] = defaultdict(list)
        for step in self.steps:
            if step.operation.takes_a_round:
                due[step.ready - 1].append((step, Lane.PART))
        given = [(output.step, Lane.PART) for output in self.outputs]
        given += [(output.step, Lane.HALF) for output in self.kept]
        done: set[Slot] = set()
        last_read: dict[Slot, Instruction] = {}
        wanted = [*(due[number] for number in sorted(due)), given]
        self.rounds = [_instructions(each, done, last_read) for each in wanted]
        for step, lane in given:
            last_read.pop((step.number, lane), None)
        for slot, instruction in last_read.items():
            instruction.forget.append(slot)

    @cached_property
    def last_input(self) -> int:
        """The last round in which a role reads an input or a stored array."""
        given = Operation.INPUT, Operation.STORED
        reading = (
            number
            for number, instructions in enumerate(self.rounds)
            if any(each.lane is Lane.PART and each.step.operation in given for each in instructions)
        )
        return max(reading, default=0)

    @cached_property
    def widths(self) -> dict[Step, int]:
        """The bytes that are sent of each of a step's words."""
        whole = 8 * self.dtype.itemsize
        read = {output.step: whole for output in self.outputs}
        for step in reversed(self.steps):
            bits = min(whole, _bits_read_by(step, read[step], whole))
            for operand in step.operands:
                read[operand] = max(bits, read.get(operand, 1))
        return {step: -(-bits // 8) for step, bits in read.items()}

    def _sent(self, step: Step) -> int:
        return math.prod(step.shape) * self.widths[step]

    def bytes_down(self, number: int) -> list[int]:
        """The size of each array that the second helper gets in a round. The first gets none."""
        sizes = []
        for instruction in self.rounds[number]:
            step = instruction.step
            if instruction.deals:
                sizes.append(self._sent(step))
            elif instruction.asks and step.operation is Operation.LOOKUP:
                assert step.public is not None
                sizes.append(math.prod(step.operands[0].shape) * step.public.shape[-1] // 8)
            elif instruction.asks and step.operation is Operation.WIDEN:
                sizes.append(math.prod(packed_shape(step.shape, self.dtype)) * self.dtype.itemsize)
        return sizes

    def bytes_up(self, number: int) -> list[int]:
        """The size of each array that either helper returns in a round."""
        return [self._sent(each.step) for each in self.rounds[number] if each.asks]

    @cached_property
    def held(self) -> int:
        """The most bytes that a helper holds between two rounds. The coordinator holds half."""
        sizes, total, most = dict[Slot, int](), 0, 0
        for instructions in self.rounds:
            for each in instructions:
                if each.lane is not Lane.MASK and not each.step.name.startswith(_VIEWS):
                    sizes[each.step.number, each.lane] = size = self.bytes_of(each.step)
                    total += size
                total -= sum(sizes.pop(slot, 0) for slot in each.forget)
            most = max(most, total)
        return most

    @property
    def traffic(self) -> int:
        """The bytes of all the rounds' arrays."""
        numbers = range(len(self.rounds))
        return sum(sum(self.bytes_down(n)) + 2 * sum(self.bytes_up(n)) for n in numbers)


def _bits_read_by(step: Step, own: int, whole: int) -> int:
    """The low bits of its operands that the lowest of a step's ``own`` bits depend on."""
    if step.operation in (Operation.AND, Operation.WIDEN):
        return whole
    if step.operation is Operation.LOOKUP:
        assert step.public is not None
        own = step.public.shape[-1].bit_length() - 1
    elif step.name == "scale" and step.public is not None:
        factors = int(np.bitwise_or.reduce(step.public, axis=None))
        own -= max(0, (factors & -factors).bit_length() - 1)
    return 1 if step.name == "pack" else own + step.shift


def _needed_for(outputs: tuple[Output, ...]) -> list[Step]:
    found: dict[int, Step] = {}
    waiting = [output.step for output in outputs]
    while waiting:
        step = waiting.pop()
        if step.number not in found:
            found[step.number] = step
            waiting += step.operands
    return [found[number] for number in sorted(found)]


def _instructions(
    wanted: list[tuple[Step, Lane]], done: set[Slot], last_read: dict[Slot, Instruction]
) -> list[Instruction]:
    """What is wanted, each after whatever it reads that is not yet ``done``."""
    listed = []
    waiting = [Instruction(step, lane) for step, lane in reversed(wanted)]
    while waiting:
        instruction = waiting[-1]
        slot = instruction.step.number, instruction.lane
        if slot in done:
            waiting.pop()
            continue
        reads = instruction.reads()
        if lacking := [Instruction(s, lane) for s, lane in reads if (s.number, lane) not in done]:
            waiting += reversed(lacking)
            continue
        done.add(slot)
        listed.append(waiting.pop())
        for step, lane in reads:
            last_read[step.number, lane] = instruction
    return listed
