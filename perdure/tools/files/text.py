"""Text files as people really save them, decoded so that they can be written back unchanged."""

import io
from dataclasses import dataclass

from perdure.core import charsets
from perdure.core.charsets import UNKNOWN, Encoding, NotText, UnknownEncoding

LARGEST_SHOWN = 200_000
"""The largest changed file, in bytes, whose text is kept with the run's record."""


@dataclass(frozen=True)
class TextFile:
    raw: str
    """The text with the file's own line ends."""
    encoding: Encoding
    doubt: UnknownEncoding | None = None
    """Set if the encoding is unknown.

    Only the ASCII in `raw` is then text, and the other bytes are surrogates.
    """

    @property
    def newline(self) -> str:
        """The line end that most lines have."""
        if "\n" not in self.raw:
            return "\r" if "\r" in self.raw else "\n"
        return "\r\n" if self.raw.count("\r\n") * 2 > self.raw.count("\n") else "\n"

    @property
    def text(self) -> str:
        r"""The text with `\n` line ends, and with `\xNN` for each byte of an unknown encoding."""
        raw = UNKNOWN.decode(self.encode(self.raw), "backslashreplace") if self.doubt else self.raw
        return raw.replace("\r\n" if "\n" in raw else "\r", "\n")

    def encode(self, raw: str) -> bytes:
        """Encodes `raw` in this file's encoding. Raises UnicodeEncodeError."""
        return self.encoding.encode(raw)

    def encode_over(self, old: bytes, raw: str) -> bytes:
        """Like `encode`, but unchanged lines keep their bytes: a character can have two codes."""
        if self.encode(self.raw) == old:
            return self.encode(raw)
        stored = dict(zip(self.raw.split("\n"), old.split(b"\n"), strict=False))
        return b"\n".join(stored.get(line) or self.encode(line) for line in raw.split("\n"))


def decode(data: bytes, stated: str | None = None, default: str | None = None) -> TextFile | None:
    """Decodes a file, or returns None if it is binary.

    `stated` and `default` are encodings, as for `charsets.identify`.
    """
    doubt = None
    try:
        encoding = charsets.identify(io.BytesIO(data), stated, default)
    except UnknownEncoding as why:
        encoding, doubt = UNKNOWN, why
    except NotText:
        return None
    try:
        return TextFile(encoding.decode(data, encoding.errors), encoding, doubt)
    except UnicodeDecodeError:  # For example, UTF-16 that ends in half a code unit.
        return None


def shown(data: bytes, stated: str | None = None) -> str | None:
    """Returns the text for a run's record, unless it is binary or too large."""
    document = decode(data, stated) if len(data) <= LARGEST_SHOWN else None
    return document.text if document else None
