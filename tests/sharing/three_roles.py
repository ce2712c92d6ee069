"""A program on shares with no Flower: the three roles hand each other their arrays."""

import numpy as np

from fedvrl.crypto.randomness import fresh_key
from fedvrl.crypto.sharing.roles import CoordinatorEvaluator, HelperEvaluator, residues, signed
from fedvrl.crypto.sharing.steps import Operation


def run_on_shares(program, inputs, key):
    """Every output, and the bytes that were sent."""
    rng, plain = np.random.default_rng(0), residues(inputs, program)
    stored = {step.name for step in program.steps if step.operation is Operation.STORED}
    w = {
        name: rng.integers(0, np.iinfo(program.dtype).max, x.shape, program.dtype)
        for name, x in plain.items()
    }
    packed = {step.name for step in program.steps if step.packed}
    r = {n: x ^ w[n] if n in packed else np.subtract(x, w[n]) for n, x in plain.items()}
    with_first, sent = fresh_key(), 0
    coordinator = CoordinatorEvaluator(program, {n: r[n] for n in r.keys() - stored}, with_first)
    first = HelperEvaluator(program, dict(w), key, with_first)
    second = HelperEvaluator(program, w | {name: r[name] for name in stored}, key, None)
    for _ in program.rounds:
        request = coordinator.request()
        answers = first.answer([]), second.answer(request)
        coordinator.receive(*answers)
        sent += sum(array.size for arrays in (request, *answers) for array in arrays)
    outputs = {
        output.name: signed(first.part(output.step), coordinator.part(output.step))
        if output.to
        else signed(first.kept(output), second.kept(output))
        for output in program.outputs
    }
    return outputs, sent
