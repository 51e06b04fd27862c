"""Converts Hermes's message rows to turns that any provider will accept."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from perdure.core.ids import derived_id
from perdure.core.masking import Masker
from perdure.core.messages import Image, JsonObject, Message, Text, ToolCall
from perdure.extras.hermes_import.source import mapping, word
from perdure.store.transcript import REPLY

_STRUCTURED = "\0json:"
_IMAGE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,([A-Za-z0-9+/]+=*)")
_OPENING = "[The conversation begins.]"
_ENDED = "[This turn ended here, with no reply.]"
_UNANSWERED = "No result was recorded. The call may have happened: do not repeat it unasked."

UNANSWERED = "Calls that had no result, and now have one that says so"
ORPHANS = "Results that answer no call, and were left out"
ATTACHMENTS = "Attachments that are not images, and were left out"


@dataclass
class HermesStep:
    prompts: list[Message] = field(default_factory=list)
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    results: dict[str, Message] = field(default_factory=dict)
    is_answered: bool = False

    @property
    def reply(self) -> Message:
        said = [Text(text=self.text)] if self.text or not self.calls else []
        return Message(role="assistant", parts=(*said, *self.calls))


@dataclass
class HermesTurn:
    """A turn. Its first step has the prompts, and its last a reply with no call."""

    at: datetime
    steps: list[HermesStep]


class HermesHistory:
    def __init__(self, session: str, masker: Masker, repairs: Counter[str]) -> None:
        self._session, self._masker, self._repairs = session, masker, repairs
        self._call_count = 0

    def turns(self, rows: Iterable[JsonObject], started: datetime) -> list[HermesTurn]:
        turns: list[HermesTurn] = []
        waiting: list[tuple[str, HermesStep, ToolCall]] = []
        for row in rows:
            text, images = self._content(row.get("content"))
            at = moment(row.get("timestamp")) or started
            if row.get("role") == "user" and (text.strip() or images):
                _prompt(turns, Message(role="user", parts=(Text(text=text), *images)), at)
            elif row.get("role") == "assistant":
                calls = list(self._calls(row.get("tool_calls")))
                if text.strip() or calls:
                    step = _reply(turns, text, [call for _, call in calls], at)
                    waiting += [(theirs, step, call) for theirs, call in calls]
            elif row.get("role") == "tool":
                self._answer(waiting, word(row.get("tool_call_id")), text, images)
        for _, step, call in waiting:
            step.results[call.id] = Message.result(call.id, _UNANSWERED, is_error=True)
            self._repairs[UNANSWERED] += 1
        for turn in turns:
            if turn.steps[-1].calls:
                turn.steps.append(HermesStep())
            turn.steps[-1].text = turn.steps[-1].text or _ENDED
        return turns

    def _answer(
        self,
        waiting: list[tuple[str, HermesStep, ToolCall]],
        theirs: str,
        text: str,
        images: list[Image],
    ) -> None:
        """Gives a result to the latest reply that awaits its id, since some servers repeat ids."""
        if not (fitting := [each for each in waiting if each[0] == theirs]):
            self._repairs[ORPHANS] += 1
            return
        _, step, call = found = next(each for each in fitting if each[1] is fitting[-1][1])
        waiting[:] = (each for each in waiting if each is not found)
        step.results[call.id] = Message.result(call.id, text, images=tuple(images))

    def _content(self, stored: Any) -> tuple[str, list[Image]]:
        text = stored.decode(errors="replace") if isinstance(stored, bytes) else str(stored or "")
        if not text.startswith(_STRUCTURED):
            return self._masker.text(text), []
        whole = _parsed(text.removeprefix(_STRUCTURED))
        whole = mapping(whole).get("content", whole)
        texts, images = [], []
        for part in whole if isinstance(whole, list) else [whole]:
            address = mapping(part).get("image_url")
            if image := _IMAGE.fullmatch(word(mapping(address).get("url") or address)):
                images.append(Image(media_type=image[1], data=image[2]))
            elif isinstance(said := mapping(part).get("text", part), str):
                texts.append(said)
            elif kind := word(mapping(part).get("type")):
                texts.append(f"[An attachment was left out here: {kind}]")
                self._repairs[ATTACHMENTS] += 1
            else:
                texts.append(json.dumps(part, ensure_ascii=False))
        return self._masker.text("\n".join(texts)), images

    def _calls(self, stored: Any) -> Iterator[tuple[str, ToolCall]]:
        """The stored tool calls, each with the id that Hermes had for it."""
        listed = _parsed(stored)
        for call in map(mapping, listed if isinstance(listed, list) else ()):
            function = mapping(call.get("function")) or call
            arguments = _parsed(function.get("arguments")) or {}
            self._call_count += 1
            yield (
                word(call.get("id") or call.get("call_id")),
                ToolCall(
                    id=f"call_{derived_id(self._session, self._call_count)}",
                    name=self._masker.text(word(function.get("name"))) or "unnamed",
                    arguments=self._masker.data(
                        arguments if isinstance(arguments, dict) else {"arguments": arguments}
                    ),
                ),
            )


def moment(seconds: Any) -> datetime | None:
    try:
        return datetime.fromtimestamp(float(seconds), UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        return None


def _prompt(turns: list[HermesTurn], message: Message, at: datetime) -> None:
    last = turns[-1].steps[-1] if turns else None
    if last and not last.is_answered and len(last.prompts) < REPLY:
        last.prompts.append(message)
    else:
        turns.append(HermesTurn(at, [HermesStep([message])]))


def _reply(turns: list[HermesTurn], text: str, calls: list[ToolCall], at: datetime) -> HermesStep:
    """Two replies in a row become one, since providers want the roles to take turns."""
    if not turns:
        _prompt(turns, Message.user(_OPENING), at)
    turn = turns[-1]
    if turn.steps[-1].calls:
        turn.steps.append(HermesStep())
    step, turn.at = turn.steps[-1], at
    step.text = "\n\n".join(each for each in (step.text, text) if each.strip())
    step.calls, step.is_answered = calls, True
    return step


def _parsed(value: Any) -> Any:
    """Parses JSON, or returns the value as it is. NaN becomes text, since PostgreSQL refuses it."""
    try:
        return json.loads(value, strict=False, parse_constant=str)
    except (TypeError, ValueError, RecursionError):
        return value
