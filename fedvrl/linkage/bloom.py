"""Keyed Bloom filters of identifiers: the cryptographic long-term key of Schnell and others.

A value is cut into tokens, which share the column's budget of bits equally. A token's positions
are the start of an AES stream that depends on the key and the token. Each distinct value is
encoded once, and a row's filter is the union of its values' filters.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.linkage.dates import UNKNOWN
from fedvrl.linkage.encodings import BITS, WORDS, Codes
from fedvrl.linkage.identifiers import CleanCells, Identifier
from fedvrl.tables.parsing import normalise

MAX_LENGTH = 200
"""Characters of a value past this many are ignored."""

_WHOLE_EMAIL = 0.4
_CHAR_BITS = 21
_POSITIONS_A_BLOCK = 8
_VALUES_AT_ONCE = 1 << 16
_ROWS_AT_ONCE = 1 << 13


@dataclass(frozen=True)
class EncodedColumn:
    """Row ``i`` has the filter ``filters[cells.index[i]]``. It never leaves its party."""

    cells: CleanCells
    filters: Codes


def encode_columns(
    columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
) -> list[EncodedColumn]:
    return [_encode_column(*pair, key) for pair in zip(columns, identifiers, strict=True)]


def combine(columns: Sequence[EncodedColumn]) -> Codes:
    """Each row's filter."""
    rows = len(columns[0].cells.index)
    filters = np.zeros((rows, WORDS), np.uint64)
    for start in range(0, rows, _ROWS_AT_ONCE):
        chunk = slice(start, start + _ROWS_AT_ONCE)
        for column in columns:
            filters[chunk] |= column.filters.take(column.cells.index[chunk], axis=0)
    return filters


def _encode_column(cells: CleanCells, identifier: Identifier, key: bytes) -> EncodedColumn:
    from fedvrl.linkage import kernels  # numba is slow to import, and most loading needs none

    # All names hash alike, so that a given name in the surname's column still matches.
    domain = "names" if identifier.kind == "name" else f"column/{identifier.column}"
    key = derive_key(key, f"bloom/{domain}")
    filters = np.zeros((len(cells.values), WORDS), np.uint64)
    for start in range(0, len(filters), _VALUES_AT_ONCE):
        chunk = slice(start, start + _VALUES_AT_ONCE)
        owners, tokens, counts = _shares(cells.values[chunk], identifier)
        which, distinct = pd.factorize(tokens)
        longest = np.zeros(len(distinct), np.int64)
        np.maximum.at(longest, which, counts)
        starts, positions = _streams(distinct, longest, key)
        kernels.set_bits(owners, starts[which], counts, positions, filters[chunk])
    return EncodedColumn(cells, filters)


def _shares(values: list[str], identifier: Identifier) -> tuple[Int64s, Int64s, Int64s]:
    """The tokens, which value each is from, and how many positions it sets.

    Strangers' e-mail addresses have a domain in common, and often a name. So the whole address
    gets a share of its own, and only the part before the @ is cut up.
    """
    whole = 1.0 if identifier.whole else _WHOLE_EMAIL if identifier.kind == "email" else 0.0
    parts = []
    if whole:
        owners = np.flatnonzero([bool(value) for value in values])
        digests = (hashlib.blake2s(value.encode(), digest_size=8) for value in values if value)
        tokens = np.frombuffer(b"".join(digest.digest() for digest in digests), "<i8")
        parts.append((owners, tokens, np.full(len(owners), whole * identifier.bits)))
    if whole < 1:
        if identifier.kind in ("email", "organisation", "address"):
            values = [normalise.text(value.partition("@")[0]) for value in values]
        owners, tokens = _tokens([value[:MAX_LENGTH] for value in values], identifier)
        parts.append((owners, tokens, (1 - whole) * identifier.bits / np.bincount(owners)[owners]))
    owners, tokens, shares = map(np.concatenate, zip(*parts, strict=True))
    return owners, tokens, np.maximum(1, np.rint(shares)).astype(np.int64)


def _tokens(values: list[str], identifier: Identifier) -> tuple[Int64s, Int64s]:
    """Each token as a number, and which value it is from.

    Names and text give pairs of neighbouring characters, with a blank at each end. Dates give
    pairs tagged with their place, and codes tagged characters too. Places count from the right,
    so that a code with a prefix, such as a country's, still matches one without.
    """
    joined = "\0" + "\0".join(values) + "\0"
    chars = np.frombuffer(joined.encode("utf-32-le"), "<u4").astype(np.int64)
    left, right = chars[:-1], chars[1:]
    owners, pairs = np.cumsum(left == 0) - 1, left << _CHAR_BITS | right
    if identifier.kind not in ("date", "code", "phone"):
        return owners[pairs != 0], pairs[pairs != 0]
    places = (np.flatnonzero(right == 0)[owners] - np.arange(len(right))) << 2 * _CHAR_BITS
    known = (chars != 0) & (chars != ord(UNKNOWN))
    inner = known[:-1] & known[1:]
    single = known[1:] & (identifier.kind != "date")
    return (
        np.concatenate([owners[inner], owners[single]]),
        np.concatenate([(places | pairs)[inner], (places | right)[single]]),
    )


def _streams(tokens: Int64s, lengths: Int64s, key: bytes) -> tuple[Int64s, NDArray[np.uint16]]:
    """At least ``lengths`` positions for each token, end to end, and where each token's start.

    AES is the pseudo-random function here: block ``j`` of a stream is AES(token, j).
    """
    blocks = -(-lengths // _POSITIONS_A_BLOCK)
    firsts = np.cumsum(blocks) - blocks
    counters = np.arange(blocks.sum()) - np.repeat(firsts, blocks)
    inputs = np.column_stack([np.repeat(tokens, blocks), counters]).astype("<i8")
    stream = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(inputs.tobytes())
    return firsts * _POSITIONS_A_BLOCK, np.frombuffer(stream, "<u2") % np.uint16(BITS)
