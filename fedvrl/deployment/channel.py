"""Messages delivered once each and in order, over packets that may be lost, late or repeated.

Each end numbers its pieces, and puts the oldest unconfirmed one in every packet, with a count of
the pieces that it has received. A piece is taken only if it is the next one. So a request that
is sent again after an outage is never answered twice: the first answer's bytes are sent again.

    pieces received (8 bytes) | this piece's number (8) | its role (1) | objects, if it has any
    object: length of its name (1) | length of its content (4) | name | content

A message of several pieces begins with an object of no name, which holds the message's size. So one
that is too large is refused at its first piece, and one that outgrows its size as soon as it does.
"""

import struct
import threading
from collections import deque
from collections.abc import Iterator
from enum import IntEnum

from fedvrl.errors import MalformedMessage
from fedvrl.messages.payload import MAX_BYTES

Objects = dict[str, bytes]
"""A message, as the objects of up to 5 MiB that Flower cuts it into, by their ids."""

MAX_PACKET_BYTES = 8 << 20

_PIECE_BYTES = 6 << 20
_HEAD = struct.Struct("<QQB")
_OBJECT = struct.Struct("<BI")
_SIZE = ""


class MessageTooLarge(MalformedMessage):
    def __init__(self, size: int) -> None:
        super().__init__(
            f"A message of {size / 2**30:,.1f} GiB is past the limit of {MAX_BYTES / 2**30:g} GiB. "
            "Use the shares engine, which sends a table in pieces, or fewer rows or columns."
        )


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
        self._room: int | None = None  # what is still to come of the arriving message

    @property
    def is_idle(self) -> bool:
        """Whether no message is on its way, in either direction."""
        return not self._unconfirmed and self._room is None

    def post(self, message: Objects) -> None:
        if (total := _size(message)) > MAX_BYTES:
            raise MessageTooLarge(total)
        pieces, size = [Objects()], 0
        for name, content in message.items():
            length = _OBJECT.size + len(name) + len(content)
            if size and size + length > _PIECE_BYTES:
                pieces.append({})
                size = 0
            pieces[-1][name] = content
            size += length
        if len(pieces) > 1:
            pieces[0][_SIZE] = total.to_bytes(8, "little")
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
            self._make_room(piece, last=role == _Piece.LAST)
            self._received += 1
            self._arriving |= piece
            if role == _Piece.PARTIAL:
                return None
            message, self._arriving = self._arriving, {}
            return message

    def _make_room(self, piece: Objects, *, last: bool) -> None:
        if (room := self._room) is None:
            room = (
                int.from_bytes(piece.pop(_SIZE)[:8], "little") if _SIZE in piece else _size(piece)
            )
            if room > MAX_BYTES:
                raise MessageTooLarge(room)
        room -= _size(piece)
        if room < 0 or last == bool(room):
            raise MalformedMessage("A message is not of the size that it announced.")
        self._room = None if last else room


def _size(objects: Objects) -> int:
    return sum(_OBJECT.size + len(name) + len(content) for name, content in objects.items())


def _objects(packet: bytes) -> Iterator[tuple[str, bytes]]:
    end = _HEAD.size
    while end < len(packet):
        name_length, length = _OBJECT.unpack_from(packet, end)
        name = end + _OBJECT.size
        start, end = name + name_length, name + name_length + length
        if end > len(packet):
            raise ValueError
        yield packet[name:start].decode("ascii"), packet[start:end]
