"""The one place where bytes become text.

Text is read by its byte order mark, as UTF-8, or in the encoding that somebody named. Otherwise
chardet is asked, once, and the text is refused if its answer is ambiguous.
"""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, NamedTuple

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
_WIDE = ("utf-16-le", "utf-16-be")
_CANDIDATES = (
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
    *("koi8-r", "euc_jp", "iso2022_jp_2", "gb18030", "big5hkscs", *_WIDE),
)
_USUAL_NAMES = {
    **{f"cp{page}": f"windows-{page}" for page in (874, *range(1250, 1259))},
    "cp932": "shift_jis",
    "cp949": "euc-kr",
    "big5hkscs": "big5",
    "euc_jis_2004": "euc-jp",
}
_HEAD = 8192
_SAMPLE = 16_384
_NOT_PLAIN = re.compile(rb"[\x80-\xff]|\x1b\$")
"""A byte beyond ASCII, or the escape with which ISO-2022-JP leaves it."""
_CONTROL = re.compile(rb"[\x00-\x06\x0e-\x19]")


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

    `stated` is the label of this file's encoding, and `default` that of the files which cannot be
    identified. Both are for text that is not UTF-8.
    """
    stated, default = (_unless_utf8(label) for label in (stated, default))
    file.seek(0)
    head = file.read(_HEAD)
    for mark, name in _BOMS.items():
        if head.startswith(mark):
            return Encoding(name, mark)
    if b"\0" in head or (stated in _WIDE and _CONTROL.search(head)):
        if codec := stated if stated in _WIDE else _detect(head, _WIDE).codec:
            return Encoding(codec)
        raise NotText
    if _is_utf8(file, sample := _sample(file), stated):
        return Encoding()
    if stated and _decodes(file, stated):
        return Encoding(stated)
    found = _detect(sample, _CANDIDATES)
    given = stated or (None if found.is_sure else default)
    if not stated:
        codec = given or (None if found.is_ambiguous else found.codec)
        if codec and _decodes(file, codec):
            return Encoding(codec)
        if sample.isascii():
            return Encoding()
    raise NotText if found.is_sure and not found.codec else UnknownEncoding(found.codec, given)


def decode_labelled(data: bytes, label: str | None, default: str | None = None) -> str:
    """Text that came with a `charset`, as browsers read it. With none, it is read as a file.

    Raises NotText, and UnknownEncoding only if the label is missing or unknown.
    """
    from w3lib.encoding import to_unicode

    codec = codec_for(label) if label else None
    try:
        return decode(data, codec, default)
    except UnicodeError:
        if codec is None:
            raise
        return to_unicode(data, codec)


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


def _unless_utf8(label: str | None) -> str | None:
    codec = named(label) if label else None
    return None if codec in ("utf-8", "utf-8-sig") else codec


def _sample(file: IO[bytes]) -> bytes:
    """The lines that are not plain ASCII, however far into the file they are."""
    sample = b""
    file.seek(0)
    while len(sample) < _SAMPLE and (chunk := file.read(CHUNK) + file.readline(CHUNK)):
        end = 0
        while len(sample) < _SAMPLE and (found := _NOT_PLAIN.search(chunk, end)):
            start = max(chunk.rfind(b"\n", end, found.start()) + 1, found.start() - 80, end)
            end = min(chunk.find(b"\n", start) + 1 or len(chunk), start + _SAMPLE)
            sample += chunk[start:end]
    return sample


def _is_utf8(file: IO[bytes], sample: bytes, stated: str | None) -> bool:
    """Whether it is UTF-8. A little damage is allowed, as a log is often cut inside a character."""
    if sample.isascii():
        return not sample and stated in (None, *_WIDE)
    text = sample.decode(errors="replace")
    if stated and max(text) < "\u0800" and len(sample.decode(stated, "ignore")) == len(text):
        return False  # A few characters of GBK or the like can be valid UTF-8 as well.
    damaged = text.count("\ufffd") - sample.count("\ufffd".encode())
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return beyond_ascii >= 5 * damaged or _decodes(file, "utf-8")  # The sample may be what is cut.


class _Detected(NamedTuple):
    codec: str | None
    """None for binary data."""
    is_sure: bool
    is_ambiguous: bool
    """Whether chardet is unsure, and its second answer gives other text than its first."""


@lru_cache(maxsize=32)
def _detect(sample: bytes, candidates: tuple[str, ...]) -> _Detected:
    import chardet

    answers = chardet.detect_all(
        sample, True, include_encodings=candidates, compat_names=False, no_match_encoding=None
    )
    is_sure = answers[0]["confidence"] > chardet.MINIMUM_THRESHOLD
    texts = {sample.decode(each["encoding"] or "ascii", "replace") for each in answers[:2]}
    return _Detected(answers[0]["encoding"], is_sure, not is_sure and len(texts) > 1)


def _decodes(file: IO[bytes], codec: str) -> bool:
    try:
        for _ in Encoding(codec).pieces(file, "strict"):
            pass
    except UnicodeError:
        return False
    return True
