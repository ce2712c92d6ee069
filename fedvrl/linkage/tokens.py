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
import pandas as pd
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedvrl.arrays import Int64s
from fedvrl.crypto.cores import on_all_cores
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
    own = np.broadcast_to(words.max(axis=1, initial=0, keepdims=True), words.shape)
    filler = _prf(key, own, np.arange(1, 1 + words.shape[1], dtype=np.uint64)) if bits else tokens
    return numbered(tokens) * (own[:, :1] > 0), buckets_of(np.where(words, tokens, filler), bits)


def numbered(tokens: Codes) -> Codes:
    """(rows, 1 + tokens): the nonce, which follows from the batch, then the row's words sorted."""
    nonce = hashlib.sha256(tokens.tobytes()).digest()[:8]
    order = np.argsort(tokens, axis=None)
    ordered, places = tokens.ravel()[order], np.arange(tokens.size)
    firsts = np.maximum.accumulate(places * np.append(True, ordered[1:] != ordered[:-1]))
    numbers = np.empty(tokens.size, np.uint64)
    numbers[order] = places - firsts
    words = np.sort(_prf(2 * nonce, tokens, numbers.reshape(tokens.shape)), axis=1)
    return np.column_stack([np.repeat(np.frombuffer(nonce, "<u8"), len(words)), words])


def first_holders(new: Codes) -> tuple[Codes, Callable[[Codes], Codes]]:
    """The words of ``numbered`` rows, and how to get the word of a token's first holder there."""
    return new[:, 1:], partial(keyed, key=2 * new[0, :1].astype("<u8").tobytes())


def look_up(new: Codes, file: Codes) -> tuple[Int64s, Int64s]:
    """For each key that a ``numbered`` row has in a list of tokens: the row, and the place."""
    nonce, words = new[0, :1].astype("<u8").tobytes(), pd.Index(new[:, 1:].ravel())
    owners = np.flatnonzero(~words.duplicated()) // (new.shape[1] - 1)
    words, left, right = words.unique(), [owners[:0]], [owners[:0]]
    shift = np.uint64(60 - len(words).bit_length())
    sent = np.zeros(1 << 64 - int(shift), np.bool_)  # by their first bits, which few others have
    sent[(words.to_numpy() >> shift).view(np.int64)] = True
    for start in range(0, len(file), _AT_ONCE):
        firsts = _prf(2 * nonce, file[start : start + _AT_ONCE], np.uint64(0))
        firsts >>= shift
        places, number = start + np.flatnonzero(sent.take(firsts.view(np.int64))), 0
        while len(places):
            found = words.get_indexer(pd.Index(_prf(2 * nonce, file[places], np.uint64(number))))
            places, number = places[found >= 0], number + 1
            left.append(owners[found[found >= 0]])
            right.append(places)
    return np.concatenate(left), np.concatenate(right)


def keyed(words: Codes, key: bytes) -> Codes:
    """A pseudorandom word for each."""
    return _prf(key, words, np.uint64(0))


def _prf(key: bytes, words: Codes, numbers: Codes | np.uint64) -> Codes:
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
