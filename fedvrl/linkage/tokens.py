"""Match keys as they are sent: pseudorandom words, none of which is in a message twice.

A file's token is AES of its key. New rows may share keys, and each must link as it would alone, so
they send an encrypted multimap (Cash et al., 2014): holder j of token t sends F(nonce, t, j). Only
whoever is given t by a partner can find those words, or tell that they are related. So that a
look-up need not try every token of a large index, a batch also names the buckets to try.
"""

import hashlib
from collections.abc import Callable
from functools import partial

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import compiled, on_all_cores
from fedvrl.crypto.randomness import derive_key
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.filing import buckets_of

_AT_ONCE, _IN_THE_CACHE = 1 << 20, 1 << 13


def of_file(words: Codes, key: bytes, out: Codes | None = None) -> Codes:
    """Each row sorted, with filler for the keys that it lacks. A row with none stays zeros.

    The filler follows from the file. It matches nothing, unless both have the very same file.
    ``out`` may be the ``words`` themselves.
    """
    own, tokens = words.max(axis=1, initial=0), np.empty_like(words) if out is None else out
    secret = derive_key(key + hashlib.sha256(np.sort(own).tobytes()).digest(), "filler")
    key, count = derive_key(key, "match keys"), max(1, _AT_ONCE // max(1, words.shape[1]))

    def fill(start: int) -> None:
        some = slice(start, start + count)
        rows, places = np.divmod(np.flatnonzero(words[some] == 0), words.shape[1])
        made = _prf(key, words[some], np.uint64(0))
        made[rows, places] = _prf(secret, own[some][rows], places.astype(np.uint64))
        made.sort(axis=1)
        made[own[some] == 0] = 0
        tokens[some] = made

    list(on_all_cores(fill, range(0, len(words), count)))
    return tokens


def of_new_rows(words: Codes, key: bytes, bits: int) -> tuple[Codes, Codes]:
    """``numbered``, and the buckets of all the rows together.

    In the first, the keys that rows lack pass for one more common key. In the second, filler that
    follows from the row takes their place.
    """
    tokens = _prf(key := derive_key(key, "match keys"), words, np.uint64(0))
    sent, own = numbered(tokens), words.max(axis=1, initial=0, keepdims=True)
    sent[own[:, 0] == 0] = 0
    if bits:
        rows, places = np.nonzero(words == 0)
        tokens[rows, places] = _prf(key, own[rows, 0], places.astype(np.uint64) + np.uint64(1))
    return sent, buckets_of(tokens, bits)


def numbered(tokens: Codes) -> Codes:
    """(rows, 1 + tokens): the nonce, which follows from the batch, then the row's words sorted."""
    nonce = hashlib.sha256(np.ascontiguousarray(tokens).data).digest()[:8]
    sent = np.empty((len(tokens), 1 + tokens.shape[1]), np.uint64)
    sent[:, 0] = np.frombuffer(nonce, "<u8")
    sent[:, 1:] = _prf(2 * nonce, tokens, _Table(tokens).earlier.reshape(tokens.shape))
    sent[:, 1:].sort(axis=1)
    return sent


def first_holders(new: Codes) -> tuple[Codes, Callable[[Codes], Codes]]:
    """The words of ``numbered`` rows, and how to get the word of a token's first holder there."""
    return new[:, 1:], partial(keyed, key=2 * new[0, :1].astype("<u8").tobytes())


def look_up(new: Codes, file: Codes) -> tuple[Int64s, Int64s]:
    """For each key that a ``numbered`` row has in a list of tokens: the row, and the place."""
    nonce, sent = new[0, :1].astype("<u8").tobytes(), _Table(new[:, 1:])
    left, right = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for start in range(0, len(file), _AT_ONCE):
        places, number = np.arange(start, min(start + _AT_ONCE, len(file))), 0
        while len(places):
            found = sent.places(_prf(2 * nonce, file[places], np.uint64(number)))
            places, number = places[found >= 0], number + 1
            left.append(found[found >= 0] // (new.shape[1] - 1))
            right.append(places)
    return np.concatenate(left), np.concatenate(right)


class _Table:
    """A hash table of pseudorandom words. ``earlier`` counts each one's equals before it."""

    def __init__(self, words: Codes) -> None:
        self._words, self._slots = words.flatten(), np.full(1 + 2 * words.size, -1, np.int32)
        self.earlier = self._visit(self._words, adds=True).view(np.uint32)

    def places(self, words: Codes) -> Int64s:
        """The flat place of each, or -1."""
        return self._visit(words, adds=False).astype(np.int64)

    def _visit(self, words: Codes, *, adds: bool) -> NDArray[np.int32]:
        found = np.empty(len(words), np.int32)
        compiled(_probe)(self._words, self._slots, words, found, adds)
        return found


def _probe(
    held: Codes, slots: NDArray[np.int32], words: Codes, found: NDArray[np.int32], adds: bool
) -> None:
    """Linear probing from the slot that a word's first bits name."""
    half = np.uint64(32)
    for at, word in enumerate(words):
        slot = np.int64((word >> half) * np.uint64(len(slots)) >> half)
        while slots[slot] >= 0 and held[slots[slot]] != word:
            slot = slot + 1 if slot + 1 < len(slots) else np.int64(0)
        found[at] = slots[slot]
        if adds:
            found[at] = 0 if found[at] < 0 else found[found[at]] + 1
            slots[slot] = at


def keyed(words: Codes, key: bytes) -> Codes:
    """A pseudorandom word for each."""
    return _prf(key, words, np.uint64(0))


def _prf(key: bytes, words: Codes, numbers: Codes | NDArray[np.uint32] | np.uint64) -> Codes:
    """Half of AES of each word with its number."""
    encryptor = Cipher(algorithms.AES(key), modes.ECB()).encryptor()
    flat, seconds = words.ravel(), np.broadcast_to(numbers, words.shape).reshape(-1)
    done = np.empty(words.size, np.uint64)
    blocks, hashed = np.empty((2, min(words.size, _IN_THE_CACHE) + 1, 2), "<u8")
    for start in range(0, words.size, _IN_THE_CACHE):
        some = slice(start, start + _IN_THE_CACHE)
        own = blocks[: len(flat[some])]
        own[:, 0], own[:, 1] = flat[some], seconds[some]
        encryptor.update_into(own.data.cast("B"), hashed.data.cast("B"))
        done[some] = hashed[: len(own), 0]
    return done.reshape(words.shape)
