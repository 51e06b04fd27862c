"""Puts the pieces of a streaming reply together, for readers that can redraw and that cannot."""

from collections.abc import Callable

from perdure.client.runs.events import DraftEvent, ReplyEvent


class Draft:
    """The reply so far. The first piece of a new attempt replaces all text before it."""

    def __init__(self) -> None:
        self.text = ""
        self._attempt = ""

    def add(self, event: DraftEvent) -> str:
        """Returns the whole text."""
        earlier = self.text if event.attempt == self._attempt else ""
        self._attempt, self.text = event.attempt, earlier + event.text
        return self.text


class AppendOnlyText:
    """Replies for a reader that cannot take text back. Of a retry, it sends only what is new."""

    def __init__(
        self, was_reasoning: str, restart: Callable[[str, str], str], *, strip: bool = False
    ) -> None:
        """`was_reasoning` is sent when a draft is withdrawn.

        If a retry differs from what was sent, `restart(sent, text)` gives what to send.
        With `strip`, the white space around each reply is left out.
        """
        self._was_reasoning, self._restart, self._strip = was_reasoning, restart, strip
        self._draft = Draft()
        self.sent = ""
        """The text of the current reply that the reader has."""

    def add(self, event: DraftEvent | ReplyEvent) -> str:
        """Returns the text to append."""
        sent, is_draft = self.sent, isinstance(event, DraftEvent)
        text = self._draft.add(event) if isinstance(event, DraftEvent) else event.text
        text = text.strip() if self._strip else text
        if is_draft and sent and not event.text:
            self.sent = ""
            return self._was_reasoning
        if is_draft and sent.startswith(text):
            return ""
        if text.startswith(sent):
            new = text.removeprefix(sent)
        elif text.strip() == sent.strip():
            new, text = "", sent
        else:
            new = self._restart(sent, text) if sent.strip() else text
        self.sent = text if is_draft else ""
        return new
