"""A circuit whose products and look-ups are protocols between two parties.

A product costs two words for each bit of its narrower factor, which it knows from the range of
that secret: state it with ``within``. Beyond a stated range, the product is wrong.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.crypto.oblivious import arithmetic
from fedvrl.crypto.oblivious.arithmetic import Digits
from fedvrl.crypto.oblivious.machine import Gadget, Schedule
from fedvrl.crypto.oblivious.transfers import Channel, Exchange
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.circuit import Circuit, Secret, concatenate
from fedvrl.crypto.sharing.steps import Operation, Shape, Step, bits_below

PIECE_BYTES = 32 << 20
"""A larger step is cut into several."""

_BIT = Digits(1)
_CHOICE_BYTES = 8  # of a transfer each way


class TwoPartyCircuit(Circuit):
    """Its ``schedule`` is what the two parties run. A secret's ``ready`` counts flights."""

    def __init__(self, word_bytes: int) -> None:
        super().__init__(word_bytes)
        self._gadgets: dict[int, Gadget] = {}
        self._made: dict[Hashable, Any] = {}

    def schedule(self, names: Sequence[str]) -> Schedule:
        """``names`` are the lead's and the partner's, as the outputs name them."""
        return Schedule(self, self._gadgets, names)

    def gadget(
        self, name: str, shape: Shape, operands: Sequence[Secret], gadget: Gadget, unit: float = 1
    ) -> Secret:
        """One more step. Its value need not be an array of words, if only gadgets read it."""
        made = super().record(Operation.LINEAR, name, shape, operands, unit=unit)
        made.ready = made.step.ready = made.ready + gadget.flights
        made.step.keyed, self._gadgets[made.step.number] = True, gadget
        return made

    def local(self, name: str, shape: Shape, work: Callable[..., Any], *operands: Secret) -> Secret:
        """A step that each party takes alone, on its own parts."""
        return self.gadget(name, shape, operands, Gadget(lambda _, *parts: work(*parts)))

    def private(self, name: str) -> Secret:
        """Whatever each party has under this name in its inputs, or None. It is in no shares."""
        if name not in self._made:
            self._made[name] = self.gadget(name, (), (), Gadget(lambda _, own: own))
        made: Secret = self._made[name]
        return made

    def blurred(self, x: Secret) -> Secret:
        """For words that one party has whole, so that they round as other secrets do."""
        return self.gadget("blur", x.shape, [x], Gadget(Channel.blurred), x.unit)

    def once(self, purpose: str, x: Secret, make: Callable[[], Any]) -> Any:
        """What ``make`` records for x, or has recorded for the same array."""
        key = purpose, _identity(x.step)
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def chosen(self, x: Secret, digits: Digits = _BIT) -> Secret:
        """Transfers for the ``digits`` of each party's share of x. Products can reuse them."""
        count = math.prod(x.shape) * digits.count

        def choose(channel: Channel, own: Words) -> Exchange[Any]:
            return channel.choose(digits.of(channel.side, own).ravel())

        name, gadget = f"choose {digits}", Gadget(choose, 1, count // 4, count, ahead=True)
        made: Secret = self.once(name, x, partial(self.gadget, name, (), [x], gadget))
        return replace(made, ready=max(made.ready, x.ready + 1))

    def narrowed(self, x: Secret, word_bytes: int) -> Secret:
        """Shares in shorter words, which only ``product`` and ``widened`` may read."""
        dtype = np.dtype(f"<u{word_bytes}")
        return self.local(f"narrow {word_bytes}", x.shape, lambda own: own.astype(dtype), x)

    def widened(self, x: Secret) -> Secret:
        """The integers in the circuit's words again. The short ones need a bit to spare."""
        count, widening = math.prod(x.shape), partial(arithmetic.widen, dtype=self.dtype)
        gadget = Gadget(widening, 2, count * self.dtype.itemsize, count, (1,))
        return self.gadget("widen", x.shape, [x], gadget)

    def record(
        self,
        operation: Operation,
        name: str,
        shape: Shape,
        operands: Sequence[Secret] = (),
        function: Callable[..., Any] | None = None,
        public: NDArray[Any] | None = None,
        shift: int = 0,
        unit: float = 1,
    ) -> Secret:
        if operation is Operation.LOOKUP:
            assert public is not None
            table = public.reshape(-1, public.shape[-1])
            made = self._look_up(operands[0].reshape(-1), table, shift).reshape(*shape)
        elif operation is Operation.PRODUCT:
            made = self.product(*_as_broadcast(name, operands[0], operands[1], public))
        else:
            made = super().record(operation, name, shape, operands, function, public, shift, unit)
            made.step.keyed = True
        return Secret(self, made.step, made.ready, unit)

    def _look_up(self, x: Secret, table: Words, shift: int) -> Secret:
        count, (outputs, size) = len(x), table.shape
        bits = size.bit_length() - 1
        ahead = size // 4 + bits * (1 + np.dtype(arithmetic.place_type(bits)).itemsize)
        online = 4 + 2 * outputs * self.dtype.itemsize
        if count > 1 and count * (ahead + online + 8 * bits) > PIECE_BYTES:
            halves = x[: count // 2], x[count // 2 :]
            return concatenate([self._look_up(half, table, shift) for half in halves], axis=1)
        making = partial(arithmetic.one_hot, count=count, bits=bits)
        hot = self.gadget(
            "one-hot", (), (), Gadget(making, bits, count * ahead, count * (bits + 1), ahead=True)
        )
        reading = Gadget(partial(arithmetic.look_up, table=table, shift=shift), 2, count * online)
        found = self.gadget("lookup", (outputs, count), [hot, x], reading)
        found.step.public, found.step.shift = table, shift  # for the digest
        return found

    def product(self, x: Secret, y: Secret, axis: int | None, word_bytes: int = 0) -> Secret:
        """x * y, summed along any ``axis``. The cheaper of the two is chosen bit by bit.

        Bits may multiply numbers that were ``narrowed`` to ``word_bytes``.
        """
        shape, word = np.broadcast_shapes(x.shape, y.shape), word_bytes or self.dtype.itemsize
        each = 2 * word * math.prod(shape)

        def cost(factor: Secret) -> int:
            return self._digits(factor).count * (each + _CHOICE_BYTES * math.prod(factor.shape))

        x, y = sorted((x, y), key=cost)
        if cost(x) > PIECE_BYTES:
            longest = int(np.argmax(shape))
            halves = zip(*(_halves(f, longest - len(shape)) for f in (x, y)), strict=True)
            first, second = (self.product(a, b, axis, word_bytes) for a, b in halves)
            if longest == axis:
                return first + second
            return concatenate([first, second], longest - (axis is not None and axis < longest))
        digits = self._digits(x)
        work = partial(arithmetic.multiply, own=x.shape, axis=axis, digits=digits)
        summed = shape if axis is None else shape[:axis] + shape[axis + 1 :]
        multiplying = Gadget(work, 1, each * digits.count)
        return self.gadget(f"multiply {axis}", summed, [self.chosen(x, digits), y], multiplying)

    def _digits(self, x: Secret) -> Digits:
        word = 8 * self.dtype.itemsize
        bits = word if x.bound == math.inf else bits_below(x.bound, x.unit)
        if bits <= 1 and not x.signed:
            return _BIT
        count, offset = (bits + 2, 1 << bits) if x.signed else (bits + 1, 0)
        return Digits(count, offset) if count < word else Digits(word)


def _identity(step: Step) -> Hashable:
    """Equal for two steps that index or reshape one array alike."""
    if step.name.startswith("index") or step.name in ("reshape", "transpose"):
        return step.name, step.shape, _identity(step.operands[0])
    return step.number


def _as_broadcast(
    name: str, x: Secret, y: Secret, rows: NDArray[Any] | None
) -> tuple[Secret, Secret, int | None]:
    """Any of ``Secret``'s products, as two factors to broadcast and an axis to sum."""
    if name == "multiply":
        return x, y, None
    if name.startswith("dot"):
        return x, y, int(name.split()[1]) % max(len(x.shape), len(y.shape))
    y = y if rows is None else y[rows]
    if name == "matmuls":
        return x[..., None], y[:, None], 2
    return (x[:, None], y[None], 2) if name == "add_inner" else (x[:, :, None], y[None], 1)


def _halves(x: Secret, axis: int) -> tuple[Secret, Secret]:
    """Along an axis that counts from the end. A factor that is broadcast along it stays whole."""
    if len(x.shape) < -axis or x.shape[axis] == 1:
        return x, x
    middle, after = x.shape[axis] // 2, (slice(None),) * (-1 - axis)
    return x[..., :middle, *after], x[..., middle:, *after]
