"""From a file's bytes to UTF-8 text: archives, encodings and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import IO

import chardet

from fedvrl import progress
from fedvrl.errors import InputError
from fedvrl.tables.io.sheet import MAX_BYTES, Sheet, listing, too_large

# cp850 is left out, since chardet prefers it to cp1252 for a pound sign or a no-break space.
_CANDIDATES = [
    *("utf-8", "gb18030", "big5", "mac_roman"),
    *(f"cp{page}" for page in (*range(1250, 1258), 932, 949)),
]
_WESTERN_LEAD = 0.01
"""Added to chardet's confidence in cp1252, the commonest: a few accents fit many code pages."""

# A byte-order mark, or a first letter that is Latin, Greek, Cyrillic, Hebrew or Arabic.
_STARTS = {
    "utf-32-le": rb"(?s)..\0\0",
    "utf-32-be": rb"\0\0",
    "utf-16-le": rb"(?s)\xff\xfe|.[\0\x03-\x06]",
    "utf-16-be": rb"\xfe\xff|[\0\x03-\x06]",
}
_STREAMS = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}
_WESTERN = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_SETTING = 'encoding = "cp1250" (or the right one)'
_CHUNK = 2**22
_PIECE_BYTES, _LONGEST_LINE = 2**23, 2**28

Pieces = Callable[[Sheet], Iterator[bytes]]
"""Gives a file's unpacked bytes from the start, each time that it is called."""


def unpacked(content: bytes, sheet: Sheet) -> bytes:
    """The content of a gzip, bzip2, xz or single-file zip archive; anything else as it is.

    The size is found before anything is kept, so an archive past the limit takes no memory.
    """
    with _undamaged(sheet):
        if (stream := _opened(io.BytesIO(content), sheet)) is None:
            return content
        while stream.read(_CHUNK):
            if stream.tell() > MAX_BYTES:
                raise too_large(sheet)
        size = stream.tell()
        stream.seek(0)
        content = stream.read(size)
        if _opened(io.BytesIO(content), sheet):  # also measures a workbook that was packed again
            raise InputError(f"{sheet.name} holds another archive. Unpack the table.")
        return content


def unpacked_pieces(file: IO[bytes], sheet: Sheet, size: int = 0) -> Iterator[bytes]:
    """The same of a file of any size, so many bytes at a time."""
    with _undamaged(sheet):
        if (stream := _opened(file, sheet, whole=False)) is None:
            (stream := file).seek(0)
        yield from iter(partial(stream.read, size or _PIECE_BYTES), b"")


def is_archive(start: bytes) -> bool:
    return any(re.match(mark, start) for mark in (rb"PK\x03\x04", *_STREAMS))


@contextmanager
def _undamaged(sheet: Sheet) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile):
        raise InputError(
            f"{sheet.name} is damaged, cut short or locked with a password. Copy or save it again."
        ) from None


def _opened(file: IO[bytes], sheet: Sheet, *, whole: bool = True) -> IO[bytes] | None:
    """The packed table as a stream. A workbook is a zip archive too, and is only measured."""
    start = file.read(16)
    file.seek(0)
    if not start.startswith(b"PK\x03\x04"):
        opener = next((o for mark, o in _STREAMS.items() if re.match(mark, start)), None)
        return opener and opener(file)  # type: ignore[operator]
    archive = zipfile.ZipFile(file)
    if whole and sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise too_large(sheet)  # zipfile gives no more of a member than this size
    names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX|\.DS_Store$", n)]
    if "[Content_Types].xml" in names:
        return None
    if "content.xml" in names or any(name.endswith(".iwa") for name in names):
        raise InputError(f"{sheet.name} is in a format that is not read. Save it as .xlsx or CSV.")
    if len(names) != 1:
        raise InputError(f"{sheet.name} holds {listing(names) or 'nothing'}. Unpack the table.")
    return archive.open(names[0])


def looked_through(raw: Pieces, sheet: Sheet) -> Iterator[bytes]:
    """For a further pass over the file, which is a step of its own if there are several pieces."""
    aside, reach = replace(sheet), None
    with ExitStack() as stack:
        for at, piece in enumerate(raw(aside)):
            if at == 1:
                reach = stack.enter_context(progress.step_by_share(f"Looking through {sheet.name}"))
            if reach:
                reach(aside.share_read)
            yield piece


def encoding_of(raw: Pieces, sheet: Sheet) -> str:
    """One for the whole file, with a note that shows some of its words if it is a guess."""
    again = partial(looked_through, raw, sheet)
    if encoding := sheet.layout.encoding:
        return encoding
    encoding = _announced(next(again(), b""))
    if not sheet.per_cell and not (encoding := _guessed(again, encoding, sheet)).startswith("utf"):
        sheet.pinned["encoding"] = encoding
        texts = (
            piece.decode() for piece in as_utf8(again(), encoding, sheet) if not piece.isascii()
        )
        words = (w[0] for t in texts for w in re.finditer(r"\w{0,20}[^\x00-\x7f]\w{0,20}", t))
        shown = listing(dict.fromkeys(islice(words, 100)))
        sheet.note(f"read as {encoding}, which gives {shown}. If wrong, {sheet.setting(_SETTING)}.")
    return encoding


