"""From a file's bytes to UTF-8 text: compression, byte-order marks and older encodings."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from typing import IO

from fedvrl.errors import InputError
from fedvrl.tables.io.sheet import MAX_BYTES, Sheet, listing

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODE_PAGES = [
    *(f"cp{page}" for page in (1252, 1250, 1251, 1253, 1254, 1255, 1256, 1257, 932, 949, 950, 850)),
    *("gb18030", "mac_roman"),
]
_CHUNK = 2**24


def too_large(sheet: Sheet) -> InputError:
    return InputError(
        f"{sheet.name} holds more than {MAX_BYTES // 2**30} GiB, which is the limit for a table. "
        "Export fewer columns or rows, or save it as Parquet."
    )


def unpacked(content: bytes, sheet: Sheet) -> bytes:
    """The content of a gzip, bzip2, xz or single-file zip archive; anything else as it is."""
    source = io.BytesIO(content)
    stream: IO[bytes] | gzip.GzipFile
    try:
        if content.startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=source)
        elif re.match(rb"BZh\d1AY&SY", content):
            stream = bz2.BZ2File(source)
        elif content.startswith(b"\xfd7zXZ"):
            stream = lzma.LZMAFile(source)  # noqa: SIM115
        elif content.startswith(b"PK\x03\x04"):
            archive = zipfile.ZipFile(source)
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise too_large(sheet)
            if "[Content_Types].xml" in archive.namelist():
                return content
            stream = archive.open(_only_member(archive, sheet))
        else:
            return content
        result = io.BytesIO()
        while chunk := stream.read(_CHUNK):
            if result.write(chunk) and result.tell() > MAX_BYTES:
                raise too_large(sheet)
        return result.getvalue()
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile):
        raise InputError(
            f"{sheet.name} is damaged, cut short or locked with a password. Copy or save it again."
        ) from None


def _only_member(archive: zipfile.ZipFile, sheet: Sheet) -> str:
    names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX|\.DS_Store$", n)]
    if "content.xml" in names or any(name.endswith(".iwa") for name in names):
        raise InputError(f"{sheet.name} is in a format that is not read. Save it as .xlsx or CSV.")
    if len(names) != 1:
        raise InputError(f"{sheet.name} holds {listing(names) or 'nothing'}. Unpack the table.")
    return names[0]


def as_utf8(content: bytes, sheet: Sheet) -> bytes:
    """The text as UTF-8, without a byte-order mark and with line feeds for line ends."""
    encoding = sheet.layout.encoding or _announced(content)
    if encoding:
        try:
            content = content.decode(encoding).encode()
        except (LookupError, UnicodeError):
            remedy = "Correct the study's encoding" if sheet.layout.encoding else "Save it again"
            raise InputError(f"{sheet.name} cannot be read as {encoding} text. {remedy}.") from None
    elif len(re.findall(rb"[\x00-\x08\x0e-\x19]", head := content[:4096])) > max(8, len(head) / 20):
        raise InputError(f"{sheet.name} is not a table. Save it as CSV, Excel or Parquet.")
    elif not content.isascii():
        try:
            content.decode()
        except UnicodeDecodeError:
            content = _guessed(content, sheet).encode()
    content = content.replace(codecs.BOM_UTF8, b"")  # files joined end to end have several
    if b"\r" in content:
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.rstrip(b"\x00\x1a")


def _announced(content: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    head = content[:4096]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 6 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _guessed(content: bytes, sheet: Sheet) -> str:
    """Text that is not UTF-8. A detector is unsure on names, so Western European is preferred."""
    from charset_normalizer import from_bytes

    lines = []
    for line in io.BytesIO(content):
        if not line.isascii():
            lines.append(line)
            if len(lines) == 2000:
                break
    if sum(map(_is_utf8, lines)) > len(lines) / 4:
        sheet.note("the file mixes UTF-8 with another encoding, which is read as Windows-1252.")
        return "".join(
            line.decode() if _is_utf8(line) else line.decode("cp1252", errors="replace")
            for line in io.BytesIO(content)
        )
    encoding = "cp1252"
    sample = b"".join(lines)
    if not _looks_western(sample):
        best = from_bytes(sample, cp_isolation=_CODE_PAGES, threshold=0.5).best()
        encoding = best.encoding if best else encoding
    text = content.decode(encoding, errors="replace")
    word = re.search(r"\w{0,20}[^\x00-\x7f]\w{0,20}", lines[0].decode(encoding, errors="replace"))
    remedy = sheet.setting('encoding = "cp1250" (or the right one)')
    sheet.note(
        f"not UTF-8, so read as {encoding}, which gives {listing([word[0] if word else ''])}. "
        f"If that is wrong, {remedy}."
    )
    return text


def _is_utf8(line: bytes) -> bool:
    return line.decode(errors="ignore").encode() == line


def _looks_western(sample: bytes) -> bool:
    """In Windows-1252 text, accents come singly, and no sign stands inside a word."""
    text = sample.decode("cp1252", errors="replace")
    odd = re.findall(
        r"[^\x00-\x7f]{3}|\ufffd|[a-z][À-ÞŽŠŸ]|[A-Za-z][\xa1-\xac\xaf-\xb3\xb5\xb6\xb8-\xbe"
        r"\u0192\u02c6\u02dc\u201a\u201e\u2020\u2021\u2030][A-Za-z]",
        text,
    )
    return len(odd) <= len(re.findall(r"[^\x00-\x7f]+", text)) / 20
