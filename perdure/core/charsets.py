"""The one place where bytes become text.

A file is read by its byte order mark, or as UTF-8, or in the encoding that someone named or that
chardet identifies. What comes with a label, such as a page or a mail, is read as browsers read it.
"""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import IO

from perdure.core.errors import UsageError

CHUNK = 128 * 1024
"""Bytes of a file that are decoded at a time."""

_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # Before UTF-16, whose mark it starts with.
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_WESTERN = "cp1252"
_WIDE = ("utf-16-le", "utf-16-be")
_LEGACY = (
    *(_WESTERN, "cp1250", "cp1251", "cp1254", "cp1257", "koi8-r"),
    *("cp932", "euc_jp", "gb18030", "big5hkscs", "cp949"),
)
_IN_RUNS = ("cp1253", "cp1255", "cp1256", "cp874")
"""The code pages of Greek, Hebrew, Arabic and Thai, tried only if non-ASCII bytes come in runs.

A lone one is far likelier to be an accent or a euro sign.
"""
_USUAL_NAMES = {
    **{f"cp{page}": f"windows-{page}" for page in (874, *range(1250, 1259))},
    "cp932": "shift_jis",
    "cp949": "euc-kr",
    "big5hkscs": "big5",
    "euc_jis_2004": "euc-jp",
}
_CONFIDENT = 0.2
"""Below this, chardet's answer is often wrong. `benchmarks/legacy_text.py` measures it."""
_HEAD = 8192
_SAMPLE = 16_384
_CONTROLS = re.compile(rb"[\x00-\x06\x0e-\x19\x1c-\x1f]")
_ASCII = bytes(range(128))
_RUN = re.compile(rb"[\x80-\xff]{2}")
_TURKISH = re.compile(rb"[\xd0\xdd\xde\xf0\xfd\xfe]")
"""The only letters in which Windows-1254 differs from 1252, and too few for chardet to notice."""
_ISO_2022 = b"\x1b$B"


class NotText(UnicodeError):
    """The data is binary."""


class UnknownEncoding(UnicodeError):
    """The data is text, in an encoding that cannot be identified. The message completes "It …"."""

    def __init__(self, likely: str | None, tried: str | None = None) -> None:
        self.likely = usual_name(likely) if likely else None
        detail = "and its encoding cannot be told for sure"
        if tried:
            detail = f"and its encoding is not {usual_name(tried)} either"
        super().__init__(f"is not UTF-8, {detail}")

    @property
    def examples(self) -> str:
        return " or ".join(dict.fromkeys([self.likely or "shift_jis", "windows-1252"]))

    @property
    def fix(self) -> str:
        """Advice for data that is read with the `encoding` setting. It has no full stop."""
        setting = "`perdure config set encoding NAME`"
        return f"Save it as UTF-8, or name its encoding, such as {self.examples}, with {setting}"


@dataclass(frozen=True)
class Encoding:
    name: str = "utf-8"
    """Python's name for it."""
    mark: bytes = b""
    is_guess: bool = False
    """Whether Windows-1252 was assumed, from too little text to be sure."""

    @classmethod
    def for_new_file(cls, codec: str) -> "Encoding":
        marks = {name: mark for mark, name in _BOMS.items() if name != "utf-8"}
        return cls(codec, marks.get(codec, b""))

    @property
    def errors(self) -> str:
        """The handler with which damaged text is written back as it was."""
        return "surrogatepass" if self.name.startswith(("utf-16", "utf-32")) else "surrogateescape"

    def decode(self, data: bytes, errors: str = "replace") -> str:
        return data.removeprefix(self.mark).decode(self.name, errors)

    def encode(self, text: str) -> bytes:
        """Encodes the text, with the byte order mark if there is one. Raises UnicodeEncodeError."""
        return self.mark + text.encode(self.name, self.errors)

    def pieces(self, file: IO[bytes], errors: str = "replace") -> Iterator[str]:
        """The file's text, a chunk at a time."""
        return codecs.iterdecode(chunks(file, len(self.mark)), self.name, errors)


