"""Both sides of a two-party circuit, in this process."""

import numpy as np

from fedvrl.crypto.oblivious.machine import Machine
from fedvrl.crypto.randomness import seeded_key
from fedvrl.crypto.sharing.roles import signed


def shared(plain, word_bytes, seed=0):
    rng, dtype = np.random.default_rng(seed), np.dtype(f"<u{word_bytes}")
    first = {n: rng.integers(0, 256**word_bytes, np.shape(v), dtype) for n, v in plain.items()}
    return [
        first,
        {n: np.asarray(v).astype(np.int64).astype(dtype) - first[n] for n, v in plain.items()},
    ]


def run(circuit, inputs, on_the_way=lambda flight, side, arrays: arrays, seed=0, supplies=None):
    """The integers of every output. ``on_the_way`` sees, and may change, what a side receives.

    ``supplies`` is a list of each side's earlier transfers, which gets those that are left.
    """
    supplies = supplies or [None, None]
    schedule = circuit.schedule(("lead", "partner"))
    machines = [
        Machine(schedule, side, seeded_key(seed, side), dict(inputs[side]), supplies[side])
        for side in (0, 1)
    ]
    sent = [[], []]
    while sent[0] is not None:
        sent = [m.advance(on_the_way(m.flight, m.side, sent[1 - m.side])) for m in machines]
    assert machines[0].flight == schedule.flights
    supplies[:] = [m.supply for m in machines]
    names = (output.name for output in schedule.outputs)
    return {n: signed(*(m.results[n] for m in machines if n in m.results)) for n in names}
