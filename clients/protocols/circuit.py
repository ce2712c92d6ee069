"""A party's side of a learner on shares.

It lists the learner's steps by itself, from its installed code and what the run has settled. It
then takes those steps once each and in order, and releases only what they open, after the last.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from clients.registry import handles
from clients.session import Session
from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.program import Lane, Listing, Program
from fedvrl.crypto.sharing.roles import HelperEvaluator, as_bytes, signed, words_of
from fedvrl.crypto.sharing.steps import Output
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.messages.circuit import (
    BeginCircuit,
    DrawCircuitKey,
    FinishCircuit,
    OutputWords,
    RawWords,
    ReleaseMasks,
    TakeStep,
)
from fedvrl.messages.opening import SealedKey
from fedvrl.messages.payload import decode, encode
from fedvrl.methods import BackEnd
from fedvrl.privacy.disclosure import COORDINATOR
from fedvrl.records import Key, Record

Lister = Callable[[Session], Listing]
Inputs = Callable[[Session], dict[str, Any]]

OTHER_STEPS = (
    "The coordinator's steps for {} are not those of its own learner. Install the same releases "
    "of fedvrl and NumPy for every role."
)

_learners: dict[str, tuple[Lister, Inputs]] = {}


def install(learner: str, program: Lister, inputs: Inputs) -> None:
    """Let a party run a circuit. ``inputs`` gives a helper's shares of its inputs, stored or not.

    ``program`` raises a ``Refusal`` unless the run is one for this learner, and has come so far.
    Between two parties it gives a ``Schedule``, and the inputs include the party's private ones.
    """
    _learners[learner] = program, inputs


def installed(learner: str) -> tuple[Lister, Inputs]:
    if learner not in _learners:
        raise Refusal("It has no such learner installed.")
    return _learners[learner]


def keep_outputs(session: Session, learner: str, values: Mapping[str, Words]) -> None:
    """For ``opened_by`` and ``kept_by``."""
    outputs = _own_outputs(session, installed(learner)[0](session))
    session.keep(OutputWords(arrays=tuple(as_bytes(values[o.name]) for o in outputs)), learner)


def opened_by(session: Session, learner: str) -> dict[str, Int64s]:
    """What the finished circuit opened to this party."""
    return {each.name: signed(words) for each, words in _outputs(session, learner) if each.to}


def kept_by(session: Session, learner: str) -> dict[str, Words]:
    """This party's share of what the finished circuit kept. Only a helper has any."""
    return {each.name: words for each, words in _outputs(session, learner) if not each.to}


class CircuitKeys(Record):
    """Kept from the beginning of a circuit. Only a helper on shares has any key."""

    helpers: Key | None = None
    with_coordinator: Key | None = None


class Checkpoint(Record):
    """A helper's values between two rounds, where its process does not stay."""

    round: int
    slots: tuple[tuple[int, int], ...]
    arrays: tuple[RawWords, ...]


@handles
def draw_circuit_key(session: Session, request: DrawCircuitKey) -> SealedKey:
    purpose = _purpose(session, request.learner)
    key, second = session.own_key(purpose), session.study.names[1]
    return key if _in_clear(session) else session.seal_for(second, purpose, key)


@handles
def begin_circuit(session: Session, request: BeginCircuit) -> None:
    if request.digest != _program(session, request.learner).digest:
        raise Refusal(OTHER_STEPS.format(request.learner))
    keys, purpose = CircuitKeys(), _purpose(session, request.learner)
    if session.is_lead and not _in_clear(session):
        if len(request.key) != 32:
            raise MalformedMessage("The coordinator's key is not of 32 bytes.")
        keys = CircuitKeys(helpers=session.own_key(purpose), with_coordinator=request.key)
    elif _is_helper(session) and not _in_clear(session):
        keys = CircuitKeys(helpers=session.open_from(session.study.lead, purpose, request.key))
    session.keep(keys, request.learner)


