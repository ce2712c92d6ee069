"""What the coordinator and the two helpers each do in a round of a program.

This is replicated secret sharing (Araki, Furukawa, Lindell, Nof and Ohara, 2016) laid out as a
star. The helpers have a key that the coordinator lacks, and the coordinator has one with the first
helper. All that a role receives is masked by a stream of the key that it lacks, each used once:

- the first helper receives nothing;
- the second receives r - r0, and the first helper's queries XOR something of the coordinator's;
- the coordinator receives two answers under a pad, which combine to the result less a new w.

For a product, helper i works out p_i = wx ry_i + rx_i wy. The first returns p_0 + wx wy - w + z,
the second p_1 - z, and the coordinator adds rx ry. A look-up is a two-server retrieval of entry r
from the table turned by w. A role that is opened a result should be taken to know its rounding.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import compiled, on_all_cores
from fedvrl.crypto.randomness import Stream, Words
from fedvrl.crypto.sharing import kernels
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.crypto.sharing.program import Instruction, Lane, Listing, Program, Slot
from fedvrl.crypto.sharing.steps import Operation, Output, Shape, Step, packed_shape
from fedvrl.errors import MalformedMessage

T = TypeVar("T")

_AWAY_FROM_ZERO = 0x9E3779B97F4A7C15
_WORTH_THREADS = 200_000  # words


class Purpose(IntEnum):
    MASK = 0  # the helpers' new w
    PAD = 1  # hides each helper's answer, and cancels between the two
    KEPT = 2  # makes what the helpers keep independent of all that the coordinator saw
    HALF = 3  # the first helper's half of r
    QUERY = 4  # the first helper's query in a look-up


class Streams(Stream):
    """Uniform arrays that two roles draw alike from a key: one for each step and purpose.

    Both are in the upper half of the counter, so no two arrays overlap. A key serves one circuit.
    """

    def draw(self, step: Step, use: Purpose, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        return self.read((step.number << 8 | use) << 64, shape, dtype)


class Evaluator:
    """The values that one role holds. It takes its ``inputs`` out of the dictionary."""

    def __init__(self, program: Program, inputs: dict[str, Words]) -> None:
        self.program, self.dtype = program, program.dtype
        self.values: dict[Slot, Words] = {}
        self.inputs = inputs
        self.round = 0

    def part(self, step: Step, lane: Lane = Lane.PART) -> Words:
        return self.values[step.number, lane]

    def _instructions(self) -> Iterator[Instruction]:
        with np.errstate(over="ignore"):
            for instruction in self.program.rounds[self.round]:
                yield instruction
                for slot in instruction.forget:
                    self.values.pop(slot, None)
        self.round += 1

    def _set(self, step: Step, lane: Lane, words: Words) -> None:
        self.values[step.number, lane] = np.asarray(words)

    def _local(self, step: Step, lane: Lane, *, has_constants: bool) -> Words:
        if step.operation is Operation.CONSTANT:
            assert step.public is not None
            return step.public if has_constants else np.zeros(step.shape, self.dtype)
        if step.operation is Operation.LINEAR:
            assert step.function is not None
            return np.asarray(step.function(*(self.part(each, lane) for each in step.operands)))
        words = self.inputs.pop(step.name)
        if (words.shape, words.dtype) != (step.shape, self.dtype):
            raise MalformedMessage(f'The shares of "{step.name}" are not of the size that was due.')
        return words

    def _product(self, step: Step, x: Words, y: Words, onto: Words | None = None) -> Words:
        assert step.function is not None
        onto = np.zeros(step.shape, self.dtype) if onto is None else onto
        step.function(x, y, onto)
        return onto

    def _all_of(self, tasks: list[Callable[[], T]], steps: list[Step]) -> list[T]:
        """A round's products and look-ups, on all cores if they are large."""

        def do(task: Callable[[], T]) -> T:
            with np.errstate(over="ignore"):
                return task()

        size = sum(math.prod(each.shape) for step in steps for each in (step, *step.operands[:1]))
        return list(on_all_cores(do, tasks) if size > _WORTH_THREADS else map(do, tasks))

    def _offset(self, step: Step) -> Words:
        """Moves a w that is not uniform, as a constant's, away from where a rescale wraps."""
        spare = 64 - 8 * self.dtype.itemsize
        return np.array(_AWAY_FROM_ZERO >> spare + step.shift << step.shift, self.dtype)

    def _rescaled_mask(self, step: Step, mask: Words) -> Words:
        """With the coordinator's (r + offset) >> f, this adds up to (x + (-w mod 2^f)) >> f."""
        return np.asarray(np.negative((self._offset(step) - mask) >> step.shift))

    def _query(self, streams: Streams, step: Step) -> Bytes:
        if step.operation is Operation.WIDEN:
            return streams.draw(
                step, Purpose.QUERY, packed_shape(step.shape, self.dtype), self.dtype
            )
        shape = math.prod(step.operands[0].shape), table_of(step).shape[1] // 8
        return streams.draw(step, Purpose.QUERY, shape, np.dtype(np.uint8))

    def _draw(self, streams: Streams, step: Step, use: Purpose) -> Words:
        return streams.draw(step, use, step.shape, self.dtype)

    def _to_send(self, step: Step, words: Words) -> Bytes:
        return kernels.low_bytes(words, self.program.widths[step])

    def _received(self, step: Step, sent: Bytes) -> Words:
        words = kernels.from_low_bytes(sent, self.program.widths[step], self.dtype)
        return words.reshape(step.shape)