def as_utf8(pieces: Iterator[bytes], encoding: str, sheet: Sheet) -> Iterator[bytes]:
    """The text as UTF-8, without a byte-order mark and with line feeds for line ends.

    There is a piece, and each but the last ends a line.
    """
    try:
        for piece in _at_line_ends(_recoded(pieces, encoding, sheet), sheet):
            if b"\r" in piece:
                piece = (
                    piece.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                )
            yield piece.rstrip(b"\x00\x1a")
    except (LookupError, UnicodeError):
        raise InputError(
            f"{sheet.name} cannot be read as {encoding} text, or is not a table. Save it as CSV in "
            f"UTF-8, or {sheet.setting(_SETTING)}."
        ) from None


def _at_line_ends(pieces: Iterator[bytes], sheet: Sheet) -> Iterator[bytes]:
    held = next(pieces, b"")
    for piece in pieces:
        if end := max(held.rfind(b"\n"), held.rstrip(b"\r").rfind(b"\r")) + 1:
            yield held[:end]
        elif len(held) > _LONGEST_LINE:
            raise InputError(
                f"{sheet.name} has a line of over {_LONGEST_LINE >> 20} MiB, so it is not a table. "
                "Save it as CSV or Parquet."
            )
        held = held[end:] + piece
    yield held


def _recoded(pieces: Iterator[bytes], encoding: str, sheet: Sheet) -> Iterator[bytes]:
    """In a private read, no byte stops the reading or reaches another line."""
    is_wide = len("\n\n".encode(encoding)) - len("\n".encode(encoding)) > 1
    if (codec := codecs.lookup(encoding).name) in ("utf-16", "utf-32"):  # it may lack the mark
        pieces = chain([first := next(pieces, b"")], pieces)
        codec += "-be" if first.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le"
    errors = "replace" if is_wide or sheet.layout.encoding else "surrogateescape"
    decoder = codecs.getincrementaldecoder(codec)(errors if sheet.per_cell else "strict")
    by_line = sheet.per_cell and not is_wide

    def encoded(text: str) -> bytes:
        text = _mended(text, encoding, errors, sheet) if sheet.per_cell else text
        return text.encode(errors="replace").replace(codecs.BOM_UTF8, b"")

    for piece in _at_line_ends(pieces, sheet) if by_line or codec == "utf-8" else pieces:
        if codec == "utf-8" and piece.isascii():
            yield piece
        elif by_line:
            yield encoded("".join(own.decode(codec, errors) for own in piece.splitlines(True)))
        else:
            yield encoded(decoder.decode(piece))
    if rest := decoder.decode(b"", final=True):
        yield encoded(rest)


def _mended(text: str, encoding: str, errors: str, sheet: Sheet) -> str:
    """By default, a stray byte is Western."""
    if not text.isascii() and re.search("[\udc80-\udcff\ufffd]", text):
        how = "marked as unreadable" if errors == "replace" else "read as cp1252"
        sheet.note(
            f"some characters are not {encoding}, and are {how}. For differential privacy the "
            f"encoding is not guessed from the rows, so {sheet.setting(_SETTING)}."
        )
        text = text.translate(_WESTERN)
    return text


def _announced(content: bytes) -> str:
    """What a byte-order mark or the first letter shows, or else the default."""
    return next((name for name, start in _STARTS.items() if re.match(start, content)), "utf-8")


def _guessed(raw: Callable[[], Iterator[bytes]], announced: str, sheet: Sheet) -> str:
    """The ``announced`` encoding if the text is valid in it, or else chardet's guess.

    chardet knows prose and weighs 16 kB, so it gets the words of the lines with accents, each once.
    """
    with suppress(UnicodeDecodeError):
        if not all(piece.isascii() for piece in raw()):
            deque(codecs.iterdecode(raw(), announced), maxlen=0)
        return announced
    pieces = (piece for piece in _at_line_ends(raw(), sheet) if not piece.isascii())
    lines = islice((line for p in pieces for line in io.BytesIO(p) if not line.isascii()), 2000)
    found = (word for line in lines for word in re.findall(rb"[\0-\x08\x40-\xff]+", line))
    words = b",".join(dict.fromkeys(found)) + b","
    guesses = chardet.detect_all(
        words, ignore_threshold=True, include_encodings=_CANDIDATES, compat_names=False
    )
    best = max(guesses, key=lambda g: g["confidence"] + _WESTERN_LEAD * (g["encoding"] == "cp1252"))
    return best["encoding"] or announced
