"""A large matrix under AES-GCM, in pieces that are written and read one at a time.

Each piece's nonce is its number, so pieces cannot be changed, moved or left out. A key must seal
one matrix, once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from fedvrl.crypto.cores import on_all_cores
from fedvrl.crypto.masks import Words
from fedvrl.errors import MalformedMessage, Refusal
from fedvrl.progress import step

Bytes = NDArray[np.uint8]

PIECE_ROWS = 4096
_TAG = 16


def pieces(rows: int) -> list[slice]:
    return [slice(at, min(at + PIECE_ROWS, rows)) for at in range(0, rows, PIECE_ROWS)]


def for_each_piece(rows: int, work: Callable[[slice], object], doing: str) -> None:
    """Do ``work`` on all cores, and report its progress."""
    spans = pieces(rows)
    with step(doing, rows) as advance:
        for span, _ in zip(spans, on_all_cores(work, spans), strict=True):
            advance(span.stop - span.start)


@dataclass(frozen=True)
class Box:
    """The key and shape of one sealed matrix of words."""

    key: bytes = field(repr=False)
    rows: int
    width: int
    word_bytes: int

    @property
    def size(self) -> int:
        return self.rows * self.width * self.word_bytes + _TAG * -(-self.rows // PIECE_ROWS)

    def seal(self, make: Callable[[slice], Words], doing: str) -> Bytes:
        """Seal the rows that ``make`` gives for each piece."""
        sealed = np.empty(self.size, np.uint8)

        def work(piece: slice) -> None:
            words = np.ascontiguousarray(make(piece), f"<u{self.word_bytes}")
            nonce, place = self._locate(piece)
            plain = words.reshape(-1).view(np.uint8)
            AESGCM(self.key).encrypt_into(nonce, plain.data, None, sealed[place].data)

        for_each_piece(self.rows, work, doing)
        return sealed

    def open_piece(self, sealed: Bytes, piece: slice) -> Words:
        words = np.empty((piece.stop - piece.start, self.width), f"<u{self.word_bytes}")
        self._open_into(sealed, piece, words)
        return words

    def open(self, sealed: Bytes, doing: str) -> Words:
        words = np.empty((self.rows, self.width), f"<u{self.word_bytes}")
        for_each_piece(self.rows, lambda piece: self._open_into(sealed, piece, words[piece]), doing)
        return words

    def _open_into(self, sealed: Bytes, piece: slice, words: Words) -> None:
        if len(sealed) != self.size:
            raise MalformedMessage("A sealed matrix is not of the size that its sender gave.")
        nonce, place = self._locate(piece)
        plain = words.reshape(-1).view(np.uint8)
        try:
            AESGCM(self.key).decrypt_into(nonce, sealed[place].data, None, plain.data)
        except InvalidTag:
            raise Refusal("A sealed matrix was changed on its way.") from None

    def _locate(self, piece: slice) -> tuple[bytes, slice]:
        number, row_bytes = piece.start // PIECE_ROWS, self.width * self.word_bytes
        start, stop = piece.start * row_bytes, piece.stop * row_bytes + _TAG
        return number.to_bytes(12, "big"), slice(start + number * _TAG, stop + number * _TAG)
