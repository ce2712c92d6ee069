"""Messages delivered once each and in order, over packets that may be lost, late or repeated.

Each end numbers its pieces, and puts the oldest unconfirmed one in every packet, with a count of
the pieces that it has received. A piece is taken only if it is the next one. So a request that
is sent again after an outage is never answered twice: the first answer's bytes are sent again.

    pieces received (8 bytes) | this piece's number (8) | its role (1) | objects, if it has any
    object: length of its name (1) | length of its content (4) | name | content
"""

import struct
import threading
from collections import deque
from collections.abc import Iterator
from enum import IntEnum

from fedvrl.errors import MalformedMessage

Objects = dict[str, bytes]
"""A message, as the objects of up to 5 MiB that Flower cuts it into, by their ids."""

MAX_PACKET_BYTES = 8 << 20

_PIECE_BYTES = 6 << 20
_HEAD = struct.Struct("<QQB")
_OBJECT = struct.Struct("<BI")


class _Piece(IntEnum):
    NONE = 0
    PARTIAL = 1
    LAST = 2


class Channel:
    """One end. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unconfirmed: deque[tuple[_Piece, Objects]] = deque()
        self._confirmed = self._received = 0
        self._arriving: Objects = {}

    @property
    def is_idle(self) -> bool:
        """Whether no message is on its way, in either direction."""
        return not (self._unconfirmed or self._arriving)

    def post(self, message: Objects) -> None:
        pieces, size = [Objects()], 0
        for name, content in message.items():
            length = _OBJECT.size + len(name) + len(content)
            if size and size + length > _PIECE_BYTES:
                pieces.append({})
                size = 0
            pieces[-1][name] = content
            size += length
        with self._lock:
            self._unconfirmed += [(_Piece.PARTIAL, piece) for piece in pieces[:-1]]
            self._unconfirmed.append((_Piece.LAST, pieces[-1]))

    def packet(self) -> bytes:
        """What to send now. It changes only when the other end is heard from, or on ``post``."""
        with self._lock:
            role, piece = self._unconfirmed[0] if self._unconfirmed else (_Piece.NONE, {})
            parts = [_HEAD.pack(self._received, self._confirmed, role)]
        for name, content in piece.items():
            parts += [_OBJECT.pack(len(name), len(content)), name.encode("ascii"), content]
        return b"".join(parts)

    def accept(self, packet: bytes, *, expecting: bool = True) -> Objects | None:
        """Take in the other end's packet, and return the message that it completes, if any."""
        try:
            confirmed, number, code = _HEAD.unpack_from(packet)
            role, piece = _Piece(code), dict(_objects(packet))
        except (struct.error, ValueError):
            raise MalformedMessage("A packet is damaged.") from None
        with self._lock:
            is_next = role != _Piece.NONE and number == self._received
            if (
                confirmed > self._confirmed + len(self._unconfirmed)
                or number > self._received
                or (is_next and not expecting)
            ):
                raise MalformedMessage("A packet is out of turn.")
            while self._confirmed < confirmed:
                self._unconfirmed.popleft()
                self._confirmed += 1
            if not is_next:
                return None
            self._received += 1
            self._arriving |= piece
            if role == _Piece.PARTIAL:
                return None
            message, self._arriving = self._arriving, {}
            return message


def _objects(packet: bytes) -> Iterator[tuple[str, bytes]]:
    end = _HEAD.size
    while end < len(packet):
        name_length, length = _OBJECT.unpack_from(packet, end)
        name = end + _OBJECT.size
        start, end = name + name_length, name + name_length + length
        if end > len(packet):
            raise ValueError
        yield packet[name:start].decode("ascii"), packet[start:end]
