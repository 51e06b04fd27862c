"""A program's output: bounded while it is read, then made into plain text."""

import copy
import io
import re

from perdure.config.settings import Settings
from perdure.core import charsets

_MARGIN = 8192
"""Bytes that are kept beyond each cut, so that a secret across the cut is still recognised."""

_HIGH = bytes(range(128, 256))
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1b\x7f]")


class Capture:
    """Keeps the head and the tail of a stream, about `limit` bytes in all."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._capacity = limit // 2 + _MARGIN
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    @property
    def truncated(self) -> bool:
        return self._size > self._limit

    @property
    def size(self) -> int:
        return self._size

    def last_line(self) -> str:
        return self._tail[-1000:].rstrip().rpartition(b"\n")[2].decode(errors="replace")

    def copy(self) -> "Capture":
        """Returns a copy for another thread to read while this one grows."""
        return copy.deepcopy(self)

    def add(self, data: bytes) -> None:
        self._size += len(data)
        self._head += data[: self._capacity - len(self._head)]
        self._tail += data
        del self._tail[: -2 * self._capacity]

    def text(self, settings: Settings) -> str:
        encoding, doubt = self._encoding(settings)
        if encoding.name == "utf-8" and _is_binary(self._head) and _is_binary(self._tail):
            return f"[{self._size:,} bytes of binary output]"
        if not self.truncated:
            return _plain(encoding.decode(bytes(self._tail))) + doubt
        mask, half = settings.masker().text, self._limit // 2
        head = mask(encoding.decode(bytes(self._head)))
        tail = mask(encoding.decode(bytes(self._tail[-self._capacity :])))
        if self._size > self._capacity:
            head, tail = head[:-_MARGIN], tail[_MARGIN:]
        head, tail = head[:half], tail[-half:]
        if (end := head.rfind("\n")) > len(head) // 2:
            head = head[:end]
        if 0 <= (start := tail.find("\n")) < len(tail) // 2:
            tail = tail[start + 1 :]
        note = f"[… the middle of {self._size:,} bytes of output is left out …]"
        return f"{_plain(head)}\n{note}\n{_plain(tail)}{doubt}"

    def _encoding(self, settings: Settings) -> tuple[charsets.Encoding, str]:
        """Returns the output's encoding, and a note to append if that is unknown."""
        kept = self._tail
        if self.truncated:  # Either cut may lie inside a character.
            kept = self._head.rstrip(_HIGH) + self._tail[-self._capacity :].lstrip(_HIGH)
        try:
            default = None if kept.isascii() else settings.config().encoding
            return charsets.identify(io.BytesIO(kept), None, default), ""
        except charsets.UnknownEncoding as why:
            fix = f"Pipe it through `iconv -f NAME -t utf-8`, with a name such as {why.examples}."
            return charsets.Encoding(), f"\n[This output {why}. {fix}]"
        except charsets.NotText:
            return charsets.Encoding(), ""


def _is_binary(data: bytearray) -> bool:
    sample = data[-4096:].decode(errors="replace")
    odd = sample.count("\ufffd") + len(_CONTROLS.findall(_ESCAPES.sub("", sample)))
    return "\0" in sample and len(sample) > 64 and odd > len(sample) * 0.4


def _plain(text: str) -> str:
    """Returns the text as a terminal leaves it: no colours, and a progress bar's last state."""
    text = _ESCAPES.sub("", text)
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return _CONTROLS.sub("\ufffd", text.replace("\a", "").replace("\b", ""))
