"""One column of free text, such as a product's title or a company's name.

Most of such a text is words that thousands share, and a few rare pieces decide. A dense Bloom
filter cannot weigh them, since each bit stands for many pieces. So each piece sets one keyed
position among 65,535, the positions are sent as a list, and the coordinator weighs them by inverse
document frequency (TF-IDF). It therefore sees how often each position occurs.
"""

import hashlib
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fedvrl.arrays import Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.linkage import kernels, search
from fedvrl.linkage.encodings import Codes
from fedvrl.linkage.identifiers import CleanCells
from fedvrl.linkage.kernels import Indices, Singles
from fedvrl.linkage.search import Neighbours
from fedvrl.linkage.text_keys import pieces

WORDS = 32
"""Room for 128 positions. Of a longer text, the lowest are a sample that all parties agree on."""

_POSITIONS = 1 << 16
_BUDGET = 10_000
"""A row is compared with at most this many holders of its rarest pieces."""

ALL_PAIRS_UP_TO = _BUDGET
_SHORTLIST = 24
_QUERIES_AT_ONCE = 2048


def encode(cells: CleanCells, key: bytes) -> Codes:
    """Each row's positions in rising order, which hides the order of its pieces, and then zeros."""
    key = derive_key(key, "free text")

    @cache
    def position(piece: str) -> int:
        digest = hashlib.blake2s(piece.encode(), key=key, digest_size=8).digest()
        return 1 + int.from_bytes(digest, "little") % (_POSITIONS - 1)

    lists = np.zeros((len(cells.values), 4 * WORDS), "<u2")
    for row, value in zip(lists, cells.values, strict=True):
        chosen = sorted(set(map(position, pieces(value))))[: len(row)]
        row[: len(chosen)] = chosen
    return lists.view("<u8")[cells.index]


def pooled(pool: Codes, split: int) -> Neighbours:
    """As ``search.pooled``. The weights come from both files."""
    weights, parts = _weights(pool), (slice(0, split), slice(split, len(pool)))
    files = [_Texts.of(pool[part], weights) for part in parts]
    index, cosines = search.empty_lists(2 * len(pool))
    index, cosines = index.reshape(len(pool), 2, -1), cosines.reshape(len(pool), 2, -1)
    for rows, queries in zip(parts, files, strict=True):
        for side, targets in enumerate(files):
            near = _nearest(queries, targets, weights)
            index[rows, side] = np.where(near.index < 0, -1, near.index + parts[side].start)
            cosines[rows, side] = near.dice
    return Neighbours(index, cosines)


def look_up(queries: Codes, targets: Codes) -> Neighbours:
    """The weights come from the targets alone, so that no query affects another's neighbours."""
    weights = _weights(targets)
    return _nearest(_Texts.of(queries, weights), _Texts.of(targets, weights), weights)


@dataclass(frozen=True)
class _Texts:
    """Text ``i`` has ``tokens[starts[i]:starts[i + 1]]``, the rarest first; ``sizes`` are norms."""

    starts: Int64s
    tokens: Indices
    sizes: Singles

    @classmethod
    def of(cls, codes: Codes, weights: Singles) -> "_Texts":
        by_rarity = np.argsort(-weights, kind="stable").astype(np.uint16)
        lists = by_rarity[np.sort(np.argsort(by_rarity).astype(np.uint16)[_lists(codes)], axis=1)]
        starts = np.append(0, np.cumsum(np.count_nonzero(lists, axis=1)))
        tokens = lists[lists > 0].astype(np.int32)
        squares = np.add.reduceat(weights[tokens], starts[:-1], dtype=np.float64)
        return cls(starts, tokens, np.sqrt(squares).astype(np.float32))


def _lists(codes: Codes) -> NDArray[np.uint16]:
    return np.ascontiguousarray(codes, "<u8").view("<u2")


def _weights(codes: Codes) -> Singles:
    """The square of each position's smoothed inverse document frequency."""
    lists = _lists(codes)
    holders = np.bincount(lists[lists > 0], minlength=_POSITIONS)
    return np.asarray((1 + np.log((1 + len(codes)) / (1 + holders))) ** 2, np.float32)


def _nearest(queries: _Texts, targets: _Texts, weights: Singles) -> Neighbours:
    count = len(targets.sizes)
    ones = np.ones(len(targets.tokens), bool)
    holders = csr_array((ones, targets.tokens, targets.starts), (count, _POSITIONS)).tocsc()
    postings = holders.indptr.astype(np.int64), holders.indices.astype(np.int32)
    index, cosines = search.empty_lists(len(queries.sizes))

    def compare(rows: slice) -> None:
        kernels.rarest_first(
            queries.starts[rows.start : rows.stop + 1],
            queries.tokens,
            queries.sizes[rows],
            targets.starts,
            targets.tokens,
            targets.sizes,
            *postings,
            weights,
            _BUDGET,
            rows.start if queries is targets else count,
            index[rows],
            cosines[rows],
            np.empty((1, _SHORTLIST), np.int32),
            np.empty((1, _SHORTLIST), np.float32),
            np.zeros(count, np.float32),
            np.empty(_BUDGET, np.int32),
            np.zeros(_POSITIONS, np.float32),
        )

    search.in_chunks(compare, len(queries.sizes), _QUERIES_AT_ONCE)
    return Neighbours(index, cosines)
