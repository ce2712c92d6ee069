"""``exact``: one keyed hash of all of a row's identifiers, which matches only its equal."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from fedvrl.crypto.randomness import derive_key
from fedvrl.linkage.encodings import Codes, Encodings, Pairs, byte_order, repeats
from fedvrl.linkage.linker import Linker
from fedvrl.linkage.normalise import CleanCells
from fedvrl.linkage.settings import Identifier


class ExactLinker(Linker):
    """A blank equals only a blank, and a row that is half blank or more is not linked."""

    words = 2

    def encode(
        self, columns: Sequence[CleanCells], identifiers: Sequence[Identifier], key: bytes
    ) -> Codes:
        keyed = hashlib.blake2s(key=derive_key(key, "exact"), digest_size=8 * self.words)
        texts = [np.array(cells.values, object)[cells.index].tolist() for cells in columns]
        digests = bytearray()
        for row in map("\0".join, zip(*texts, strict=True)):
            digest = keyed.copy()
            digest.update(row.encode())
            digests += digest.digest()
        codes = np.frombuffer(digests, "<u8").reshape(-1, self.words)
        filled = np.sum([cells.lengths[cells.index] > 0 for cells in columns], axis=0)
        codes[2 * filled <= len(columns)] = 0
        return codes

    def match(self, lead: Encodings, partner: Encodings, threshold: float | None) -> Pairs:
        """Of rows that are equal within a file, the first is linked."""
        every = self.match_new(lead, partner, {})
        first = ~repeats(lead.codes)[every.lead]
        return Pairs(every.lead[first], every.partner[first], every.scores[first])

    def match_new(self, new: Encodings, partner: Encodings, trained: Mapping[str, float]) -> Pairs:
        pool = np.concatenate([partner.codes, new.codes])
        order = byte_order(pool)
        starts = ~repeats(pool[order])
        first_equal = order[starts][np.cumsum(starts) - 1]
        found = (order >= len(partner)) & (first_equal < len(partner))
        return Pairs(order[found] - len(partner), first_equal[found], np.ones(found.sum()))
