"""From a file as it was saved (gzipped, UTF-16, with a BOM, with CRLF) to plain text."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path

from interlock_topology.errors import InputError

MAX_FILE_BYTES = 256 * 2**20

_TOO_LARGE = f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB"
_CODE_FENCE = re.compile(r"^```\w*+[ \t]*+$", re.MULTILINE)  # copied along from a wiki
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "this is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "this is a spreadsheet; save it as CSV",
}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from None
    return decode(data)


def decode(data: bytes) -> str:
    if len(data) > MAX_FILE_BYTES:
        raise InputError(_TOO_LARGE)
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data)
    if message := _NOT_TEXT.get(data[:4]):
        raise InputError(message)
    text = _characters(data)
    if "\0" in text:
        raise InputError("this is not a text file")
    # Joined files have a BOM in the middle, pasted text has no-break spaces, DOS ends on ^Z.
    text = text.replace("\ufeff", "").replace("\u200b", "").replace("\xa0", " ").rstrip("\x1a")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return _CODE_FENCE.sub("", text) if "```" in text else text


def _gunzip(data: bytes) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the gzip data is damaged or cut short ({error})") from None
    if len(unpacked) > MAX_FILE_BYTES:
        raise InputError(f"{_TOO_LARGE} once unpacked")
    return unpacked


def _characters(data: bytes) -> str:
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), None)
    if encoding is None and data[:4].count(0) == 2:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise InputError(f"the {encoding} text is damaged at byte {error.start}") from None
        return data.decode("cp1252", errors="replace")
