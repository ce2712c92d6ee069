"""The coordinator keeps only those of a partner's encodings that may link to the lead's."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import cast

import numpy as np

from fedvrl.arrays import Bools
from fedvrl.crypto.cores import on_all_cores
from fedvrl.linkage.encodings import Codes, EncodedRows
from fedvrl.linkage.links import FileFacts, Sifted, counted
from fedvrl.linkage.pieces import joined, runs, some_of
from fedvrl.linkage.word_filter import WordFilter

_AT_ONCE = 1 << 17


class Sieve:
    """A filter of the lead's ``words``. A partner's row has those ``of`` its codes.

    It passes every row that shares one, and about one other row in a hundred.
    """

    def __init__(self, words: Codes, of: Callable[[Codes], Codes]) -> None:
        self._of, self._filter = of, WordFilter(words.size)
        self._filter.add(words)

    def passes(self, codes: Codes) -> Bools:
        passed = np.zeros(len(codes), np.bool_)

        def of_run(some: slice) -> None:
            passed[some] = self._filter.holds(self._of(codes[some])).any(axis=1)

        list(on_all_cores(of_run, runs(codes, _AT_ONCE)))
        return passed


class Sifting:
    """Takes the pieces of a file that began with this ``head``, and counts them as they pass."""

    def __init__(self, sieve: Sieve, head: EncodedRows) -> None:
        self._sieve, self._head = sieve, some_of(head, np.arange(0))
        self._rows, self._kept = [np.zeros(0, np.int64)], list[EncodedRows]()
        self._facts, self._people = Counter[str](), Counter[int | None]()

    def add(self, piece: EncodedRows) -> None:
        rows = np.flatnonzero(self._sieve.passes(piece.codes))
        self._rows.append(self._facts["rows"] + rows)
        self._kept.append(some_of(piece, rows))
        usable, facts, _ = counted(piece)
        self._facts.update(cast(dict[str, int], facts))
        self._people[None] += len(usable)
        if piece.classes is not None:
            self._people.update({of: int(np.sum(piece.classes[usable] == of)) for of in (-1, 1)})

    def result(self) -> Sifted:
        facts = cast(FileFacts, dict(self._facts))
        # One piece counts the thin rows of its whole batch.
        facts["blank"] = max(0, facts["rows"] - self._people[None] - facts["thin"])
        file = joined(self._head, self._kept)
        return Sifted(file, np.concatenate(self._rows), facts, dict(self._people))


def sift(sieve: Sieve, head: EncodedRows, pieces: Iterable[EncodedRows]) -> Sifted:
    sifting = Sifting(sieve, head)
    for piece in pieces:
        sifting.add(piece)
    return sifting.result()
