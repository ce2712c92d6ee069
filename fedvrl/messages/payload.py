"""The wire format: validated models as a JSON header followed by raw arrays.

    b"FVRL" | version (2 bytes) | header length (4) | header | blobs, each aligned to 8 bytes

Decoding runs no code from the sender and allocates no more than the message holds.
"""

import json
import math
import re
import struct
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import ValidationError

from fedvrl.errors import MalformedMessage
from fedvrl.privacy.disclosure import Disclosure, Protection
from fedvrl.records import Record

VERSION = 2
MAX_HEADER_BYTES = 16 << 20
MAX_BYTES = 16 << 30

_MAGIC = b"FVRL"
_PREFIX = struct.Struct("<4sHI")
_BLOB = "\0"  # the key that marks a blob's place in the header
_DTYPES = frozenset(["|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f4", "<f8"])


class Payload(Record):
    """What one role sends another. It cannot be defined without its ``disclosure``."""

    disclosure: ClassVar[Disclosure] = Disclosure("message", Protection.UNKNOWN, "Any message")
    kind: ClassVar[str] = "message"
    kinds: ClassVar[dict[str, type["Payload"]]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if cls.__name__.isidentifier():  # not a parametrised base such as Step[bytes]
            if not isinstance(vars(cls).get("disclosure"), Disclosure):
                raise TypeError(f"{cls.__name__} must declare what it reveals: disclosure = ...")
            cls.kind = cls.disclosure.kind
            known = Payload.kinds.setdefault(cls.kind, cls)
            if (known.__module__, known.__name__) != (cls.__module__, cls.__name__):
                raise TypeError(f'{known.__module__} already has a message of kind "{cls.kind}"')
            Payload.kinds[cls.kind] = cls


def wire_name(record: type[Record]) -> str:
    """A message's wire name. A record that is only kept or sealed goes by its class's name."""
    if issubclass(record, Payload):
        return record.kind
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", record.__name__).lower()


S = TypeVar("S", bound=Record)


def encode(payload: Record) -> bytes:
    blobs: list[bytes | memoryview] = []
    size = 0

    def place(value: object) -> dict[str, object]:
        nonlocal size
        data: bytes | memoryview
        if isinstance(value, np.ndarray):
            array = np.ascontiguousarray(value, dtype=value.dtype.newbyteorder("<"))
            dtype, shape = array.dtype.str, list(array.shape)
            data = array.reshape(-1).view(np.uint8).data
        elif isinstance(value, bytes):
            dtype, shape, data = "bytes", [len(value)], value
        else:
            raise TypeError(f"a payload cannot hold a {type(value).__name__}")
        offset, padding = size, bytes(-len(data) % 8)
        blobs.extend([data, padding])
        size += len(data) + len(padding)
        return {_BLOB: [dtype, shape, offset]}

    fields = json.dumps(payload.model_dump(), default=place, separators=(",", ":"))
    header = f'{{"kind":"{wire_name(type(payload))}","size":{size},"fields":{fields}}}'.encode()
    header += b" " * (-(_PREFIX.size + len(header)) % 8)
    return b"".join([_PREFIX.pack(_MAGIC, VERSION, len(header)), header, *blobs])


def decode(data: bytes, expected: type[S]) -> S:
    """The payload in ``data``, which must be an ``expected``; else ``MalformedMessage``."""
    kind, fields = _parse(data)
    found = expected if kind == wire_name(expected) else Payload.kinds.get(kind)
    if found is None or not issubclass(found, expected):
        raise MalformedMessage(
            f'A message is not of the kind "{wire_name(expected)}" that was due. '
            "Every role must run the same version of fedvrl."
        )
    try:
        return found.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        field = next((name for name in found.model_fields if first["loc"][:1] == (name,)), None)
        where = f' in "{field}"' if field else ""
        raise MalformedMessage(
            f'A "{kind}" message has the wrong shape{where}: {first["msg"][:200]}.'
        ) from None


def _parse(data: bytes) -> tuple[str, object]:
    if len(data) < _PREFIX.size or data[:4] != _MAGIC:
        raise MalformedMessage("A message is cut short, or is not from fedvrl.")
    _, version, header_size = _PREFIX.unpack_from(data)
    if version != VERSION:
        raise MalformedMessage(
            f"A message has version {version}, and this fedvrl speaks version {VERSION}. "
            "Install the same release for every role."
        )
    if header_size > MAX_HEADER_BYTES or len(data) > MAX_BYTES:
        raise MalformedMessage("A message is larger than any run needs.")
    start = _PREFIX.size + header_size
    body = memoryview(data)[start:]
    used = 0

    def fetch(node: dict[str, Any]) -> object:
        nonlocal used
        if _BLOB not in node:
            return node
        dtype, shape, offset = node[_BLOB]
        if dtype != "bytes" and dtype not in _DTYPES:
            raise ValueError
        if len(shape) > 3 or not all(type(n) is int and 0 <= n < 1 << 40 for n in shape):
            raise ValueError
        size = math.prod(shape) * (1 if dtype == "bytes" else np.dtype(dtype).itemsize)
        if offset != used or used + size > len(body):  # blobs follow each other, once each
            raise ValueError
        blob = body[used : used + size]
        used += size + -size % 8
        return bytes(blob) if dtype == "bytes" else np.frombuffer(blob, dtype).reshape(shape)

    try:
        header = json.loads(data[_PREFIX.size : start], object_hook=fetch)
        if start <= len(data) and header["size"] == used == len(body):
            return str(header["kind"]), header["fields"]
    except (ValueError, TypeError, KeyError, IndexError, RecursionError):
        pass
    raise MalformedMessage("A message is damaged: it does not hold what its header announces.")
