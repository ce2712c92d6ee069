"""From a file's bytes to UTF-8 text: archives, encodings and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from contextlib import suppress
from itertools import islice
from typing import IO

import chardet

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


def unpacked(content: bytes, sheet: Sheet) -> bytes:
    """The content of a gzip, bzip2, xz or single-file zip archive; anything else as it is.

    The size is found before anything is kept, so an archive past the limit takes no memory.
    """
    try:
        if (stream := _opened(content, sheet)) is None:
            return content
        while stream.read(_CHUNK):
            if stream.tell() > MAX_BYTES:
                raise too_large(sheet)
        size = stream.tell()
        stream.seek(0)
        content = stream.read(size)
        if _opened(content, sheet):  # also measures a workbook that was packed once more
            raise InputError(f"{sheet.name} holds another archive. Unpack the table.")
        return content
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile):
        raise InputError(
            f"{sheet.name} is damaged, cut short or locked with a password. Copy or save it again."
        ) from None


def _opened(content: bytes, sheet: Sheet) -> IO[bytes] | None:
    """The packed table as a stream. A workbook is a zip archive too, and is only measured."""
    if not content.startswith(b"PK\x03\x04"):
        opener = next((o for mark, o in _STREAMS.items() if re.match(mark, content)), None)
        return opener and opener(io.BytesIO(content))  # type: ignore[operator]
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise too_large(sheet)  # zipfile gives no more of a member than this size
    names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX|\.DS_Store$", n)]
    if "[Content_Types].xml" in names:
        return None
    if "content.xml" in names or any(name.endswith(".iwa") for name in names):
        raise InputError(f"{sheet.name} is in a format that is not read. Save it as .xlsx or CSV.")
    if len(names) != 1:
        raise InputError(f"{sheet.name} holds {listing(names) or 'nothing'}. Unpack the table.")
    return archive.open(names[0])


def as_utf8(content: bytes, sheet: Sheet) -> bytes:
    """The text as UTF-8, without a byte-order mark and with line feeds for line ends."""
    encoding = sheet.layout.encoding or (_announced if sheet.per_cell else _guessed)(content)
    try:
        if not (encoding == "utf-8" and content.isascii()):
            text = (_decoded_by_line if sheet.per_cell else _decoded)(content, encoding, sheet)
            content = text.encode(errors="replace").replace(codecs.BOM_UTF8, b"")
    except (LookupError, UnicodeError):
        raise InputError(
            f"{sheet.name} cannot be read as {encoding} text, or is not a table. Save it as CSV in "
            f"UTF-8, or {sheet.setting(_SETTING)}."
        ) from None
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.rstrip(b"\x00\x1a")


def _decoded(content: bytes, encoding: str, sheet: Sheet) -> str:
    """The text, with a note that shows some of its words if the encoding is a guess."""
    text = content.decode(encoding)
    if not (sheet.layout.encoding or encoding.startswith("utf")):
        sheet.pinned["encoding"] = encoding
        words = islice(re.finditer(r"\w{0,20}[^\x00-\x7f]\w{0,20}", text), 100)
        shown = listing(dict.fromkeys(word[0] for word in words))
        sheet.note(f"read as {encoding}, which gives {shown}. If wrong, {sheet.setting(_SETTING)}.")
    return text


def _decoded_by_line(content: bytes, encoding: str, sheet: Sheet) -> str:
    """No byte stops the reading or reaches another line. By default, a stray one is Western."""
    is_wide = len("\n\n".encode(encoding)) - len("\n".encode(encoding)) > 1
    lines = [content] if is_wide else content.splitlines(keepends=True)
    errors = "replace" if is_wide or sheet.layout.encoding else "surrogateescape"
    text = "".join(line.decode(encoding, errors) for line in lines)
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


def _guessed(content: bytes) -> str:
    """The announced encoding if the text is valid in it, or else chardet's guess.

    chardet knows prose and weighs 16 kB, so it gets the words of the lines with accents, each once.
    """
    announced = _announced(content)
    with suppress(UnicodeDecodeError):
        if content.isascii() or content.decode(announced):
            return announced
    lines = b"".join(islice((line for line in io.BytesIO(content) if not line.isascii()), 2000))
    words = b",".join(dict.fromkeys(re.findall(rb"[\0-\x08\x40-\xff]+", lines))) + b","
    guesses = chardet.detect_all(
        words, ignore_threshold=True, include_encodings=_CANDIDATES, compat_names=False
    )
    best = max(guesses, key=lambda g: g["confidence"] + _WESTERN_LEAD * (g["encoding"] == "cp1252"))
    return best["encoding"] or announced
