"""Match keys for one column of free text, such as a product's title or a company's name.

A text's *atoms* are its words and short pieces of them. Its keys are its atoms and the pairs of
them that hash lowest, so two texts that have much in common choose much the same.
"""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
import pandas as pd

from fedvrl.crypto.cores import on_all_cores
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.key_parts import LONGEST, hashed, mixed

_MOST_ATOMS = 160
_ALONE = 4
"""The hash of a single atom is shifted down by so many bits, which makes it 16 times as likely."""

_AT_ONCE = 256


def pieces(phrase: str) -> set[str]:
    """Each three characters of a word, its initial, and how it follows the word before."""
    words = phrase[:LONGEST].split()
    padded = [f"  {word} " for word in words]
    inner = {word[at : at + 3] for word in padded for at in range(len(word) - 2)}
    return inner | {f"{before[-2:]}|{word[0]}" for before, word in pairwise(words)}


def atoms(phrase: str) -> set[str]:
    """With the words go their first two letters, and their first and last, as in abbreviations."""
    words = phrase[:LONGEST].split()
    short = {f"<{word[:2]}>" for word in words} | {f"<{word[0]}{word[-1]}>" for word in words}
    return pieces(phrase) | short | {f"[{word}]" for word in words}


def text_keys(texts: Sequence[str], count: int) -> Codes:
    """(texts, count): each one's keys, the lowest first, and then zeros."""
    keys = np.zeros((count, len(texts)), np.uint64).T  # repeats are sought place by place
    by_length = np.argsort([len(text) for text in texts])

    def fill(start: int) -> None:
        rows = by_length[start : start + _AT_ONCE]
        lowest = _lowest(_atom_table([texts[row] for row in rows]), count)
        keys[rows, : lowest.shape[1]] = lowest

    list(on_all_cores(fill, range(0, len(texts), _AT_ONCE)))
    return keys


def _atom_table(texts: Sequence[str]) -> Codes:
    sets = [atoms(text) for text in texts]
    sizes = np.array([len(each) for each in sets])
    index, distinct = pd.factorize(np.array(list(chain.from_iterable(sets)), object))
    table = np.zeros((len(sets), sizes.max(initial=1)), np.uint64)
    table[np.arange(table.shape[1]) < sizes[:, None]] = hashed(distinct.tolist(), "atom")[index]
    return np.sort(table, axis=1)[:, ::-1][:, :_MOST_ATOMS]


def _lowest(table: Codes, count: int) -> Codes:
    first, second = np.triu_indices(table.shape[1])
    keys = mixed(table[:, first] + table[:, second]) * (table[:, second] > 0)
    keys[:, first == second] >>= np.uint64(_ALONE)
    one = np.uint64(1)  # taken off, so that the zeros sort last
    return np.sort(keys - one, axis=1)[:, :count] + one
