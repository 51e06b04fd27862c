"""Keeps secrets out of everything that is stored, shown or sent to a model."""

import json
import re
import threading
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from perdure.core import key_shapes
from perdure.core.key_shapes import KeyMatch

T = TypeVar("T")

SHORTEST_SECRET = 6
"""A shorter value is too likely to be an ordinary word or number."""

MASK = re.compile(r"\[secret:(\w+)\]")
"""What stands in place of a secret. The group is the variable's name, or the kind of key."""

# PostgreSQL refuses NUL in text, and a lone surrogate cannot be written as UTF-8.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

MOST_REMEMBERED = 64
"""How many of a connection's latest tokens are masked."""

_tokens: dict[tuple[str, str], list[str]] = {}
_token_names: dict[str, str] = {}
_remembering = threading.Lock()


def connection_label(name: str) -> str:
    return f"connection_{name}".replace("-", "_")


def remember(name: str, owner: str, tokens: Iterable[str]) -> None:
    """Makes every masker in this process mask these tokens, even one that was made before them."""
    global _token_names
    with _remembering:
        known = _tokens.get((name, owner), [])
        if new := [t for t in tokens if t not in known and len(t) >= SHORTEST_SECRET]:
            _tokens[name, owner] = [*known, *new][-MOST_REMEMBERED:]
            _token_names = {
                spelling: label
                for (label, _), values in _tokens.items()
                for value in values
                for spelling in _spellings(value)
            }


class Masker:
    def __init__(self, secrets: Iterable[tuple[str, str]] = (), *, shapes: bool = True) -> None:
        """`secrets` are names with their values. With `shapes`, well-known formats count too."""
        self._secrets, self._shapes = tuple(secrets), shapes
        self._names = {
            spelling: name
            for name, value in self._secrets
            if len(value) >= SHORTEST_SECRET
            for spelling in _spellings(value)
        }
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    @cached_property
    def known_only(self) -> "Masker":
        """A masker of known secrets only, for text that may rightly hold a key, such as a page's
        link.
        """
        return Masker(self._secrets, shapes=False)

    def adding(self, secrets: Iterable[tuple[str, str]]) -> "Masker":
        """A masker with more secrets. A value that this one already knows keeps its name."""
        return Masker((*secrets, *self._secrets), shapes=self._shapes)

    def knows(self, name: str) -> bool:
        """Whether a mask of this name stands for a known secret, and not only for a format."""
        return name in self._names.values() or name in _token_names.values()

    def text(self, text: str) -> str:
        """The text with secrets masked, and made fit to store."""
        return storable(replace_spans(text, self.spans(text)))

    def spans(self, text: str) -> list[KeyMatch]:
        """Where the secrets are, known ones first."""
        spans = []
        if any(secret in text for secret in self._names):
            spans = [
                KeyMatch(*each.span(), self._names[each[0]])
                for each in self._pattern.finditer(text)
            ]
        for token, name in _token_names.items():
            if token in text:
                spans += [KeyMatch(*m.span(), name) for m in re.finditer(re.escape(token), text)]
        return [*spans, *key_shapes.find(text)] if self._shapes else spans

    def data(self, value: T) -> T:
        """A JSON value with every string in it masked."""
        masked: Any = value
        if isinstance(value, str):
            masked = self.text(value)
        elif isinstance(value, dict):
            masked = {self.data(key): self.data(item) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            masked = [self.data(item) for item in value]
        return masked  # type: ignore[no-any-return]

    def split_stream(self, text: str) -> tuple[str, str]:
        """Splits unfinished text into a masked head, and a tail that may be a secret's start."""
        cut = key_shapes.start_of_unfinished(text) if self._shapes else len(text)
        for secret in (*self._names, *_token_names):
            start = max(0, len(text) - len(secret) + 1) - 1
            while (start := text.find(secret[0], start + 1, cut)) >= 0:
                if secret.startswith(text[start:]):
                    cut = start
        spans = self.spans(text)
        for span in sorted(spans, reverse=True):
            if span.start < cut < span.end:
                cut = span.start
        return storable(replace_spans(text[:cut], [s for s in spans if s.end <= cut])), text[cut:]


def replace_spans(text: str, spans: Iterable[KeyMatch], mask: str = "[secret:{}]") -> str:
    """Spans that overlap become one mask, with the name of the first."""
    pieces, done = [], 0
    for start, end, name in sorted(spans, key=lambda span: span.start):
        if start >= done:
            pieces += [text[done:start], mask.format(name)]
        done = max(done, end)
    return "".join([*pieces, text[done:]])


def storable(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def _spellings(value: str) -> set[str]:
    """A secret as it is, and as it looks inside a URL or a JSON string."""
    raw = value.encode(errors="replace")
    return {value, quote(raw, safe=""), quote_plus(raw), json.dumps(value)[1:-1]}
