"""Detects a streamed reply that repeats the same text without end."""

import re
import time

TEXT_LIMIT = 1_000
"""Characters of unbroken repetition that count as a loop, in an answer or in reasoning."""
ARGUMENTS_LIMIT = 3_000
"""The same in a tool call, where a file may well have many equal lines."""
RETRY_FACTOR = 6
"""How much more is allowed after two loops in a row, since the model may mean the repetition."""

_FEWEST_REPEATS = 4
_LONGEST_PERIOD = 4_000
_SAMPLE = 200
"""The text is checked for a loop each time it has grown by this many characters."""
_GRACE_SECONDS = 1
_GRACE_PIECES = 30
_LIST_NUMBER = re.compile(r"(?m)^\d+(?=[.)] )")


class RepetitionDetector:
    """Watches one kind of text. A loop that ends by itself at once is left alone."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._tail = ""
        self._unchecked = 0
        self._looping_since: float | None = None
        self._pieces_in_loop = 0

    @property
    def is_looping(self) -> bool:
        return self._looping_since is not None

    @property
    def should_stop(self) -> bool:
        return (
            self._looping_since is not None
            and self._pieces_in_loop >= _GRACE_PIECES
            and time.monotonic() - self._looping_since >= _GRACE_SECONDS
        )

    def add(self, piece: str) -> None:
        self._tail += piece
        self._unchecked += len(piece)
        self._pieces_in_loop += bool(piece)
        if self._unchecked < _SAMPLE:
            return
        self._tail, self._unchecked = self._tail[-(_FEWEST_REPEATS + 1) * _LONGEST_PERIOD :], 0
        # The items of a numbered list that loops differ only in their numbers.
        if not self._ends_in_a_loop(_LIST_NUMBER.sub("", self._tail).rstrip("0123456789.)")):
            self._looping_since = None
        elif self._looping_since is None:
            self._looping_since, self._pieces_in_loop = time.monotonic(), 0

    def _ends_in_a_loop(self, text: str) -> bool:
        if not text:  # Nothing but digits was written.
            text = self._tail
        before = text.rfind(text[-_SAMPLE:], 0, len(text) - 1)
        period = len(text) - _SAMPLE - before
        length = max(self._limit, _FEWEST_REPEATS * period)
        if before < 0 or length > len(text):
            return False
        return text[-length:-period] == text[-length + period :]