UNKNOWN = Encoding("ascii")
"""For an unknown encoding: reads the ASCII part, and writes the other bytes back unchanged."""


def codec_for(label: str) -> str | None:
    """Python's name for what a label means to browsers (WHATWG), or for a rarer code page."""
    from w3lib.encoding import resolve_encoding

    if not (label := label.strip()).isascii():
        return None
    if name := resolve_encoding(label):
        return None if name in ("replacement", "x-user-defined") else name
    try:
        name = codecs.lookup(label).name
    except (LookupError, ValueError):
        return None
    return (
        name
        if re.fullmatch(r"cp\d+|utf-(7|8-sig|32.*)|(euc|iso2022|shift|mac)[_-].+", name)
        else None
    )


def named(label: str) -> str:
    """The codec for a label that a person or a model typed. Raises UsageError if there is none."""
    if codec := codec_for(label):
        return codec
    fix = "Write a name such as `shift_jis`, `gbk` or `windows-1251`."
    raise UsageError(f"`{label[:50]}` is not an encoding.", fix)


def usual_name(codec: str) -> str:
    return _USUAL_NAMES.get(codec, codec)


def chunks(file: IO[bytes], start: int = 0) -> Iterator[bytes]:
    file.seek(start)
    while chunk := file.read(CHUNK):
        yield chunk


def decode(data: bytes, stated: str | None = None, default: str | None = None) -> str:
    """The text of a file, with the line ends that it has. See `identify`."""
    encoding = identify(io.BytesIO(data), stated, default)
    try:
        return encoding.decode(data, "replace" if encoding.name == "utf-8" else "strict")
    except UnicodeDecodeError:
        raise NotText from None


def identify(file: IO[bytes], stated: str | None = None, default: str | None = None) -> Encoding:
    """A file's encoding, in constant memory. Raises NotText or UnknownEncoding.

    Unicode is read as what it is. For other text, `stated` is the label of this file's encoding,
    and `default` that of the files which cannot be identified.
    """
    stated, default = (
        named(label).removesuffix("-sig") if label else None for label in (stated, default)
    )
    file.seek(0)
    head = file.read(_HEAD)
    for mark, name in _BOMS.items():
        if head.startswith(mark):
            return Encoding(name, mark)
    if b"\0" in head or (stated in _WIDE and _CONTROLS.search(head)):
        if wide := stated if stated in _WIDE else _ranked(head, _WIDE)[0][0]:
            return Encoding(wide)
        raise NotText
    valid, invalid = _count_utf8(file)
    if not (valid or invalid):
        stated = None if stated in _WIDE else stated
        is_iso_2022 = any(_ISO_2022 in chunk for chunk in chunks(file))
        return Encoding(stated or ("iso2022_jp_2" if is_iso_2022 else "utf-8"))
    if invalid and len(_CONTROLS.findall(head)) > len(head) * 0.02:
        raise NotText
    if _is_utf8(file, valid, invalid, stated):
        return Encoding()
    stated, default = (None if name == "utf-8" else name for name in (stated, default))
    sample = _sample(file)
    ranked = _ranked(sample, _LEGACY + _IN_RUNS * bool(_RUN.search(sample)))
    likely, confidence = ranked[0]
    chosen = stated or (likely if confidence >= _CONFIDENT else default)
    found = Encoding(chosen or _WESTERN, is_guess=not chosen)
    if (chosen or (not valid and _is_western(sample, ranked))) and _decodes(file, found):
        return found
    raise UnknownEncoding(likely, chosen if chosen in (stated, default) else None)


def decode_labelled(data: bytes, label: str | None, default: str | None = None) -> str:
    """Text that came with a `charset`, as browsers read it. With none, it is read as a file.

    Raises NotText, and UnknownEncoding only if the label is missing or unknown.
    """
    from w3lib.encoding import to_unicode

    codec = codec_for(label) if label else None
    if codec is None or data.startswith(tuple(_BOMS)):
        return decode(data, None, default)
    text = to_unicode(data, codec)
    # Servers put their default label on everything. Other text is seldom valid UTF-8 by chance.
    if codec == "utf-8" and "\ufffd" in text:
        with suppress(UnknownEncoding):
            return decode(data, None, default)
    file = io.BytesIO(data)
    return data.decode(errors="replace") if _is_utf8(file, *_count_utf8(file), codec) else text


