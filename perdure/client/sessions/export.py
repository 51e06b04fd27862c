"""A whole session as text: JSON Lines for programs, and Markdown for people."""

import json
from collections.abc import Iterable, Iterator

from pydantic_core import to_jsonable_python

from perdure.client.sessions.views import CompressionView, MessageView, SessionDetail
from perdure.core.messages import Image, Text, ToolCall, ToolResult
from perdure.core.text import fenced

_LINE_TYPES = {
    "messages": "message",
    "unheard": "unheard",
    "compressions": "compression",
    "sub_agents": "sub_agent",
}


def json_lines(record: SessionDetail) -> str:
    session = to_jsonable_python(record)
    lines = [
        {"type": kind, **each} for field, kind in _LINE_TYPES.items() for each in session.pop(field)
    ]
    outputs = session.pop("outputs").items()
    lines += ({"type": "output", "name": name, "text": text} for name, text in outputs)
    # In ASCII, since some readers end a line at U+2028 too.
    return "".join(f"{json.dumps(line)}\n" for line in [{"type": "session", **session}, *lines])


def markdown(record: SessionDetail) -> str:
    return "\n\n".join(_blocks(record)) + "\n"


def speaker(message: MessageView) -> str:
    name = "aside, from Perdure" if message.is_aside else message.role
    return f"{name} (undone)" if message.is_undone else name


def placeholder(image: Image) -> str:
    return f"[{image.media_type}, {len(image.data.rstrip('=')) * 3 // 4:,} bytes]"


def compression_summary(compression: CompressionView) -> str:
    facts = [
        compression.cause.replace("_", " "),
        f"{compression.method} by {compression.model}" if compression.model else compression.method,
        compression.steps and f"stands for steps {compression.steps[0]} to {compression.steps[1]}",
        f"{compression.tokens_before:,} → {compression.tokens_after:,} tokens",
        compression.is_void and "void",
    ]
    told = ", ".join(fact for fact in facts if fact)
    return f"Compression {compression.number}, before step {compression.at_step}: {told}"


def _blocks(record: SessionDetail) -> Iterator[str]:
    yield f"# {record.title or 'Untitled'}"
    began = record.created_at.astimezone().isoformat(" ", "seconds")
    yield f"Session `{record.id}`, begun {began} in `{record.workspace}`."
    if record.branched_from:
        yield f"Branched from `{record.branched_from}`."
    yield from _messages(record.messages, "##")
    for message in record.unheard:
        yield from ("## user (not seen by the model)", *_parts(message))
    for compression in record.compressions:
        yield from (
            f"## {compression_summary(compression)}",
            *map(fenced, filter(None, [compression.summary, compression.facts])),
        )
    yield from _outputs(record.outputs, "##")
    for agent in record.sub_agents:
        yield f"## Sub-agent `{agent.id}`, of turn `{agent.turn}`"
        yield from _messages(agent.messages, "###")
        yield from _outputs(agent.outputs, "###")
        if agent.failure:
            yield f"It failed: {agent.failure}"
    if record.addresses:
        lines = (f"{each.address}{' (refused)' * each.refused}" for each in record.addresses)
        yield from ("## Addresses", fenced("\n".join(lines)))
    if record.refusals:
        lines = (f"{each.call}: {each.reason}" for each in record.refusals)
        yield from ("## Refused", fenced("\n".join(lines)))


def _messages(messages: Iterable[MessageView], level: str) -> Iterator[str]:
    for message in messages:
        yield f"{level} {speaker(message)}, step {message.step}"
        yield from _parts(message)


def _parts(message: MessageView) -> Iterator[str]:
    for part in message.parts:
        match part:
            case Text():
                yield part.text
            case Image():
                yield placeholder(part)
            case ToolCall():
                yield f"Calls `{part.name}`:"
                yield fenced(json.dumps(part.arguments, indent=2, ensure_ascii=False), "json")
            case ToolResult():
                yield from ["It failed:"] * part.is_error
                yield fenced(part.text)


def _outputs(outputs: dict[str, str], level: str) -> Iterator[str]:
    for name, text in outputs.items():
        yield from (f"{level} The whole of output `{name}`", fenced(text))