class CoordinatorEvaluator(Evaluator):
    """The coordinator's side of a program. It shares ``key`` with the first helper."""

    def __init__(self, program: Program, inputs: dict[str, Words], key: bytes) -> None:
        super().__init__(program, inputs)
        self._with_first = Streams(key)
        self._asked: list[tuple[Step, list[Words]]] = []

    def request(self) -> list[Bytes]:
        """What the second helper needs for the next round."""
        sent = []
        for instruction in self._instructions():
            step = instruction.step
            if instruction.deals:
                half = self._draw(self._with_first, step, Purpose.HALF)
                sent.append(self._to_send(step, step.ring[1](self.part(step), half, out=half)))
            elif instruction.asks:
                if step.operation.retrieves:
                    sent.append(as_bytes(self._second_query(step)))
                self._asked.append((step, [self.part(operand) for operand in step.operands]))
            elif instruction.lane is Lane.PART and step.operation is Operation.RESCALE:
                self._set(step, Lane.PART, self._rescaled(step))
            elif instruction.lane is Lane.PART:
                self._set(step, Lane.PART, self._local(step, Lane.PART, has_constants=False))
        return sent

    def receive(self, first: Sequence[Bytes], second: Sequence[Bytes]) -> None:
        for answers in first, second:
            expect_sizes(answers, self.program.bytes_up(self.round - 1))
        asked, self._asked = self._asked, []
        steps, answered = [step for step, _ in asked], zip(asked, first, second, strict=True)
        parts = self._all_of([partial(self._combined, *own, a, b) for own, a, b in answered], steps)
        for step, part in zip(steps, parts, strict=True):
            self._set(step, Lane.PART, part)

    def _combined(self, step: Step, operands: list[Words], *answers: Bytes) -> Words:
        a, b = (self._received(step, answer) for answer in answers)
        if step.operation.retrieves:
            return np.asarray(a ^ b)
        part = np.asarray(step.ring[0](a, b))
        if step.operation.multiplies:
            self._product(step, operands[0], operands[1], part)
        return part

    def _rescaled(self, step: Step) -> Words:
        part = self.part(step.operands[0])
        return np.asarray((part + self._offset(step)) >> step.shift) if step.shift else part

    def _second_query(self, step: Step) -> Bytes:
        query = self._query(self._with_first, step)
        if step.operation is Operation.WIDEN:
            self._product(step, self.part(step.operands[0]), self.part(step.operands[1]), query)
        else:
            compiled(_flip_bits)(query, np.ravel(self._rescaled(step)))
        return query


