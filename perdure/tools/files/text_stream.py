"""A file's text as a model may see it, a piece at a time, so that it is never held whole."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

from perdure.core.charsets import UNKNOWN, Encoding
from perdure.core.key_shapes import KeyMatch
from perdure.core.masking import Masker, replace_spans, storable
from perdure.tools.backends.folders import remote_folder
from perdure.tools.base import ToolEnvironment
from perdure.tools.sensitive import access, values

PIECE = 256 * 1024
"""The characters in one piece."""
_AHEAD = 64 * 1024
"""Characters that are read beyond each cut, so that a secret across it is still recognised."""
_AROUND = 512
"""Characters on either side of a key that tell whether it is one, and where it ends."""


def masked(
    tool_env: ToolEnvironment, masker: Masker, file: IO[bytes], encoding: Encoding, name: str | None
) -> Iterator[str]:
    r"""Yields the file's text in pieces, with secrets masked and with `\n` line ends.

    `name` is the file's name, or None if it is known to hold no credentials.
    """
    errors = "backslashreplace" if encoding == UNKNOWN else "replace"
    text, done, size = "", 0, PIECE
    if name and (remote_folder(tool_env) or access.is_guarded(tool_env, name)):
        size = values.LARGEST  # A credential file is parsed, which needs its start in one piece.
    for piece in chain(_with_plain_line_ends(encoding.pieces(file, errors)), [None]):
        text += piece or ""
        if piece is not None and len(text) < size + _AHEAD:
            continue
        cut, spans = len(text) - _AHEAD * (piece is not None), []
        found = access.spans(tool_env, name, text) if name else masker.spans(text)
        for start, end, kind in sorted(found, key=lambda span: span.start):
            if start < cut and end > done:
                spans.append(KeyMatch(max(start - done, 0), end - done, kind))
                cut = max(cut, end)
        if piece is not None and cut > len(text) - _AROUND:  # A secret may continue past the cut.
            size *= 2
            continue
        yield storable(replace_spans(text[done:cut], spans))
        text, done, size, name = text[cut - _AROUND :], _AROUND, PIECE, None


def _with_plain_line_ends(pieces: Iterable[str]) -> Iterator[str]:
    r"""Converts line ends to `\n`.

    A lone CR ends a line only in a file that starts with no other line ends.
    """
    held, has_cr_ends = "", None
    for piece in pieces:
        piece, held = (held + piece).removesuffix("\r"), "\r" * piece.endswith("\r")
        if has_cr_ends is None and ("\n" in piece or "\r" in piece):
            has_cr_ends = "\n" not in piece
        piece = piece.replace("\r\n", "\n")
        yield piece.replace("\r", "\n") if has_cr_ends else piece
    yield held if has_cr_ends is False else held.replace("\r", "\n")
