"""Notices a model that writes its task into a file, as a small one does when the data is long."""

import re

from perdure.core.messages import Message
from perdure.providers.base import ModelRequest

_FEWEST_WORDS = 4
_SHARE = 0.8
_STEM = re.compile(r"\b(\w{4,5})\w*")


def restates_task(reply: Message, request: ModelRequest) -> bool:
    """Whether the reply writes the task into a file. On a retry, only an exact copy counts."""
    task = request.task.partition(": ")[2]
    for call in reply.calls:
        content = call.arguments.get("content")
        if call.name == "write_file" and isinstance(content, str):
            words, known = (set(_STEM.findall(text.lower())) for text in (content, task))
            is_alike = len(words) >= _FEWEST_WORDS and len(words & known) >= _SHARE * len(words)
            if content.strip() == task or (is_alike and not request.is_retry):
                return True
    return False
