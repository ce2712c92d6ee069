"""Rows of bits that the lead stores under the partner's key, and turns into shares unseen.

This is Regev's encryption, from learning with errors (LWE), modulo q = 2^16. The partner has a
ternary S. Row j is stored as the leading four bits of a_j S + e + m q / 2, for a public a_j.

1. The lead blinds a_j with the public key (A, B = A S + E): it sends a_j + u A + e', for a fresh
   ternary u. That is an LWE sample, so it says nothing of j.
2. The lead's stored row plus u B, and the partner's -(a_j + u A + e') S, add up to about m q / 2.
3. The lead rounds its term to a quarter of q. The partner rounds its own to a half, both as it is
   and with a quarter added, and an oblivious transfer picks the right one. That leaves XOR shares.

Nothing is decrypted, so no noise needs flooding. A bit is wrong only if the noise passes fifty
times its deviation. The Homomorphic Encryption Standard (2018) allows this dimension a q of 2^27
for 128 bits of security. This code is unaudited.
"""

from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedvrl.arrays import Int64s, Integers
from fedvrl.crypto.oblivious.circuit import PIECE_BYTES, TwoPartyCircuit
from fedvrl.crypto.oblivious.lattice import noise, ternary
from fedvrl.crypto.oblivious.machine import Gadget
from fedvrl.crypto.oblivious.transfers import NOTHING, Channel, Exchange, received
from fedvrl.crypto.randomness import Mask, Stream, derive_key
from fedvrl.crypto.sharing.circuit import Secret, concatenate
from fedvrl.crypto.sharing.kernels import Bytes

Residues = NDArray[np.uint16]
Factor = NDArray[np.float32]

DIMENSION = 1024

_HALF, _QUARTER, _STEP = 1 << 15, 1 << 14, 1 << 12  # of q; the last is what a stored bit keeps
_ROWS_AT_ONCE = 1024
_BYTES_A_BIT = 6  # of its transfer and its product


@dataclass(frozen=True)
class PublicKey:
    """``seed`` gives A and every a_j. ``samples`` is B: (dimension, bits)."""

    seed: bytes
    samples: Residues


@dataclass(frozen=True)
class RowKey:
    """The partner's key for rows of so many ``bits``. It must encrypt one table, once."""

    secret: bytes = field(repr=False)
    bits: int

    def public(self) -> PublicKey:
        samples = _times(_square(self._seed), self.matrix())
        return PublicKey(self._seed, samples + _errors(self._draws("public"), samples.shape))

    def encrypt(self, rows: Integers, first: int = 0) -> Bytes:
        """(rows, ``stored_bytes``), for rows of 1 and 0 at the places from ``first`` on."""
        matrix, vectors = self.matrix(), _vectors(self._seed)
        steps = np.zeros((len(rows), 2 * stored_bytes(self.bits)), np.uint8)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some, place = rows[start : start + _ROWS_AT_ONCE], first + start
            sums = _times(_centred(vectors.span(slice(place, place + len(some)))), matrix)
            sums += _errors(self._draws(f"rows/{place}"), sums.shape)
            sums += some.astype(np.uint16) * _HALF + _STEP // 2
            steps[start : start + len(some), : self.bits] = sums // _STEP
        return np.asarray(steps[:, ::2] | steps[:, 1::2] << 4)

    def matrix(self) -> Factor:
        return ternary(self._draws("secret"), (DIMENSION, self.bits)).astype(np.float32)

    @property
    def _seed(self) -> bytes:
        return derive_key(self.secret, "stored rows/seed")

    def _draws(self, purpose: str) -> Channel:
        return _draws(derive_key(self.secret, f"stored rows/{purpose}"))


