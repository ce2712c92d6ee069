"""A circuit laid out in flights between two parties, and one party's side of running it.

A value is in two additive shares. Each step that needs messages is a ``Gadget``, with a public
cost. From those both parties work out the same schedule, and how many transfers to have ready.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedvrl.crypto.cores import on_all_cores
from fedvrl.crypto.oblivious import extension
from fedvrl.crypto.oblivious.arithmetic import shifted
from fedvrl.crypto.oblivious.extension import BATCH, CORRECTION_BYTES, Chooser, Sender
from fedvrl.crypto.oblivious.supply import Supply
from fedvrl.crypto.oblivious.transfers import NOTHING, Channel, Exchange, received
from fedvrl.crypto.randomness import Stream, Words
from fedvrl.crypto.sharing.circuit import Circuit
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.crypto.sharing.program import Listing
from fedvrl.crypto.sharing.roles import as_bytes
from fedvrl.crypto.sharing.steps import Operation, Step
from fedvrl.errors import MalformedMessage

FLIGHT_BYTES = 64 << 20
"""A step waits if it would take a flight past this, both ways together. That bounds the memory."""

_SETUP = 3  # flights for the base transfers


@dataclass(frozen=True)
class Gadget:
    """A step's protocol. ``run`` takes a ``Channel`` and this party's part of each operand.

    With no ``flights`` it returns its value; otherwise it is an ``Exchange``. It uses ``transfers``
    in which each of the ``choosers`` chooses, and sends about ``size`` bytes besides. One that is
    ``ahead`` only prepares for another, and runs just before that. One that is ``threaded``
    spends long in compiled loops, so that several can run on different cores.
    """

    run: Callable[..., Any]
    flights: int = 0
    size: int = 0
    transfers: int = 0
    choosers: tuple[int, ...] = (0, 1)
    ahead: bool = False
    threaded: bool = False

    @property
    def traffic(self) -> int:
        return self.size + self.transfers * len(self.choosers) * CORRECTION_BYTES // BATCH


class Schedule(Listing):
    """When each gadget starts. After the last of the ``flights``, the outputs are ready."""

    def __init__(
        self, circuit: Circuit, gadgets: Mapping[int, Gadget], names: Sequence[str]
    ) -> None:
        super().__init__(circuit)
        self.gadgets, self.names = gadgets, tuple(names)
        self.starts: dict[int, list[Step]] = defaultdict(list)
        self.readers = Counter(each.number for step in self.steps for each in step.operands)
        self.readers.update(output.step.number for output in self.outputs)
        self._loads: dict[int, float] = defaultdict(float)
        self._ends: dict[int, int] = {}
        self._placed: set[int] = set()
        for step in sorted(self.steps, key=lambda step: (step.ready, step.number)):
            self._place(step)
        self.flights = max(self._ends.values(), default=_SETUP) + 1
        self.traffic = round(sum(self._loads.values()))

    def _place(self, step: Step) -> None:
        """As early as its operands and the flights' sizes allow."""
        start = max((self._ends[each.number] for each in step.operands), default=_SETUP)
        gadget = self.gadgets.get(step.number)
        if gadget and gadget.flights and not gadget.ahead:
            waiting = {o.number: o for o in step.operands if self._is_waiting(o)}.values()
            traffic = gadget.traffic + sum(self.gadgets[o.number].traffic for o in waiting)
            start = max(start, _SETUP + step.ready - gadget.flights)
            while self._loads[start] and self._loads[start] + traffic > FLIGHT_BYTES:
                start += 1
            for each in (*waiting, step):
                own = self.gadgets[each.number]
                self.starts[start - own.flights * own.ahead].append(each)
                self._ends[each.number] = start
                self._placed.add(each.number)
            self._loads[start] += traffic
        self._ends[step.number] = start + (gadget.flights if gadget else 0)

    def _is_waiting(self, step: Step) -> bool:
        gadget = self.gadgets.get(step.number)
        return bool(gadget and gadget.ahead and step.number not in self._placed)

    def batches(self, ready: Sequence[int] = (0, 0)) -> list[list[int]]:
        """For each flight and chooser, how many batches of transfers the next flight needs made.

        Each chooser begins with so many transfers ``ready``, which are less than a batch.
        """
        needed = np.zeros((self.flights + 1, 2), np.int64)
        for flight, steps in self.starts.items():
            for gadget in (self.gadgets[step.number] for step in steps):
                needed[flight, list(gadget.choosers)] += gadget.transfers
        lacking = needed.cumsum(axis=0) - ready
        made: list[list[int]] = np.diff(-(-lacking // BATCH), axis=0).tolist()
        return made


class Machine:
    """One party's side of a schedule. ``key`` is its secret, and must never serve twice.

    ``inputs`` has its share of each input or stored array, and whatever a gadget reads as its own.
    The machine takes them out. Call ``advance`` with the other party's last flight, at first with
    nothing, until it returns None. ``results`` then has what it was opened, and its kept shares.

    Its ``supply`` may then go to one later machine. If the other party's has its counterpart, the
    two need no base transfers.
    """

    supply: Supply

    def __init__(
        self,
        schedule: Schedule,
        side: int,
        key: bytes,
        inputs: dict[str, Any],
        earlier: Supply | None = None,
    ) -> None:
        self.schedule, self.side, self.inputs, self.flight = schedule, side, inputs, 0
        self.results: dict[str, Words] = {}
        self._secret, self._readers = Stream(key), schedule.readers.copy()
        self._values: dict[int, Any] = {}
        self._protocol = self._run(earlier)

    def advance(self, arrays: Sequence[Bytes]) -> list[Bytes] | None:
        try:
            with np.errstate(over="ignore"):
                sent = self._protocol.send(list(arrays)) if self.flight else next(self._protocol)
        except StopIteration:
            return None
        self.flight += 1
        return [as_bytes(array) for array in sent]

    def _set_up(self, earlier: Supply | None) -> Exchange[tuple[list[list[int]], Bytes]]:
        """Three flights, whichever the supply. Returns its batches, and the first correction."""
        setup = Channel(self.side, 0, b"", self._secret, None)

        def draw(count: int) -> Bytes:
            return setup.random((count,), np.uint8)

        chooser, name = Chooser(draw), np.frombuffer(earlier.name if earlier else b"", np.uint8)
        point, their_name = yield from _flight([chooser.point, name])
        both = (chooser.point.tobytes(), point.tobytes())[:: 1 - 2 * self.side]
        self._salt = hashlib.sha256(b"".join(both) + self.schedule.digest).digest()
        if earlier and earlier.name and np.array_equal(name, their_name):
            self.supply, locked = earlier, NOTHING
            yield from _flight([NOTHING])
        else:
            sender = Sender(draw, received(point, (extension.POINT,), np.uint8))
            [points] = yield from _flight([sender.points])
            locked = chooser.locked_seeds(received(points, sender.points.shape, np.uint8))
            self.supply = Supply(chooser, sender)
        batches = self.schedule.batches(self.supply.open()[:: 1 - 2 * self.side])
        made = self.supply.extend(batches[_SETUP - 1][self.side])
        theirs, correction = yield from _flight([locked, made])
        if locked.size:
            self.supply.sender.unlock(received(theirs, locked.shape, np.uint8))
        return batches, correction

    def _run(self, earlier: Supply | None) -> Exchange[None]:
        batches, correction = yield from self._set_up(earlier)
        supply = self.supply
        running: list[_Task] = []
        for flight in range(_SETUP, self.schedule.flights):
            supply.correct(correction, batches[flight - 1][1 - self.side])
            running = self._resumed(running)
            running += self._resumed([self._task(s) for s in self.schedule.starts.get(flight, ())])
            if flight == self.schedule.flights - 1:
                break
            sent = [array for task in running for array in task.arrays]
            made = supply.extend(batches[flight][self.side])
            *arrays, correction = yield from _flight([*sent, made])
            stream = iter(arrays)
            for task in running:
                task.arrays = [next(stream) for _ in task.arrays]
        yield from self._open()
        supply.close(self._salt)

    def _open(self) -> Exchange[None]:
        outputs, own = self.schedule.outputs, self.schedule.names[self.side]
        shares = {output.name: np.asarray(self._take(output.step)) for output in outputs}
        opened = [output for output in outputs if output.to]
        sent = [shares[o.name].ravel()[: 0 if o.to == own else None] for o in opened]
        for output, theirs in zip(opened, (yield from _flight(sent)), strict=True):
            share = shares.pop(output.name)
            if output.to == own:
                shares[output.name] = np.asarray(share + received(theirs, share.shape, share.dtype))
        self.results = shares

    def _task(self, step: Step) -> "_Task":
        gadget, transfers = self.schedule.gadgets[step.number], None
        if gadget.transfers:
            chooses, offers = (side in gadget.choosers for side in (self.side, 1 - self.side))
            transfers = self.supply.take(gadget.transfers, chooses=chooses, offers=offers)
        channel = Channel(self.side, step.number, self._salt, self._secret, transfers)
        return _Task(step, gadget.run(channel, *map(self._take, step.operands)), gadget.threaded)

    def _resumed(self, tasks: list["_Task"]) -> list["_Task"]:
        """Take each as far as its next flight, and keep the values of those that end."""
        list(on_all_cores(_Task.resume, (task for task in tasks if task.threaded)))
        for task in (task for task in tasks if not task.threaded):
            task.resume()
        self._values |= {task.step.number: task.value for task in tasks if task.ended}
        return [task for task in tasks if not task.ended]

    def _take(self, step: Step) -> Any:
        """A step's value, for one of its readers. One that needs no message is worked out now."""
        waiting = [step]
        while waiting:
            if waiting[-1].number in self._values:
                waiting.pop()
            elif lacking := [s for s in waiting[-1].operands if s.number not in self._values]:
                waiting += lacking
            else:
                local = waiting.pop()
                self._values[local.number] = self._local(
                    local, list(map(self._read, local.operands))
                )
        return self._read(step)

    def _read(self, step: Step) -> Any:
        self._readers[step.number] -= 1
        return (self._values.get if self._readers[step.number] else self._values.pop)(step.number)

    def _local(self, step: Step, operands: list[Any]) -> Any:
        dtype = self.schedule.dtype
        channel = Channel(self.side, step.number, self._salt, self._secret, None)
        if gadget := self.schedule.gadgets.get(step.number):
            if not operands:
                operands = [self.inputs.pop(step.name, None)]
            return gadget.run(channel, *operands)
        if step.operation is Operation.LINEAR:
            assert step.function is not None
            return np.asarray(step.function(*operands))
        if step.operation is Operation.RESCALE:
            return shifted(self.side, operands[0], step.shift)
        share = step.public if step.operation is Operation.CONSTANT else self.inputs.pop(step.name)
        if share is None or (share.shape, share.dtype) != (step.shape, dtype):
            raise MalformedMessage(f'The shares of "{step.name}" are not of the size that was due.')
        return channel.blurred(0 * share if self.side and step.public is not None else share)


class _Task:
    """A gadget under way. ``arrays`` are what it last sent, and then what it received."""

    def __init__(self, step: Step, exchange: Exchange[Any], threaded: bool) -> None:
        self.step, self.threaded, self._exchange = step, threaded, exchange
        self.arrays: list[Any] = []
        self.ended, self.value = False, None

    def resume(self) -> None:
        try:
            with np.errstate(over="ignore"):
                self.arrays = (
                    self._exchange.send(self.arrays) if self.arrays else next(self._exchange)
                )
        except StopIteration as end:
            self.ended, self.value = True, end.value


def _flight(arrays: list[NDArray[Any]]) -> Exchange[list[Bytes]]:
    count, theirs = len(arrays), (yield arrays)
    if len(theirs) != count:
        raise MalformedMessage("A message does not hold the arrays that this step needs.")
    return theirs