def readable(data: bytes, label: str | None = None, default: str | None = None) -> str:
    """Like `decode_labelled`, but it never fails. What cannot be read becomes U+FFFD."""
    try:
        return decode_labelled(data, label, default)
    except UnicodeError:
        return data.decode(errors="replace")


def label_of(content_type: str, body: bytes) -> str | None:
    """The encoding that a `Content-Type` names, or else a `<meta>` or an XML declaration."""
    from email.message import Message

    from w3lib.encoding import html_body_declared_encoding

    header = Message()
    header["content-type"] = content_type
    if (label := header.get_content_charset()) and codec_for(label := label.strip("'")):
        return label
    # Browsers pass over `<meta content="…; charset=…">` with no `http-equiv`, but it is meant.
    start = (
        body[:65536].lstrip().replace(b"<meta content", b"<meta http-equiv=content-type content")
    )
    is_markup = start.startswith(b"<") or "html" in content_type.lower()
    return html_body_declared_encoding(start) if is_markup else None


@lru_cache(maxsize=32)
def _ranked(sample: bytes, candidates: tuple[str, ...]) -> list[tuple[str | None, float]]:
    """Encodings with chardet's confidence in each, the likeliest first."""
    import chardet

    found = chardet.detect_all(
        sample, True, include_encodings=candidates, compat_names=False, no_match_encoding=None
    )
    return [(each["encoding"], each["confidence"]) for each in found]


def _is_western(sample: bytes, ranked: list[tuple[str | None, float]]) -> bool:
    """Whether it is Windows-1252. A near-best score counts, as few accents leave chardet unsure."""
    best = (name for name, score in ranked if name and score >= 0.8 * ranked[0][1])
    readings = [sample.decode(name, "replace") for name in best]
    return sample.decode(_WESTERN, "replace") in readings and not _TURKISH.search(sample)


def _is_utf8(file: IO[bytes], valid: int, invalid: int, stated: str | None) -> bool:
    """Whether it is UTF-8 whatever was stated. A log that was cut inside a character still is."""
    if not valid or valid < invalid * (1 if stated == "utf-8" else 4):
        return False
    if stated in (None, "utf-8", *_WIDE) or valid > 8:
        return True
    # A few characters of GBK or the like can be valid UTF-8 by chance, each of two bytes.
    text = (sample := _sample(file)).decode(errors="replace")
    return max(text) >= "\u0800" or len(sample.decode(stated, "replace")) != len(text)


def _count_utf8(file: IO[bytes]) -> tuple[int, int]:
    """How many characters beyond ASCII are valid UTF-8, and how many bytes are not."""
    valid = invalid = 0
    for piece in Encoding().pieces(file, "surrogateescape"):
        if not piece.isascii():
            bad = len(piece.encode(errors="replace")) - len(piece.encode(errors="ignore"))
            valid += len(piece) - len(piece.encode("ascii", "ignore")) - bad
            invalid += bad
    return valid, invalid


def _sample(file: IO[bytes]) -> bytes:
    """The lines that are not ASCII, however far into the file they are."""
    sample = b""
    file.seek(0)
    while len(sample) < _SAMPLE and (chunk := file.read(CHUNK) + file.readline(CHUNK)):
        for line in (line for line in chunk.splitlines() if not line.isascii()):
            start = max(0, len(line) - len(line.lstrip(_ASCII)) - 80)
            sample += re.sub(rb"[\x00-\x1f]", b" ", line[start : start + _SAMPLE]) + b"\n"
            if len(sample) >= _SAMPLE:
                break
    return sample[:_SAMPLE]


def _decodes(file: IO[bytes], encoding: Encoding) -> bool:
    try:
        for _ in encoding.pieces(file, "strict"):
            pass
    except UnicodeError:
        return False
    return True
