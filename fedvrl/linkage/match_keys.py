"""``keys``: link the rows that share enough match keys. No Bloom filter is made.

Whoever matches sees keyed hashes that never repeat within a file, sorted within each row. So it
learns how many keys a pair shares, and neither which keys nor how common any value is.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Self

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedvrl.arrays import Bools, Floats, Int64s
from fedvrl.crypto.randomness import derive_key
from fedvrl.errors import PublicInputError
from fedvrl.linkage.encodings import Codes, Encodings, Pairs
from fedvrl.linkage.identifiers import CleanCells, Identifier
from fedvrl.linkage.key_plan import MOST_KEYS, PARTS, WHOLE, hash_part, plan_keys
from fedvrl.linkage.linker import Linker
from fedvrl.linkage.threshold import ENOUGH_LINKS

_MOST_STRANGERS_LINKED = 0.01
_LEAST_PRECISION = 0.45
"""A link raises F1 if its chance of being right is over half of F1."""


@dataclass(frozen=True)
class MatchKeys:
    """``words`` is (rows, keys), with 0 for a key that cannot be used.

    ``strangers[c]`` is about how many pairs within the file have c keys to themselves.
    """

    words: Codes
    strangers: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Self:
        """Each row's keys, whatever the other rows hold."""
        count = {len(identifier.parts) for identifier in identifiers}
        known = all(part in PARTS for i in identifiers for part in i.parts if part)
        if not identifiers:
            raise PublicInputError("There is nothing to link on: every identifier is blank.")
        if len(count) != 1 or count == {0} or not known:
            raise PublicInputError(
                "The match keys are damaged, or are from a newer fedvrl. Install the same "
                "release for every role, and train again."
            )
        sums = np.zeros((len(columns[0].index), count.pop()), np.uint64)
        usable = np.ones(sums.shape, np.bool_)
        for cells, identifier in zip(columns, identifiers, strict=True):
            for name in set(identifier.parts) - {""}:
                hashed, takers = (
                    hash_part(cells, identifier, name, key),
                    np.array(identifier.parts) == name,
                )
                sums[:, takers] += hashed[:, None]
                usable[:, takers] &= hashed[:, None] > 0
        return cls(_encrypted(sums, derive_key(key, "match keys")) * usable)

    def without_repeats(self) -> Self:
        """A key that two rows have tells neither apart, and would show how common it is."""
        rows, keys = self.words.shape
        order = np.argsort(self.words, axis=None)
        ordered = self.words.ravel()[order]
        _, starts, sizes = np.unique(ordered, return_index=True, return_counts=True)
        words = self.words.copy()
        words.ravel()[order[np.repeat(sizes > 1, sizes)]] = 0
        twice, thrice = (starts[(sizes == size) & (ordered[starts] > 0)] for size in (2, 3))
        pairs = np.sort([order[twice] // keys, order[twice + 1] // keys], axis=0)
        shared = np.unique(pairs[0] * rows + pairs[1], return_counts=True)[1]
        strangers = np.bincount(shared, minlength=keys + 1)
        # Across two files a lone key must also be missing from the other's people, some half as
        # many again. By Good-Turing, a file holds 3 n3 / n2 of a key that was seen twice.
        strangers[1] = round(strangers[1] * np.exp(-1.5 * len(thrice) / max(1, len(twice))))
        return type(self)(words, tuple(strangers.tolist()))


class KeyLinker(Linker):
    """A pair's score is the share of the keys that it has in common."""

    checks_agreement = True
    encodes_whole_files = True
    proposes = True
    serves_two_parties = True

    def __init__(self, words: int = MOST_KEYS) -> None:
        self.words = words

    def propose(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier]
    ) -> list[tuple[str, ...]]:
        return plan_keys(columns, identifiers) if identifiers else []

    def planned(
        self, identifiers: Sequence[Identifier], proposed: Mapping[str, tuple[str, ...]]
    ) -> tuple[Identifier, ...]:
        """With no usable key, one of all the whole values."""
        keys = usable_keys(identifiers, proposed) or [{i.column: WHOLE for i in identifiers}]
        return tuple(
            i.model_copy(update={"parts": tuple(key.get(i.column, "") for key in keys)})
            for i in identifiers
        )

    def fitted(self, identifiers: Sequence[Identifier]) -> Self:
        return type(self)(max([1, *(len(identifier.parts) for identifier in identifiers)]))

    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        return _padded_and_sorted(MatchKeys.of(columns, identifiers, key).words, columns, key)

    def encode_people(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Encodings:
        keys = MatchKeys.of(columns, identifiers, key).without_repeats()
        codes = _padded_and_sorted(keys.words, columns, key)
        return Encodings(codes, np.arange(len(codes)), strangers=keys.strangers)

    def match(self, lead: Encodings, partner: Encodings, threshold: float | None) -> Pairs:
        """Rows that are each other's best. A tie links neither, so no order of rows matters."""
        left, right, shared = shared_keys(lead.codes, partner.codes)
        best = _sole_best(left, shared) & _sole_best(right, shared)
        left, right, shared = left[best], right[best], shared[best]
        found = np.bincount(shared, minlength=self.words + 1)
        false = self._false_links(lead, partner, found)
        if self.words == 1:  # a lone ID, which is repeated by duplicates and not by strangers
            false, threshold = 0 * false, 1.0
        least = _least_keys(found, false) if threshold is None else self._keys(threshold)
        kept = shared >= least
        links = int(kept.sum())
        alone = self._least_alone(partner) if threshold is None else least
        return Pairs(
            left[kept],
            right[kept],
            shared[kept] / self.words,
            threshold=least / self.words if least <= self.words else None,
            precision=1 - float(np.minimum(false, found)[least:].sum()) / links if links else None,
            rough=links < ENOUGH_LINKS,
            calibration={"threshold": max(min(least, self.words), alone) / self.words},
        )

    def match_new(self, new: Encodings, partner: Encodings, trained: Mapping[str, float]) -> Pairs:
        given = trained.get("threshold")
        least = self._least_alone(partner) if given is None else self._keys(given)
        left, right, shared = shared_keys(new.codes, partner.codes)
        kept = _sole_best(left, shared) & (shared >= least)
        return Pairs(left[kept], right[kept], shared[kept] / self.words, least / self.words)

    def _keys(self, threshold: float) -> int:
        return max(1, int(np.ceil(threshold * self.words - 1e-9)))

    def _histogram(self, file: Encodings) -> Floats:
        counts = np.zeros(self.words + 1)
        counts[: len(file.strangers)] = file.strangers[: self.words + 1]
        return counts

    def _false_links(self, lead: Encodings, partner: Encodings, found: Int64s) -> Floats:
        """For each count of keys, the pairs expected among the rows that no better link took."""
        pairs = sum(len(file) * (len(file) - 1) / 2 for file in (lead, partner))
        chance = (self._histogram(lead) + self._histogram(partner)) / max(pairs, 1)
        taken = found.sum() - np.cumsum(found)
        return np.asarray(chance * (len(lead) - taken) * (len(partner) - taken))

    def _least_alone(self, partner: Encodings) -> int:
        """The count that hardly any newcomer reaches with a stranger in the partner's file."""
        reached = 2 * np.cumsum(self._histogram(partner)[::-1])[::-1] / len(partner)
        return min(self.words, 1 + int(np.sum(reached[1:] > _MOST_STRANGERS_LINKED)))


def usable_keys(
    identifiers: Sequence[Identifier], proposed: Mapping[str, tuple[str, ...]]
) -> list[dict[str, str]]:
    """The keys proposed, but for those that need a column or a part which not all can link on."""
    whole = {identifier.column: identifier.whole for identifier in identifiers}
    keys = [
        {column: part for column, part in zip(proposed, key, strict=True) if part}
        for key in zip_longest(*proposed.values(), fillvalue="")
    ]
    return [
        key
        for key in keys
        if key and all(c in whole and (key[c] == WHOLE or not whole[c]) for c in key)
    ]


def shared_keys(left: Codes, right: Codes) -> tuple[Int64s, Int64s, Int64s]:
    """Each pair of rows with a key in common, and how many. No key repeats in ``right``."""
    order = np.argsort(right, axis=None)
    ordered, wanted = right.ravel()[order], left.ravel()
    places = np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)
    hits = np.flatnonzero(ordered[places] == wanted)
    pairs = hits // left.shape[1] * len(right) + order[places[hits]] // right.shape[1]
    distinct, counts = np.unique(pairs, return_counts=True)
    return distinct // len(right), distinct % len(right), counts.clip(max=left.shape[1])


def _sole_best(rows: Int64s, shared: Int64s) -> Bools:
    most = np.zeros(rows.max(initial=0) + 1, np.int64)
    np.maximum.at(most, rows, shared)
    best = shared == most[rows]
    return np.asarray(best & (np.bincount(rows[best], minlength=len(most))[rows] == 1))


def _least_keys(found: Int64s, false: Floats) -> int:
    """The count that is best for F1, less a standard error for the doubt in ``false``."""
    gain = np.append(found - np.minimum(found, false) / (1 - _LEAST_PRECISION), 0)
    doubt = np.sqrt(np.cumsum(np.append(false, 0)[::-1])[::-1])
    return 1 + int((np.cumsum(gain[::-1])[::-1] - doubt)[1:].argmax())


def _encrypted(sums: Codes, key: bytes) -> Codes:
    """AES of each sum of parts with its key's number, which hides how the sums are related."""
    blocks = np.empty((*sums.shape, 2), "<u8")
    blocks[..., 0], blocks[..., 1] = sums, np.arange(sums.shape[1])
    encrypted = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks.tobytes())
    return np.frombuffer(encrypted, "<u8")[::2].reshape(sums.shape)


def _padded_and_sorted(words: Codes, columns: Sequence[CleanCells], key: bytes) -> Codes:
    """Each row sorted, with filler for its unusable keys that follows from the row and the file.

    The filler matches nothing, unless both parties have the very same file.
    """
    rows = np.zeros(len(words), np.uint64)
    for cells in columns:
        rows = (
            pd.util.hash_array(rows)
            ^ pd.util.hash_array(np.array(cells.values, object))[cells.index]
        )
    secret = derive_key(key + hashlib.sha256(np.sort(rows).tobytes()).digest(), "filler")
    size, filled = 8 * words.shape[1], words.copy()
    for row in np.flatnonzero(words.any(axis=1) & ~words.all(axis=1)).tolist():
        filler = np.frombuffer(hashlib.shake_128(secret + rows[row].tobytes()).digest(size), "<u8")
        filled[row] = np.where(words[row], words[row], filler)
    return np.sort(filled, axis=1)
