"""Token counts without a tokenizer, for reserving budget and for servers that report no usage."""

import json
import math
import string

from perdure.core.messages import Image, Message, Reasoning, ToolCall, ToolResult, ToolSpec
from perdure.providers.base import ModelRequest
from perdure.providers.memo import Memo

_FRAMING = 4
"""The tokens that a role, or the markup around a call, adds."""

_IMAGE = 1600
"""The tokens of one image. Providers scale an image down to about this, whatever its size."""

_PROSE = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))


def estimate_tokens(request: ModelRequest) -> int:
    """The size of a request's input."""
    return (
        text_tokens(request.system)
        + sum(_tools.each(request.tools))
        + sum(_messages.each(request.messages))
    )


def text_tokens(text: str) -> int:
    """Estimates a text's tokens.

    Letters pack about four to a token. Digits, punctuation and other scripts pack far worse.
    """
    data = text.encode(errors="replace")
    dense = data.translate(None, _PROSE)
    wide = len(dense.translate(None, _ASCII))
    return math.ceil((len(data) - len(dense)) / 4 + (len(dense) - wide) * 0.8 + wide / 3)


def message_tokens(message: Message) -> int:
    total = _FRAMING + text_tokens(message.text)
    for part in message.parts:
        if isinstance(part, ToolCall):
            total += _FRAMING + _json_tokens([part.name, part.arguments])
        elif isinstance(part, Image):
            total += _IMAGE
        elif isinstance(part, ToolResult):
            total += _IMAGE * len(part.images)
        elif isinstance(part, Reasoning):
            total += text_tokens(part.inline) if part.inline else _json_tokens(part.echo)
    return total


def _tool_tokens(tool: ToolSpec) -> int:
    return _FRAMING + _json_tokens([tool.name, tool.description, tool.parameters])


def _json_tokens(value: object) -> int:
    return text_tokens(json.dumps(value, ensure_ascii=False))


_messages = Memo(message_tokens)
_tools = Memo(_tool_tokens)
