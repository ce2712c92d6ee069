"""From a file's bytes to UTF-8 text: archives, encodings and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from itertools import islice
from typing import IO

import chardet

from fedvrl.errors import InputError
from fedvrl.tables.io.sheet import MAX_BYTES, Sheet, listing, too_large

_CODE_PAGES = [
    "gb18030",
    "big5",
    "mac_roman",
    *(f"cp{n}" for n in (*range(1250, 1258), 850, 932, 949)),
]
_LEAST_CONFIDENCE = 0.06
"""A few accents fit several code pages alike, and are then taken for the commonest."""

_STREAMS = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}
_MARKS = {"\ufeff".encode(f"utf-{n}-{end}"): f"utf-{n}" for n in (32, 16) for end in ("le", "be")}
_WESTERN = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_SETTING = 'encoding = "cp1250" (or the right one)'
_CHUNK = 2**22
_HEAD = 4096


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
    stated, fixed = sheet.layout.encoding, _announced(content, 2)  # no row has a say in these
    encoding = stated or (fixed if sheet.per_cell else _announced(content, _HEAD))
    try:
        if sheet.per_cell:
            text = _decoded_by_line(content, encoding, sheet)
        elif stated or encoding != "utf-8":
            text = content.decode(encoding)
        else:
            encoding, text = _unannounced(content, sheet)
    except (LookupError, UnicodeError):
        raise InputError(
            f"{sheet.name} cannot be read as {encoding} text. Save it again as UTF-8, or "
            f"{sheet.setting(_SETTING)}."
        ) from None
    if not stated and encoding != fixed:
        sheet.pinned["encoding"] = encoding
    content = text.encode(errors="replace").replace(codecs.BOM_UTF8, b"")
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.rstrip(b"\x00\x1a")


def _unannounced(content: bytes, sheet: Sheet) -> tuple[str, str]:
    """The encoding and the text of a file that may be in UTF-8 or in a code page."""
    if len(re.findall(rb"[\x00-\x08\x0e-\x19]", head := content[:_HEAD])) > max(8, len(head) / 20):
        raise InputError(f"{sheet.name} is not a table. Save it as CSV, Excel or Parquet.")
    if _is_utf8(content):
        return "utf-8", content.decode()
    lines = list(islice((line for line in content.splitlines() if not line.isascii()), 2000))
    if sum(map(_is_utf8, lines)) > len(lines) / 4:  # the exports of two systems, end to end
        sheet.note("the file mixes UTF-8 with another encoding, which is read as cp1252.")
        return "utf-8", content.decode(errors="surrogateescape").translate(_WESTERN)
    # chardet knows prose and weighs 16 kB of it, so it gets the table's words, each once.
    words = b",".join([*dict.fromkeys(re.findall(rb"[\x40-\xff]+", b" ".join(lines))), b""])
    found = chardet.detect(words, include_encodings=_CODE_PAGES, compat_names=False)
    encoding = (found["confidence"] >= _LEAST_CONFIDENCE and found["encoding"]) or "cp1252"
    first = b" ".join(lines[:20]).decode(encoding, "ignore")
    shown = listing([*dict.fromkeys(re.findall(r"\w{0,20}[^\x00-\x7f]\w{0,20}", first))][:6])
    sheet.note(f"read as {encoding}, which gives {shown}. If wrong, {sheet.setting(_SETTING)}.")
    return encoding, content.decode(encoding, "replace")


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


def _announced(content: bytes, span: int) -> str:
    """What a byte-order mark shows, or the zeros among the first ``span`` bytes; else UTF-8."""
    head = content[:span]
    even, odd = head[::2].count(0), head[1::2].count(0)
    is_wide = max(even, odd) > max(min(len(head) / 6, 16), 10 * min(even, odd))
    unmarked = ("utf-16-be" if even > odd else "utf-16-le") if is_wide else "utf-8"
    return next((name for mark, name in _MARKS.items() if content.startswith(mark)), unmarked)


def _is_utf8(text: bytes) -> bool:
    return text.isascii() or text.decode(errors="ignore").encode() == text
