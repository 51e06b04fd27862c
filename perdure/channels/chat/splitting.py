"""Cuts styled text into pieces that fit once they are formatted."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

import regex

from perdure.channels.chat.spans import TextSpan, text_of

Fits = Callable[[list[TextSpan]], bool]

_GRAPHEME = regex.compile(r"\X")
_BREAKS = (("\n\n",), ("\n",), (" ", "\t", "。", "、", "，"))  # noqa: RUF001


def split(spans: Sequence[TextSpan], longest: int, fits: Fits) -> Iterator[list[TextSpan]]:
    """Only white space at a cut is dropped. No piece has more than `longest` characters."""
    text, start = _Text(spans, longest, fits), 0
    while start < len(text.whole):
        end = text.cut_after(start)
        if piece := text.between(start, end):
            yield piece
        start = end


class _Text:
    def __init__(self, spans: Sequence[TextSpan], longest: int, fits: Fits) -> None:
        self.whole = text_of(spans)
        self._spans = spans
        self._starts = [0, *accumulate(len(span.text) for span in spans)]
        self._longest = longest
        self._fits = fits

    def between(self, start: int, end: int) -> list[TextSpan]:
        text = self.whole[start:end].rstrip()
        start, end = start + len(text) - len(text.lstrip("\n")), start + len(text)
        if not text:
            return []
        inside = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, end))
        return [
            TextSpan(
                self.whole[max(start, self._starts[n]) : min(end, self._starts[n + 1])],
                self._spans[n].styles,
            )
            for n in inside
        ]

    def cut_after(self, start: int) -> int:
        last = min(len(self.whole), start + self._longest)
        if last == len(self.whole) and self._holds(start, last):
            return last
        ends = range(start + 1, last + 1)
        end = start + bisect_left(ends, True, key=lambda end: not self._holds(start, end))
        # A shorter text can be longer once formatted, as when a cut leaves an `@` at the end.
        while end > start + 1:
            if self._holds(start, cut := self._best_cut(start, end)):
                return cut
            end = cut - 1
        return start + 1

    def _best_cut(self, start: int, end: int) -> int:
        """Cuts before a code block that could stay whole, or at the widest gap near the end."""
        index = bisect_left(self._starts, end) - 1
        opens, closes = self._starts[index : index + 2]
        is_cut_block = self._spans[index].is_block and start < opens and end < closes
        if is_cut_block and self._holds(opens, closes):
            return opens
        cuts = [found.end() for found in _GRAPHEME.finditer(self.whole[start : end + 1])]
        cuts = [start + cut for cut in cuts if start + cut <= end]
        for gaps in _BREAKS:
            for cut in reversed(cuts[len(cuts) // 2 :]):
                if self.whole.endswith(gaps, start, cut) and not self._is_in_block(cut, index):
                    return cut
        return cuts[-1] if cuts else end

    def _is_in_block(self, cut: int, before: int) -> bool:
        """Whether the cut is in a code block that ends before the span that reaches the limit."""
        index = bisect_right(self._starts, cut) - 1
        if index >= len(self._spans) or cut == self._starts[index]:
            return False
        return self._spans[index].is_block and index < before

    def _holds(self, start: int, end: int) -> bool:
        return end - start <= self._longest and self._fits(self.between(start, end))
