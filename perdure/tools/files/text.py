"""Text files as people really save them, decoded so that they can be written back unchanged."""

import io
from dataclasses import dataclass

from perdure.core import charsets
from perdure.core.charsets import UNKNOWN, Encoding, NotText, UnknownEncoding

LARGEST_SHOWN = 200_000
"""Bytes of a changed file that are kept with the run's record."""


@dataclass(frozen=True)
class TextFile:
    raw: str
    """With the line ends that the file has."""
    encoding: Encoding
    doubt: UnknownEncoding | None = None
    """If set, only the ASCII in `raw` is text. The other bytes stand there as surrogates."""

    @property
    def newline(self) -> str:
        """The line end that most lines have."""
        if "\n" not in self.raw:
            return "\r" if "\r" in self.raw else "\n"
        return "\r\n" if self.raw.count("\r\n") * 2 > self.raw.count("\n") else "\n"

    @property
    def text(self) -> str:
        """With `\\n` line ends, and with `\\xNN` for each byte that is in doubt."""
        raw = UNKNOWN.decode(self.encode(self.raw), "backslashreplace") if self.doubt else self.raw
        return raw.replace("\r\n" if "\n" in raw else "\r", "\n")

    def encode(self, raw: str) -> bytes:
        """`raw` saved as this file is. Raises UnicodeEncodeError."""
        return self.encoding.encode(raw)

    def encode_over(self, old: bytes, raw: str) -> bytes:
        """Like `encode`, but unchanged lines keep their bytes: a character can have two codes."""
        if self.encode(self.raw) == old:
            return self.encode(raw)
        stored = dict(zip(self.raw.split("\n"), old.split(b"\n"), strict=False))
        return b"\n".join(stored.get(line) or self.encode(line) for line in raw.split("\n"))


def decode(data: bytes, stated: str | None = None, default: str | None = None) -> TextFile | None:
    """None if the data is binary. The encodings are those of `charsets.identify`."""
    doubt = None
    try:
        encoding = charsets.identify(io.BytesIO(data), stated, default)
    except UnknownEncoding as why:
        encoding, doubt = UNKNOWN, why
    except NotText:
        return None
    try:
        return TextFile(encoding.decode(data, encoding.errors), encoding, doubt)
    except UnicodeDecodeError:  # Half a unit of UTF-16.
        return None


def shown(data: bytes, stated: str | None = None) -> str | None:
    """The text for a run's record, unless it is binary or too large."""
    document = decode(data, stated) if len(data) <= LARGEST_SHOWN else None
    return document.text if document else None
