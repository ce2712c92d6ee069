"""``exact``: a keyed hash of a row's identifiers, which matches only its equal."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import islice, product

import numpy as np
import pandas as pd

from fedvrl.crypto.randomness import derive_key
from fedvrl.linkage import spelling
from fedvrl.linkage.encodings import Codes, Encodings, Pairs, byte_order, repeats
from fedvrl.linkage.identifiers import CleanCells, Identifier
from fedvrl.linkage.linker import Linker

_MOST_HASHES = 64
_HOUSEHOLD = 20
"""A hash that more of a partner's people have is no evidence, and would multiply the pairs."""


class ExactLinker(Linker):
    """A blank equals only a blank, and a row that is half blank or more is not linked."""

    words = 2
    checks_agreement = True
    encodes_batches = True
    links_lists = True
    sifts = True

    def fitted(self, identifiers: Sequence[Identifier]) -> Linker:
        return (
            AnyOfLinker(identifiers) if any(i.lists or i.several > 1 for i in identifiers) else self
        )

    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        codes = hashes(columns, identifiers, derive_key(key, "exact"), self.words)
        filled = np.sum([cells.filled for cells in columns], axis=0)
        codes[2 * filled <= len(columns)] = 0
        return codes

    def filed_under(self, codes: Codes) -> Codes:
        return codes[:, ::2]

    def match(self, lead: Encodings, partner: Encodings, threshold: float | None) -> Pairs:
        """Of rows that are equal within a file, the first is linked."""
        every = self.match_new(lead, partner, {})
        first = ~repeats(lead.codes)[every.lead]
        return Pairs(every.lead[first], every.partner[first], every.scores[first])

    def match_new(self, new: Encodings, partner: Encodings, trained: Mapping[str, float]) -> Pairs:
        pool = np.concatenate([partner.codes, new.codes])
        order = byte_order(pool)
        starts = ~repeats(pool, order)
        first_equal = order[starts][np.cumsum(starts) - 1]
        found = (order >= len(partner)) & (first_equal < len(partner))
        return Pairs(order[found] - len(partner), first_equal[found], np.ones(found.sum()))


class AnyOfLinker(Linker):
    """One hash for each list of ``any_of``, if the row has all of that list's columns.

    Where cells hold several values, there is a hash for each choice among them.
    A row gets the partner's row with which it has the most hashes in common. If several have as
    many, as a household with one phone may, it gets none.
    """

    checks_agreement = True
    encodes_batches = True
    sifts = True

    def __init__(self, identifiers: Sequence[Identifier]) -> None:
        lists = max((place + 1 for i in identifiers for place in i.lists), default=0)
        used = [
            [n for n, i in enumerate(identifiers) if place in i.lists or i.must_agree]
            for place in range(lists)
        ]
        self._hashes = [
            (place, dict(zip(columns, values, strict=True)))
            for place, columns in enumerate(used or [[*range(len(identifiers))]])
            for values in islice(
                product(*(range(max(1, identifiers[n].several)) for n in columns)), _MOST_HASHES
            )
        ]
        self.words, self._listed = 2 * len(self._hashes), bool(lists)

    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        parts = []
        for place, values in self._hashes:
            cells = {n: CleanCells(columns[n].values, columns[n].nth(v)) for n, v in values.items()}
            its = [*cells.values()], [identifiers[n] for n in cells]
            if self._listed:
                part = hashes(*its, derive_key(key, f"exact/{place}"), 2)
            else:
                part = ExactLinker().encode(*its, key)
            needed = [cells[n].filled for n in cells if values[n] or place in identifiers[n].lists]
            parts.append(part * np.all(needed, axis=0)[..., None])
        return np.hstack(parts)

    def filed_under(self, codes: Codes) -> Codes:
        return codes[:, ::2]

    def match(self, lead: Encodings, partner: Encodings, threshold: float | None) -> Pairs:
        """Of the lead's people, too, only one gets a partner's row."""
        return self._best(lead, partner, ("lead", "partner"))

    def match_new(self, new: Encodings, partner: Encodings, trained: Mapping[str, float]) -> Pairs:
        return self._best(new, partner, ("lead",))

    def _best(self, lead: Encodings, partner: Encodings, sides: Sequence[str]) -> Pairs:
        def of(file: Encodings, side: str) -> pd.DataFrame:
            """The lists' hashes are under different keys, so all go in one table."""
            table = pd.DataFrame(file.codes.reshape(-1, 2), columns=["high", "low"])
            table = table[table.any(axis=1)].reset_index(names=side)
            table[side] //= len(self._hashes)
            if side == "lead":
                return table
            return table[table.groupby(["high", "low"])[side].transform("size") <= _HOUSEHOLD]

        agreeing = of(lead, "lead").merge(of(partner, "partner"))
        pairs = agreeing.groupby(["lead", "partner"]).size().reset_index(name="lists")
        for side in sides:
            pairs = pairs[pairs["lists"] == pairs.groupby(side)["lists"].transform("max")]
            pairs = pairs.drop_duplicates(side, keep=False)
        ours, theirs = pairs[["lead", "partner"]].to_numpy(np.int64).T
        return Pairs(ours, theirs, np.ones(len(ours)))


def hashes(
    columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes, words: int
) -> Codes:
    """(rows, words): a keyed hash of each row's values."""
    keyed = hashlib.blake2s(key=key, digest_size=8 * words)
    texts = []
    for cells, identifier in zip(columns, identifiers, strict=True):
        spaced = identifier.free_text or identifier.kind in ("organisation", "address")
        values = list(map(spelling.closed_up, cells.values)) if spaced else cells.values
        texts.append(np.array(values, object)[cells.index].tolist())
    digests = bytearray()
    for row in map("\0".join, zip(*texts, strict=True)):
        digest = keyed.copy()
        digest.update(row.encode())
        digests += digest.digest()
    return np.frombuffer(digests, "<u8").reshape(-1, words)
