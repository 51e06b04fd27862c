"""Checks and adjusts a transcript so that every provider accepts it."""

import re
from collections.abc import Callable, Sequence

from perdure.core.messages import Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from perdure.providers.base import ErrorClass, ProviderError
from perdure.providers.memo import Memo

EMPTY = "(empty)"
"""Stands for a message or a result with no text, which providers refuse."""

UNSEEN = "[An image is left out here, because this model cannot see images.]"

_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_-]")


def check_history(messages: Sequence[Message]) -> None:
    """Refuses a transcript unless each call is followed by its one result."""
    if not messages:
        raise _invalid("it has no messages")
    waiting: set[str] = set()
    for calls, answered in _links.each(messages):
        if answered is not None:
            if answered not in waiting:
                raise _invalid(f"the result for {answered} follows no call")
            waiting.remove(answered)
        elif waiting:
            break
        else:
            waiting.update(calls)
    if waiting:
        raise _invalid(f"the call {min(waiting)} has no result")


def sendable(message: Message, model: str, *, vision: bool = True) -> list[Part]:
    """The parts of a message as `model` may see them. There is always at least one."""
    own = message.model == model
    parts: list[Part] = []
    for part in (message if vision else with_images(message, lambda _: UNSEEN)).parts:
        if isinstance(part, ToolResult):
            parts.append(part if part.text.strip() else part.model_copy(update={"text": EMPTY}))
        elif isinstance(part, ToolCall):
            # A name that the model invented must not get every later request refused.
            name = _NOT_IN_A_NAME.sub("_", part.name)[:64] or "unnamed"
            parts.append(part.model_copy(update={"name": name, "echo": part.echo if own else None}))
        elif isinstance(part, Text):
            if part.text.strip():
                parts.append(part if own else Text(text=part.text))
        elif own or isinstance(part, Image):
            parts.append(part)
    # Reasoning that led to nothing was cut off, and is refused as unsigned or unpaired.
    while parts and isinstance(parts[-1], Reasoning):
        parts.pop()
    return [*map(_as_written, parts)] or [Text(text=EMPTY)]


def _as_written(part: Part) -> Part:
    return Text(text=part.inline) if isinstance(part, Reasoning) and part.inline else part


def images_in(message: Message) -> list[Image]:
    nested = (part.images if isinstance(part, ToolResult) else [part] for part in message.parts)
    return [part for parts in nested for part in parts if isinstance(part, Image)]


def with_images(message: Message, version: Callable[[Image], Image | str]) -> Message:
    """The message with each image replaced, in order, by another or by a line of text."""
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, Image):
            new = version(part)
            parts.append(Text(text=f"\n{new}\n") if isinstance(new, str) else new)
        elif isinstance(part, ToolResult) and part.images:
            versions = [*map(version, part.images)]
            text = "\n".join([part.text, *(v for v in versions if isinstance(v, str))]).strip()
            images = tuple(each for each in versions if isinstance(each, Image))
            parts.append(part.model_copy(update={"text": text, "images": images}))
        else:
            parts.append(part)
    return message.model_copy(update={"parts": tuple(parts)})


def _link(message: Message) -> tuple[list[str], str | None]:
    answered = next((part.call_id for part in message.parts if isinstance(part, ToolResult)), None)
    return [call.id for call in message.calls], answered


def _invalid(why: str) -> ProviderError:
    return ProviderError(ErrorClass.FATAL, f"The request was not sent, because {why}.")


_links = Memo(_link)
