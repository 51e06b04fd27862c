"""Watches a reply while it streams: shows what is known to be answer, and stops an endless loop."""

from collections.abc import Callable

from perdure.core.messages import TokenUsage
from perdure.providers.base import ModelRequest, ReplyDefect, UnusableReply
from perdure.providers.inline_reasoning import (
    CLOSING_TAG,
    WITHDRAW_DRAFT,
    has_reasoning,
    may_open_reasoning,
    split_reasoning,
)
from perdure.providers.repetition import (
    ARGUMENTS_LIMIT,
    RETRY_FACTOR,
    TEXT_LIMIT,
    RepetitionDetector,
)
from perdure.providers.reply_validation import joined
from perdure.providers.text_calls import may_be_call, writes_on_after_call
from perdure.providers.tokens import estimate_tokens, text_tokens
from perdure.providers.wire import Delta

_PIECES_BETWEEN_CHECKS = 25
_RECENT_PIECES = 2 * len(CLOSING_TAG)
"""Enough for a tag that comes letter by letter, and for the blank lines after it."""
_TAG_ENDS = (">", "]", "▷")


class CallsWritten(Exception):
    """The model has written its calls as text, and goes on without waiting for their results.

    A server that requires a call, and did not recognise this one, does not let the reply end.
    """

    def __init__(self, text: str) -> None:
        self.text = text


class ReplyStream:
    def __init__(
        self,
        request: ModelRequest,
        on_text: Callable[[str], None],
        *,
        opens_in_reasoning: bool = False,
    ) -> None:
        """With `opens_in_reasoning`, no text is shown before a closing tag or the reply's end."""
        self._request = request
        self._on_text = on_text
        self._opens_in_reasoning = opens_in_reasoning
        self._text_pieces: list[str] = []
        self._other_pieces: list[str] = []
        """Arguments, and reasoning that the server sends apart from the text."""
        self._next_check = _PIECES_BETWEEN_CHECKS
        self._writes_on = False
        self._is_showing = False
        self._has_skipped_reasoning = False
        self._is_in_reasoning = False
        factor = RETRY_FACTOR if request.may_repeat else 1
        self._text = RepetitionDetector(TEXT_LIMIT * factor)
        self._arguments = RepetitionDetector(ARGUMENTS_LIMIT * factor)

    @property
    def is_looping(self) -> bool:
        return self._text.is_looping or self._arguments.is_looping

    def add(self, delta: Delta) -> None:
        """Takes one streamed piece.

        Raises UnusableReply or CallsWritten if the stream should end.
        """
        if other := delta.reasoning + delta.arguments:
            self._other_pieces.append(other)
        self._text.add(delta.reasoning + delta.text)
        self._arguments.add(delta.arguments)
        if self._text.should_stop or self._arguments.should_stop:
            if self._wrote_on_after_calls():
                raise CallsWritten(joined(self._text_pieces))
            raise UnusableReply(ReplyDefect.REPETITION, self.usage_so_far())
        if delta.text:
            self._text_pieces.append(delta.text)
            self._look_for_calls()
            self._show(delta.text)

    def finish(self, answer: str) -> None:
        """Shows an answer that was held back, or that came in one piece."""
        if answer and not self._is_showing:
            self._on_text(answer)

    def usage_so_far(self) -> TokenUsage:
        """Estimates the usage so far, since a server reports it only at the end."""
        everything = "".join([*self._other_pieces, *self._text_pieces])
        written = min(text_tokens(everything), self._request.max_output_tokens)
        read = estimate_tokens(self._request)
        return TokenUsage(input_tokens=read, output_tokens=written, estimated=True)

    def _look_for_calls(self) -> None:
        if len(self._text_pieces) < self._next_check:
            return
        # Checks get rarer, so that the time for a long reply grows no faster than its length.
        self._next_check += max(_PIECES_BETWEEN_CHECKS, self._next_check // 8)
        # Two checks in a row must agree, since what follows a call may be the start of the next.
        before, self._writes_on = self._writes_on, self._wrote_on_after_calls()
        if before and self._writes_on:
            raise CallsWritten(joined(self._text_pieces))

    def _wrote_on_after_calls(self) -> bool:
        _, answer = split_reasoning(joined(self._text_pieces), is_whole=False)
        return writes_on_after_call(answer, self._request)

    def _show(self, piece: str) -> None:
        if not self._is_showing:
            self._start_showing(piece)
        elif self._has_shown_reasoning():
            self._on_text(WITHDRAW_DRAFT)
            self._is_showing = False
            self._start_showing(piece)
        else:
            self._on_text(piece)

    def _start_showing(self, piece: str) -> None:
        """Shows the answer so far, unless it may still be reasoning or a call."""
        # Long reasoning is read again only when a tag may have ended.
        if self._is_in_reasoning and not any(end in piece for end in _TAG_ENDS):
            return
        reasoning, answer = split_reasoning("".join(self._text_pieces), is_whole=False)
        if self._opens_in_reasoning and not reasoning:
            self._is_in_reasoning = True
            return
        may_have_ended = not reasoning or reasoning.rstrip().endswith(_TAG_ENDS)
        self._is_in_reasoning = not (answer or may_have_ended)
        if may_open_reasoning(answer) or (self._request.tools and may_be_call(answer)):
            return
        self._is_showing, self._has_skipped_reasoning = True, bool(reasoning)
        self._on_text(answer)

    def _has_shown_reasoning(self) -> bool:
        return (
            not self._has_skipped_reasoning
            and CLOSING_TAG in "".join(self._text_pieces[-_RECENT_PIECES:])
            and has_reasoning("".join(self._text_pieces))
        )
