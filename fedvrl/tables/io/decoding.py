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

_ENCODINGS = [
    *("utf-8", "utf-8-sig", "gb18030", "big5", "mac_roman"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
    *(f"cp{page}" for page in (*range(1250, 1258), 850, 932, 949)),
]
_STREAMS = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}
_MARKS = {"\ufeff".encode(f"utf-{n}-{end}"): f"utf-{n}" for n in (32, 16) for end in ("le", "be")}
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
    encoding = sheet.layout.encoding or (_announced if sheet.per_cell else _detected)(content)
    if encoding is None:
        raise InputError(f"{sheet.name} is not a table. Save it as CSV, Excel or Parquet.")
    try:
        text = (_decoded_by_line if sheet.per_cell else _decoded)(content, encoding, sheet)
    except (LookupError, UnicodeError):
        raise InputError(
            f"{sheet.name} cannot be read as {encoding} text. Save it again as UTF-8, or "
            f"{sheet.setting(_SETTING)}."
        ) from None
    content = text.encode(errors="replace").replace(codecs.BOM_UTF8, b"")
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.rstrip(b"\x00\x1a")


def _decoded(content: bytes, encoding: str, sheet: Sheet) -> str:
    if not sheet.layout.encoding and encoding != _announced(content):
        sheet.pinned["encoding"] = encoding
    if sheet.layout.encoding or encoding.startswith("utf"):
        return content.decode(encoding)
    # Exports of two systems get joined end to end. Then the lines in UTF-8 stay so.
    lines = content.splitlines(keepends=True)
    joined = sum(not line.isascii() and _is_utf8(line) for line in lines)
    mixed = 3 * joined > sum(not _is_utf8(line) for line in lines)
    text = "".join(x.decode("utf-8" if mixed and _is_utf8(x) else encoding) for x in lines)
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
    unmarked = {0: "utf-16-be", 1: "utf-16-le"}.get(content.find(0, 0, 2), "utf-8")
    return next((name for mark, name in _MARKS.items() if content.startswith(mark)), unmarked)


def _detected(content: bytes) -> str | None:
    """chardet knows prose and weighs 16 kB of it, so it gets the table's words, each once."""
    sample = content[:4096]
    if b"\x00" not in sample.rstrip(b"\x00"):  # UTF-16 and UTF-32 cannot be cut into words
        if _is_utf8(content):
            return "utf-8"
        lines = content.splitlines()
        telling = islice((line for line in lines if not _is_utf8(line)), 2000)
        text = b" ".join([*telling, *filter(bytes.isascii, lines[:1000])])
        sample = b",".join([*dict.fromkeys(re.findall(rb"[\x40-\xff]+", text)), b""])
    ranked = chardet.detect_all(sample, True, include_encodings=_ENCODINGS, compat_names=False)
    # A few accents fit several code pages alike. The commonest wins a tie, or a faint lead.
    fits = {result["encoding"]: result["confidence"] for result in ranked}
    found = ranked[0]["encoding"]
    if "cp1252" in fits and fits[found] < max(fits["cp1252"] + 0.001, 0.04):
        return "cp1252"
    # It takes digits in UTF-16 for no text, or reversed for Chinese. Their zeros tell.
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if found in ("utf-16-le", "utf-16-be") or (not found and abs(even - odd) > len(sample) / 6):
        return "utf-16-be" if even > odd else "utf-16-le"
    return found


def _is_utf8(text: bytes) -> bool:
    return text.isascii() or text.decode(errors="ignore").encode() == text
