"""Separates the reasoning that some models write into their text, as in `<think>…</think>`."""

import re

from perdure.core.messages import Message, Reasoning

WITHDRAW_DRAFT = ""
"""Passed to a provider's `on_text` when the text so far has turned out to be reasoning."""

CLOSING_TAG = "</think>"
_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_OPENING = re.compile(rf"\s*({'|'.join(map(re.escape, _TAGS))})", re.IGNORECASE)
_MENTION = re.compile(r",| +(\(|(is|was|tags?|blocks?|and|or|marks|opens|starts|means|holds)\b)")
"""Matches the rest of a sentence that only mentions a tag, as in "<think> marks reasoning"."""
_BETWEEN_MENTIONS = re.compile(r" +(and|or) +")
_UNOPENED_END = re.compile(rf"(?:^|(?<=[.!?\u3002])){CLOSING_TAG}", re.MULTILINE)
"""Some chat templates put the opening tag into the prompt, so the reply has only this one."""


def without_tags(reasoning: str) -> str:
    return re.sub("|".join(map(re.escape, [*_TAGS, *_TAGS.values()])), "", reasoning)


def split_reasoning(text: str, *, is_whole: bool = True) -> tuple[str, str]:
    """The leading reasoning with its tags, and the answer. Together they are the text."""
    end = 0
    while opening := _OPENING.match(text, end):
        tag = next(closing for each, closing in _TAGS.items() if each.lower() == opening[1].lower())
        closing = re.compile(rf"{re.escape(tag)}\s*", re.IGNORECASE).search(text, opening.end())
        if closing is None:
            if not (is_whole and _MENTION.match(text, opening.end())):
                end = len(text)
            break
        if _BETWEEN_MENTIONS.fullmatch(text, opening.end(), closing.start()):
            break
        end = closing.end()
    if not end and (closing := _UNOPENED_END.search(text)):
        before = text[: closing.start()]
        after = text[closing.end() :].lstrip()
        if not _is_quoted_tag(before.strip(), after):
            end = len(text) - len(after)
    return text[:end], text[end:]


def _is_quoted_tag(before: str, after: str) -> bool:
    """Whether a closing tag stands in code, in data or within a sentence."""
    is_in_code = before.count("```") % 2 == 1 or before.startswith(("{", "[", "<"))
    is_in_sentence = after[:1].islower() and not before.endswith((".", "!", "?"))
    return is_in_code or is_in_sentence or before.endswith(":") or "<think>" in before


def has_reasoning(start: str) -> bool:
    """Whether a text that starts like this has leading reasoning, however it goes on."""
    # Only a lower-case word after a closing tag could still make it a mention of the tag.
    return bool(split_reasoning(f"{start}a", is_whole=False)[0])


def opens_in_reasoning(reply: Message) -> bool:
    """Whether the reply began with reasoning that has no opening tag."""
    inline = (part.inline for part in reply.parts if isinstance(part, Reasoning))
    return any(text and not _OPENING.match(text) for text in inline)


def may_open_reasoning(start: str) -> bool:
    """Whether a text that starts like this could still turn out to open with a tag."""
    return any(tag.lower().startswith(start.lstrip().lower()) for tag in _TAGS)