@dataclass(frozen=True)
class Choice:
    """The lead's part: (rows, dimension) to send, and its (rows, bits) terms in quarters of q."""

    blinded: Residues
    quarters: Bytes = field(repr=False)

    @classmethod
    def of(cls, key: PublicKey, stored: Bytes, places: Int64s, secret: bytes) -> Self:
        """Of the ``stored`` rows at ``places``, where -1 is a row of zeros. ``secret`` is fresh."""
        draws, samples, bits = _draws(secret), _centred(key.samples), key.samples.shape[1]
        blinded = np.empty((len(places), DIMENSION), np.uint16)
        quarters = np.empty((len(places), bits), np.uint8)
        for start in range(0, len(places), _ROWS_AT_ONCE):
            span = slice(start, start + _ROWS_AT_ONCE)
            wanted, blinding = places[span], ternary(draws, blinded[span].shape).astype(np.float32)
            vectors = _times(blinding, _square(key.seed)) + _errors(draws, blinding.shape)
            terms, real = _times(blinding, samples), wanted >= 0
            rows = stored[wanted[real]]
            steps = np.stack([rows & 15, rows >> 4], axis=2).reshape(len(rows), 2 * rows.shape[1])
            vectors[real] += _vectors(key.seed).take(wanted[real]).astype(np.uint16)
            terms[real] += steps[:, :bits].astype(np.uint16) * _STEP
            blinded[span], quarters[span] = vectors, (terms + _QUARTER // 2) // _QUARTER
        return cls(blinded, quarters)


def stored_bytes(bits: int) -> int:
    return -(-bits // 2)


def shared_bits(circuit: TwoPartyCircuit, own: Secret, rows: int, bits: int) -> Secret:
    """Two flights: (bits, rows) of XOR shares. ``own`` is a ``Choice``, or else the ``RowKey``."""
    step, pieces = max(1, PIECE_BYTES // (2 * DIMENSION + _BYTES_A_BIT * bits)), []
    for start in range(0, rows, step):
        count = min(step, rows - start)
        sharing = partial(_share, span=slice(start, start + count), bits=bits)
        gadget = Gadget(sharing, 2, count * (2 * DIMENSION + bits), count * bits, (0,))
        pieces.append(circuit.gadget("stored rows", (bits, count), [own], gadget))
    return concatenate(pieces, axis=1)


def _share(channel: Channel, own: Choice | RowKey, span: slice, bits: int) -> Exchange[Bytes]:
    shape, transfers = (span.stop - span.start, bits), channel.transfers
    if isinstance(own, Choice):
        share, odd = np.divmod(own.quarters[span], np.uint8(2))
        yield [own.blinded[span], transfers.flips(odd.ravel())]
        chosen, gaps = transfers.flipped(odd.ravel(), NOTHING), np.zeros(shape, np.uint8)
    else:
        blinded, flips = yield [NOTHING, NOTHING]
        terms = -_times(_centred(received(blinded, (shape[0], DIMENSION), np.uint16)), own.matrix())
        share, moved = (((terms + by) // _HALF).astype(np.uint8) for by in (_QUARTER, _HALF))
        chosen, gaps = transfers.flipped(transfers.bits, flips), share ^ moved
    picked = yield from channel.times(chosen, gaps.reshape(-1, 1), xor=True)
    return np.asarray((share ^ picked.reshape(shape) & 1).T, np.uint8)


def _times(left: Factor, right: Factor) -> Residues:
    """Modulo q. One factor is ternary, so no sum comes near 2^24, below which floats are exact."""
    return np.asarray((left @ right).astype(np.int32), np.uint16)


def _centred(residues: NDArray[np.generic]) -> Factor:
    return residues.view(np.int16).astype(np.float32)


def _vectors(seed: bytes) -> Mask:
    return Mask(derive_key(seed, "vectors"), DIMENSION, 2)


@lru_cache(maxsize=2)
def _square(seed: bytes) -> Factor:
    return _centred(Mask(derive_key(seed, "square"), DIMENSION, 2).span(slice(0, DIMENSION)))


def _draws(key: bytes) -> Channel:
    return Channel(0, 0, b"", Stream(key), None)


def _errors(draws: Channel, shape: tuple[int, ...]) -> Residues:
    return noise(draws, shape[0] * shape[1]).reshape(shape).astype(np.uint16)