class HelperEvaluator(Evaluator):
    """A helper's side. Both helpers have ``key``, and only the first one ``with_coordinator``."""

    def __init__(
        self, program: Program, inputs: dict[str, Words], key: bytes, with_coordinator: bytes | None
    ) -> None:
        super().__init__(program, inputs)
        self._common = Streams(key)
        self._with_coordinator = Streams(with_coordinator) if with_coordinator else None

    def answer(self, received: Sequence[Bytes]) -> list[Bytes]:
        """Its answers in the next round."""
        own = self._with_coordinator
        expect_sizes(received, [] if own else self.program.bytes_down(self.round))
        arrays, steps, tasks = iter(received), [], []
        for instruction in self._instructions():
            step, lane = instruction.step, instruction.lane
            if instruction.deals and own:
                self._set(step, lane, self._draw(own, step, Purpose.HALF))
            elif instruction.deals:
                self._set(step, lane, self._received(step, next(arrays)))
            elif instruction.asks:
                steps.append(step)
                tasks.append(self._task(step, arrays))
            elif lane is Lane.PART and step.operation is Operation.RESCALE:
                self._set(step, lane, self._rescaled_mask(step, self.part(step.operands[0])))
            elif lane is not Lane.MASK:
                self._set(step, lane, self._local(step, lane, has_constants=lane is Lane.PART))
        done = self._all_of(tasks, steps)
        for step, (mask, _) in zip(steps, done, strict=True):
            self._set(step, Lane.PART, mask)
        return [self._to_send(step, answer) for step, (_, answer) in zip(steps, done, strict=True)]

    def kept(self, output: Output) -> Words:
        """Its share of a value that the circuit keeps."""
        step = output.step
        half, fresh = self.part(step, Lane.HALF), self._draw(self._common, step, Purpose.KEPT)
        if self._with_coordinator:
            return np.asarray(np.add(np.add(self.part(step), half), fresh))
        return np.asarray(np.subtract(half, fresh))

    def _task(self, step: Step, received: Iterator[Bytes]) -> Callable[[], tuple[Words, Words]]:
        """The work that gives a step's new w, and this helper's answer."""
        if step.operation is Operation.STORED:
            return partial(self._shared, step, [self._local(step, Lane.PART, has_constants=False)])
        parts = [self.part(operand) for operand in step.operands]
        if step.operation.multiplies:
            parts += [self.part(operand, Lane.HALF) for operand in step.operands]
        if not step.operation.retrieves:
            return partial(self._shared, step, parts)
        return partial(
            self._retrieved, step, parts, None if self._with_coordinator else next(received)
        )

    def _mask_and_pad(self, step: Step) -> tuple[Words, Words]:
        mask = self._draw(self._common, step, Purpose.MASK)
        return mask, self._draw(self._common, step, Purpose.PAD)

    def _shared(self, step: Step, held: list[Words]) -> tuple[Words, Words]:
        """The two answers add up to x y - rx ry, or to a stored value, less the new w."""
        (mask, answer), first = self._mask_and_pad(step), self._with_coordinator is not None
        add, subtract = step.ring
        if first:
            subtract(answer, mask, out=answer)
        elif add is np.add:
            np.negative(answer, out=answer)
        if step.operation is Operation.STORED:
            return mask, np.add(answer, held[0], out=answer)
        return mask, self._cross_terms(step, held, answer, add)

    def _cross_terms(self, step: Step, held: list[Words], onto: Words, add: np.ufunc) -> Words:
        """The two helpers' add up to x y - rx ry."""
        wx, wy, rx, ry = held
        if self._with_coordinator and wx.size < wy.size:  # it adds wx wy, by the smaller operand
            rx = add(rx, wx)
        elif self._with_coordinator:
            ry = add(ry, wy)
        return self._product(step, rx, wy, self._product(step, wx, ry, onto))

    def _retrieved(self, step: Step, held: list[Words], query: Bytes | None) -> tuple[Words, Words]:
        """The two answers' XOR is the entry of the table, or the bit, less the new w."""
        (mask, answer), part, first = self._mask_and_pad(step), held[0], query is None
        if query is None:
            assert self._with_coordinator is not None
            query = self._query(self._with_coordinator, step)
        if step.operation is Operation.WIDEN:  # the two queries' XOR is rx ry
            bits = query.view(self.dtype).reshape(packed_shape(step.shape, self.dtype)).copy()
            kernels.xor_retrieved(
                self._cross_terms(step, held, bits, np.bitwise_xor), mask, first, answer
            )
            return mask, answer
        outputs, size = (table := table_of(step)).shape
        turns = (self._rescaled_mask(step, part) if step.shift else part).reshape(-1) & (size - 1)
        masks, queries = mask.reshape(outputs, len(turns)), query.reshape(len(turns), size // 8)
        answer ^= kernels.retrieve(table, turns, masks, queries).reshape(step.shape)
        return mask, answer


def _flip_bits(queries: Bytes, places: Words) -> None:  # pragma: no cover (compiled)
    last = 8 * queries.shape[1] - 1
    for entry in range(len(queries)):
        place = np.int64(places[entry]) & last
        queries[entry, place >> 3] ^= 1 << (place & 7)


def table_of(step: Step) -> Words:
    """A look-up's table, as (outputs, entries)."""
    assert step.public is not None
    return step.public.reshape(-1, step.public.shape[-1])


def as_bytes(array: NDArray[Any]) -> Bytes:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def signed(*shares: Words) -> Int64s:
    """The integers that the shares add up to."""
    total = np.asarray(np.sum(shares, axis=0, dtype=shares[0].dtype))
    return total.view(f"<i{total.itemsize}").astype(np.int64)


def expect_sizes(arrays: Sequence[Bytes], sizes: Sequence[int]) -> None:
    if [array.size for array in arrays] != list(sizes):
        raise MalformedMessage(
            "A message does not hold the arrays that this step of the run needs."
        )


def words_of(arrays: Sequence[Bytes], outputs: Sequence[Output], program: Listing) -> list[Words]:
    """A received array for each output, checked."""
    expect_sizes(arrays, [program.bytes_of(output.step) for output in outputs])
    pairs = zip(arrays, outputs, strict=True)
    return [array.view(program.dtype).reshape(output.step.shape) for array, output in pairs]


def residues(values: Mapping[str, NDArray[Any]], program: Program) -> dict[str, Words]:
    return {
        name: np.asarray(value).astype(program.dtype, copy=False) for name, value in values.items()
    }
