"""A large partner's encodings travel as a head with no entries, and then in pieces."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import NonNegativeInt

from fedvrl.arrays import Int64s
from fedvrl.errors import MalformedMessage
from fedvrl.linkage.encodings import Codes, EncodedRows
from fedvrl.records import IntVector, Record, WordMatrix

WORDS_A_PIECE = 1 << 23


class EncodedPiece(Record):
    """The next entries of ``EncodedRows``, each of another person. No ``ranks`` means all zeros."""

    codes: WordMatrix
    ranks: IntVector | None = None
    classes: IntVector | None = None
    guards: WordMatrix | None = None
    placeholders: NonNegativeInt = 0
    thin: NonNegativeInt = 0

    @classmethod
    def of(cls, rows: EncodedRows) -> Self:
        fields = {name: getattr(rows, name) for name in cls.model_fields}
        return cls(**fields | {"ranks": rows.ranks if rows.ranks.any() else None})

    def after(self, head: EncodedRows, left: int, sender: str) -> EncodedRows:
        """As a file of its own. It must fit the ``head``, of whose entries so many are ``left``."""
        count = len(self.codes)
        ranks = np.zeros(count, np.int64) if self.ranks is None else self.ranks
        ours = self.codes, ranks, self.classes, self.guards
        due = head.codes, head.ranks, head.classes, head.guards
        shapes = [None if own is None else (count, *own.shape[1:]) for own in due]
        if [None if own is None else own.shape for own in ours] != shapes or not 0 < count <= left:
            raise MalformedMessage(f"{sender} sent a piece of encodings of the wrong size.")
        unlabelled = self.classes is not None and (abs(self.classes) != 1).any()
        unranked = ((ranks < 0) | (ranks >= head.later)).any()
        if unlabelled or unranked or max(self.placeholders, self.thin) > left:
            raise MalformedMessage(f"{sender} sent a piece of encodings with impossible numbers.")
        fields: dict[str, Any] = dict(self) | {"people": np.arange(count), "ranks": ranks}
        return EncodedRows.model_construct(**fields)


class InPieces(NamedTuple):
    """A small file is all in its ``head``."""

    head: EncodedRows
    pieces: Iterable[EncodedRows] = ()

    @classmethod
    def of(cls, batches: Iterable[EncodedRows], count: int) -> Self:
        """From the encodings of a table's batches, which have so many entries in all."""
        rest = iter(batches)
        first = [next(rest)]
        if len(first[0].codes) == count and not (
            first[0].codes.size > WORDS_A_PIECE and is_plain(first[0])
        ):
            return cls(first[0])
        head = some_of(first[0], np.arange(0)).model_copy(update={"later": count})
        return cls(head, chain.from_iterable(map(_cut, chain(_popped(first), rest))))

    def whole(self) -> EncodedRows:
        return joined(self.head, list(self.pieces)) if self.head.later else self.head


def is_plain(file: EncodedRows) -> bool:
    """Whether each entry is surely another person's."""
    return file.owners is None and bool((np.diff(file.people) > 0).all())


def runs(codes: Codes, most: int) -> list[slice]:
    """Runs of rows with at most so many words in all."""
    rows, count = len(codes), max(1, most // codes.shape[1])
    return [slice(start, min(start + count, rows)) for start in range(0, rows, count)]


def some_of(file: EncodedRows, rows: Int64s | slice) -> EncodedRows:
    """Of a plain file, with none of its counts."""
    own = {name: getattr(file, name) for name in _OF_AN_ENTRY}
    taken = {name: None if values is None else values[rows] for name, values in own.items()}
    people = np.arange(len(file.ranks[rows]))
    return file.model_copy(update=taken | {"people": people, "thin": 0, "placeholders": 0})


def joined(head: EncodedRows, pieces: Sequence[EncodedRows]) -> EncodedRows:
    whole: dict[str, object] = {
        name: np.concatenate([getattr(each, name) for each in (head, *pieces)])
        for name in _OF_AN_ENTRY
        if getattr(head, name) is not None
    }
    whole |= {name: sum(getattr(each, name) for each in pieces) for name in _COUNTS}
    people = np.arange(sum(len(each.codes) for each in pieces))
    return head.model_copy(update=whole | {"people": people, "later": 0})


_OF_AN_ENTRY, _COUNTS = ("codes", "ranks", "classes", "guards"), ("thin", "placeholders")


def _cut(file: EncodedRows) -> Iterator[EncodedRows]:
    """The first piece carries the counts."""
    counts = {name: getattr(file, name) for name in _COUNTS}
    for some in runs(file.codes, WORDS_A_PIECE):
        yield some_of(file, some).model_copy(update=counts)
        counts = {}


def _popped(items: list[EncodedRows]) -> Iterator[EncodedRows]:
    """So that nothing holds on to a batch that has been sent."""
    while items:
        yield items.pop()
