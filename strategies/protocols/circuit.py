"""Running a learner on shares: one Flower round for each of its program's rounds."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fedvrl import progress
from fedvrl.arrays import Int64s
from fedvrl.crypto.oblivious.machine import Schedule
from fedvrl.crypto.randomness import Words, fresh_key
from fedvrl.crypto.sharing.kernels import Bytes
from fedvrl.crypto.sharing.program import Program
from fedvrl.crypto.sharing.roles import CoordinatorEvaluator, as_bytes, signed, words_of
from fedvrl.crypto.sharing.twin import run_in_clear
from fedvrl.messages.circuit import (
    BeginCircuit,
    DrawCircuitKey,
    FinishCircuit,
    OutputWords,
    ReleaseMasks,
    TakeStep,
)
from fedvrl.messages.oblivious import Flights, TakeTurn
from fedvrl.messages.payload import decode
from fedvrl.methods import BackEnd
from fedvrl.privacy.disclosure import COORDINATOR
from strategies.rounds import Protocol, Run, ask, ask_each, ask_one, together


def run_circuit(
    run: Run, learner: str, program: Program | Schedule, inputs: dict[str, Words], *, doing: str
) -> Protocol[dict[str, Int64s]]:
    """What is opened to the coordinator. Each party then has its own openings and kept shares.

    ``inputs`` has the coordinator's part of each input, which on the clear engine is the value,
    and is emptied. This takes up to three rounds more than the program has. Between two parties
    the coordinator has no part, and is opened nothing.
    """
    if isinstance(program, Schedule):
        yield from _turns(run, learner, program, doing)
        return {}
    first, second, *others = run.names
    drawn = yield from ask_one(first, DrawCircuitKey(learner=learner))
    keys = {first: fresh_key(), second: drawn} | dict.fromkeys(others, b"")
    begin = ask(
        {n: BeginCircuit(learner=learner, digest=program.digest, key=keys[n]) for n in run.names}
    )
    if run.plan.back_end is BackEnd.PLAIN:
        with progress.step(doing):
            values = run_in_clear(program, inputs, drawn)
        yield from together(begin, _deliver_in_clear(run, learner, program, values))
        return {output.name: values[output.name] for output in program.opened_to(COORDINATOR)}
    own = CoordinatorEvaluator(program, inputs, keys[first])
    yield from together(begin, _steps(run, learner, own, doing))
    return (yield from _open(run, learner, own))


def _turns(run: Run, learner: str, schedule: Schedule, doing: str) -> Protocol[None]:
    """Each party goes as far as it can, so a round trip to the partner carries two flights."""
    last: list[Flights] = [()]  # in a list, so that they are freed once they are sent
    turn = partial(TakeTurn, learner=learner, digest=schedule.digest)
    with progress.step(doing, schedule.flights + 2) as advance:
        for number in range(schedule.flights + 2):
            last = yield [(run.names[number % 2], turn(number=number, flights=last.pop()))]
            advance(1)


def _steps(run: Run, learner: str, own: CoordinatorEvaluator, doing: str) -> Protocol[None]:
    first, second = run.names[:2]
    with progress.step(doing, len(own.program.rounds)) as advance:
        for number in range(len(own.program.rounds)):
            answers = yield from ask_each(
                [
                    (first, TakeStep(learner=learner, number=number, arrays=())),
                    (second, TakeStep(learner=learner, number=number, arrays=tuple(own.request()))),
                ]
            )
            own.receive(answers.pop(0), answers.pop(0))
            advance(1)


def _open(run: Run, learner: str, own: CoordinatorEvaluator) -> Protocol[dict[str, Int64s]]:
    """A helper has w already. Any other role gets it from the first helper."""
    program = own.program
    outsiders = [role for role in (COORDINATOR, *run.names[2:]) if program.opened_to(role)]
    released = yield from ask_each(
        (run.lead, ReleaseMasks(learner=learner, to=role)) for role in outsiders
    )
    masks = dict(zip(outsiders, released, strict=True))
    yield from ask(
        {
            name: FinishCircuit(
                learner=learner,
                arrays=tuple(as_bytes(own.part(each.step)) for each in program.opened_to(name)),
                masks=masks.get(name, b""),
            )
            for name in run.names
        }
    )
    mine = program.opened_to(COORDINATOR)
    arrays: Sequence[Bytes] = decode(masks[COORDINATOR], OutputWords).arrays if mine else ()
    return {
        output.name: signed(own.part(output.step), mask)
        for output, mask in zip(mine, words_of(arrays, mine, program), strict=True)
    }


def _deliver_in_clear(
    run: Run, learner: str, program: Program, values: Mapping[str, Int64s]
) -> Protocol[object]:
    """The first helper keeps each kept value whole, and the second zeros."""

    def arrays(name: str) -> tuple[Bytes, ...]:
        own = [values[output.name] for output in program.opened_to(name)]
        if name in run.names[:2]:
            own += [values[output.name] * (name == run.lead) for output in program.kept]
        return tuple(as_bytes(np.asarray(value).astype(program.dtype)) for value in own)

    return ask({name: FinishCircuit(learner=learner, arrays=arrays(name)) for name in run.names})