@handles
def take_step(session: Session, request: TakeStep) -> tuple[RawWords, ...]:
    helper = _resume(session, request.learner)
    if not request.number == helper.round < len(helper.program.rounds):
        raise Refusal("It takes the steps of its own learner in order, and no other.")
    answers = helper.answer(request.arrays)
    if session.party.workspace is None:
        arrays = tuple(map(as_bytes, helper.values.values()))
        saved = Checkpoint(round=helper.round, slots=tuple(helper.values), arrays=arrays)
        session.keep(saved, request.learner)
    return tuple(answers)


@handles
def release_masks(session: Session, request: ReleaseMasks) -> bytes:
    helper = _finished(session, request.learner)
    outputs = helper.program.opened_to(request.to)
    if not outputs or request.to in session.study.names[:2]:
        raise Refusal("Its own learner has it open nothing to that role.")
    masks = encode(OutputWords(arrays=tuple(as_bytes(helper.part(o.step)) for o in outputs)))
    if request.to != COORDINATOR:
        masks = session.seal_for(request.to, f"opening/{request.learner}", masks)
    return masks


@handles
def finish_circuit(session: Session, request: FinishCircuit) -> None:
    name = request.learner
    session.recall(CircuitKeys, name)
    if _in_clear(session):
        session.keep(OutputWords(arrays=request.arrays), name)
        return
    program = _program(session, name)
    outputs, masks, kept = program.opened_to(session.name), [], []
    if _is_helper(session):
        helper = _finished(session, name)
        masks = [helper.part(output.step) for output in outputs]
        kept = [helper.kept(output) for output in program.kept]
        (session.party.workspace or {}).pop(name, None)
    elif outputs:
        sealed = session.open_from(session.study.lead, f"opening/{name}", request.masks)
        masks = words_of(decode(sealed, OutputWords).arrays, outputs, program)
    opened = map(np.add, masks, words_of(request.arrays, outputs, program))
    session.keep(OutputWords(arrays=tuple(map(as_bytes, [*opened, *kept]))), name)
    session.keep(CircuitKeys(), name)


def _program(session: Session, learner: str) -> Program:
    if not isinstance(program := installed(learner)[0](session), Program):
        raise Refusal(OTHER_STEPS.format(learner))
    return program


def _own_outputs(session: Session, program: Listing) -> list[Output]:
    return program.opened_to(session.name) + program.kept * _is_helper(session)


def _outputs(session: Session, learner: str) -> Iterator[tuple[Output, Words]]:
    program = installed(learner)[0](session)
    outputs = _own_outputs(session, program)
    words = words_of(session.recall(OutputWords, learner).arrays, outputs, program)
    return zip(outputs, words, strict=True)


def _purpose(session: Session, learner: str) -> str:
    """The helpers' key is bound to the steps, so the second can open it only for the same ones."""
    return f"circuit/{learner}/{_program(session, learner).digest.hex()}"


def _resume(session: Session, learner: str) -> HelperEvaluator:
    keys, workspace = session.recall(CircuitKeys, learner), session.party.workspace
    if keys.helpers is None:
        raise Refusal("It is not a helper in a circuit that is under way.")
    if workspace and isinstance(helper := workspace.get(learner), HelperEvaluator):
        return helper
    program = _program(session, learner)
    helper = HelperEvaluator(program, {}, keys.helpers, keys.with_coordinator)
    if session.has(Checkpoint, learner):
        saved = session.recall(Checkpoint, learner)
        shapes = {step.number: step.shape for step in program.steps}
        helper.round = saved.round
        for (number, lane), array in zip(saved.slots, saved.arrays, strict=True):
            helper.values[number, Lane(lane)] = array.view(program.dtype).reshape(shapes[number])
    if helper.round <= program.last_input:
        helper.inputs = installed(learner)[1](session)
    if workspace is not None:
        workspace[learner] = helper
    return helper


def _finished(session: Session, learner: str) -> HelperEvaluator:
    helper = _resume(session, learner)
    if helper.round != len(helper.program.rounds):
        raise Refusal("It opens nothing before its own learner has taken its last step.")
    return helper


def _is_helper(session: Session) -> bool:
    return session.name in session.study.names[:2]


def _in_clear(session: Session) -> bool:
    return session.plan.back_end is BackEnd.PLAIN
