"""Steps in which one party knows something that the other does not. The words have 64 bits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fedvrl.crypto.oblivious import lattice
from fedvrl.crypto.oblivious.circuit import PIECE_BYTES, TwoPartyCircuit
from fedvrl.crypto.oblivious.machine import Gadget
from fedvrl.crypto.oblivious.transfers import NOTHING, Channel, Exchange, received
from fedvrl.crypto.randomness import Words
from fedvrl.crypto.sharing.circuit import Secret, concatenate
from fedvrl.crypto.sharing.steps import Shape


class Side:
    """One party of a circuit. A value that it *has* is None at the other party."""

    def __init__(self, circuit: TwoPartyCircuit, side: int) -> None:
        self.circuit, self.side = circuit, side

    def has(self, work: Callable[..., Any], *operands: Secret, shape: Shape = ()) -> Secret:
        def own(channel: Channel, *parts: Any) -> Any:
            return work(*parts) if channel.side == self.side else None

        return self.circuit.gadget(f"work at {self.side}", shape, operands, Gadget(own))

    def shares(
        self, shape: Shape, unit: float, work: Callable[..., Any], *operands: Secret
    ) -> Secret:
        """Numbers that it works out, as a secret of this ``unit``."""

        def own(channel: Channel, *parts: Any) -> Words:
            numbers = work(*parts) if channel.side == self.side else np.zeros(shape)
            return np.asarray(np.rint(numbers * unit).astype(np.int64).view(np.uint64))

        return self.circuit.gadget(f"input at {self.side}", shape, operands, Gadget(own), unit)

    def learns(self, x: Secret) -> Secret:
        """One flight, after which it has the numbers. Unlike an output, a step can use them."""

        def reveal(channel: Channel, share: Words) -> Exchange[Any]:
            [theirs] = yield [NOTHING if channel.side == self.side else share]
            if channel.side != self.side:
                return None
            return (share + received(theirs, x.shape, np.uint64)).view(np.int64) / x.unit

        gadget = Gadget(reveal, 1, 8 * int(np.prod(x.shape)))
        return self.circuit.gadget(f"reveal to {self.side}", (), [x], gadget)

    def times(self, vectors: Secret, unit: float, columns: Secret) -> Secret:
        """``vectors @ columns.T``, for vectors that it has, of under 2^31 in this ``unit``.

        One flight. The integers are off by about ``lattice.ROUGHNESS``, so the units must be fine.
        """
        circuit, count = self.circuit, len(vectors)

        def hash_own(channel: Channel, own: Any) -> Exchange[lattice.Hashed]:
            whole = np.zeros((count, 0)) if own is None else np.rint(own * unit)
            small = whole.clip(1 - 2**31, 2**31 - 1).astype(np.int32)
            return lattice.hash_vectors(channel, small, (self.side,))

        hashing = Gadget(hash_own, 1, count * lattice.DEGREE * lattice.HASH_BYTES)
        hashed = circuit.once(
            "hash", vectors, partial(circuit.gadget, "hash", (), [vectors], hashing)
        )
        each = lattice.coefficients(columns.shape[1]) * lattice.CIPHERTEXT_BYTES
        step, pieces = max(1, PIECE_BYTES // each), []
        for piece in (columns[at : at + step] for at in range(0, len(columns), step)):

            def multiply(channel: Channel, own: lattice.Hashed, shares: Words) -> Exchange[Words]:
                return _products(channel, own, shares, 1 - self.side)

            gadget = Gadget(multiply, 1, len(piece) * each, threaded=True)
            pieces.append(circuit.gadget("encrypt", (count, len(piece)), [hashed, piece], gadget))
        return concatenate(pieces, axis=1).read_as(unit * columns.unit)


def _products(channel: Channel, own: lattice.Hashed, shares: Words, sender: int) -> Exchange[Words]:
    columns = yield from lattice.encrypt(channel, shares, (sender,), word_bytes=8)
    return lattice.rough_products([own], [(columns, at) for at in range(len(shares))])
