"""Turns the events of a session into the text of one chat completion."""

import re
import shlex
from collections.abc import AsyncIterator, Iterator
from itertools import takewhile

from perdure.channels.chat import quoting
from perdure.client import Client
from perdure.client.runs.drafts import AppendOnlyText
from perdure.client.runs.events import DraftEvent, ReplyEvent
from perdure.client.runs.views import ApprovalView
from perdure.client.sessions.conversations import TurnUpdate
from perdure.client.sessions.http_sessions import (
    APPROVE,
    CONTINUE,
    DENY,
    ThreadPosition,
    ThreadReply,
)
from perdure.core import choices
from perdure.core.ids import OWNER, short
from perdure.core.messages import JsonObject
from perdure.core.states import RunStatus
from perdure.gateway.http.errors import ApiError
from perdure.tools.tool_names import CLARIFY

CUT_OFF = "[The reply was cut off here. A new attempt goes on.]"
WAS_REASONING = "[That was the model's reasoning. Its reply follows.]"

_WHOLE_SENTENCES = re.compile(r"(?s).*(\n|[.!?]\s)")


class CompletionText:
    """The replies and notices of one completion, each a paragraph."""

    def __init__(self) -> None:
        self.text = ""
        self._reply = AppendOnlyText(f"\n\n{WAS_REASONING}", _from_first_difference, strip=True)

    def add(self, event: DraftEvent | ReplyEvent) -> None:
        if self._reply.sent:
            self.text += self._reply.add(event)
        else:
            self.paragraph(self._reply.add(event))

    def paragraph(self, text: str) -> None:
        self.text += f"\n\n{text}" if self.text and text else text


def _from_first_difference(sent: str, text: str) -> str:
    """A notice, and the new text from the first sentence in which it differs."""
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(sent, text, strict=False))
    agreed = _WHOLE_SENTENCES.match(text, 0, len(list(alike)))
    return f"\n\n{CUT_OFF}\n\n{text[agreed.end() if agreed else 0 :]}".rstrip()


class CompletionStream:
    def __init__(
        self, client: Client, thread_reply: ThreadReply, *, live: bool, may_decide: bool
    ) -> None:
        """Unless it is `live`, the text holds final replies alone."""
        self._client, self._thread_reply = client, thread_reply
        self._live, self._may_decide = live, may_decide
        self._writer, self._seen = CompletionText(), thread_reply.seen
        self._read = self._written = self._unknown = 0
        self._failure: str | None = None

    @property
    def text(self) -> str:
        return self._writer.text

    @property
    def usage(self) -> JsonObject:
        counts = {"prompt_tokens": self._read, "completion_tokens": self._written}
        if self._unknown > 0:
            counts["unknown_tokens"] = self._unknown
        return counts | {"total_tokens": self._read + self._written}

    async def pieces(self) -> AsyncIterator[str]:
        """Yields the new text of each poll, until the last turn ends or a person is needed."""
        thread_reply, sent = self._thread_reply, len(self.text)
        for notice in thread_reply.notices:
            self._writer.paragraph(f"[{quoting.sentences(notice)}]")
        async for turn_update in self._client.conversations.follow(
            thread_reply.session, self._seen.serial
        ):
            if turn_update is None:
                raise ApiError(404, "The session was deleted.", "Send the message again.")
            is_over = self._apply(turn_update)
            yield self.text[sent:]
            sent = len(self.text)
            if is_over:
                return

    async def conclude(self) -> None:
        """Call this once the caller has all of the text. Raises ApiError if the turn failed."""
        await self._client.threads.mark_delivered(self._thread_reply, self.text, self._seen)
        if self._failure:
            # OpenAI's clients would repeat the request, and with it whatever the turn has done.
            fix = f"See `perdure sessions show {short(self._thread_reply.session)}`."
            raise ApiError(502, self._failure, fix, headers={"x-should-retry": "false"})

    def _apply(self, turn_update: TurnUpdate) -> bool:
        turn, update, seen = turn_update.turn, turn_update.update, self._seen
        last_event = seen.event
        for event in update.events_after(seen.event):
            last_event = event.id
            match event:
                case DraftEvent() | ReplyEvent(depth=0) if self._live:
                    self._writer.add(event)
        read, written = update.usage.input_tokens, update.usage.output_tokens
        unknown = update.usage.unknown_tokens
        approvals: list[str] = [each.id for each in update.approvals]
        self._read += max(read - seen.input_tokens, 0)
        self._written += max(written - seen.output_tokens, 0)
        self._unknown += unknown - seen.unknown_tokens
        self._seen = ThreadPosition(turn.serial, last_event, read, written, unknown, approvals)
        if turn.status.is_open:
            if is_waiting := bool(update.approvals or update.doubts):
                self._writer.paragraph("\n\n".join(self._how_to_answer(turn_update)))
            return is_waiting
        self._seen, is_last = (
            ThreadPosition(turn.serial + 1),
            turn.serial >= self._thread_reply.last_serial,
        )
        if turn.status is RunStatus.FAILED and is_last:
            self._failure = f"The turn failed: {turn.reason}"
        elif turn.status.is_bad:
            self._writer.paragraph(f"[{turn.reason}]")
        elif not self._live:
            self._writer.paragraph(turn.reply or "")
        elif turn.reason:
            self._writer.paragraph(turn.reason)
        return is_last

    def _how_to_answer(self, turn_update: TurnUpdate) -> Iterator[str]:
        for approval in turn_update.update.approvals:
            yield from self._request(approval)
        for effect in turn_update.update.doubts:
            yield f"It is not known whether this call of `{effect.tool}` happened:"
            yield from filter(None, [quoting.call(effect.arguments, effect.request)])
            command = _command(self._client.principal, f"effects resolve {short(effect.id)}")
            yield (
                f"Find out, and run `{command} --happened` (or `--did-not-happen`). "
                f"Then send `{CONTINUE}`."
            )

    def _request(self, approval: ApprovalView) -> Iterator[str]:
        if approval.tool == CLARIFY and approval.may_answer:
            yield approval.arguments["question"]
            if offered := approval.arguments.get("choices"):
                yield "\n".join(choices.listed(offered))
            return
        yield f"This call of `{approval.tool}` waits for approval:"
        yield from filter(None, [approval.markdown()])
        if approval.may_answer and self._may_decide:
            yield f"Send `{APPROVE}` or `{DENY}`. Any other message cancels the call."
            return
        who = self._client.principal if approval.may_answer else approval.approver
        command = _command(who, f"approve {short(approval.id)}")
        yield (
            f"Answer in the web inbox, or run `{command}` (or `deny`). Then send `{CONTINUE}`. "
            "Until then, any other message cancels the call."
        )


def _command(principal: str, words: str) -> str:
    return f"perdure {'' if principal == OWNER else f'--as {shlex.quote(principal)} '}{words}"
